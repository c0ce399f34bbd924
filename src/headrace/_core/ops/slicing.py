"""Operators that keep some positions of their input: take, skip and shard."""

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.plan.facts import INFINITE_CARDINALITY, MAX_POSITION, Cost, Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.plan.random import derive
from headrace._core.plan.shares import Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import (
    Cursor,
    Following,
    Indexed,
    OneToOne,
    Selection,
    input_changed,
)
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.snapshot import Snapshot


class Pairing:
    """Whether a `take` or `skip` cuts the rows that another one leaves."""

    is_part = False


def leaking_cut(cut: "Take | Skip") -> ValueError:
    return ValueError(
        "take and skip cut rows whose order differs between the two, or from epoch to epoch, so "
        f"the part from {cut.operator}({cut.count}) would overlap the other; use split([0.8, 0.2]) "
        "first and then shuffle, or give both one seed and reshuffle_each_iteration=False"
    )


def _watching_order(cut: "Take | Skip", context: Context) -> Context:
    """Only a run shows whether the datasets that functions return are reshuffled."""

    def check(caller: Node, inner: Node) -> None:
        if inner.facts.reshuffles:
            raise leaking_cut(cut)

    return context.watched_by(check) if cut.seeds and cut.kept(Pairing).is_part else context


@frozen
class Take(Operator):
    count: int

    operator = "take"
    needs_whole_input = True
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        if self.count < 0:
            return facts
        if self.count == 0 or facts.cardinality == INFINITE_CARDINALITY:
            return facts.sized(self.count)
        endless = facts.endless and self.count > 2**40
        return facts._replace(endless=endless).sized(min(self.count, facts.cardinality))

    def input_rows(self, rows: int) -> int:
        return rows

    def arguments(self) -> str:
        return str(self.count)

    def index(self, context: Context) -> Indexed:
        return Selection(
            open_indexed(self.source, context), self.length, lambda positions: positions
        )

    def stream(self, context: Context) -> Cursor:
        source = open_cursor(self.source, _watching_order(self, context))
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

    def _restore(self, snapshot: Snapshot) -> None:
        if snapshot.position > self._count:
            raise input_changed(self._count, snapshot.position)
        super()._restore(snapshot)


@frozen
class Skip(Operator):
    count: int

    operator = "skip"
    needs_whole_input = True
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        _check_reachable("count", self.count, self.source)
        if self.count < 0:
            return facts.sized(0)
        return (
            facts if facts.cardinality < 0 else facts.sized(max(0, facts.cardinality - self.count))
        )

    def arguments(self) -> str:
        return str(self.count)

    def input_rows(self, rows: int) -> int:
        return rows + max(self.count, 0)

    def index(self, context: Context) -> Indexed:
        count = self.count
        return Selection(open_indexed(self.source, context), self.length, lambda at: at + count)

    def stream(self, context: Context) -> Cursor:
        source = open_cursor(self.source, _watching_order(self, context)._replace(drops_rows=True))
        if self.count < 0:
            return _TakeCursor(context, source, 0)
        return _SkipCursor(context, source, self.count)


def _check_reachable(name: str, count: int, source: Node) -> None:
    if count >= MAX_POSITION // 2 and (source.facts.endless or source.cardinality > MAX_POSITION):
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


@frozen
class Shard(Operator):
    turns: Turns
    across_processes: bool = False  # The user's own, and not one that the planner has put in.

    operator = "shard"
    needs_whole_input = True
    selects_rows = True

    def declare(self, facts: Facts) -> Facts:
        _check_reachable("num_shards", self.turns.total, self.source)
        facts = facts.divided(self.turns)
        return facts if facts.cardinality < 0 else facts.sized(self.turns.size(facts.cardinality))

    @property
    def position_cost(self) -> Cost:
        # A gather reads ahead, which would overflow such positions.
        is_vast = self.source.facts.endless and self.turns.total > 2**32
        return Cost.READ_AHEAD if is_vast else Cost.FREE

    def input_rows(self, rows: int) -> int:
        return rows and int(self.turns.locate(rows - 1)) + 1

    def arguments(self) -> str:
        return f"{self.turns.total}, {self.turns.own}"

    def index(self, context: Context) -> Indexed:
        turns = self.turns._replace(total=min(self.turns.total, MAX_POSITION))

        def locate(positions: Indices) -> Indices:
            if self.length is None and turns.locate(int(positions.max())) > MAX_POSITION:
                raise ValueError(f"shard({self.arguments()}) reaches beyond element 2**62")
            return turns.locate(positions)  # type: ignore[no-any-return]

        return Selection(open_indexed(self.source, context), self.length, locate)

    def stream(self, context: Context) -> Cursor:
        drops_rows = context.drops_rows or self.across_processes
        return _ShardCursor(context._replace(drops_rows=drops_rows), self)


def shard_key(plan: Node) -> int:
    """Tells apart a dataset's shards, whose positions all start at 0. It is 0 for the first."""
    if not plan.facts.shards:
        return 0
    shards = [n for n in plan.walk() if isinstance(n, Shard) and n.across_processes]
    numbers = [shard.turns.own for shard in {s.identity: s for s in shards}.values()]
    return derive(*b"shard", *numbers) if any(numbers) else 0


class _ShardCursor(Following):
    def __init__(self, context: Context, node: Shard) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._turns, self._sizer = node.turns, context.sizer()
        # Behind a user function, other shards' rows are skipped rather than computed.
        self._skips = node.source.facts.runs_user_code or node.turns.run > 1

    def _produce(self, wanted: int) -> Block | None:
        if self._loss:
            raise self._loss
        step, _, run = turns = self._turns
        self.source.skip(turns.locate(self.position) - self.source.position)
        if self._skips:
            return self.source.next(min(wanted, run - self.position % run))
        block = self.source.next(min((wanted - 1) * step + 1, self._sizer.rows))
        if block is None:
            return None
        self._sizer.observe(block)
        first = self.source.position - block.rows
        own = np.zeros(1, np.int64)
        if step < 2**32:  # Or the next position could overflow.
            own = turns.locate(np.arange(block.rows // step + 2) + self.position) - first
        return block.move(self._before_loss(block, own[own < block.rows]))
