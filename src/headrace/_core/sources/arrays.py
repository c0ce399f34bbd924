"""Sources over arrays that the user already has."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from typing import Any

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.arrays import is_pandas, is_scipy_sparse
from headrace._core.data.block import Block
from headrace._core.data.columns import Objects
from headrace._core.data.elements import Composite, Indices, borrow
from headrace._core.data.sparse import Sparse
from headrace._core.data.spec import describe, spec_of_leaf
from headrace._core.data.stored_arrays import StoredArray, is_stored_array
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Indexed, Piecewise
from headrace._core.run.pieces import Table, largest_row
from headrace._core.sources.leaves import (
    columns_of,
    joined_cells,
    refuse_records,
    with_paths_as_text,
)
from headrace._core.state.contents import sample_of


def _as_nest(value: Any, depth: int = 0) -> Any:
    """Mappings and data frames become dicts."""
    if depth > 64:
        raise ValueError("tensors is nested more than 64 levels deep")
    if type(value) is np.ndarray:
        return value
    if isinstance(value, tuple):
        items = [_as_nest(item, depth + 1) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if type(value).__name__ == "DataFrame":
        return columns_of(value, "tensors")
    if isinstance(value, Mapping):
        return {key: _as_nest(item, depth + 1) for key, item in value.items()}
    return value


def _borrowed(value: Any, name: str) -> Any:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    if is_scipy_sparse(value):
        return Sparse._from_scipy(value)
    value = with_paths_as_text(value, name)
    try:
        return borrow(value, name)
    except (TypeError, ValueError):
        refuse_records(value, name)
        raise


def _borrowed_rows(value: Any, name: str) -> Any:
    return StoredArray(value) if is_stored_array(value) and value.shape else _borrowed(value, name)


def _borrowed_leaves(
    tensors: Any, name: str, take: Callable[[Any, str], Any] = _borrowed
) -> tuple[list[Any], list[Any], nest.Structure]:
    """The leaves as they were given and as arrays, and their structure."""
    given, structure = nest.flatten(_as_nest(tensors))
    if not given:
        raise ValueError(f"{name} must hold at least one array, got {tensors!r}")
    return given, list(map(take, given, nest.leaf_names(structure, name))), structure


def _row_spec(structure: nest.Structure, leaves: list[Any]) -> Any:
    return structure.unflatten([spec_of_leaf(leaf)._unbatched() for leaf in leaves])


def _is_file_name(value: Any) -> bool:
    is_text = isinstance(value, str | os.PathLike)
    return is_text and bool(re.fullmatch(r"[^\n?]{1,1000}\.[a-zA-Z]\w{1,4}", str(value)))


class _Table(Table):
    def __init__(self, rows: Block, largest: int, context: Context) -> None:
        super().__init__(rows, largest, context)
        self._strings = [
            index
            for index, column in enumerate(rows.columns)
            if isinstance(column, np.ndarray) and column.dtype.kind in "UST"
        ]

    def _take(self, positions: Indices) -> Block:
        columns = _native.take(self._rows.columns, positions, self._threads)
        for index in self._strings:
            columns[index] = columns[index].astype(object)
        return Block(self._rows.structure, columns, len(positions))


@frozen
class TensorSlices(Node):
    structure: nest.Structure
    leaves: list[Any]  # As the user gave them, for their shapes and dtypes.
    columns: list[Any]  # The same, as something that picks rows by position.
    # For fingerprints, in which a pandas column of lists counts as one of objects.
    given_spec: Any = field(default=None, kw_only=True)

    operator = "from_tensor_slices"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        return Facts(len(self.columns[0]))

    def arguments(self) -> str:
        return f"{self.cardinality} of {describe(self.given_spec or self.spec())}"

    def spec(self) -> Any:
        return _row_spec(self.structure, self.leaves)

    @functools.cached_property
    def contents(self) -> str:
        return sample_of(self.columns)

    @functools.cached_property
    def paths_given(self) -> Any:
        """A column that seems to name files, for the notes on errors."""
        texts = (c for c in self.columns if isinstance(c, np.ndarray) and c.dtype.kind in "OUT")
        return next((c for c in texts if c.ndim == 1 and len(c) and _is_file_name(c[0])), None)

    @property
    def _rows(self) -> Block:
        return Block(self.structure, self.columns, self.cardinality)

    @functools.cached_property
    def _largest_row(self) -> int:
        return largest_row(self._rows)

    def index(self, context: Context) -> Indexed:
        return _Table(self._rows, self._largest_row, context)


class StoredSlices(TensorSlices):
    """Some of its columns are HDF5 or Zarr arrays."""

    def index(self, context: Context) -> Indexed:
        return _StoredTable(self, context)


class _StoredTable(Piecewise):
    def __init__(self, node: StoredSlices, context: Context) -> None:
        self._node, self.length = node, node.length
        self._stored = {at: c for at, c in enumerate(node.columns) if isinstance(c, StoredArray)}
        held = [c for at, c in enumerate(node.columns) if at not in self._stored]
        self._held = Block(nest.flatten((0,) * len(held))[1], held, node.cardinality)
        size = sum(column.row_bytes for column in self._stored.values())
        self._step = max(1, context.block_bytes // max(1, size))
        self._table = _Table(self._held, largest_row(self._held), context)

    def pieces(self, positions: Indices) -> Iterator[Block]:
        for start in range(0, len(positions), self._step):
            part, done = positions[start : start + self._step], 0
            for held in self._table.pieces(part):
                columns = list(held.columns)
                for at, stored in self._stored.items():
                    columns.insert(at, stored.take(part[done : done + held.rows]))
                done += held.rows
                yield Block(self._node.structure, columns, held.rows)


def tensor_slices(tensors: Any, argument: str = "tensors") -> TensorSlices:
    if type(tensors) is np.ndarray and tensors.ndim and not tensors.dtype.hasobject:
        return TensorSlices(nest.leaf(), [tensors], [tensors])  # flat_map may do this for each row.
    given, borrowed, structure = _borrowed_leaves(tensors, argument, _borrowed_rows)
    stored = {at: leaf for at, leaf in enumerate(borrowed) if isinstance(leaf, StoredArray)}
    borrowed = [leaf.stand_in() if at in stored else leaf for at, leaf in enumerate(borrowed)]
    has_cells = [
        value is not leaf and is_pandas(value, "Series") and value.dtype.kind == "O"
        for value, leaf in zip(given, borrowed, strict=True)
    ]
    leaves = borrowed
    if any(has_cells):
        named = zip(borrowed, has_cells, nest.leaf_names(structure, argument), strict=True)
        leaves = [joined_cells(leaf, name) if cells else leaf for leaf, cells, name in named]
    name = functools.partial(nest.leaf_name, structure, root=argument)
    columns = [leaf._as_table() if isinstance(leaf, Composite) else leaf for leaf in leaves]
    for index, column in enumerate(columns):
        if getattr(column, "ndim", 1) == 0:
            raise ValueError(
                f"{name(index)} is a scalar, which has no rows; put it in a list, or use "
                "from_tensors"
            )
        if len(column) != len(columns[0]):
            raise ValueError(
                f"{name(0)} has {len(columns[0])} rows but {name(index)} has {len(column)}; every "
                "component needs the same number"
            )
    given_spec = _row_spec(structure, borrowed) if any(has_cells) else None
    if stored:
        columns = [stored.get(at, column) for at, column in enumerate(columns)]
        return StoredSlices(structure, leaves, columns, given_spec=given_spec)
    return TensorSlices(structure, leaves, columns, given_spec=given_spec)


class Tensors(TensorSlices):
    operator = "from_tensors"

    def arguments(self) -> str:
        return describe(self.spec())

    def spec(self) -> Any:
        return self.structure.unflatten(map(spec_of_leaf, self.leaves))


def one_element(tensors: Any) -> Tensors:
    _, leaves, structure = _borrowed_leaves(tensors, "tensors")
    columns = [Objects([leaf]) if isinstance(leaf, Composite) else leaf[None] for leaf in leaves]
    return Tensors(structure, leaves, columns)
