"""What a node needs to know about the run that it is opened for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from headrace._core.data.block import Block
from headrace._core.data.machine import keep_freed_blocks
from headrace._core.plan.facts import Facts
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.options import Options
from headrace._core.plan.random import Draw, Seed, derive
from headrace._core.run.journal import Journal
from headrace._core.run.memory import Allowance, Budget, Reservation
from headrace._core.run.meter import Meter
from headrace._core.run.take_overs import Periods, TakeOvers
from headrace._core.run.threads import MOST_THREADS, Pool, Stop

BLOCK_ROWS = 1 << 16
BLOCK_BYTES = 1 << 20  # Small enough to stay in the processor's cache between operators.
_LEAST_COLUMN_BYTES = 1 << 10
_BLOCKS_IN_BUDGET = 16  # Each operator of a chain may hold one or two.
_LEAST_READ_BYTES = 1 << 12
_MOST_SIBLINGS = 1024
_NO_TAKE_OVERS = TakeOvers()


# Takes the operator whose function has returned a dataset, and that dataset.
Watcher: TypeAlias = Callable[[Node, Node], None]


class BlockSizer:
    """How many rows to ask for next, so that blocks stay within a size, and perhaps a duration."""

    __slots__ = ("_max_bytes", "_max_rows", "_max_seconds", "rows")

    def __init__(self, max_rows: int, max_bytes: int, max_seconds: float | None) -> None:
        self._max_rows, self._max_bytes, self._max_seconds = max_rows, max_bytes, max_seconds
        self.rows = 1

    def observe(self, block: Block, seconds: float = 0.0) -> int:
        """Learn from a block and the time that it took to make. Returns its size in bytes."""
        size = block.nbytes
        # An array has a fixed cost, which a row or two of thousands of columns would not repay.
        least_bytes = _LEAST_COLUMN_BYTES * (len(block.columns) - 1)
        most_bytes = self._max_bytes if self._max_bytes > least_bytes else least_bytes
        fitting = most_bytes * block.rows // size
        if seconds and self._max_seconds:
            fitting = min(fitting, math.ceil(self._max_seconds * block.rows / seconds))
        # Growth is gradual, because a few small rows say little about the rest.
        if fitting > self._max_rows:
            fitting = self._max_rows
        if fitting > self.rows and fitting > (grown := 16 * block.rows):
            fitting = grown if grown > self.rows else self.rows
        self.rows = fitting or 1
        return size


class Context(NamedTuple):
    options: Options
    budget: Budget
    stop: Stop
    block_rows: int
    draws: Mapping[Seed, Draw]
    passes: tuple[int, ...] = ()  # Where each enclosing repeat or flat_map stands.
    peeking: bool = False  # Any one element will do: skip shuffles, caches and threads.
    meter: Meter | None = None  # Of the operator being opened, in a run with a journal.
    journal: Journal | None = None  # Only an iterator's run keeps one.
    # They are shown each dataset that a function returns, since no plan shows those.
    watchers: tuple[Watcher, ...] = ()
    rank: int = 0  # In such a dataset: `Facts.rank` of the operator that called the function.
    partition: int | None = None  # Each has its own random streams.
    siblings: int = 1  # How many inputs or workers, this one among them, hold blocks at once.
    drops_errors: bool = False  # An ignore_errors lies downstream.
    drops_rows: bool = False  # So does an operator whose skipped rows nobody else delivers.
    in_worker: bool = False  # The process is ours, so functions find its global generators seeded.
    branch: int = 0  # Tells the inputs of a zip apart, whose functions must not draw alike.

    @staticmethod
    def start(options: Options, draws: Mapping[Seed, Draw]) -> Context:
        keep_freed_blocks()
        return Context(options, Budget(options.memory_budget), Stop(), BLOCK_ROWS, draws)

    def key(self, seed: Seed) -> int:
        value, epoch = self.draws[seed]
        if self.partition is not None:
            value = derive(value, *b"partition", self.partition)
        return derive(value, epoch, *self.passes) if seed.varies else derive(value, 0)

    def in_pass(self, number: int) -> Context:
        return self._replace(passes=(*self.passes, number))

    def watched_by(self, watcher: Watcher) -> Context:
        return self._replace(watchers=(*self.watchers, watcher))

    @property
    def take_overs(self) -> TakeOvers:
        return self.journal.take_overs if self.journal else _NO_TAKE_OVERS

    @property
    def may_work_ahead(self) -> bool:
        """A look needs no threads, and a survey must see only what a state depends on."""
        return not self.peeking and self.take_overs.surveyed is None

    @property
    def owner(self) -> Identity | None:
        """The operator under which rows that are read here are counted."""
        return self.meter.operator if self.meter else None

    def periods(self, node: Node, size: int = 0) -> Periods:
        """The sizes of `node` in this pass. It has earlier ones if it took over from another."""
        return self.take_overs.periods(node.identity, self.passes, size)

    def in_partition(self, number: int) -> Context:
        journal = self.journal
        if journal and journal.take_overs.by_operator:
            journal = journal._replace(take_overs=journal.take_overs._replace(partition=number))
        return self._replace(partition=number, journal=journal)

    def frozen(self) -> Context:
        """The context of whatever feeds a cache: always the first pass of the first epoch."""
        draws = {seed: Draw(draw.value, 0) for seed, draw in self.draws.items()}
        return self._replace(draws=draws, passes=())

    def nested(self, owner: Seed, seeds: Sequence[Seed], position: int) -> Context:
        """The context of a dataset that a user function returned.

        Its seeds are in no saved state, so those not given derive from the `owner`'s, which is.
        """
        if not seeds:
            return self
        value, epoch = self.draws[owner]
        draws = {}
        for index, seed in enumerate(seeds):
            # A shard in there needs the same order in every process, and the owner's may differ.
            is_own = seed.given is not None or (seed.is_agreed and not owner.is_chosen)
            draws[seed] = Draw(seed.value if is_own else derive(value, index), epoch)
        return self._replace(draws=draws, passes=(*self.passes, position))

    def may_fail(self, facts: Facts) -> bool:
        """Whether such a node's rows may be errors in this run."""
        # An operator that was added has no size, and `ignore_errors` is the only one.
        histories = self.take_overs.by_operator.values()
        return facts.may_fail or any(not history[0].earlier for history in histories)

    @property
    def block_bytes(self) -> int:
        """The size at which whatever makes rows ends its block, however many were asked for."""
        return self.budget.limit // _BLOCKS_IN_BUDGET // self.siblings or 1

    @property
    def read_bytes(self) -> int:
        """How much of a file to read at once."""
        return min(BLOCK_BYTES, max(_LEAST_READ_BYTES, self.block_bytes))

    def one_of(self, count: int) -> Context:
        """The context of each of `count` inputs or workers that hold blocks at the same time."""
        return self._replace(siblings=min(self.siblings * max(1, count), _MOST_SIBLINGS))

    def sizer(
        self,
        max_rows: int | None = None,
        max_bytes: int = BLOCK_BYTES,
        seconds: float | None = None,
    ) -> BlockSizer:
        rows = min(self.block_rows, max_rows or self.block_rows)
        return BlockSizer(rows, min(max_bytes, self.block_bytes), seconds)

    def input_sizer(self) -> BlockSizer:
        """For the input of a user function. It is generous, so that batches arrive whole."""
        return self.sizer(max_bytes=16 * BLOCK_BYTES)

    def reserve(self, operator: str, remedy: str) -> Reservation:
        return Reservation(self.budget, operator, remedy, self.meter)

    def allowance(self) -> Allowance:
        """For whatever reads ahead: room for two of the largest blocks."""
        return Allowance(self.budget, 2 * self.block_bytes, self.meter)

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count a buffer that cannot shrink against what others may read ahead."""
        allowance = self.allowance()
        allowance.resize(size)
        try:
            yield
        finally:
            allowance.resize(0)

    def has_room_for(self, decoder_bytes: int) -> bool:
        """Whether each of the files that are open side by side may keep such a decoder."""
        return self.siblings == 1 or decoder_bytes * self.siblings <= self.budget.limit // 2

    def pool(self, name: str, size: int) -> Pool:
        return Pool(name, size, self.stop)

    def threads(self, wanted: int) -> int:
        return min(wanted, MOST_THREADS, self.options.max_threads or MOST_THREADS)
