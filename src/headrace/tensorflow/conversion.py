"""TensorFlow's rules for turning other values into a tensor's array."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from headrace._core.data.checks import brief
from headrace._core.data.elements import refuse_huge_range
from headrace.tensorflow.dtypes import DType, as_dtype
from headrace.tensorflow.errors import DTypeError, InvalidArgumentError, OpError
from headrace.tensorflow.shapes import TensorShape
from headrace.tensorflow.tensor import OBJECT, Tensor, Value

_INT32, _INT64, _FLOAT32 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float32)
_RANGES = {np.dtype(c): range(np.iinfo(c).min, np.iinfo(c).max + 1) for c in "bBhHiIlLqQ"}
_USUAL = {*map(np.dtype, ["?", "u1", "i4", "i8", "f4", "f8"])}


def array(value: Any, dtype: Any = None) -> Any:
    """What `tf.convert_to_tensor(value, dtype)` would hold. It may be shared: never change it."""
    if type(value) is Tensor:
        held = value._value
        if dtype is None or dtype is held.dtype:
            return held
        if held.dtype != (wanted := as_dtype(dtype)).stored:
            raise DTypeError(
                f"a tensor of {value.dtype.name} was given where one of {wanted.name} is needed; "
                "use tf.cast"
            )
        return held
    if dtype is None:
        return (
            value if type(value) is np.ndarray and value.dtype in _USUAL else converted(value, None)
        )
    return converted(value, as_dtype(dtype).stored)


def converted(value: Any, dtype: np.dtype[Any] | None) -> Any:
    kind = type(value)
    if kind is int:
        if dtype is None:
            if -(2**31) <= value < 2**31:
                return np.int32(value)
        elif dtype.kind == "f" or value in _RANGES.get(dtype, ()):
            return dtype.type(value)
    elif kind is float:
        if dtype is None or dtype.kind == "f":
            return (_FLOAT32 if dtype is None else dtype).type(value)
    elif (kind is bytes or kind is str) and (dtype is None or dtype == OBJECT):
        return np.array(value if kind is bytes else value.encode(), OBJECT)
    elif kind is bool and dtype is None:
        return np.bool_(value)
    elif kind is list or kind is tuple:
        kinds = set(map(type, value))
        if kinds == {float} and (dtype is None or dtype is _FLOAT32):
            return np.array(value, _FLOAT32)
        is_small = kinds == {int} and min(value) >= -(2**31) and max(value) < 2**31
        if is_small and (dtype is None or dtype is _INT32 or dtype is _INT64):
            return np.array(value, _INT32 if dtype is None else dtype)
    if kind is list or kind is tuple or kind is range or kind is TensorShape:
        return _from_sequence(value, dtype)
    if isinstance(value, Value):
        if isinstance(value, Tensor):
            return array(Tensor(value._value), dtype)
        raise DTypeError(
            f"a {kind.__name__} was given where a dense tensor is needed; use its to_tensor(), or "
            "tf.sparse.to_dense"
        )
    if hasattr(value, "__array__"):
        return _as(from_numpy(value), dtype, value, from_python=False)
    return _from_sequence(value, dtype)


def from_numpy(value: Any) -> Any:
    found = value if isinstance(value, np.generic) else np.asarray(value)
    if found.dtype.kind not in "OSUT":
        return found if found.dtype.isnative else found.astype(found.dtype.newbyteorder())
    return as_bytes(np.asarray(found, OBJECT))


def as_bytes(items: Any) -> Any:
    """An object array of text, with any `str` encoded."""
    flat = items.ravel().tolist()
    if set(map(type, flat)) <= {bytes}:
        return items
    for item in flat:
        if hasattr(item, "_plan"):
            raise DTypeError(
                "datasets, such as windows, cannot be in a tensor; make each window one first, "
                "with flat_map(lambda window: window.batch(size))"
            )
        if not isinstance(item, str | bytes):
            raise DTypeError(f"{brief(item)} cannot be in a tensor of text, nor beside text")
    encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in flat]
    return np.fromiter(encoded, OBJECT, len(flat)).reshape(items.shape)


def _scan(items: Any, kinds: set[type], depth: int = 0) -> Any:
    """The first tensor's array in nested lists, if any. It collects the types on the way."""
    found = set(map(type, items))
    kinds |= found
    if Tensor in found:
        return next(item._value for item in items if type(item) is Tensor)
    if not found.isdisjoint(_SEQUENCES) and depth < 64:
        for item in items:
            if type(item) in _SEQUENCES and (held := _scan(item, kinds, depth + 1)) is not None:
                return held
    return None


