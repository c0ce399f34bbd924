"""Between headrace's values and TensorFlow's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from headrace._core.data._native import unwrap_tensors, wrap_tensors
from headrace.tensorflow.conversion import array, from_numpy
from headrace.tensorflow.errors import InvalidArgumentError, OpError
from headrace.tensorflow.tensor import Function, Tensor, Value

_new, _ARRAY = object.__new__, np.ndarray  # Looking them up would show in every operation.


def _wrap_array(value: Any) -> Tensor:
    tensor = _new(Tensor)
    tensor._value = from_numpy(value) if value.dtype.kind in "OSUT" else value
    return tensor


def _wrap_other(value: Any) -> Any:
    if wrapper := WRAPPERS.get(type(value)):
        return wrapper(value)
    if isinstance(value, np.ndarray | np.generic):
        return _wrap_array(value)
    if isinstance(value, dict):
        return type(value)(zip(value, map(wrap, value.values()), strict=True))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(wrap, value))
    return value


# By exact type. The modules of other kinds of value add theirs.
WRAPPERS: dict[type, Function] = {
    list: lambda parts: list(map(wrap, parts)),
    **dict.fromkeys((str, int, float, bool), lambda value: Tensor(array(value))),
    np.bool_: Tensor,
}


def wrap(value: Any) -> Any:
    """Tensors in place of the arrays, scalars, text, `Ragged` and `Sparse` in a nest. No copies."""
    return wrap_tensors(value, _wrap_other)


def unwrap(value: Any) -> Any:
    """The inverse of `wrap`: a scalar of text becomes `bytes`. Other values stay as they are."""
    return unwrap_tensors(value, _unwrap_other)


def _unwrap_other(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, Value):
        return unwrap(Tensor(value._value)) if isinstance(value, Tensor) else value._value
    if kind is list:
        return list(map(unwrap, value))
    if isinstance(value, dict):
        return {key: unwrap(part) for key, part in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return kind(*map(unwrap, value))
    return value


def op(function: Function) -> Function:
    """Makes a function of TensorFlow's from one that calls `array` and returns NumPy's values.

    It accepts `name`, wraps the result, and raises `InvalidArgumentError` for NumPy's complaints.
    """

    @functools.wraps(function)
    def call(*args: Any, name: Any = None, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except OpError:
            raise
        except (ValueError, IndexError, OverflowError) as error:
            raise InvalidArgumentError(f"{call.__name__}: {error}") from error
        if type(result) is Tensor:
            return result
        if type(result) is not _ARRAY:
            return wrap_tensors(result, _wrap_other)
        if args and type(args[0]) is _ARRAY and np.may_share_memory(args[0], result):
            result = result.copy()  # The caller may change the argument later.
        tensor = _new(Tensor)
        tensor._value = result if result.dtype.kind not in "SUT" else from_numpy(result)
        return tensor

    return call
