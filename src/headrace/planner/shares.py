"""One worker's share of a plan: every nth element, with as little of the others' work as possible.

The choice of rows moves up the plan, past batches and functions, so a worker reads only the rows
of its own batches. The shares stay disjoint and complete even if rows fail.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.data.block import Block
from headrace.data.errors import add_note
from headrace.engine.accumulator import Accumulator
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, Following, Indexed, Selection
from headrace.engine.plan import UNKNOWN_CARDINALITY, Node
from headrace.ops.batching.batch import BATCH_BYTES, Batch
from headrace.ops.combining.chain import Repeat
from headrace.ops.mapping.map import Map
from headrace.ops.mapping.row_function import RowFunction
from headrace.ops.options import WithOptions
from headrace.ops.prefetch import Prefetch
from headrace.ops.slicing import Shard, Take
from headrace.ops.to_device import Convert

_LONGEST_RUN = 2**40  # Keeps positions far from overflow.


class Turns(NamedTuple):
    """Workers take turns, of `run` consecutive elements each."""

    workers: int
    worker: int
    run: int = 1

    def locate(self, own: Any) -> Any:
        """From positions in the share to positions in the whole."""
        return (own // self.run * self.workers + self.worker) * self.run + own % self.run

    def count(self, length: int) -> int:
        rounds, rest = divmod(length, self.run * self.workers)
        return rounds * self.run + min(max(rest - self.worker * self.run, 0), self.run)


def share(node: Node, turns: Turns) -> Node:
    if isinstance(node, Prefetch | WithOptions | Convert):
        return _over(node, share(node.source, turns))
    if isinstance(node, Map):
        return _over(_PlacedMap(node, turns), share(node.source, turns))
    if isinstance(node, Batch) and turns.run * node.batch_size <= _LONGEST_RUN:
        rows = share(node.source, turns._replace(run=turns.run * node.batch_size))
        return _over(node, rows)
    whole = _skippable(node)
    return Shard(whole, turns.workers, turns.worker) if turns.run == 1 else _Runs(whole, turns)


def _over(node: Node, source: Node) -> Node:
    """A copy of `node` that reads `source` in turn."""
    moved = copy.copy(node)
    moved.inputs, moved.indexed = (source,), False
    if not moved.endless:
        moved.cardinality = UNKNOWN_CARDINALITY
    return moved


def _skippable(node: Node) -> Node:
    """`node`, with batches that can be passed over without computing their rows."""
    if isinstance(node, Batch) and node.source.may_fail:
        return _FixedBatch(node)
    if isinstance(node, Repeat | Take | Map | WithOptions):
        source = _skippable(node.source)
        if source is not node.source:
            node = copy.copy(node)
            node.inputs, node.indexed = (source,), False
    return node


class _PlacedMap(Map):
    """A map over a share. Random draws and messages still go by positions in the whole."""

    def __init__(self, original: Map, turns: Turns) -> None:
        vars(self).update(vars(original), operator=original.operator)
        self._original, self._turns = original, turns

    def row_function(self, context: Context) -> RowFunction:
        return _PlacedFunction(self._original.row_function(context), self._turns.locate)


class _PlacedFunction(RowFunction):
    def __init__(self, original: RowFunction, locate: Callable[[Any], Any]) -> None:
        vars(self).update(vars(original))
        self._locate = locate

    def __call__(self, block: Block, positions: Any, *rest: Any, **named: Any) -> Block:
        in_whole = self._locate(np.asarray(positions, np.int64))
        return super().__call__(block, in_whole, *rest, **named)


class _Runs(Node):
    operator = "shard"
    prefers_positions = True

    def __init__(self, source: Node, turns: Turns) -> None:
        super().__init__(source)
        self._turns = turns
        if source.length is not None:
            self._set_cardinality(turns.count(source.length))

    def index(self, context: Context) -> Indexed:
        return Selection(self.source.open_index(context), self.length, self._turns.locate)

    def stream(self, context: Context) -> Cursor:
        return _RunsCursor(context, self.source.open(context), self._turns)


class _RunsCursor(Following):
    def __init__(self, context: Context, source: Cursor, turns: Turns) -> None:
        super().__init__(context, source)
        self._turns = turns

    def _produce(self, wanted: int) -> Block | None:
        turns = self._turns
        self.source.skip(turns.locate(self.position) - self.source.position)
        return self.source.next(min(wanted, turns.run - self.position % turns.run))


class _FixedBatch(Node):
    """Batch n is rows [n * size, (n + 1) * size), and fails as a whole if one of them does.

    `Batch` would fill the gap with the next row, which belongs to another worker.
    """

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch.source)
        self.operator, self.batch = batch.operator, batch
        self._set_cardinality(batch.cardinality)

    def stream(self, context: Context) -> Cursor:
        return _FixedBatchCursor(context, self.batch)


class _FixedBatchCursor(Following):
    def __init__(self, context: Context, node: Batch) -> None:
        super().__init__(context, node.source.open(context))
        self._node, self._reservation = node, self._until_closed(node.reserve(context))
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)

    def _produce(self, wanted: int) -> Block | None:
        node, size, start = self._node, self._node.batch_size, self.source.position
        rows = Accumulator(self._reservation, node.source.sure_rows(size))
        while rows.rows < size:
            block = self.source.next(min(size - rows.rows, self._sizer.rows))
            if block is None:
                break
            if block.errors:
                self.source.skip(start + size - self.source.position)
                error = block.errors[min(block.errors)]
                add_note(
                    error,
                    f"The whole batch of rows {start} to {self.source.position - 1} is dropped; "
                    "put ignore_errors before batch to keep the good rows.",
                )
                return Block.of_error(error)
            rows.add(block, self._sizer.observe(block))
        if not rows.rows or (rows.rows < size and node.drop_remainder):
            return None
        block = rows.join()
        return node.cut(block, block.rows, self.context)

    def _skip(self, rows: int) -> int:
        return self._node.skip_batches(self.source, rows)
