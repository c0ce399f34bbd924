"""Rows of plain Python values, which stay as they are instead of becoming arrays."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from headrace._core.data import _native, nest, serialize
from headrace._core.data.columns import AnyColumn, Objects, stack_leaf
from headrace._core.data.elements import Indices, from_python, object_array
from headrace._core.data.errors import DataError
from headrace._core.data.optional_keys import completed, hides_dicts, with_keys_of
from headrace._core.data.spec import TensorSpec

_NUMBERS = {bool, int, float}
_DTYPES: dict[type, Any] = {
    bool: np.bool_,
    int: np.int64,
    float: np.float64,
    str: str,
    bytes: bytes,
}


class PythonRows(Objects):
    """Each row is nested dicts and lists of values that cannot change, as JSON gives them."""

    __slots__ = ()

    def __getitem__(self, rows: slice | Indices) -> PythonRows:
        if isinstance(rows, slice):
            return PythonRows(self.items[rows])
        return PythonRows([_copied(self.items[row]) for row in rows.tolist()])

    def transposed(self) -> tuple[list[tuple[Any, ...]], nest.Structure]:
        """A key that some rows lack is None in those."""
        with contextlib.suppress(DataError):
            leaves, structure = super().transposed()
            if not any(map(hides_dicts, leaves)):
                return leaves, structure
        template = functools.reduce(with_keys_of, self.items, None)
        return Objects([completed(row, template) for row in self.items]).transposed()

    def by_leaf(self) -> tuple[list[AnyColumn], nest.Structure]:
        """For padding, which needs lists as arrays."""
        leaves, structure = self.transposed()
        return [
            Objects(list(map(_as_array, values)))
            if set(map(type, values)) == {list}
            else _batch_of(values, structure, index)
            for index, values in enumerate(leaves)
        ], structure

    def _stacked_if_flat(self) -> dict[Any, Any] | None:
        """A fast path for dicts with the same keys and no dicts inside."""
        if (columns := _native.transpose_dicts(tuple(self.items))) is None:
            return None
        batch = {}
        for key, values in columns.items():
            if type(values[0]) is str and (texts := _native.stack(values)) is not None:
                batch[key] = texts
            elif dict in (kinds := set(map(type, values))):
                return None
            else:
                batch[key] = _array_of(values, kinds)
        return batch

    def stacked(self) -> Any:
        if (batch := self._stacked_if_flat()) is not None:
            return batch
        leaves, structure = self.transposed()
        return structure.unflatten(
            [_batch_of(values, structure, index) for index, values in enumerate(leaves)]
        )


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) is list:
        is_flat = {dict, list, tuple}.isdisjoint(map(type, value))
        return value.copy() if is_flat else list(map(_copied, value))
    if type(value) is tuple:  # An entry of an Arrow map.
        return tuple(map(_copied, value))
    return value


def _as_array(items: list[Any]) -> Any:
    """A list that is no tensor, such as a chat's messages, stays a list."""
    with contextlib.suppress(TypeError, ValueError):
        array = from_python(items, "a list")
        return np.array(items, np.float64) if array.dtype.kind == "f" else array
    return items


def _batch_of(values: tuple[Any, ...], structure: nest.Structure, index: int) -> Any:
    if dict in (kinds := set(map(type, values))):
        return stack_leaf(values, structure, index)  # It names the structures that differ.
    return _array_of(values, kinds)


def _array_of(values: tuple[Any, ...], kinds: set[type]) -> Any:
    """Numbers become 64-bit arrays where that changes none; all else is an array of objects."""
    if kinds <= _NUMBERS:
        try:
            if len(kinds) == 1:
                return np.array(values, _DTYPES[kinds.pop()])
            if bool not in kinds and all(float(x) == x for x in values if type(x) is int):
                return np.array(values, np.float64)
        except OverflowError:
            pass
    return object_array(values)


def python_spec(row: Any) -> Any:
    """The spec of a row, with the dtypes that its batches have."""
    return nest.map_leaves(lambda leaf: TensorSpec((), _DTYPES.get(type(leaf), object)), row)


serialize.register("PythonRows", PythonRows, lambda column: (column.items,))
