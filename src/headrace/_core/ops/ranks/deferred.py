"""Putting off a `map` that lies inside a stream until a rank knows which rows are its own."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.block import Block
from headrace._core.ops.mapping.cursors import ParallelCursor
from headrace._core.ops.mapping.map import Map
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneToOne
from headrace._core.run.opening import open_cursor
from headrace._core.run.threads import Stop
from headrace._core.workers.row_function import Apply, in_full

_numbers = itertools.count()


class _PreparedMap(int):
    """A map as it would have run in one pass, which decides its random draws.

    Every row refers to one. It is a number, because other objects are slow to measure.
    """

    node: Map
    apply: Apply


class _Call(NamedTuple):
    of: _PreparedMap
    position: int
    row: Any  # Perhaps a call of an earlier map.


def _block_of(rows: list[Any]) -> Block:
    """Numbers become a column again, which the loaders of folders expect."""
    if all(type(row) is np.int64 for row in rows):
        return Block.of_column(np.array(rows))
    return Block.of(rows)


@frozen
class Deferred(Operator):
    """Stands where `map` stood, and gives the calls that it would make."""

    map: Map

    operator = "defer"
    is_row_wise = True

    def declare(self, facts: Facts) -> Facts:
        return self.map.declare(facts)

    def settings(self) -> str:
        return self.map.settings()

    def spec(self) -> Any:
        return self.map.spec()

    def stream(self, context: Context) -> Cursor:
        return _DeferringCursor(context, self)


class _DeferringCursor(OneToOne):
    def __init__(self, context: Context, node: Deferred) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._sizer = context.input_sizer()
        of = self._map = _PreparedMap(next(_numbers))
        of.node, of.apply = node.map, node.map.prepare(context)[0]

    def _produce(self, wanted: int) -> Block | None:
        if (block := self.source.next_sized(wanted, self._sizer)) is None:
            return None
        rows, of, new = enumerate(block.drain(), self.position), self._map, tuple.__new__
        calls = [new(_Call, (of, position, row)) for position, row in rows]
        return Block.of(calls, block.errors, block.origins)


@frozen
class Resolved(Operator):
    """Makes the calls of one deferred map, on that map's threads, and hands on the other rows."""

    map: Map
    whole: Node  # The stream as it was written.

    is_row_wise = True

    @property
    def operator(self) -> str:
        return self.map.operator

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code()

    def settings(self) -> str:
        return self.map.settings()

    def remark(self, options: Options) -> str:
        return "deferred to here"

    def spec(self) -> Any:
        return self.whole.spec()

    def stream(self, context: Context) -> Cursor:
        runner = self.map.runner(context, self._apply, self.map.prepare(context)[1])
        return ParallelCursor(context, open_cursor(self.source, context), runner, None)

    def _apply(self, block: Block, positions: Any, stop: Stop) -> Block:
        rows, errors = block.drain(), dict(block.errors)
        due: dict[_PreparedMap, list[tuple[int, tuple[_Call, ...]]]] = {}
        for number, row in enumerate(rows):
            calls: tuple[_Call, ...] = ()  # The innermost first.
            while type(row) is _Call:
                calls, row = (row, *calls), row.row
            if calls and calls[0].of.node is self.map and number not in errors:
                due.setdefault(calls[0].of, []).append((number, calls))
        for of, waiting in due.items():
            places = [calls[0].position for _, calls in waiting]
            given = _block_of([calls[0].row for _, calls in waiting])
            results = in_full(of.apply, given, places, stop)
            errors.update((waiting[row][0], error) for row, error in results.errors.items())
            for (number, calls), result in zip(waiting, results.drain(), strict=True):
                for later in calls[1:]:
                    result = later._replace(row=result)
                rows[number] = result
        return Block.of(rows, errors)
