"""Writing Examples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace._core.data import _native, checks
from headrace._core.data.elements import Array, borrow
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.spec import cast
from headrace.io.features import Kind


def length_delimited(field: int, payload: bytes) -> bytes:
    """One field of a protocol buffer. Its number must be below 16."""
    size = len(payload)
    length = bytes([size]) if size < 128 else _native.encode_varints(np.array([size], np.int64))
    return b"".join([bytes([field << 3 | 2]), length, payload])


def serialize_example(features: Mapping[str, Any]) -> bytes:
    """A serialized `tf.train.Example`.

    Args:
        features: By name, a value or a list or array of values, which is flattened. Integers and
            booleans are stored as int64, floats as float32, and text as UTF-8 bytes.
    """
    if not isinstance(features, Mapping):
        raise TypeError(f"features must be a dict of values by name, got {checks.brief(features)}")
    entries = [
        length_delimited(1, checks.text("each key of features", key).encode())
        + length_delimited(2, _feature(f"features[{key!r}]", value))
        for key, value in features.items()
    ]
    return length_delimited(1, b"".join(length_delimited(1, entry) for entry in entries))


def _feature(name: str, value: Any) -> bytes:
    if isinstance(value, list | tuple) and not value:  # No kind, so it reads back as any.
        return b""
    remedy = "an Example has no float64, so store them as integers, or as the bytes of an array"
    narrowing = Narrowing(name, remedy)
    array = borrow(_with_plain_bytes(value), name)
    try:
        if not isinstance(array, np.ndarray):
            raise ValueError("store its parts as separate features")
        kind, items = _items(array.ravel(), narrowing)
    except ValueError as error:
        raise ValueError(f"{name} cannot be stored, {checks.brief(value)}: {error}") from None
    return length_delimited(kind, b"".join(length_delimited(1, item) for item in items))


def _with_plain_bytes(value: Any, depth: int = 0) -> Any:
    """NumPy would take a bytearray for a vector of numbers."""
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    is_list = isinstance(value, list | tuple) and value and depth < 64
    if is_list and not isinstance(value[0], int | float):
        return [_with_plain_bytes(item, depth + 1) for item in value]
    return value


def _items(values: Array, narrowing: Narrowing) -> tuple[Kind, list[bytes]]:
    if values.dtype.kind in "OSUT":
        return Kind.BYTES, cast(values, bytes).tolist()
    if values.dtype.kind == "f":
        kind, packed = Kind.FLOAT, cast(values, np.dtype("<f4"), narrowing).tobytes()
    else:
        kind, packed = Kind.INT64, _native.encode_varints(cast(values, np.dtype(np.int64)))
    return kind, [packed] if packed else []
