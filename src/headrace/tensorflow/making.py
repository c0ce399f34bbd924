"""Making tensors, and changing their dtypes."""

import builtins
import math
import operator
from typing import Any

import numpy as np

from headrace._core.data.machine import check_fits
from headrace.tensorflow.conversion import alike, array, integers
from headrace.tensorflow.draws import row
from headrace.tensorflow.dtypes import DType, as_dtype, float32, int32
from headrace.tensorflow.errors import DTypeError, UnimplementedError
from headrace.tensorflow.operators import quietly
from headrace.tensorflow.ragged_tensor import RaggedTensor
from headrace.tensorflow.shortcuts import with_shortcut
from headrace.tensorflow.tensor import OBJECT, Tensor, Value
from headrace.tensorflow.wrapping import op

__all__ = [
    "bitcast", "cast", "constant", "convert_to_tensor", "eye", "fill", "get_static_value",
    "identity", "is_tensor", "linspace", "meshgrid", "one_hot", "ones", "ones_like", "range",
    "saturate_cast", "sequence_mask", "stop_gradient", "zeros", "zeros_like",
]  # fmt: skip

_RANGE_DTYPES = [np.dtype(name) for name in ("int32", "int64", "float32", "float64")]


def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: Any = None
) -> Any:
    if dtype is None and dtype_hint is not None:
        try:
            return convert_to_tensor(value, dtype_hint)
        except DTypeError:
            pass
    found = array(value, dtype)
    if type(value) is Tensor:
        return value
    # The caller may change an array later.
    return Tensor(found.copy() if found.ndim and hasattr(value, "__array__") else found)


def constant(value: Any, dtype: Any = None, shape: Any = None, name: Any = None) -> Any:
    tensor = convert_to_tensor(value, dtype)
    if shape is None:
        return tensor
    values, sizes = tensor._value, integers(shape)
    if values.size == 1:
        return fill(sizes, Tensor(values.reshape(())))
    if values.size != math.prod(sizes):
        raise TypeError(f"{values.size} values do not fill the shape {sizes}")
    return Tensor(values.reshape(sizes))


def identity(input: Any, name: Any = None) -> Any:
    return input if isinstance(input, Value) and not isinstance(input, Tensor) else constant(input)


stop_gradient = identity


def is_tensor(x: Any) -> bool:
    return isinstance(x, Value)


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    return tensor.numpy() if isinstance(tensor, Tensor) else tensor


@with_shortcut
def cast(x: Any, dtype: Any, name: Any = None) -> Any:
    if type(x) is not Tensor:
        if hasattr(x, "with_values"):
            return x.with_values(cast(x.values, dtype))
        x = convert_to_tensor(x)
    values, stored = x._value, (dtype if type(dtype) is DType else as_dtype(dtype)).stored
    if (have := values.dtype) is stored or have == stored:
        return x
    if have.kind == "O" or stored.kind == "O":
        raise UnimplementedError(
            "cast does not convert text; use tf.strings.to_number or tf.strings.as_string"
        )
    convert = (values.real if have.kind == "c" != stored.kind else values).astype
    return Tensor(convert(stored) if row.draws else quietly(convert, stored))


@op
def saturate_cast(value: Any, dtype: Any) -> Any:
    values, wanted = array(value), as_dtype(dtype)
    have = as_dtype(values.dtype)
    limits = max(float(have.min), float(wanted.min)), min(float(have.max), float(wanted.max))
    if have.is_integer:
        limits = max(have.min, int(wanted.min)), min(have.max, int(wanted.max))
    elif float(high := values.dtype.type(limits[1])) > limits[1]:
        limits = limits[0], np.nextafter(high, 0)
    return np.clip(values, *limits).astype(wanted.stored)


@op
def bitcast(input: Any, type: Any) -> Any:
    values, stored = array(input), as_dtype(type).stored
    if stored.itemsize > values.itemsize:
        return np.ascontiguousarray(values).view(stored).reshape(values.shape[:-1])
    parts = np.ascontiguousarray(values).reshape(*values.shape, 1).view(stored)
    return parts if stored.itemsize < values.itemsize else parts[..., 0]


def _full(sizes: Any, value: Any) -> Any:
    if (count := math.prod(sizes)) > 2**26:
        check_fits(count * value.dtype.itemsize, "this tensor", "give it a smaller shape")
    filled = np.empty(sizes, value.dtype)
    filled[...] = value
    return filled


def zero_of(dtype: Any) -> Any:
    stored = as_dtype(dtype).stored
    return np.array(b"", OBJECT) if stored == OBJECT else stored.type(0)


