"""Operators that keep some positions of their input: take, skip and shard."""

import numpy as np

from headrace.data.block import Block
from headrace.data.elements import Indices
from headrace.engine.context import Context
from headrace.engine.cursor import (
    MAX_POSITION,
    Cursor,
    Following,
    Indexed,
    OneToOne,
    Selection,
    report_dropped,
)
from headrace.engine.plan import INFINITE_CARDINALITY, Node


class Take(Node):
    operator = "take"

    def __init__(self, source: Node, count: int) -> None:
        super().__init__(source)
        self.count = count
        if count == 0 or (count > 0 and source.cardinality == INFINITE_CARDINALITY):
            self._set_cardinality(count)
        elif count > 0:
            self.endless &= count > 2**40
            self._set_cardinality(min(count, source.cardinality))

    def arguments(self) -> str:
        return str(self.count)

    def index(self, context: Context) -> Indexed:
        return Selection(self.source.open_index(context), self.length, lambda positions: positions)

    def stream(self, context: Context) -> Cursor:
        source = self.source.open(context)
        return source if self.count < 0 else _TakeCursor(context, source, self.count)


class _TakeCursor(OneToOne):
    def __init__(self, context: Context, source: Cursor, count: int) -> None:
        super().__init__(context, source)
        self._count = count

    def _produce(self, wanted: int) -> Block | None:
        left = self._count - self.position
        return self.source.next(min(wanted, left)) if left else None

    def _skip(self, rows: int) -> int:
        return self.source.skip(min(rows, self._count - self.position))


class Skip(Node):
    operator = "skip"

    def __init__(self, source: Node, count: int) -> None:
        super().__init__(source)
        self.count = count
        _check_reachable("count", count, source)
        if count < 0:
            self._set_cardinality(0)
        elif source.length is not None:
            self._set_cardinality(max(0, source.length - count))

    def arguments(self) -> str:
        return str(self.count)

    def index(self, context: Context) -> Indexed:
        count = self.count
        return Selection(self.source.open_index(context), self.length, lambda at: at + count)

    def stream(self, context: Context) -> Cursor:
        source = self.source.open(context)
        if self.count < 0:
            return _TakeCursor(context, source, 0)
        return _SkipCursor(context, source, self.count)


def _check_reachable(name: str, count: int, source: Node) -> None:
    if count >= MAX_POSITION // 2 and (source.endless or source.cardinality > MAX_POSITION):
        raise ValueError(f"{name} must be less than 2**61 over an endless dataset, got {count}")


class _SkipCursor(Following):
    def __init__(self, context: Context, source: Cursor, count: int) -> None:
        super().__init__(context, source)
        self._count = count

    def _pass_start(self) -> None:
        if self.source.position < self._count:
            self.source.skip(self._count - self.source.position)

    def _produce(self, wanted: int) -> Block | None:
        self._pass_start()
        return self.source.next(wanted)

    def _skip(self, rows: int) -> int:
        self._pass_start()
        return self.source.skip(rows)


class Shard(Node):
    operator = "shard"
    prefers_positions = True

    def __init__(self, source: Node, num_shards: int, index: int) -> None:
        super().__init__(source)
        self.num_shards, self.shard = num_shards, index
        _check_reachable("num_shards", num_shards, source)
        self.streams |= source.endless and num_shards > 2**32  # Reading ahead would overflow.
        if source.length is not None:
            self._set_cardinality((source.length - index + num_shards - 1) // num_shards)

    def arguments(self) -> str:
        return f"{self.num_shards}, {self.shard}"

    def index(self, context: Context) -> Indexed:
        step, first = min(self.num_shards, MAX_POSITION), self.shard

        def locate(positions: Indices) -> Indices:
            if self.length is None and int(positions.max()) * step + first > MAX_POSITION:
                raise ValueError(f"shard({self.arguments()}) reaches beyond element 2**62")
            return positions * step + first

        return Selection(self.source.open_index(context), self.length, locate)

    def stream(self, context: Context) -> Cursor:
        return _ShardCursor(context, self)


class _ShardCursor(Following):
    def __init__(self, context: Context, node: Shard) -> None:
        super().__init__(context, node.source.open(context))
        self._step, self._first = node.num_shards, node.shard
        # Behind a user function, other shards' rows are skipped rather than computed.
        self._sizer = None if node.source.runs_user_code else context.sizer()

    def _produce(self, wanted: int) -> Block | None:
        self.source.skip((self._first - self.source.position) % self._step)
        if self._sizer is None:
            return self.source.next(1)
        block = self.source.next(min((wanted - 1) * self._step + 1, self._sizer.rows))
        if block is None:
            return None
        self._sizer.observe(block)
        kept = block.move(np.arange(0, block.rows, min(self._step, block.rows)))
        report_dropped(block.errors.values())
        return kept
