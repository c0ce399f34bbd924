"""headrace's operators, with a generator for each row in case the function draws from it."""

import functools
from collections.abc import Callable
from dataclasses import field, replace
from typing import Any

from headrace._core.data.block import Block
from headrace._core.ops.combining.cycle import CycleCursor
from headrace._core.ops.combining.nested import FlatMap, Interleave
from headrace._core.ops.filter import Filter, FilterCursor, as_predicate
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.mapping.seeding import global_key
from headrace._core.ops.slicing import shard_key
from headrace._core.ops.windowing.window import Window
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.plan.random import Draw, Seed, derive
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import open_cursor
from headrace._core.workers.row_function import RowFunction
from headrace.tensorflow.data.windows import WindowsCursor
from headrace.tensorflow.draws import RowDraws, row


def inner_seed() -> int | None:
    """A dataset that is built for a row, and perhaps read there, is as repeatable as the row."""
    return row.draws.new_seed() if type(row.draws) is RowDraws else None


def implicit_seed() -> Seed:
    return Seed(inner_seed(), implicit=True)


def _keys(node: Node, seed: Seed, context: Context) -> tuple[int, int]:
    place = node.facts.rank or context.rank, shard_key(node)
    # Under `shard_batches`, the seeds of all flat_maps have one value.
    depth = len(node.seeds) if isinstance(node, FlatMap) else 0
    unseeded = context._replace(draws={seed: Draw(0, context.draws[seed].epoch)})
    own = derive(context.key(seed), *place, depth, context.branch)
    return own, derive(unseeded.key(seed), *place)


def _draws(node: Node, seed: Seed, context: Context) -> Callable[[int], RowDraws]:
    return functools.partial(RowDraws, functools.partial(tuple, _keys(node, seed, context)))


@frozen
class DrawingMap(Map):
    seed: Seed = field(default_factory=implicit_seed, kw_only=True)

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).drawing(self.seed)

    def row_function(self, context: Context) -> RowFunction:
        draws = _draws(self, self.seed, context)
        return replace(super().row_function(context), extra_argument=draws)


@frozen
class DrawingFilter(Filter):
    seed: Seed = field(default_factory=implicit_seed, kw_only=True)

    may_vectorise = False

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).drawing(self.seed)

    def stream(self, context: Context) -> Cursor:
        draws = _draws(self, self.seed, context)
        by_row = as_predicate(self.predicate, self.title)
        by_row = replace(by_row, extra_argument=draws, global_key=global_key(self, context))
        return FilterCursor(context, open_cursor(self.source, context), by_row, None)


class DrawingFlatMap(FlatMap):
    def _cursor_type(self) -> type[CycleCursor]:
        return WindowsCursor if type(self.source) is Window else CycleCursor

    def stream(self, context: Context) -> Cursor:
        cursor = super().stream(context)
        if isinstance(cursor, WindowsCursor):
            cursor.serve(self)
        return cursor

    def open_inner(self, context: Context, block: Block, position: int) -> Any:
        outer, row.draws = row.draws, RowDraws(lambda: _keys(self, self.seed, context), position)
        try:
            return super().open_inner(context, block, position)
        finally:
            row.draws = outer


class DrawingInterleave(DrawingFlatMap, Interleave):
    __init__ = Interleave.__init__
    __dataclass_fields__ = Interleave.__dataclass_fields__
