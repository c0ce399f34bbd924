"""prefetch: a thread runs the input ahead of the consumer."""

import copy
import os
import threading
import time
from collections import deque
from typing import NamedTuple

from headrace.data.block import Block
from headrace.data.checks import AUTOTUNE
from headrace.engine import threads
from headrace.engine.context import Context
from headrace.engine.cursor import START, Cursor, Indexed, Snapshot
from headrace.engine.plan import Node

_BLOCK_SECONDS = 0.002  # Long enough to hide the cost of passing a block between threads.
_SLOW_SECONDS = 0.01  # Beside a function that takes this long, passing a block on costs nothing.
_AUTOTUNE_BLOCKS, _AUTOTUNE_BYTES = 4, 8 << 20
# However large buffer_size is, this many blocks, or this many bytes if that is more, is enough.
_ENOUGH_BLOCKS, _ENOUGH_BYTES = 32, 32 << 20


class _Haste:
    """Notices a consumer that does next to nothing between elements.

    There is then nothing to overlap, and passing blocks between threads can double the cost of a
    quick pipeline. So such a consumer does the work itself, until it pauses again. The next pass
    starts from what this one found, since a short pass would be over before it had found out.
    """

    # About what it costs to pass a block on, from a fast machine to a slow one.
    _LEAST_SECONDS, _MOST_SECONDS = 100e-6, 300e-6
    _FIRST_PAUSES, _REMEMBERED_PAUSES = 8, 64

    def __init__(self) -> None:
        self._pauses, self._usual_pause = 0, 0.0
        self.block_seconds = 0.0  # How long the latest block took to make.

    def after(self, pause: float) -> bool:
        """Whether the consumer is hasty."""
        pause = min(pause, 0.02)  # One this long ends the haste; a stray shorter one does not.
        self._pauses = min(self._pauses + 1, self._REMEMBERED_PAUSES)
        self._usual_pause += (pause - self._usual_pause) / self._pauses
        short = min(max(self.block_seconds / 3, self._LEAST_SECONDS), self._MOST_SECONDS)
        return self._pauses >= self._FIRST_PAUSES and self._usual_pause < short


class Prefetch(Node):
    operator = "prefetch"
    in_fingerprint = False

    def __init__(self, source: Node, buffer_size: int) -> None:
        super().__init__(source)
        self.buffer_size = buffer_size
        self.streams |= buffer_size != 0
        self.needs_one_thread = any(node.keeps_its_thread for node in source.walk())
        self.haste = _Haste()  # Of the latest pass.

    def settings(self) -> str:
        return "AUTOTUNE" if self.buffer_size == AUTOTUNE else str(self.buffer_size)

    def index(self, context: Context) -> Indexed:
        return self.source.open_index(context)

    def stream(self, context: Context) -> Cursor:
        if self.buffer_size == 0 or context.peeking:
            return self.source.open(context)
        return _PrefetchCursor(context, self)


class _Ready(NamedTuple):
    block: Block
    bytes: int
    snapshot: Snapshot  # Of the input, just after the block.


