"""Byte strings kept in one buffer, so that records reach a parser without an object each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from headrace import _native
from headrace.data import serialize
from headrace.data.columns import Column, Objects
from headrace.data.elements import Array, Deferred, Indices
from headrace.data.spans import Spans

_LARGE_ROW_BYTES = 8192


class ByteStrings(Spans):
    """A column whose rows are `bytes`."""

    __slots__ = ()

    @classmethod
    def within(cls, data: bytes, starts: Indices, stops: Indices) -> ByteStrings:
        return cls(np.frombuffer(data, np.uint8), starts, stops)

    def in_best_form(self) -> Column:
        """Large rows as objects, which are cheaper to move than their bytes are."""
        is_large = len(self) and self.stops[-1] - self.starts[0] >= _LARGE_ROW_BYTES * len(self)
        return Objects(list(self)) if is_large else self

    def stacked(self) -> Array:
        return _native.make_strings(self.values, self.starts, self.stops, "")[0]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.stacked())

    def batched(self, size: int) -> Column:
        return _Batches([PackedBatch(self[at : at + size]) for at in range(0, len(self), size)])


class PackedBatch(NDArrayOperatorsMixin, Deferred):
    """A batch of records as a function in `map` receives it.

    It acts as an object array of bytes, and becomes one when it is first used as such.
    `parse_example` reads its buffer instead.
    """

    dtype, ndim = np.dtype(object), 1

    def __init__(self, rows: ByteStrings) -> None:
        self._rows = rows
        self._array: Array | None = None

    @property
    def untouched(self) -> ByteStrings | None:
        return self._rows if self._array is None else None

    @property
    def shape(self) -> tuple[int]:
        return (len(self._rows),)

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    def __len__(self) -> int:
        return len(self._rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._array is None:
            self._array = self._rows.stacked()
        return np.asarray(self._array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        def plain(values: Any) -> tuple[Any, ...]:
            return tuple(np.asarray(x) if isinstance(x, PackedBatch) else x for x in values)

        if "out" in options:
            options["out"] = plain(options["out"])
        return getattr(ufunc, method)(*plain(inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __iter__(self) -> Iterator[bytes]:
        return iter(np.asarray(self))

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        np.asarray(self)[index] = value

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __reduce__(self) -> Any:
        """Copies and pickles are real arrays."""
        return np.array, (np.asarray(self),)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class _Batches(Objects):
    """Only user functions see its items as they are; everyone else gets arrays."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Array]:
        return map(np.asarray, self.items)


serialize.register("ByteStrings", ByteStrings, ByteStrings.constructor_arguments)
serialize.register("ByteBatches", _Batches, lambda column: (list(column),))