_SEQUENCES = {list, tuple, range, TensorShape}


def _cast(item: Any, dtype: DType) -> Any:
    """TensorFlow casts the tensors in a list, though it never casts one that stands alone."""
    if type(item) is Tensor:
        return Tensor(item._value.astype(dtype.stored))
    return [_cast(part, dtype) for part in item] if type(item) in _SEQUENCES else item


def _from_sequence(value: Any, dtype: np.dtype[Any] | None) -> Any:
    """Also for a Python scalar."""
    kinds: set[type] = set()
    refuse_huge_range(value, "a tensor")
    if type(value) is TensorShape:
        value = value.as_list() or np.zeros(0, _INT32)
    held = _scan(value if isinstance(value, list | tuple) else [value], kinds)
    try:
        if held is not None:
            wanted = as_dtype(held.dtype if dtype is None else dtype)
            is_cast = wanted.stored != held.dtype and OBJECT not in (wanted.stored, held.dtype)
            parts = [array(_cast(item, wanted) if is_cast else item, wanted) for item in value]
            return np.stack(parts) if held.dtype == OBJECT else np.array(parts, wanted.stored)
        is_text = any(issubclass(kind, str | bytes) for kind in kinds)
        found = np.array(value, OBJECT if is_text else None)
        if is_text and any(type(item) in _SEQUENCES for item in found.flat):
            raise ValueError
    except OpError:
        raise
    except ValueError:
        raise InvalidArgumentError(
            f"{brief(value)} has rows of different lengths; pad them, or use tf.ragged.constant"
        ) from None
    if found.dtype.kind in "OSUT":
        if not is_text and not any(hasattr(kind, "__array__") for kind in kinds):
            raise DTypeError(f"{brief(value)} cannot become a tensor")
        return _as(from_numpy(found), dtype, value, from_python=True)
    from_python = not any(hasattr(kind, "__array__") for kind in kinds)
    if dtype is None:
        if found.dtype.kind == "f" and from_python:
            return found.astype(_FLOAT32)
        if found.dtype.kind in "iu":  # Even NumPy's integers lose their dtype in a list.
            narrow = found.astype(_INT32)
            return narrow if (narrow == found).all() else found
    if dtype is None and float in kinds and np.float64 not in kinds and np.ndarray not in kinds:
        dtype = _FLOAT32 if found.dtype.kind == "f" else None
    return _as(found, dtype, value, from_python)


_NOT_FROM_PYTHON = {"fi", "fu", "fb", "ib", "ub"}  # The kinds of dtype: given, and wanted.


def _as(found: Any, dtype: np.dtype[Any] | None, value: Any, from_python: bool) -> Any:
    if dtype is None or found.dtype == dtype:
        return found
    have, want = found.dtype.kind, dtype.kind
    loses = (from_python and have + want in _NOT_FROM_PYTHON) or (have == "c" and want != "c")
    if found.size and (loses or "O" in (have, want)):
        raise DTypeError(f"{brief(value)} cannot become a tensor of {as_dtype(dtype).name}")
    return found.astype(dtype)


def alike(*values: Any) -> list[Any]:
    """Arrays of one dtype: that of the first tensor, or else of the first value."""
    for value in values:
        if isinstance(value, Tensor):
            dtype = value._value.dtype
            break
    else:
        dtype = array(values[0]).dtype
    found = []
    for value in values:
        is_ready = type(value) is Tensor and value._value.dtype is dtype
        found.append(value._value if is_ready else array(value, dtype))
    return found


def integers(value: Any, casts: bool = True) -> list[int]:
    """An argument such as a shape, axes or sizes, as Python's integers. A scalar gives one.

    Most operations of TensorFlow's cast the tensors in a list, even if they are floats.
    """
    if type(value) is list or type(value) is tuple or type(value) is TensorShape:
        try:
            return list(map(operator.index, value))
        except TypeError:
            if not casts or Tensor not in map(type, value):
                raise
            return [operator.index(_cast(item, as_dtype(int))) for item in value]
    if type(value) is int:
        return [value]
    found = array(value)
    if found.size and found.dtype.kind not in "iu":
        raise DTypeError(f"expected integers, got {brief(value)}")
    return found.ravel().tolist()  # type: ignore[no-any-return]
