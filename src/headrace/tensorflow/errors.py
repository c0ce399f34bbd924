"""`tf.errors`. Each is also the built-in exception that means the same."""

from typing import Any


class OpError(Exception):
    """Takes a message, or TensorFlow's `(node_def, op, message)`."""

    error_code = 2

    def __init__(self, *args: Any) -> None:
        self.message = str(args[min(2, len(args) - 1)]) if args else ""
        super().__init__(self.message)


class CancelledError(OpError):
    error_code = 1


class UnknownError(OpError):
    error_code = 2


class InvalidArgumentError(OpError, ValueError):
    """TensorFlow raises `ValueError` for the same fault where it can see it while tracing."""

    error_code = 3


class DTypeError(InvalidArgumentError, TypeError):
    """For a wrong dtype, TensorFlow raises one or another of these, depending on its mode."""


class DeadlineExceededError(OpError):
    error_code = 4


class NotFoundError(OpError, FileNotFoundError):
    error_code = 5


class AlreadyExistsError(OpError, FileExistsError):
    error_code = 6


class PermissionDeniedError(OpError, PermissionError):
    error_code = 7


class ResourceExhaustedError(OpError):
    error_code = 8


class FailedPreconditionError(OpError):
    error_code = 9


class AbortedError(OpError):
    error_code = 10


class OutOfRangeError(OpError):
    error_code = 11


class UnimplementedError(OpError, NotImplementedError):
    error_code = 12


class InternalError(OpError):
    error_code = 13


class UnavailableError(OpError):
    error_code = 14


class DataLossError(OpError, ValueError):
    error_code = 15


class UnauthenticatedError(OpError):
    error_code = 16
