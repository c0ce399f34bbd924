"""Arrays that live on a device. Blocks carry only positions, until a batch gathers its rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.columns import Column
from headrace._core.data.elements import Array, Indices
from headrace._core.data.errors import DataError
from headrace._core.data.stored_arrays import StoredArray
from headrace._core.devices.target import Target, is_numeric
from headrace._core.plan.node import frozen
from headrace._core.sources.arrays import TensorSlices, tensor_slices

SLICE_BYTES = 64 << 20


class _Table(NamedTuple):
    target: Target
    array: Any
    row_bytes: int


class _DeviceRows(Column):
    __slots__ = ("_positions", "_table")

    def __init__(self, table: _Table, positions: Indices) -> None:
        self._table, self._positions = table, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[Any]:
        yield from self.stacked()

    def __getitem__(self, rows: slice | Indices) -> _DeviceRows:
        return _DeviceRows(self._table, self._positions[rows])

    @property
    def nbytes(self) -> int:
        return len(self) * (8 + self._table.row_bytes)

    def matches(self, other: object) -> bool:
        return isinstance(other, _DeviceRows) and other._table is self._table

    @classmethod
    def join(cls, parts: Sequence[_DeviceRows]) -> Self:
        return cls(parts[0]._table, np.concatenate([part._positions for part in parts]))

    def exchange(self, slots: Indices, arriving: _DeviceRows) -> _DeviceRows:
        _native.exchange([self._positions], [arriving._positions], slots)
        return arriving

    def stacked(self) -> Any:
        return self._table.target.take(self._table.array, self._positions)


class _DeviceSource:
    def __init__(self, target: Target, array: Array) -> None:
        self._rows, row_bytes = len(array), math.prod(array.shape[1:]) * array.itemsize
        step = max(1, SLICE_BYTES // max(1, row_bytes))
        copy = target.allocate(array.shape, array.dtype)
        for start in range(0, len(array), step):
            copy = target.write(copy, start, np.array(array[start : start + step], order="C"))
        self._table = _Table(target, copy, row_bytes)

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, positions: Indices) -> _DeviceRows:
        return _DeviceRows(self._table, positions.copy())


@frozen
class DeviceSlices(TensorSlices):
    """It keeps `from_tensor_slices`'s name, so that a state moves between host and device."""

    target: Target
    host_contents: str

    @cached_property
    def contents(self) -> str:
        return self.host_contents

    def settings(self) -> str:
        return f"on {self.target}"


def device_slices(arrays: Any, target: Target) -> DeviceSlices:
    host, columns = tensor_slices(arrays, "arrays"), []
    for index, column in enumerate(host.columns):
        if isinstance(column, StoredArray):  # All of it is wanted on the device.
            column = column.take(np.arange(len(column)))
        try:
            columns.append(_DeviceSource(target, column) if is_numeric(column) else column)
        except DataError as error:
            raise DataError(f"{nest.leaf_name(host.structure, index, 'arrays')} {error}") from None
    # Only shapes and dtypes are needed from here on, so the host's arrays may be freed.
    leaves = [
        np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape) if is_numeric(leaf) else leaf
        for leaf in host.leaves
    ]
    return DeviceSlices(
        host.structure, leaves, columns, target, host.contents, given_spec=host.given_spec
    )
