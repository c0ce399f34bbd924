"""Opening a node: as a cursor, by position, or for a look at its first rows."""

from collections.abc import Iterator
from typing import Any

from headrace._core.data import nest
from headrace._core.data._native import own_clock
from headrace._core.data.block import Block
from headrace._core.data.columns import is_untyped
from headrace._core.data.elements import Indices
from headrace._core.data.origins import RowSource
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node, Operator
from headrace._core.plan.options import Options
from headrace._core.plan.random import peek_epochs
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Gather, Indexed, Piecewise, Selection
from headrace._core.run.meter import Meter

_MOST_PEEKED_ROWS = 100


def gathers(node: Node, options: Options) -> bool:
    """Whether a node and all that feeds it run as one gather."""
    if type(node).stream is Node.stream:
        return True
    pays = node.selects_rows or not node.facts.runs_user_code
    return pays and node.facts.position_cost == Cost.FREE and options.optimize


def open_cursor(node: Node, context: Context) -> Cursor:
    node.check_size()
    if gathers(node, context.options):
        rows = open_indexed(node, context)
        return rows.in_order(context, read_ahead=not node.facts.runs_user_code)
    meter = context.journal and context.journal.meters.get(node.identity)
    cursor = node.stream(context._replace(meter=meter) if meter else context)
    if meter and not cursor.meter:  # Some operators hand on their input's cursor.
        cursor.meter, cursor.numbered = meter, cursor.numbered or _source_in_memory(node)
    return cursor


def open_indexed(node: Node, context: Context) -> Indexed:
    meter = context.journal and context.journal.meters.get(node.identity)
    if not meter:
        return node.index(context)
    rows = node.index(context._replace(meter=meter))
    if type(rows) is Selection and node.inputs and not rows.meter:  # It times itself, for less.
        rows.meter = meter
        return rows
    return rows if isinstance(node, Transparent) else _Metered(rows, meter, _source_in_memory(node))


def _source_in_memory(node: Node) -> RowSource | None:
    return (
        None if node.inputs else RowSource(node.identity, texts=getattr(node, "paths_given", None))
    )


class _Metered(Piecewise):
    """It also gives a source's rows their origins."""

    def __init__(self, rows: Indexed, meter: Meter, source: RowSource | None) -> None:
        self._rows, self._tally, self._source, self.length = rows, meter.tally, source, rows.length

    def pieces(self, positions: Indices) -> Iterator[Block]:
        began = own_clock()
        pieces = self._rows.pieces(positions)
        block = next(pieces)
        if block.rows < len(positions):
            ready = [self._noted(block, positions, began)]
            return self._in_turn(ready, pieces, positions[block.rows :])
        if self._source and block.origins[0] is None:
            block.origins = self._source, positions
        self._tally.charge(began, block.rows)
        return iter((block,))

    def _in_turn(
        self, ready: list[Block], pieces: Iterator[Block], positions: Indices
    ) -> Iterator[Block]:
        yield ready.pop()  # Nothing here may go on referring to rows that have a new owner.
        while len(positions):
            began = own_clock()
            ready.append(self._noted(next(pieces), positions, began))
            positions = positions[ready[0].rows :]
            yield ready.pop()

    def _noted(self, block: Block, positions: Indices, began: int) -> Block:
        if self._source and block.origins[0] is None:
            block.origins = self._source, positions[: block.rows]
        self._tally.charge(began, block.rows)
        return block

    def in_order(self, context: Context, *, read_ahead: bool) -> Gather:
        cursor = self._rows.in_order(context, read_ahead=read_ahead)
        cursor.source = self
        return cursor

    def close(self) -> None:
        self._rows.close()


def peek_context(node: Node) -> Context:
    return Context.start(node.options, peek_epochs(node.seeds))._replace(peeking=True)


def peek(node: Node) -> Iterator[Block]:
    """The first few rows, one at a time, without using up an epoch."""
    cursor = open_cursor(node, peek_context(node))
    try:
        while cursor.position < _MOST_PEEKED_ROWS and (block := cursor.next(1)):
            yield block
    finally:
        cursor.close()


class Transparent(Operator):
    """A node that changes how its input runs, and nothing about its elements."""

    in_fingerprint = False
    is_row_wise = True

    def index(self, context: Context) -> Indexed:
        return open_indexed(self.source, context)

    def stream(self, context: Context) -> Cursor:
        return open_cursor(self.source, context)

    def stored(self, context: Context) -> Indexed | None:
        return self.source.stored(context)


def first_good(blocks: Iterator[Block], operator: str) -> Any:
    """The first element of `blocks` that is no error, to learn a spec from.

    One with an empty list, which has no dtype, serves only if there is no other.
    """
    untyped: list[Any] = []
    errors: list[Exception] = []
    for block in blocks:
        if not block.errors:
            element = block.elements()[0]
            if not any(map(is_untyped, nest.flatten(element)[0])):
                return element
            untyped = untyped or [element]
        else:
            errors.append(block.errors[0])
    if untyped:
        return untyped[0]
    if errors:
        raise errors[0]
    raise ValueError(f"element_spec is unknown, because {operator} has no element to learn it from")
