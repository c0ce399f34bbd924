"""One pass over a shared plan, dealt to the consumers like cards."""

import threading
import time
from typing import NamedTuple

import numpy as np

from headrace._core.data.block import Block
from headrace._core.plan.node import Node
from headrace._core.plan.shares import Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import open_cursor
from headrace._core.run.snapshot import Snapshot
from headrace._core.run.threads import Stopped, start_thread
from headrace._core.workers.calls import Reply, SentError
from headrace._core.workers.ray.parcel import Parcel

MOST_WAITING_ROWS = 256  # For each consumer.
_MOST_WAITING_BYTES = 256 << 20  # For all of them.
_MOST_STEPS_AT_ONCE = 64
_CHUNK_SECONDS = 0.01


class Lot(NamedTuple):
    """Some consecutive elements of one consumer."""

    parcel: Parcel
    rows: int
    snapshot: Snapshot  # Of the plan, after every consumer's elements of these steps.
    is_last: bool

    def block(self) -> Block:
        reply: Reply = self.parcel.open()
        return reply.unpacked()


class Delivery(NamedTuple):
    lots: list[Lot]
    ended: bool
    laggards: list[int]  # The consumers whose full buffers hold the pass up.


class Deal:
    """A thread reads the plan from `step` on, for as long as every consumer's buffer has room."""

    def __init__(
        self, plan: Node, context: Context, consumers: int, step: int, snapshot: Snapshot
    ) -> None:
        self.step = step
        self._plan, self._context, self._consumers = plan, context, consumers
        self._changed = threading.Condition()
        self._waiting: dict[int, list[Lot]] = {consumer: [] for consumer in range(consumers)}
        self._most_bytes = min(_MOST_WAITING_BYTES, context.budget.limit // 4) // consumers
        self._ended = False
        self._failure: SentError | None = None
        start_thread("share", lambda: self._work(snapshot))

    def _work(self, snapshot: Snapshot) -> None:
        try:
            cursor = open_cursor(self._plan, self._context)
            try:
                if self.step:  # The last step of a pass may have had a single element.
                    least = (self.step - 1) * self._consumers + 1
                    cursor.restore(snapshot.at(max(snapshot.position, least)))
                    cursor.skip(self.step * self._consumers - cursor.position)
                self._deal(cursor)
            finally:
                cursor.close()
        except Stopped:
            pass
        except Exception as error:
            self._failure = SentError.of(error)
        except BaseException as error:  # Such as SystemExit, which must not look like the end.
            self._failure = SentError.of(RuntimeError(f"the shared pipeline raised {error!r}"))
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _deal(self, cursor: Cursor) -> None:
        """Lots are held until the next are read, so that each can say whether it is the last."""
        consumers, steps = self._consumers, 1
        sizer = self._context.sizer(consumers * _MOST_STEPS_AT_ONCE, seconds=_CHUNK_SECONDS)
        held: list[Lot] = []
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._context.stop.requested or not self._laggards())
            self._context.stop.check()
            began = time.perf_counter()
            try:
                block = cursor.read(steps * consumers)
            except Exception:
                self._publish(held, consumers)
                raise
            seconds = time.perf_counter() - began
            self._publish(held, block.rows if block else 0)
            if block is None:
                return
            sizer.observe(block, seconds)
            steps = max(1, sizer.rows // consumers)
            held = [self._lot(block, first, cursor) for first in range(min(consumers, block.rows))]

    def _lot(self, block: Block, consumer: int, cursor: Cursor) -> Lot:
        turns = Turns(self._consumers, consumer)
        rows = turns.locate(np.arange(turns.size(block.rows)))
        positions = cursor.position - block.rows + rows
        parcel = Parcel.of_reply(Reply.of(block.take(rows), positions, "share"))
        return Lot(parcel, len(rows), cursor.snapshot(), False)

    def _publish(self, lots: list[Lot], rows_to_come: int) -> None:
        with self._changed:
            for consumer, lot in enumerate(lots):
                if consumer in self._waiting:
                    self._waiting[consumer].append(lot._replace(is_last=consumer >= rows_to_come))
            self._changed.notify_all()

    def _laggards(self) -> list[int]:
        return [
            consumer
            for consumer, lots in self._waiting.items()
            if sum(lot.rows for lot in lots) >= MOST_WAITING_ROWS
            or (len(lots) > 1 and sum(lot.parcel.nbytes for lot in lots) >= self._most_bytes)
        ]

    def collect(self, consumer: int, seconds: float) -> Delivery | SentError:
        """All that waits for `consumer`, which is nothing if `seconds` pass first."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting.get(consumer) or self._ended, seconds)
            if lots := self._waiting.get(consumer):
                self._waiting[consumer] = []
                self._changed.notify_all()
                return Delivery(lots, False, [])
            if self._context.stop.requested:  # The coordinator knows why.
                return Delivery([], False, [])
            if self._ended and self._failure:
                return self._failure
            return Delivery([], self._ended, self._laggards())

    def leave(self, consumer: int) -> None:
        """The others go on without `consumer`, whose elements are dropped."""
        with self._changed:
            self._waiting.pop(consumer, None)
            self._changed.notify_all()

    def close(self) -> None:
        self._context.stop.request()
        with self._changed:
            self._waiting.clear()
            self._changed.notify_all()
