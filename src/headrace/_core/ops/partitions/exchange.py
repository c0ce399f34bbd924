"""The exchange: it runs a rank's partitions, and collates their rows in a fixed order."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import cache, partial
from typing import Any

from headrace._core.data.block import Block
from headrace._core.data.errors import DataError, warn
from headrace._core.ops.partitions.rotation import LateRotation, Switch
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Combiner, Node, frozen
from headrace._core.plan.options import Options
from headrace._core.plan.shares import Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneToOne
from headrace._core.run.opening import open_cursor
from headrace._core.run.read_ahead import ReadAhead
from headrace._core.run.snapshot import PARTITIONS_TAG, Tagged
from headrace._core.run.threads import Pool
from headrace._core.workers.choice import Workers

_BLOCK_SECONDS = 0.005  # All partitions need their next block at about the same step.
_SWITCHES_TAG = "switches"


@frozen
class Exchange(Combiner):
    """Its inputs are this rank's partitions. A subclass makes steps of their rows."""

    written: Facts  # Of the written shard_batches. They list this rank's partitions.
    total: int  # The number of partitions on all ranks together.
    ranks: Turns
    threads: int  # 0 if no operator in the partitions asked for a thread.
    # Makes the inputs that continue a state of version 2. Each cursor needs new ones.
    taking_over: Callable[[], Sequence[Node]]
    workers: Workers | None = field(default=None, kw_only=True)  # Those of a later prefetch.

    operator = "shard_batches"
    needs_whole_input = True

    @property
    def own(self) -> tuple[int, ...]:
        return self.written.partitions or ()

    def declare(self, facts: Facts) -> Facts:
        return self.written

    def arguments(self) -> str:
        return f"partitions={self.total}"

    def settings(self) -> str:
        return f"{self.ranks.own} of {self.ranks.total}"

    def remark(self, options: Options) -> str:
        where = f", on {self.threads} threads" * (self.threads > 1)
        return f"this rank runs {len(self.own)} of {self.total} partitions like the above{where}"


class _InBlocks(OneToOne):
    """Reads whole blocks, since the row or two that a step takes would cost as much to read."""

    def __init__(self, context: Context, source: Cursor, runs_user_code: bool) -> None:
        super().__init__(context, source)
        self._sizer = context.sizer(seconds=_BLOCK_SECONDS if runs_user_code else None)
        self._rows_read = 0 if runs_user_code else context.block_rows

    def _produce(self, wanted: int) -> Block | None:
        began = time.perf_counter()
        # The user's functions run for at most twice the rows that were asked for.
        block = self.source.next(min(self._sizer.rows, max(wanted, self._rows_read)))
        if block is not None:
            self._sizer.observe(block, time.perf_counter() - began)
            self._rows_read += block.rows
        return block