class _PrefetchCursor(Cursor):
    """Once started, the thread restores and closes the input. It alone reads it if there is a
    generator or the like: some, such as those that hold an SQLite connection, must stay on one.
    """

    def __init__(self, context: Context, node: Prefetch) -> None:
        super().__init__(context)
        self._stop = threads.Stop(context.stop)
        self._source = node.source.open(context._replace(stop=self._stop))
        self._node = node
        self._pid = os.getpid()
        self._started = False
        self._threads: list[threading.Thread] = []
        self._delivered = START
        # Ctrl-C inside `with condition` can leave it locked, so the lock is entered directly.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._consumer_inside = threading.Lock()  # Keeps the thread from closing the input.
        self._ready: deque[_Ready] = deque()
        self._rows = self._bytes = 0
        self._awaited = 0  # Rows beyond the first that the consumer is known to want.
        self._restored = self._finished = False
        self._failure: BaseException | None = None
        self._sizer, self._timely_rows = context.sizer(), 1
        self._haste = node.haste = copy.copy(node.haste)
        self._left_at = time.perf_counter()
        self._consumer_reads = False
        self._reading = False  # The thread is inside the input.

    def _room(self) -> int:
        """How many more rows the thread may read."""
        blocks, limit = len(self._ready), self._node.buffer_size
        enough = blocks >= _ENOUGH_BLOCKS and self._bytes >= _ENOUGH_BYTES
        if enough or (blocks and self._bytes >= self.context.budget.limit // 8):
            return 0
        if limit == AUTOTUNE:
            # Readers work in bursts, which a few small blocks would not bridge.
            in_burst = not self._node.runs_user_code and self._bytes < _AUTOTUNE_BYTES
            return self.context.block_rows if blocks < _AUTOTUNE_BLOCKS or in_burst else 0
        # Nobody can tell how far ahead an input without user functions has been read.
        if blocks < 2 and not self._node.runs_user_code:
            return self.context.block_rows
        return max(0, limit + self._awaited - self._rows)

    def _work(self, start: Snapshot) -> None:
        try:
            if start[0]:
                self._source.restore(start)
            with self._lock:
                self._restored = True
                self._changed.notify()
            self._read_ahead()
        except BaseException as error:
            self._failure = error
        try:
            with self._consumer_inside:
                self._source.close()
        finally:
            with self._lock:
                self._finished = True
                self._changed.notify()

    def _read_ahead(self) -> None:
        while True:
            with self._lock:
                while self._consumer_reads or not (room := self._room()):
                    self._stop.check()
                    self._changed.wait(10 * threads.POLL_SECONDS)
                self._reading = True
            self._stop.check()
            ready = self._read(room)
            if ready is None:
                return
            with self._lock:
                self._ready.append(ready)
                self._reading = False
                self._rows += ready.block.rows
                self._hold(ready.bytes)
                self._changed.notify()
            del ready

    def _read(self, room: int) -> _Ready | None:
        began = time.perf_counter()
        block = self._source.next(min(room, self._sizer.rows, self._timely_rows))
        if block is None:
            return None
        seconds = self._haste.block_seconds = max(time.perf_counter() - began, 1e-6)
        self._timely_rows = max(1, int(block.rows * _BLOCK_SECONDS / seconds))
        if not self._node.runs_user_code:  # Its time goes into whole blocks, not into rows.
            self._timely_rows = self.context.block_rows
        return _Ready(block, self._sizer.observe(block), self._source.snapshot())

    def _hold(self, more_bytes: int) -> None:
        self._bytes += more_bytes
        if self.context.meter:
            self.context.meter.hold(more_bytes)

    def _start(self, snapshot: Snapshot) -> None:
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

    def next(self, max_rows: int) -> Block | None:
        if self._node.needs_one_thread:
            return super().next(max_rows)
        slow = self._node.runs_user_code and self._haste.block_seconds > _SLOW_SECONDS
        hasty = self._haste.after(time.perf_counter() - self._left_at)
        if (hasty and not slow) != self._consumer_reads:
            with self._lock:
                self._consumer_reads = not self._consumer_reads
                self._changed.notify()
        block = super().next(max_rows)
        self._left_at = time.perf_counter()
        return block

    def _produce(self, wanted: int) -> Block | None:
        if not (self._started or self._consumer_reads):
            self._start(START)
        # In this order: the thread clears `_reading` only after it has queued its block.
        if self._consumer_reads and not (self._reading or self._ready or self._finished):
            with self._consumer_inside:
                self._stop.check()
                ready = self._read(max(wanted, self._room()))
            self._delivered = ready.snapshot if ready else self._delivered
            return ready.block if ready else None
        with self._lock:
            self._awaited = wanted - 1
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
        if self._started or not self._node.indexed:
            return 0
        skipped = self._source.skip(rows)
        self._delivered = self._source.snapshot()
        return skipped

    def _remember(self) -> None:
        self._mark = self._delivered[1:]

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot[0]:
            self._start(snapshot)
            with self._lock:
                while not self._restored and self._wait():
                    pass
            self.position, self._mark = snapshot[0], snapshot[1:]

    def close(self) -> None:
        self._stop.request()
        if not self._started:
            self._source.close()
            return
        with self._lock:
            self._changed.notify_all()
        self._stop.join(self._threads)
