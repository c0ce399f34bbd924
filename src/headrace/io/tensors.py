"""Single arrays as TensorFlow's `TensorProto`, which Examples often hold as bytes."""

import math
from typing import Any

import numpy as np

from headrace._core.data import _native, checks
from headrace._core.data.elements import Array, borrow, object_array
from headrace._core.data.errors import DataError
from headrace._core.data.machine import check_fits
from headrace._core.data.spec import DType, as_dtype, cast, dtype_name
from headrace.io.parsing import ONE_RECORD
from headrace.io.serializing import length_delimited

# TensorFlow's number for each dtype, and the field in which a writer may list its values.
_DTYPES = {
    "float32": (1, 5),
    "float64": (2, 6),
    "int32": (3, 7),
    "uint8": (4, 7),
    "int16": (5, 7),
    "int8": (6, 7),
    "bytes": (7, 8),
    "str": (7, 8),
    "complex64": (8, 9),
    "int64": (9, 10),
    "bool": (10, 11),
    "bfloat16": (14, 13),
    "uint16": (17, 7),
    "complex128": (18, 12),
    "float16": (19, 13),
    "uint32": (22, 16),
    "uint64": (23, 17),
}
_HALF_FIELD = 13  # It lists the bits of each value.
_MOST_AXES, _MOST_VALUES = 64, 2**31


def serialize_tensor(tensor: Any, name: str | None = None) -> bytes:
    """An array of numbers or strings as bytes, the same that TensorFlow writes.

    As there, Python's numbers are stored in 32 bits, but in 64 if one is too large for that.
    """
    array = borrow(tensor, "tensor")
    try:
        if not isinstance(array, np.ndarray):
            raise ValueError("serialize its parts")
        is_text = array.dtype.kind in "OSUT"
        array = cast(array, bytes) if is_text else array
        if not is_text and array.dtype.name not in _DTYPES:
            raise ValueError(f"TensorFlow has no {array.dtype}")
    except ValueError as error:
        raise ValueError(f"tensor cannot be stored, {checks.brief(tensor)}: {error}") from None
    if array.dtype == np.int64 and _is_python(tensor):
        narrow = array.astype(np.int32)
        array = narrow if np.array_equal(narrow, array) else array

    sizes = (b"\x08" + _native.encode_varints(np.array([n])) if n else b"" for n in array.shape)
    parts = [
        bytes([8, _DTYPES["bytes" if is_text else array.dtype.name][0]]),
        length_delimited(2, b"".join(length_delimited(2, size) for size in sizes)),
    ]
    if is_text:
        parts += (length_delimited(8, item) for item in array.flat)
    elif array.size:
        native = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        parts.append(length_delimited(4, native.tobytes()))
    return b"".join(parts)


def _is_python(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, int | range)


def parse_tensor(
    serialized: bytes | bytearray | memoryview, out_type: Any, name: str | None = None
) -> Any:
    """The array in a serialized `TensorProto`, such as `serialize_tensor` gives.

    Args:
        out_type: The dtype that was stored; for strings, bytes or str.

    Raises:
        DataError: It is no tensor, has another dtype, or has over 2**31 values.
    """
    if not isinstance(serialized, ONE_RECORD):
        raise TypeError(f"serialized must be bytes, got {checks.brief(serialized)}")
    dtype, data = as_dtype("out_type", out_type), bytes(serialized)
    if (known := _DTYPES.get(dtype_name(dtype))) is None:
        raise TypeError(f"out_type must be one of {', '.join(_DTYPES)}; got {dtype_name(dtype)}")
    if not (parts := _native.split_tensor(data, known[1])) or not parts[0]:
        raise DataError("serialized is not a tensor from serialize_tensor")
    number, shape, start, size, listed = parts
    if number != known[0]:
        names = (name for name, (other, _) in _DTYPES.items() if other == number)
        stored = next(names, f"TensorFlow's dtype {number}")
        raise DataError(f"serialized holds {stored}, but out_type is {dtype_name(dtype)}")
    is_shape = len(shape) <= _MOST_AXES and min(shape, default=0) >= 0
    if not is_shape or math.prod(filter(None, shape)) > _MOST_VALUES:
        raise DataError(f"serialized has the shape {checks.brief(shape)}: unknown, or too large")

    count = math.prod(shape)
    if not size:
        values = _filled(_listed(listed, dtype, known[1]), count)
    elif isinstance(dtype, np.dtype) and size == count * dtype.itemsize:
        values = from_memory(memoryview(data)[start : start + size], dtype)
    else:
        raise DataError(f"serialized has {size} bytes, which are no {dtype_name(dtype)} of {shape}")
    return values.reshape(shape) if shape else values[0]


def from_memory(data: bytes | memoryview, dtype: np.dtype[Any]) -> Array:
    """A copy. NumPy's booleans go wrong unless their bytes are 0 or 1."""
    return np.frombuffer(data, np.uint8 if dtype.kind == "b" else dtype).astype(dtype)


def _listed(listed: Any, dtype: DType, field: int) -> Array:
    """At least one value: a tensor that lists none holds zeros."""
    if not len(listed):
        return object_array([dtype()]) if isinstance(dtype, type) else np.zeros(1, dtype)
    try:
        if isinstance(dtype, type):
            return cast(listed, dtype)
        if isinstance(listed, bytes):
            return from_memory(listed, dtype)
    except ValueError as error:
        raise DataError(f"serialized holds no {dtype_name(dtype)} values: {error}") from None
    return np.asarray(
        listed.astype(np.uint16).view(dtype) if field == _HALF_FIELD else listed, dtype
    )


def _filled(values: Array, count: int) -> Array:
    """The last value stands for all that follow."""
    if len(values) >= count:
        return values[:count]
    check_fits(count * values.itemsize, "the tensor in serialized", "check the record")
    return np.pad(values, (0, count - len(values)), "edge")
