"""prefetch: a thread runs the input ahead of the consumer."""

import contextvars
import os
import threading
import time
from collections import deque
from typing import NamedTuple

from headrace._core.data.block import Block
from headrace._core.data.checks import AUTOTUNE
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import frozen
from headrace._core.run import threads
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import Transparent, open_cursor
from headrace._core.run.origins import Origin
from headrace._core.run.snapshot import START, Snapshot

_BLOCK_SECONDS = 0.002  # Long enough to hide the cost of passing a block between threads.
_AUTOTUNE_BLOCKS, _AUTOTUNE_BYTES = 4, 8 << 20
# However large buffer_size is, this many blocks, or this many bytes if that is more, is enough.
_ENOUGH_BLOCKS, _ENOUGH_BYTES = 32, 32 << 20


@frozen
class Prefetch(Transparent):
    buffer_size: int

    operator = "prefetch"

    @property
    def position_cost(self) -> Cost:
        return Cost.READ_AHEAD if self.buffer_size else Cost.FREE

    def check(self) -> None:
        self.check_size()

    def settings(self) -> str:
        return "AUTOTUNE" if self.buffer_size == AUTOTUNE else str(self.buffer_size)

    def stream(self, context: Context) -> Cursor:
        if self.buffer_size == 0 or context.peeking:
            return open_cursor(self.source, context)
        return _PrefetchCursor(context, self)


class _Ready(NamedTuple):
    block: Block
    bytes: int
    snapshot: Snapshot  # Of the input, just after the block.


class _PrefetchCursor(Cursor):
    """Once started, the thread alone restores, reads and closes the input: some generators, such
    as those that hold an SQLite connection, must stay on one thread.
    """

    def __init__(self, context: Context, node: Prefetch) -> None:
        super().__init__(context)
        self._stop = threads.Stop(context.stop)
        self._source = open_cursor(node.source, context._replace(stop=self._stop))
        self._limit, self._facts = node.buffer_size, node.facts
        self._pid = os.getpid()
        self._started = False
        self._threads: list[threading.Thread] = []
        self._delivered = START
        # Ctrl-C inside `with condition` can leave it locked, so the lock is entered directly.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._ready: deque[_Ready] = deque()
        self._rows = self._bytes = 0
        self._awaited = 0  # Rows beyond the first that the consumer is known to want.
        self._restored = self._finished = False
        self._failure: BaseException | None = None
        # The consumer's, from its first call. Those in force during a restore may be others.
        self._variables: contextvars.Context | None = None
        # Without user functions, time goes into whole blocks, and says nothing about rows.
        self._sizer = context.sizer(seconds=_BLOCK_SECONDS if node.facts.runs_user_code else None)

    def trace(self) -> Origin | None:
        return self._source.trace()

    def _room(self) -> int:
        """How many more rows the thread may read."""
        blocks, runs_user_code = len(self._ready), self._facts.runs_user_code
        enough = blocks >= _ENOUGH_BLOCKS and self._bytes >= _ENOUGH_BYTES
        if enough or (blocks and self._bytes >= self.context.budget.limit // 8):
            return 0
        if self._limit == AUTOTUNE:
            # Readers work in bursts, which a few small blocks would not bridge.
            in_burst = not runs_user_code and self._bytes < _AUTOTUNE_BYTES
            return self.context.block_rows if blocks < _AUTOTUNE_BLOCKS or in_burst else 0
        # Nobody can tell how far ahead an input without user functions has been read.
        if blocks < 2 and not runs_user_code:
            return self.context.block_rows
        return max(0, self._limit + self._awaited - self._rows)

    def _work(self, start: Snapshot) -> None:
        try:
            if start.position:
                self._source.restore(start)
            with self._lock:
                self._restored = True
                self._changed.notify()
                while self._variables is None:
                    self._idle()
            self._variables.run(self._read_ahead)
        except BaseException as error:
            self._failure = error
        try:
            self._source.close()
        finally:
            with self._lock:
                self._finished = True
                self._changed.notify()

    def _idle(self) -> None:
        self._stop.check()
        self._changed.wait(10 * threads.POLL_SECONDS)

    def _read_ahead(self) -> None:
        while True:
            with self._lock:
                while not (room := self._room()):
                    self._idle()
            self._stop.check()
            began = time.perf_counter()
            block = self._source.next(min(room, self._sizer.rows))
            if block is None:
                return
            size = self._sizer.observe(block, time.perf_counter() - began)
            with self._lock:
                if block.errors and any(ready.block.errors for ready in self._ready):
                    block.drop_frames()
                self._ready.append(_Ready(block, size, self._source.snapshot()))
                self._rows += block.rows
                self._hold(size)
                self._changed.notify()
            del block

    def _hold(self, more_bytes: int) -> None:
        self._bytes += more_bytes
        if self.context.meter:
            self.context.meter.hold(more_bytes)

    def _start(self, snapshot: Snapshot) -> None:
        self._pid = os.getpid()
        self._started = True  # First: a start that Ctrl-C interrupts may still leave a thread.
        self._threads = [threads.start_thread("prefetch", lambda: self._work(snapshot))]

    def _wait(self) -> bool:
        """Wait for news from the thread. False if there will be none."""
        if self._finished:
            if self._failure is not None:
                raise self._failure
            return False
        if not self._changed.wait(threads.POLL_SECONDS):
            self._stop.check()
            threads.check_same_process(self._pid)
        return True

    def _produce(self, wanted: int) -> Block | None:
        if not self._started:
            self._start(START)
        threads.check_same_process(self._pid)  # After a fork, the lock may be held for ever.
        with self._lock:
            self._awaited = wanted - 1
            if self._variables is None:
                self._variables = contextvars.copy_context()
                self._changed.notify()
            while not self._ready:
                if not self._wait():
                    return None
            block, size, self._delivered = self._ready.popleft()
            self._awaited = max(0, wanted - block.rows)
            self._rows -= block.rows
            self._hold(-size)
            self._changed.notify()
        return block

    def _skip(self, rows: int) -> int:
        if self._started or not self._facts.indexed:
            return 0
        skipped = self._source.skip(rows)
        self._delivered = self._source.snapshot()
        return skipped

    def _remember(self) -> None:
        self._mark = self._delivered

    def _restore(self, snapshot: Snapshot) -> None:
        if snapshot.position:
            self._start(snapshot)
            with self._lock:
                while not self._restored and self._wait():
                    pass
            self.position, self._mark = snapshot.position, snapshot

    def close(self) -> None:
        self._stop.request()
        if not self._started:
            self._source.close()
            return
        with self._lock:
            self._changed.notify_all()
        self._stop.join(self._threads)
