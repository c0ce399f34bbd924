"""Going between tensors of text, of any shape or ragged, and lists of bytes."""

import itertools
from typing import Any

import numpy as np

from headrace._core.data.ragged import Ragged
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import string
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.ragged_tensor import flat, held, with_flat
from headrace.tensorflow.tensor import OBJECT, Function


def texts(value: Any) -> Any:
    """An array or an `hr.Ragged` of bytes."""
    if (found := held(value, string)).dtype != OBJECT:
        raise DTypeError(f"expected a tensor of text, got one of {found.dtype}")
    return found


def scalar(value: Any) -> bytes:
    """A setting, such as a separator."""
    return value.encode() if type(value) is str else array(value, string).item()


def items(values: Any) -> list[Any]:
    return flat(values).ravel().tolist()  # type: ignore[no-any-return]


def shaped_like(values: Any, results: Any, dtype: Any = OBJECT) -> Any:
    inner = flat(values)
    made = results if type(results) is np.ndarray else np.fromiter(results, dtype, inner.size)
    return with_flat(values, made.reshape(inner.shape))


def each(function: Function, value: Any, dtype: Any = OBJECT) -> Any:
    if type(found := texts(value)) is np.ndarray and not found.ndim:
        return np.array(function(found.item()), dtype)
    return shaped_like(found, map(function, items(found)), dtype)


def with_rows(values: Any, rows: list[Any], dtype: Any = OBJECT) -> Any:
    """A row in place of each item of `values`. A scalar gives a vector; all else is ragged."""
    offsets = np.array([0, *itertools.accumulate(map(len, rows))], np.int64)
    result: Any = np.fromiter(itertools.chain.from_iterable(rows), dtype, offsets[-1])
    if not (shape := flat(values).shape):
        return result
    result = Ragged._of(result, offsets)
    for axis in range(len(shape) - 1, 0, -1):
        result = Ragged._of(result, np.arange(np.prod(shape[:axis]) + 1) * shape[axis])
    return with_flat(values, result)


def last_axis(values: Any) -> tuple[list[list[Any]], Any]:
    """The rows along the last axis, and something with the shape that is left without it."""
    if type(values) is not Ragged:
        outer = np.empty(values.shape[:-1], bool)
        return values.reshape(outer.size, values.shape[-1]).tolist(), outer
    if len(values.values.shape) > 1:
        rows, outer = last_axis(values.values)
        return rows, Ragged._of(outer, values.offsets)
    every = values.values.tolist()
    return [every[a:b] for a, b in itertools.pairwise(values.offsets.tolist())], np.empty(
        len(values)
    )