def _one_of(dtype: Any) -> Any:
    if (stored := as_dtype(dtype).stored) == OBJECT:
        raise DTypeError("text has no one; use tf.fill")
    return stored.type(1)


@op
def fill(dims: Any, value: Any) -> Any:
    if (found := array(value)).ndim:
        raise ValueError(f"value must be a scalar, got the shape {found.shape}")
    return _full(integers(dims), found)


@with_shortcut
@op
def zeros(shape: Any, dtype: Any = float32) -> Any:
    return _full(integers(shape), zero_of(dtype))


@with_shortcut
@op
def ones(shape: Any, dtype: Any = float32) -> Any:
    return _full(integers(shape), _one_of(dtype))


def _like(value_of: Any) -> Any:
    def like(input: Any, dtype: Any = None, name: Any = None) -> Any:
        if type(input) is RaggedTensor:
            return input.with_flat_values(like(input.flat_values, dtype))
        model = array(input)
        filled = np.empty(model.shape, model.dtype if dtype is None else as_dtype(dtype).stored)
        filled[...] = value_of(filled.dtype)
        return Tensor(filled)

    return like


zeros_like = with_shortcut(_like(zero_of), "zeros_like")
ones_like = with_shortcut(_like(_one_of), "ones_like")


@op
def eye(
    num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = float32
) -> Any:
    columns = None if num_columns is None else int(num_columns)
    matrix = np.eye(int(num_rows), columns, dtype=as_dtype(dtype).stored)
    return np.tile(matrix, [*integers(() if batch_shape is None else batch_shape), 1, 1])


@with_shortcut
@op
def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Any:
    if limit is None and dtype is None and type(delta) is int and delta == 1:
        stop = array(start)
        if stop.dtype in _RANGE_DTYPES and not stop.ndim and stop >= 0:
            return np.arange(stop, dtype=stop.dtype)
    given = (0, start, delta) if limit is None else (start, limit, delta)
    if dtype is None:
        stored = max([array(value).dtype for value in given], key=_RANGE_DTYPES.index)
    else:
        stored = as_dtype(dtype).stored
    first, stop, step = [stored.type(v._value if type(v) is Tensor else v) for v in given]
    if not step or (first > stop if step > 0 else first < stop):
        raise ValueError(f"steps of {step} do not lead from {first} to {stop}")
    if stored.kind in "iu":
        return np.arange(first, stop, step, dtype=stored)
    return first + np.arange(math.ceil(abs((stop - first) / step)), dtype=stored) * step


@op
def linspace(start: Any, stop: Any, num: Any, axis: Any = 0) -> Any:
    first, last = alike(start, stop)
    dtype = first.dtype if first.dtype.kind == "f" else np.float64
    return np.linspace(first, last, int(num), dtype=dtype, axis=int(axis))


@op
def meshgrid(*args: Any, indexing: Any = "xy") -> Any:
    return list(np.meshgrid(*alike(*args), indexing=indexing)) if args else []


@with_shortcut
@op
def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
) -> Any:
    if type(indices) is RaggedTensor:
        rows = one_hot(indices.flat_values, depth, on_value, off_value, None, dtype)
        return indices.with_flat_values(rows)
    if (found := array(indices)).dtype.kind not in "iu":
        raise DTypeError(f"indices must be integers, got {as_dtype(found.dtype).name}")
    if (depth := operator.index(depth)) < 0:
        raise ValueError(f"depth must not be negative, got {depth}")
    if not found.ndim and on_value is None and off_value is None:
        vector = np.zeros(depth, as_dtype(dtype or float32).stored)
        if 0 <= (place := int(found)) < depth:
            vector[place] = 1
        return vector
    hot = found[..., None] == np.arange(depth)
    if axis is not None:
        hot = np.moveaxis(hot, -1, int(axis))
    if on_value is None and off_value is None:
        return hot.astype(as_dtype(dtype or float32).stored)
    dtype = dtype or array(off_value if on_value is None else on_value).dtype
    on, off = (1 if on_value is None else on_value), (0 if off_value is None else off_value)
    return np.where(hot, array(on, dtype), array(off, dtype))


@op
def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = builtins.bool) -> Any:
    found = array(lengths)
    width = found.max(initial=0) if maxlen is None else int(maxlen)
    return (np.arange(width) < found[..., None]).astype(as_dtype(dtype).stored)


def counts(values: Any, dtype: Any) -> Any:
    """Sizes or positions, in an operation's `out_type`."""
    return np.array(values, as_dtype(dtype or int32).stored)
