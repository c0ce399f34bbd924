"""The iterators of `tf.data`."""

from typing import Any

from headrace import iterator
from headrace._core.data.errors import DataError
from headrace.tensorflow import errors
from headrace.tensorflow.specs import of_elements
from headrace.tensorflow.tensor import Tensor
from headrace.tensorflow.wrapping import unwrap, wrap


class BadData(errors.InvalidArgumentError, errors.DataLossError, DataError):
    """headrace's `DataError`, under the names by which programs for TensorFlow catch it."""


class Optional:
    _value: tuple[Any, ...] = ()

    def has_value(self) -> Tensor:
        return wrap(bool(self._value))  # type: ignore[no-any-return]

    def get_value(self) -> Any:
        if not self._value:
            raise errors.InvalidArgumentError("the iterator had ended, so there is no value")
        return self._value[0]


class Iterator(iterator.Iterator):
    """Gives tensors."""

    _convert = staticmethod(wrap)

    def __next__(self) -> Any:
        try:
            return self._next_as(self._convert)
        except (DataError, FileNotFoundError) as error:
            if isinstance(error, errors.OpError):
                raise
            ours = (BadData if isinstance(error, DataError) else errors.NotFoundError)(error)
            vars(ours).update(vars(error))
            raise ours.with_traceback(error.__traceback__) from error.__cause__

    def next(self) -> Any:
        return self.__next__()

    def get_next(self) -> Any:
        try:
            return self.__next__()
        except StopIteration:
            raise errors.OutOfRangeError("End of sequence") from None

    def get_next_as_optional(self) -> Optional:
        optional = Optional()  # Made first, since Ctrl-C in a later call would lose the element.
        try:
            optional._value = (self.__next__(),)
        except StopIteration:
            return Optional()
        return optional

    @property
    def element_spec(self) -> Any:
        return of_elements(self._plan)


class NumpyIterator(Iterator):
    """Gives arrays, with text as bytes."""

    @staticmethod
    def _convert(value: Any) -> Any:
        return unwrap(wrap(value))

    def save(self, path: Any = None, **kwargs: Any) -> Any:
        """Without a path, it returns the state."""
        return self.state_dict() if path is None else super().save(path, **kwargs)

    def restore(self, path: Any, **kwargs: Any) -> None:
        """From a file, or from what `save` returned."""
        (self.load_state_dict if isinstance(path, dict) else super().restore)(path, **kwargs)