class Partitions:
    """The open partitions of an exchange. The steps taken alone say where each must stand, so its
    place is only a short cut. `state.codec` stores places apart, for any rank to take.
    """

    def __init__(self, context: Context, node: Exchange) -> None:
        self._node = node
        # After a state of version 2: the step at which this plan took over.
        first, *later = context.periods(node).all
        self._switching_step = first.stop
        self.takes_over = takes_over = bool(later)
        self.plans = node.taking_over() if takes_over else node.sources
        self._switches = [
            [n.switch for n in dict.fromkeys(plan.walk()) if isinstance(n, LateRotation)]
            if takes_over
            else []
            for plan in self.plans
        ]
        self._is_settled = not takes_over
        self._pool: Pool | None = None
        self._starts: list[Callable[[], None]] = []
        workers, threads = node.workers, node.threads
        count = min(workers.most(context), len(self.plans)) if workers else 0
        if workers and workers.executor != "thread" and context.may_work_ahead:
            self.cursors = self._in_workers(context, workers.executor, count)
            return
        if threads := context.threads(max(threads, count)) * context.may_work_ahead:
            self._pool = context.pool("partitions", threads)
        divided = context.one_of(len(self.plans))
        divided = divided._replace(stop=self._pool.stop) if self._pool else divided
        self.cursors = [
            self._opened(plan, divided.in_partition(k))
            for k, plan in zip(node.own, self.plans, strict=True)
        ]

    def _in_workers(self, context: Context, executor: str, count: int) -> list[Cursor]:
        from headrace._core.workers.crew import Crew
        from headrace._core.workers.remote import InWorker, Moving, Staff

        # Hired late if there is a take-over, whose plans are complete only once it has settled.
        staff = cache(partial(Staff, self._node.kept(Crew), executor, self.plans, len(self.plans)))
        switches = [switch for each in self._switches for switch in each]

        def there(number: int, own: Context) -> InWorker:
            return InWorker(own, staff(), number, number % count)

        cursors: list[Cursor] = []
        for number, k in enumerate(self._node.own):
            own = context.in_partition(k)
            cursor: InWorker | Moving
            if self.takes_over:
                here = open_cursor(self.plans[number], own.one_of(len(self.plans)))
                is_due = partial(_are_settled, switches)
                cursor = Moving(here, is_due, partial(there, number, own))
            else:
                cursor = there(number, own)
            cursors.append(cursor)
            self._starts.append(cursor.start)
        return cursors

    def _opened(self, plan: Node, context: Context) -> Cursor:
        cursor = open_cursor(plan, context)
        if self._pool:
            ahead = ReadAhead(context, cursor, self._pool, facts=plan.facts)
            self._starts.append(ahead.start)
            return ahead
        if len(self.plans) == 1 or context.peeking:
            return cursor
        return _InBlocks(context, cursor, plan.facts.runs_user_code)

    def start(self) -> None:
        """Set all threads or workers to work, before waiting for the first."""
        while self._starts:
            self._starts.pop(0)()

    @property
    def switching_step(self) -> int | None:
        """The step at which `settle` is due, if it is still to come."""
        is_due = not self._is_settled and self._switching_step < math.inf
        return int(self._switching_step) if is_due else None

    def settle(self) -> None:
        """The passes begun by now are the last that read the shares of version 2."""
        self._is_settled = True
        for switches in self._switches:
            for switch in switches:
                switch.is_settled = True

    def places(self) -> Tagged:
        places: list[Any] = [cursor.snapshot() for cursor in self.cursors]
        for number, switches in enumerate(self._switches if self.takes_over else ()):
            if switches and switches[0].is_settled:
                passes = tuple(switch.passes for switch in switches)
                places[number] = Tagged(_SWITCHES_TAG, (places[number], passes))
        return Tagged(PARTITIONS_TAG, tuple(zip(self._node.own, places, strict=True)))

    def restore(self, bookmark: Any) -> None:
        """Restore each partition that has a place in `bookmark`, which `places` made."""
        if not (isinstance(bookmark, Tagged) and bookmark.tag == PARTITIONS_TAG):
            return
        places, own = dict(bookmark.content), self._node.own
        missing = [
            k
            for k, plan in zip(own, self.plans, strict=True)
            if k not in places and plan.facts.position_cost > Cost.LOAD
        ]
        if missing:
            warn(
                f"the state has no bookmark for {len(missing)} of this rank's partitions, from "
                f"number {missing[0]} on, so they are replayed from their start; give "
                "load_state_dict the list of all ranks' states"
            )
        for k, cursor, switches in zip(own, self.cursors, self._switches, strict=True):
            if isinstance(place := places.get(k), Tagged):
                place, passes = place.content
                for switch, count in zip(switches, passes, strict=True):
                    switch.passes, switch.is_settled = count, True
            if place:
                cursor.restore(place)

    def close_threads(self) -> None:
        if self._pool:
            self._pool.close()


def _are_settled(switches: Sequence[Switch]) -> bool:
    return all(switch.is_settled for switch in switches)


def ran_out() -> DataError:
    return DataError(
        "the input of shard_batches has run out of rows, though it repeats; check its files and "
        "filters"
    )
