"""Columns: a NumPy array with one row for each element, or a `Column` where that cannot be."""

from __future__ import annotations

import itertools
import operator
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.arrays import is_scipy_sparse, is_torch, to_numpy
from headrace._core.data.elements import Array, Composite, Indices, convert_other, object_array
from headrace._core.data.errors import DataError
from headrace._core.data.narrowing import convert_times
from headrace._core.data.spec import describe, spec_of_leaf

_size = operator.attrgetter("size")
_NONE_REMEDY = (
    "a row is None, as when a function ends without return; give it a value, or drop such rows "
    "with filter"
)


class Column:
    """Rows that do not fit one array. Slicing, indexing and iteration work as on an array.

    It is no `ABC`, for which `isinstance` takes several times as long.
    """

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def __getitem__(self, rows: slice | Indices) -> Column:
        """A slice may share memory with this column; rows picked by position never do."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def matches(self, other: object) -> bool:
        """Whether `other` can be joined to this column, or exchanged with it."""

    @classmethod
    @abstractmethod
    def join(cls, parts: Sequence[Any]) -> Self: ...

    @abstractmethod
    def exchange(self, slots: Indices, arriving: Any) -> Column:
        """Put each arriving row into its slot, in turn, and return the rows that they displace."""

    @abstractmethod
    def stacked(self) -> Any:
        """All rows as one batch."""

    def row_bytes(self, positions: Indices) -> Indices:
        """About how much memory a copy of each of these rows takes."""
        return np.full(len(positions), self.nbytes // len(self))

    def moved(self, positions: Indices) -> Column:
        """Like indexing, for a caller that will not use these rows of this column again."""
        return self[positions]


AnyColumn: TypeAlias = Array | Column


class Objects(Column):
    """Rows held as Python objects, which may be whole nested elements: the results of `map`."""

    __slots__ = ("items",)

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __getitem__(self, rows: slice | Indices) -> Objects:
        if isinstance(rows, slice):
            return type(self)(self.items[rows])
        items, duplicate = self.items, _native.duplicate
        return Objects([duplicate(items[row], convert_other) for row in rows.tolist()])

    def moved(self, positions: Indices) -> Objects:
        return type(self)([self.items[row] for row in positions.tolist()])

    @property
    def nbytes(self) -> int:
        return _native.measure(self.items)

    def row_bytes(self, positions: Indices) -> Indices:
        rows = map(self.items.__getitem__, positions.tolist())
        return np.fromiter(map(_native.measure, rows), np.int64, len(positions))

    def matches(self, other: object) -> bool:
        return type(other) is type(self)

    @classmethod
    def join(cls, parts: Sequence[Objects]) -> Self:
        return cls(list(itertools.chain.from_iterable(part.items for part in parts)))

    def exchange(self, slots: Indices, arriving: Objects) -> Objects:
        return type(self)(_native.exchange_items(self.items, arriving.items, slots))

    def transposed(self) -> tuple[list[tuple[Any, ...]], nest.Structure]:
        """For each leaf of the rows' common structure, its value in every row."""
        structure = nest.flatten(self.items[0])[1]
        if structure.is_leaf():
            return [tuple(self.items)], structure
        is_flat = structure.is_one_level() and set(map(type, self.items)) == {tuple}
        try:
            rows = self.items if is_flat else map(structure.flatten_up_to, self.items)
            return list(zip(*rows, strict=True)), structure
        except ValueError:
            raise _structure_error(self.items) from None

    def by_leaf(self) -> tuple[list[AnyColumn], nest.Structure]:
        """A column for each leaf: an array wherever the rows agree in dtype and shape."""
        leaves, structure = self.transposed()
        columns: list[AnyColumn] = []
        for values in leaves:
            stack = _native.stack(values)
            if stack is None and _any_nests(values):
                raise _structure_error(self.items)
            columns.append(Objects(list(values)) if stack is None else stack)
        return columns, structure

    def stacked(self) -> Any:
        if (plain := _native.stack(tuple(self.items))) is not None:
            return plain
        leaves, structure = self.transposed()
        return structure.unflatten(
            [stack_leaf(values, structure, index) for index, values in enumerate(leaves)]
        )


