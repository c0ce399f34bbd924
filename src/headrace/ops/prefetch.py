"""prefetch: a thread runs the input ahead of the consumer."""

import os
import threading
import time
from collections import deque
from typing import NamedTuple

from headrace.core import threads
from headrace.core.block import Block
from headrace.core.checks import AUTOTUNE
from headrace.core.context import Context
from headrace.core.cursor import START, Cursor, Indexed, Snapshot
from headrace.core.plan import Node

_BLOCK_SECONDS = 0.002  # Long enough to hide the cost of passing a block between threads.
_AUTOTUNE_BLOCKS, _AUTOTUNE_BYTES = 4, 8 << 20
# However large buffer_size is, this many blocks, or this many bytes if that is more, is enough.
_ENOUGH_BLOCKS, _ENOUGH_BYTES = 32, 32 << 20


class Prefetch(Node):
    operator = "prefetch"
    in_fingerprint = False

    def __init__(self, source: Node, buffer_size: int) -> None:
        super().__init__(source)
        self.buffer_size = buffer_size
        self.streams |= buffer_size != 0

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
    """The thread alone restores, reads and closes the input: some generators, such as those that
    hold an SQLite connection, must stay on one thread.
    """

    def __init__(self, context: Context, node: Prefetch) -> None:
        super().__init__(context)
        self._stop = threads.Stop(context.stop)
        self._source = node.source.open(context._replace(stop=self._stop))
        self._node = node
        self._pid = os.getpid()
        self._thread: threading.Thread | None = None
        self._delivered = START
        self._changed = threading.Condition()
        self._ready: deque[_Ready] = deque()
        self._rows = self._bytes = 0
        self._awaited = 0  # Rows beyond the first that the consumer is known to want.
        self._restored = self._finished = False
        self._failure: BaseException | None = None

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
            with self._changed:
                self._restored = True
                self._changed.notify()
            self._read_ahead()
        except BaseException as error:
            self._failure = error
        try:
            self._source.close()
        finally:
            with self._changed:
                self._finished = True
                self._changed.notify()

    def _read_ahead(self) -> None:
        pace, timely_rows = self.context.pace(), 1
        while True:
            with self._changed:
                while not (room := self._room()) and not self._stop.requested:
                    self._changed.wait(10 * threads.POLL_SECONDS)
            self._stop.check()
            began = time.perf_counter()
            block = self._source.next(min(room, pace.rows, timely_rows))
            if block is None:
                return
            seconds = max(time.perf_counter() - began, 1e-6)
            timely_rows = max(1, int(block.rows * _BLOCK_SECONDS / seconds))
            if not self._node.runs_user_code:  # Its time goes into whole blocks, not into rows.
                timely_rows = self.context.block_rows
            ready = _Ready(block, pace.observe(block), self._source.snapshot())
            with self._changed:
                self._ready.append(ready)
                self._rows += block.rows
                self._hold(ready.bytes)
                self._changed.notify()
            del block, ready

    def _hold(self, more_bytes: int) -> None:
        self._bytes += more_bytes
        if self.context.meter:
            self.context.meter.hold(more_bytes)

    def _start(self, snapshot: Snapshot) -> None:
        self._thread = threads.start_thread("prefetch", lambda: self._work(snapshot))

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
        if self._thread is None:
            self._start(START)
        with self._changed:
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
        if self._thread is not None or not self._node.indexed:
            return 0
        skipped = self._source.skip(rows)
        self._delivered = self._source.snapshot()
        return skipped

    def _remember(self) -> None:
        self._mark = self._delivered[1:]

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot[0]:
            self._start(snapshot)
            with self._changed:
                while not self._restored and self._wait():
                    pass
            self.position, self._mark = snapshot[0], snapshot[1:]

    def close(self) -> None:
        self._stop.request()
        if self._thread is None:
            self._source.close()
            return
        with self._changed:
            self._changed.notify_all()
        threads.join_threads([self._thread])
