"""unbatch: each element becomes its rows."""

from typing import Any

import numpy as np

from headrace._core.data import nest, origins
from headrace._core.data.arrays import is_scipy_sparse, to_numpy
from headrace._core.data.block import Block, concat
from headrace._core.data.columns import AnyColumn
from headrace._core.data.elements import Composite
from headrace._core.data.errors import DataError
from headrace._core.data.sparse import Sparse
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Operator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Following
from headrace._core.run.opening import open_cursor


def _no_rows(operator: str, structure: nest.Structure, index: int) -> str:
    return (
        f"{operator} needs components with at least one axis, but "
        f"{nest.leaf_name(structure, index)} is a scalar; batch first, or drop it with map"
    )


def _as_column(leaf: Any, operator: str) -> Any:
    if is_scipy_sparse(leaf):
        leaf = Sparse._from_scipy(leaf)
    if isinstance(leaf, Composite):
        return leaf._as_column()
    return to_numpy(leaf, f"an element given to {operator}").copy()


def rows_of(block: Block, row: int, element: Any, operator: str) -> Block:
    """The rows of the `element` at a row of `block`."""
    rows = Block.of_error(block.errors[row]) if row in block.errors else _rows(element, operator)
    if rows.errors:
        rows.origins = origins.at(block.origins, row)
    else:
        rows.origins = origins.ungrouped(block.origins, row, rows.rows)
    return rows


def _rows(element: Any, operator: str) -> Block:
    """The rows along the first axis of every leaf, or one error."""
    leaves, structure = nest.flatten(element)
    columns: list[AnyColumn] = []
    for index, leaf in enumerate(leaves):
        if type(leaf) is np.ndarray and leaf.ndim:
            columns.append(leaf)
        elif isinstance(leaf, Composite) or getattr(leaf, "ndim", 0) > 0:
            try:
                columns.append(_as_column(leaf, operator))
            except MemoryError:
                raise
            except Exception as error:  # Any object may be a leaf, and raise anything.
                return Block.of_error(error)
        else:
            return Block.of_error(DataError(_no_rows(operator, structure, index)))
    lengths = sorted(set(map(len, columns)))
    if len(lengths) != 1:
        message = f"{operator} needs components of one length, got lengths {lengths[:10]}"
        return Block.of_error(DataError(message))
    return Block(structure, columns, lengths[0])


class Unbatch(Operator):
    operator = "unbatch"

    def declare(self, facts: Facts) -> Facts:
        return facts.fallible().sized(UNKNOWN_CARDINALITY)

    def check(self) -> None:
        self.known_leaves()

    def spec(self) -> Any:
        leaves, structure = nest.flatten(self.source.spec())
        for index, leaf in enumerate(leaves):
            if leaf.shape == ():
                raise ValueError(_no_rows(self.operator, structure, index))
        return structure.unflatten([leaf._unbatched() for leaf in leaves])

    def stream(self, context: Context) -> Cursor:
        return _UnbatchCursor(context, self)


class RebatchedRows(Unbatch):
    """The first half of rebatch."""

    operator = "rebatch"


class _UnbatchCursor(Following):
    def __init__(self, context: Context, node: Unbatch) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._operator = node.operator
        self._sizer = context.sizer(1 if node.source.facts.runs_user_code else 256)

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(self._sizer.rows)
        if block is None:
            return None
        self._sizer.observe(block)
        sizes = {column.shape[1:2] for column in block.columns} if block.is_dense else {()}
        if len(sizes) == 1 and sizes != {()} and not block.errors:
            rows = block.rows * (size := block.columns[0].shape[1])
            columns = [column.reshape(rows, *column.shape[2:]) for column in block.columns]
            each = [origins.ungrouped(block.origins, row, size) for row in range(block.rows)]
            members = origins.joined(each, [size] * block.rows)
            return Block(block.structure, columns, rows, origins=members)
        parts = [rows_of(block, *item, self._operator) for item in enumerate(block.elements())]
        return concat([part for part in parts if part.rows] or parts[:1])