class RowTable:
    """Picks rows by position from anything that can give one row."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, positions: Indices) -> Objects:
        return Objects([self._rows[row].copy() for row in positions.tolist()])


def _any_nests(values: Sequence[Any]) -> bool:
    return any(issubclass(kind, tuple | dict) for kind in set(map(type, values)))


def _structure_error(rows: Sequence[Any]) -> DataError:
    structures = [nest.flatten(row)[1] for row in rows]
    odd = next(found for found in structures if found != structures[0])
    remedy = "make every element nest in the same way"
    if any(row is None for row in rows):
        remedy = _NONE_REMEDY
    elif odd.type is structures[0].type is tuple and odd.num_children != structures[0].num_children:
        remedy += (
            ". A list that map returns becomes a tuple, with a component for each item: for one "
            "sequence, return np.array(items)"
        )
    outlines = f"{nest.outline(structures[0])} and {nest.outline(odd)}"
    return DataError(f"cannot batch elements with different structures, {outlines}; {remedy}")


def stack_leaf(values: tuple[Any, ...], structure: nest.Structure, index: int) -> Any:
    """The batch of one leaf. Numbers of different dtypes are promoted, if that loses nothing."""
    stacked = _native.stack(values)
    if stacked is not None:
        return stacked
    if _any_nests(values):
        raise _structure_error(values)
    first = values[0]
    if isinstance(first, Composite) and all(type(value) is type(first) for value in values):
        return first._stack(values)
    if not any(isinstance(value, str | bytes) or hasattr(value, "__array__") for value in values):
        return object_array(values)
    if is_torch(first):
        values = tuple(_arrays(values, structure, index))
        if (stacked := _native.stack(values)) is not None:
            return stacked
    leaves = check_stackable(values, structure, index, same_shape=True)
    batch = np.ascontiguousarray(np.stack(leaves))
    # Python's 0 among its floats is an int32 among float32s, for which NumPy picks float64.
    if batch.dtype == np.float64 and all(leaf.dtype != np.float64 for leaf in leaves):
        narrow = batch.astype(np.float32)
        return narrow if np.array_equal(narrow, batch, equal_nan=True) else batch
    return batch


def check_stackable(
    values: Sequence[Any], structure: nest.Structure, index: int, *, same_shape: bool
) -> list[Array]:
    """The rows of one leaf as arrays, which must agree in kind, and in shape or only in rank."""
    leaves = _arrays(values, structure, index)
    if not all(map(_size, leaves)):
        leaves = _with_typed_empties(leaves)
    dtypes = {leaf.dtype for leaf in leaves}
    kinds = [(_kind(leaf), leaf.shape if same_shape else leaf.ndim) for leaf in leaves]
    odd = next((row for row, kind in enumerate(kinds) if kind != kinds[0]), None)
    if odd is None and would_round(dtypes):
        odd = next(row for row, leaf in enumerate(leaves) if leaf.dtype != leaves[0].dtype)
    if odd is None:
        try:
            return in_one_unit(leaves) if len(dtypes) > 1 else leaves
        except ValueError as error:
            raise DataError(f"cannot batch {nest.leaf_name(structure, index)}: {error}") from None
    if any(leaf.shape == () and leaf[()] is None for leaf in leaves):
        raise DataError(f"cannot batch {nest.leaf_name(structure, index)}: {_NONE_REMEDY}")
    paddable = (
        kinds[odd][0] == kinds[0][0]
        and leaves[odd].ndim == leaves[0].ndim
        and leaves[odd].shape != leaves[0].shape
        and same_shape
    )
    raise DataError(
        f"cannot batch {nest.leaf_name(structure, index)}: it is "
        f"{describe(spec_of_leaf(leaves[0]))} in the first row and "
        f"{describe(spec_of_leaf(leaves[odd]))} in row {odd}; "
        + ("use padded_batch or ragged_batch" if paddable else "make them agree with map")
    )


def is_untyped(leaf: Any) -> bool:
    """Whether this may have been an empty list, which becomes a vector of floats."""
    return isinstance(leaf, np.ndarray) and leaf.shape == (0,) and leaf.dtype.kind == "f"


def _with_typed_empties(rows: list[Array]) -> list[Array]:
    """An empty list has no say in a batch's dtype or rank: it takes after the other rows."""
    untyped = [not row.size and is_untyped(row) for row in rows]
    if not any(untyped) or all(untyped) or not (model := rows[untyped.index(False)]).ndim:
        return rows
    return [model[:0] if is_empty else row for row, is_empty in zip(rows, untyped, strict=True)]


def in_one_unit(rows: list[Array]) -> list[Array]:
    """Times in the finest of their units, to which NumPy would wrap them round; else `rows`."""
    if rows[0].dtype.kind not in "mM":
        return rows
    finest = np.result_type(*{row.dtype for row in rows})
    return [convert_times(row, finest) for row in rows]


def would_round(dtypes: set[np.dtype[Any]]) -> bool:
    has_long_integers = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
    return has_long_integers and np.result_type(*dtypes).kind in "fc"


def _arrays(values: Sequence[Any], structure: nest.Structure, index: int) -> list[Array]:
    if set(map(type, values)) == {np.ndarray}:
        return list(values)
    try:
        return list(map(_as_numpy, values))
    except TypeError as error:
        raise DataError(f"cannot batch {nest.leaf_name(structure, index)}: {error}") from None


def _as_numpy(value: Any) -> Array:
    if (hasattr(value, "__array__") and not isinstance(value, str | bytes)) or is_scipy_sparse(
        value
    ):
        return to_numpy(value, "a row")
    return object_array([value]).reshape(())


def _kind(array: Array) -> object:
    if array.dtype == object:
        return type(array[()]) if array.ndim == 0 else object
    return "number" if array.dtype.kind in "biufc" else array.dtype.kind


def matches(first: AnyColumn, second: AnyColumn) -> bool:
    if isinstance(first, Column):
        return first.matches(second)
    return _native.same_arrays([first], [second])


def join(parts: tuple[Any, ...]) -> AnyColumn:
    """Concatenate matching columns."""
    joined = _native.join(parts)
    if joined is not None:
        return joined
    first = parts[0]
    return (
        first.join(parts) if isinstance(first, Column) else np.concatenate(parts, dtype=first.dtype)
    )
