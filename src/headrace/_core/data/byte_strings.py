"""Byte strings that lie in one buffer, as records do after a read."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from headrace._core.data import _native, serialize
from headrace._core.data.columns import AnyColumn, Objects
from headrace._core.data.elements import Array, Indices
from headrace._core.data.spans import Spans


class ByteStrings(Spans):
    """A column whose rows are `bytes`."""

    __slots__ = ()

    @classmethod
    def within(cls, data: bytes, starts: Indices, stops: Indices) -> ByteStrings:
        return cls(np.frombuffer(data, np.uint8), starts, stops)

    def in_best_form(self) -> AnyColumn:
        """For rows that a shuffle may move: a pointer is cheaper to move than the bytes are."""
        return self.stacked()

    def stacked(self) -> Array:
        return _native.make_strings(self.values, self.starts, self.stops, "")[0]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.stacked())


serialize.register("ByteStrings", ByteStrings, ByteStrings.constructor_arguments)
serialize.register_retired("ByteBatches", Objects)
