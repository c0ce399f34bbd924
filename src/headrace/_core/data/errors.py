"""headrace's exceptions and warnings."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_NOTES = 8  # One exception object may be raised many times.


def printable(message: str) -> str:
    """A file's name may hold codes that a terminal would obey."""
    return _CONTROL_CODE.sub(lambda code: repr(code[0])[1:-1], message)


class DataError(ValueError):
    """The data is damaged, or does not fit what was declared for it."""

    __module__ = "headrace"

    def __str__(self) -> str:
        return printable(super().__str__())


class CheckpointError(ValueError):
    """A saved state is damaged, or belongs to another pipeline."""

    __module__ = "headrace"

    def __str__(self) -> str:
        return printable(super().__str__())


class MemoryBudgetError(MemoryError):
    """An operator would hold more than `Options.memory_budget` allows."""

    __module__ = "headrace"

    def __str__(self) -> str:
        return printable(super().__str__())


class TransferError(OSError):
    """A remote file cannot be reached for now. It is no element: `next` tries the same again."""

    __module__ = "headrace"


# They say nothing about the data, so they never take an element's place, whoever raises them.
NOT_ROWS = (MemoryBudgetError, TransferError)


def located(error: Exception, operator: str, position: int) -> Exception:
    """Prepare the exception of a user function for delivery as an element."""
    if isinstance(error, StopIteration):  # It would end the consumer's loop silently.
        cause = error
        error = RuntimeError(
            f"the function given to {operator} raised StopIteration; to end a dataset early, "
            "use take or take_while"
        )
        error.__cause__ = cause
    add_note(error, f"raised in {operator} at element {position}")
    return error


def add_note(error: Exception, note: str) -> None:
    """Unlike the method, this works on a frozen dataclass, and on notes that are no list."""
    notes = list(vars(error).get("__notes__") or ())
    if len(notes) < _MOST_NOTES:
        vars(error)["__notes__"] = [*notes, note]


def ending(error: Exception) -> Exception:
    """Mark an error that cuts its input short, and so stands for more than one row."""
    error.__dict__["_headrace_ends_input"] = True
    return error


def ends_input(error: Exception) -> bool:
    return "_headrace_ends_input" in error.__dict__


class HeadraceWarning(UserWarning):
    """It says that something is slow, or counts what the user asked to drop."""


_held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


@contextlib.contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Collect the messages given to `warn`, for a worker to send to the user's process."""
    token = _held_warnings.set(messages := list[str]())
    try:
        yield messages
    finally:
        _held_warnings.reset(token)


def warn(message: str) -> None:
    """Issue a warning that points at the nearest caller outside headrace."""
    if (held := _held_warnings.get()) is not None:
        held.append(message)
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "headrace":
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), HeadraceWarning, stacklevel=level)
