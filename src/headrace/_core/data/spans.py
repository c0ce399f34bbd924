"""Columns whose rows are runs of one array of values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from headrace._core.data import _native
from headrace._core.data.checks import brief
from headrace._core.data.columns import Column
from headrace._core.data.elements import Array, Indices
from headrace._core.data.machine import check_fits
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.spec import cast, dtype_name, spec_of_leaf

EXACT_PADDING = "pad with a value that the dtype holds exactly, or make the rows float64"


def offsets_of(lengths: Indices) -> Indices:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def plain_strings(array: Array) -> Array:
    return array.astype(object) if array.dtype.kind in "UST" else array


def filled(
    shape: Sequence[int],
    like: Array,
    value: Any,
    name: str,
    remedy: str = "pad less",
    narrowing: Narrowing | None = None,
) -> Array:
    """A new array of `like`'s dtype that holds `value`, or else zeros or empty strings."""
    dtype: Any = like.dtype
    if dtype.kind in "OUST":
        dtype, like = spec_of_leaf(like).dtype, plain_strings(like[:0])
    size = math.prod(filter(None, shape)) * like.itemsize
    if all(shape) or size >= 2**63:  # NumPy refuses such sizes even for an empty array.
        check_fits(size, f"an array of shape {tuple(shape)}", remedy)
    if value is None:
        if like.dtype != object:
            return np.zeros(shape, like.dtype)
        value = b"" if dtype is bytes else ""
    try:
        fill = cast(value, dtype, narrowing or Narrowing(name, EXACT_PADDING))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} {brief(value)} does not fit {dtype_name(dtype)}: {error}"
        ) from None
    if fill.ndim:
        raise ValueError(f"{name} must be one value, got {brief(value)}")
    return np.full(shape, fill, like.dtype)


def _copy(source: Array, starts: Indices, target: Array, places: Indices, lengths: Indices) -> None:
    if not _native.copy_spans(source, starts, target, places, lengths):
        within = np.arange(lengths.sum()) - np.repeat(offsets_of(lengths)[:-1], lengths)
        target[np.repeat(places, lengths) + within] = source[np.repeat(starts, lengths) + within]


class Spans(Column):
    """Row i is `values[starts[i]:stops[i]]`. Rows never overlap, but may lie in any order."""

    __slots__ = ("_free", "_limits", "starts", "stops", "values")

    def __init__(self, values: Array, starts: Indices, stops: Indices) -> None:
        self.values, self.starts, self.stops = values, starts, stops
        self._free: int | None = None  # Where unused room begins, once this is a shuffle's buffer.
        self._limits = stops  # How far each row may grow where it lies.

    @classmethod
    def from_offsets(cls, values: Array, offsets: Indices) -> Self:
        return cls(values, offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Indices) -> Self:
        if isinstance(rows, slice):
            return type(self)(self.values, self.starts[rows], self.stops[rows])
        picked = type(self)(self.values, self.starts.take(rows), self.stops.take(rows))
        return self.from_offsets(*picked._copied())

    @property
    def lengths(self) -> Indices:
        return self.stops - self.starts

    @property
    def nbytes(self) -> int:
        used = len(self.values) if self._free is not None else int(self.lengths.sum())
        return 16 * len(self) + _native.measure(self.values) * used // max(1, len(self.values))

    def row_bytes(self, positions: Indices) -> Indices:
        item = math.prod(self.values.shape[1:]) * self.values.itemsize
        return 16 + item * (self.stops.take(positions) - self.starts.take(positions))

    def _copied(self) -> tuple[Array, Indices]:
        if packed := _native.pack_spans(self.values, self.starts, self.lengths):
            return packed
        offsets = offsets_of(self.lengths)
        return self._laid_out(offsets[:-1], offsets[-1]), offsets

    def _laid_out(self, places: Indices, size: int) -> Array:
        values = np.empty((size, *self.values.shape[1:]), plain_strings(self.values[:0]).dtype)
        _copy(self.values, self.starts, values, places, self.lengths)
        return values

    def packed(self) -> tuple[Array, Indices]:
        """The values in order without gaps, and offsets from 0; copied only if need be."""
        if len(self) and (self.starts[1:] == self.stops[:-1]).all():
            first = self.starts[0]
            return self.values[first : self.stops[-1]], np.append(
                self.starts, self.stops[-1]
            ) - first
        return self._copied()

    def constructor_arguments(self) -> tuple[Array, Indices, Indices]:
        values, offsets = self.packed()
        return values, offsets[:-1], offsets[1:]

    def write_into(self, padded: Array) -> Array:
        """Copy row i to the start of `padded[i]`, which must be long enough."""
        rows, width = padded.shape[:2]
        flat = padded.reshape(rows * width, *padded.shape[2:])
        _copy(self.values, self.starts, flat, np.arange(rows) * width, self.lengths)
        return padded

    def matches(self, other: object) -> bool:
        if not isinstance(other, Spans) or type(other) is not type(self):
            return False
        return _native.same_arrays([self.values], [other.values])

    @classmethod
    def join(cls, parts: Sequence[Spans]) -> Self:
        if all(part.values is parts[0].values for part in parts):
            starts, stops = zip(*((part.starts, part.stops) for part in parts), strict=True)
            return cls(parts[0].values, np.concatenate(starts), np.concatenate(stops))
        values = np.concatenate([part.packed()[0] for part in parts], dtype=parts[0].values.dtype)
        return cls.from_offsets(values, offsets_of(np.concatenate([p.lengths for p in parts])))

    def exchange(self, slots: Indices, arriving: Spans) -> Self:
        """A row that does not fit its slot goes to the end. When that is full, all are packed."""
        lengths = arriving.lengths
        size = int(lengths.sum())
        free = self._free
        if free is None or free + size > len(self.values):
            free = self._make_room(2 * size)
        buffer = self.values, self.starts, self.stops, self._limits, free
        values, offsets, self._free = _native.exchange_spans(
            *buffer, slots, arriving.values, arriving.starts, lengths
        )
        return self.from_offsets(values, offsets)

    def _make_room(self, room: int) -> int:
        lengths = self.lengths
        edges = offsets_of(lengths + lengths // 16)  # So rows of about one size fit any slot.
        free = int(edges[-1])
        self.values = self._laid_out(edges[:-1], free + free // 2 + room)
        self.starts, self.stops, self._limits = edges[:-1].copy(), edges[:-1] + lengths, edges[1:]
        return free
