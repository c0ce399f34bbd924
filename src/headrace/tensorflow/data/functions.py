"""Calling a program's functions on a pipeline's rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data._native import unwrap_tensors
from headrace._core.ops.ignore_errors import mark_droppable
from headrace.dataset import Dataset
from headrace.tensorflow.conversion import array
from headrace.tensorflow.draws import NoDraws, RowDraws, row
from headrace.tensorflow.installing import Imports
from headrace.tensorflow.pinning import pinned
from headrace.tensorflow.tensor import Tensor, Value
from headrace.tensorflow.wrapping import unwrap, wrap


def element(value: Any) -> Any:
    """What a pipeline carries for `value`. Tuples and dicts nest, and a list is one tensor."""
    return unwrap_tensors(value, _other_element)


def _other_element(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, Mapping):
        return {key: element(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return kind(*map(element, value)) if hasattr(value, "_fields") else element(tuple(value))
    if value is None or isinstance(value, Dataset):
        return value
    if isinstance(value, Value):
        return unwrap(value)
    held = array(value)
    return held if held.ndim else held[()]


def own_element(value: Any) -> Any:
    """`element`, but as in TensorFlow, arrays that the program could still change are copied."""
    if type(value) is Tensor:
        return element(value)
    if isinstance(value, Mapping):
        return {key: own_element(part) for key, part in value.items()}
    if isinstance(value, tuple):
        parts = map(own_element, value)
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    held = element(value)
    if type(held) is not np.ndarray or isinstance(value, np.memmap):
        return held
    is_fixed = isinstance(value, np.ndarray) and not value.flags.writeable
    return held if is_fixed or isinstance(value, list) else held.copy()


def result(value: Any) -> Any:
    """The same, but a list that a function returns is a tuple."""
    return unwrap_tensors(tuple(value) if type(value) is list else value, _other_element)


class OnTensors:
    """`function`, for headrace to call. Its last argument is the row's `RowDraws`."""

    def __init__(self, name: str, function: Any, convert: Callable[[Any], Any] = result) -> None:
        self.imports = Imports()
        self.function, self.convert = pinned(checks.function(name, function)), convert
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    @np.errstate(all="ignore")
    def __call__(self, *arguments: Any) -> Any:
        outer, row.draws = row.draws, arguments[-1]
        try:
            return self.convert(self.function(*wrap(arguments[:-1])))
        except (AttributeError, ImportError, KeyError, NameError, TypeError) as error:
            mark_droppable(error, False)  # TensorFlow raises these while it builds the graph.
            raise
        finally:
            row.draws = outer


class WithoutDraws(OnTensors):
    """For the operators that have no generators to give."""

    def __init__(self, name: str, function: Any, operator: str) -> None:
        super().__init__(name, function)
        self.operator = operator

    def __call__(self, *arguments: Any) -> Any:
        return super().__call__(*arguments, NoDraws(self.operator))


class WithRowDraws(OnTensors):
    """For an operator that leaves the row's `RowDraws` in `row`, or has none."""

    def __call__(self, *arguments: Any) -> Any:
        draws: RowDraws | None = row.draws
        return super().__call__(*arguments, draws)
