"""One array of a row: the keys under which TFDS stores it in an Example, and its decoding."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from headrace._core.data.elements import Array
from headrace._core.data.ragged import Ragged, RaggedSpec
from headrace._core.data.spans import offsets_of
from headrace._core.data.spec import Shape, TensorSpec, cast
from headrace.io.features import Values
from headrace.io.tensors import from_memory
from headrace.tfds.features import Feature, FeaturesDict, Sequence, Tensor, pixels_of

_MOST_UNPACKED_BYTES = 1 << 31


@dataclass(frozen=True)
class Field:
    key: str
    tensor: Tensor
    lengths: Shape  # Of the sequences around it, outermost first. With two or more it is ragged.

    @cached_property
    def spec(self) -> TensorSpec:
        shape, dtype, depth = self.tensor.shape, self.tensor.dtype, len(self.lengths)
        if depth > 1:
            return RaggedSpec((None,) * depth + shape, dtype, depth - 1)
        return TensorSpec(self.lengths + shape, dtype)

    @cached_property
    def _values_spec(self) -> TensorSpec:
        outer = (None,) if len(self.lengths) > 1 else self.lengths
        return TensorSpec(outer + self.tensor.shape, self.tensor.dtype)

    @cached_property
    def _stores_shape(self) -> bool:
        return self.tensor.encoding in ("bytes", "zlib") and self.tensor.shape.count(None) > 1

    @cached_property
    def stored(self) -> dict[str, Any]:
        """The dtype by key: of the values, of their shapes if stored, and of any row lengths."""
        dtype = self.tensor.dtype
        if isinstance(dtype, type) or self.tensor.encoding != "none":
            kind: Any = bytes
        else:
            kind = np.int64 if dtype.kind in "biu" else np.float32
        values = f"{self.key}/value" if self._stores_shape else self.key
        keys = {values: kind} | ({f"{self.key}/shape": np.int64} if self._stores_shape else {})
        if len(self.lengths) < 2:
            return keys
        cuts = (f"{values}/ragged_row_lengths_{n}" for n in range(len(self.lengths) - 1))
        flat = {f"{key}/ragged_flat_values": kind for key, kind in keys.items()}
        return flat | dict.fromkeys(cuts, np.int64)

    def column(self, found: Mapping[str, Values]) -> Array | None:
        """All rows at once, if they are plain numbers and all have the one declared shape."""
        shape: Any = self.spec.shape
        if self.tensor.encoding != "none" or isinstance(self.spec.dtype, type) or None in shape:
            return None
        flat, lengths, shared = found[self.key]
        if shared != math.prod(shape):
            return None
        return flat.astype(self.spec.dtype).reshape(len(lengths), *shape)

    def decode(self, flat: Array, *others: Array) -> Any:
        """One row, from its values under each key of `stored`."""
        if self.tensor.encoding == "none":
            value = self._plain(flat)
        else:
            shapes = (
                others[0].reshape(len(flat), len(self.tensor.shape)) if self._stores_shape else None
            )
            value = self._encoded(flat, shapes)
        if not self._values_spec._allows(value.shape):
            raise ValueError(f"it has the shape {value.shape}, not {self._values_spec.shape}")
        if not value.ndim:
            return value[()]
        row: Any = value
        for lengths in reversed(others[self._stores_shape :]):
            row = Ragged(row, offsets_of(lengths))
        return row

    def _plain(self, flat: Array) -> Array:
        dtype, shape = self.tensor.dtype, _with_unknowns(self._values_spec.shape or ())
        if not len(flat) and min(shape, default=1) > 0:
            if not self.tensor.optional:
                raise ValueError("it is missing")
            return np.full(shape, _lowest(dtype), object if isinstance(dtype, type) else dtype)
        return (cast(flat, dtype) if isinstance(dtype, type) else flat.astype(dtype)).reshape(shape)

    def _encoded(self, flat: Array, shapes: Array | None) -> Array:
        tensor = self.tensor
        if tensor.encoding == "image":
            items = [pixels_of(data, tensor) for data in flat]
        else:
            each = [_with_unknowns(tensor.shape)] * len(flat) if shapes is None else shapes.tolist()
            items = [_numbers(data, tensor).reshape(s) for data, s in zip(flat, each, strict=True)]
        if not self.lengths:
            if len(items) != 1:
                raise ValueError(f"it has {len(items)} values, not one")
            return items[0]
        if not items:
            return np.zeros([0, *(size or 0 for size in tensor.shape)], tensor.dtype)
        return np.stack(items)


def fields_of(feature: Feature, key: str = "", lengths: Shape = ()) -> Any:
    """Fields in the nesting of a row, where a sequence of dicts is a dict of sequences."""
    if isinstance(feature, Sequence):
        return fields_of(feature.feature, key, (*lengths, feature.length))
    if isinstance(feature, FeaturesDict):
        prefix = key and f"{key}/"
        return {name: fields_of(part, prefix + name, lengths) for name, part in feature.items()}
    return Field(key, feature, lengths)


def _with_unknowns(shape: Shape) -> list[int]:
    return [-1 if size is None else size for size in shape]


def _lowest(dtype: Any) -> Any:
    """What TFDS gives for an optional value that is absent."""
    if isinstance(dtype, type):
        return dtype()
    return dtype.kind != "b" and (np.finfo if dtype.kind == "f" else np.iinfo)(dtype).min


def _numbers(data: bytes, tensor: Tensor) -> Array:
    if tensor.encoding == "zlib":
        unpacker = zlib.decompressobj()
        try:
            data = unpacker.decompress(data, _MOST_UNPACKED_BYTES)
        except zlib.error as error:
            raise ValueError(str(error)) from None
        if not unpacker.eof:
            raise ValueError("its zlib data is cut short, or unpacks to over 2 GiB")
    return from_memory(data, np.dtype(tensor.dtype))
