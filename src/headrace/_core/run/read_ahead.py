"""Running a cursor ahead of its consumer, on a thread of its own or on a pool."""

import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from headrace._core.data.block import Block, concat
from headrace._core.plan.facts import Facts
from headrace._core.run import threads
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.snapshot import START, Snapshot

_BLOCK_SECONDS = 0.002  # Long enough to hide the cost of passing a block between threads.
_TURN_SECONDS = 0.005  # A turn on a pool costs more, and others wait for theirs meanwhile.
_USUAL_BLOCKS, _USUAL_BYTES = 4, 8 << 20
# However many rows are asked for, this many blocks, or this many bytes if that is more, is enough.
_ENOUGH_BLOCKS, _ENOUGH_BYTES = 32, 32 << 20


class _Ready(NamedTuple):
    block: Block
    bytes: int
    snapshot: Snapshot  # Of the source, just after the block.


class ReadAhead(Cursor):
    """Hands over its source's blocks, each with its snapshot. It adds nothing to the state.

    `source` is a cursor, or opens one. The latter lets `close` interrupt a read that is under way.
    Reading begins with `start`, or with the first `next`.

    With a `pool`, it takes short turns there, and stays about one turn ahead. The pool is its
    owner's to close. Without one, a thread of its own stays `rows` ahead, or a few blocks. That
    thread alone restores, reads and closes the source: some generators, such as those that hold an
    SQLite connection, must stay on one thread. The source's `facts` let it read and skip faster.
    """

    def __init__(
        self,
        context: Context,
        source: Cursor | Callable[[Context], Cursor],
        pool: threads.Pool | None = None,
        *,
        rows: int | None = None,
        facts: Facts | None = None,
    ) -> None:
        super().__init__(context)
        self._stop = threads.Stop(pool.stop if pool else context.stop)
        if not isinstance(source, Cursor):
            source = source(context._replace(stop=self._stop))
        self._source, self._pool, self._limit = source, pool, rows
        self._runs_user_code = facts is None or facts.runs_user_code
        self._skips_here = pool is not None or bool(facts and facts.indexed)
        # Without user functions, time goes into whole blocks, and says nothing about rows.
        seconds = _TURN_SECONDS if pool else _BLOCK_SECONDS
        self._sizer = context.sizer(seconds=seconds if self._runs_user_code else None)
        self._turn_bytes = min(BLOCK_BYTES // 2, context.block_bytes)
        self._pid = os.getpid()
        self._threads: list[threading.Thread] = []
        self._delivered = START
        self._after_first_row = START  # Unlike START, it tells which file was opened.
        # Ctrl-C inside `with condition` can leave it locked, so the lock is entered directly.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._ready: deque[_Ready] = deque()
        self._allowance = context.allowance()
        self._rows = 0
        self._awaited = 0  # Rows beyond the first that the consumer is known to want.
        self._started = self._restored = self._finished = self._closed = False
        self._has_turn = False  # On the pool: it is waiting for one, or taking it.
        self._is_lent = False  # Another thread is using the source, and would have to close it.
        self._failure: BaseException | None = None
        # The consumer's, from its first call. Those in force during a restore may be others.
        self._variables: contextvars.Context | None = None

    def start(self) -> None:
        """Begin to read, without waiting for a block."""
        if not self._started:
            self._begin(START)
        threads.check_same_process(self._pid)  # After a fork, the lock may be held for ever.
        if self._variables is None:
            with self._lock:
                self._variables = contextvars.copy_context()
                self._wake_reader()

    def _begin(self, snapshot: Snapshot) -> None:
        self._pid = os.getpid()
        self._started = True
        if self._pool is None:
            self._is_lent = True  # First: a start that Ctrl-C interrupts may still leave a thread.
            self._threads = [threads.start_thread("prefetch", lambda: self._work(snapshot))]

    def _room(self) -> int:
        """How many more rows may be read."""
        blocks, size, any_number = len(self._ready), self._allowance.bytes, self.context.block_rows
        if blocks and size >= self._allowance.room:
            return 0
        if self._pool:
            return any_number if blocks < 2 and size < self._turn_bytes else 0
        if self._limit is None:
            # Readers work in bursts, which a few small blocks would not bridge.
            in_burst = not self._runs_user_code and size < _USUAL_BYTES
            return any_number if blocks < _USUAL_BLOCKS or in_burst else 0
        if blocks >= _ENOUGH_BLOCKS and size >= _ENOUGH_BYTES:
            return 0
        # Nobody can tell how far ahead a source without user functions has been read.
        if blocks < 2 and not self._runs_user_code:
            return any_number
        return max(0, self._limit + self._awaited - self._rows)

    def _read(self, rows: int, seconds: float) -> bool:
        """Queue a block, joined with those that follow within `seconds`. False at the end."""
        blocks: list[Block] = []
        size, snapshot = 0, START
        began = latest = time.perf_counter()
        try:
            while block := self._source.next(min(rows, self._sizer.rows)):
                previous, latest = latest, time.perf_counter()
                size += self._sizer.observe(block, latest - previous)
                if block.errors and (blocks or self._holds_errors()):
                    block.drop_frames()
                blocks.append(block)
                snapshot = self._source.snapshot()
                if latest - began >= seconds or size >= self._turn_bytes:
                    return True
                if snapshot.position == 1:
                    self._after_first_row = snapshot
            return False
        finally:  # The rows before a failure come first.
            if blocks:
                self._put(_Ready(concat(blocks), size, snapshot))

    def _holds_errors(self) -> bool:
        with self._lock:
            return any(ready.block.errors for ready in self._ready)

    def _put(self, ready: _Ready) -> None:
        with self._lock:
            if not self._closed:
                self._ready.append(ready)
                self._rows += ready.block.rows
                self._allowance.grow(ready.bytes)
                self._changed.notify()

    def _wake_reader(self) -> None:
        if self._pool is None:
            self._changed.notify()
        elif not (self._has_turn or self._finished) and self._room():
            self._has_turn = True
            self._pool.submit(self._take_turn)

    def _take_turn(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._is_lent = True
        has_more = False
        try:
            has_more = self._read(self.context.block_rows, _TURN_SECONDS)
        except BaseException as error:
            self._failure = error
        with self._lock:
            self._is_lent = self._has_turn = False
            self._finished = not has_more
            if not self._closed:
                self._changed.notify()
                return self._wake_reader()
        self._source.close()

    def _work(self, start: Snapshot) -> None:
        try:
            if start.position:
                self._source.restore(start)
            with self._lock:
                self._restored = True
                self._changed.notify()
                while self._variables is None:
                    self._idle()
            self._variables.run(self._keep_reading)
        except BaseException as error:
            self._failure = error
        try:
            self._source.close()
        finally:
            with self._lock:
                self._finished = True
                self._changed.notify()

    def _keep_reading(self) -> None:
        while True:
            with self._lock:
                while not (room := self._room()):
                    self._idle()
            self._stop.check()
            if not self._read(room, 0.0):
                return

    def _idle(self) -> None:
        self._stop.check()
        self._changed.wait(10 * threads.POLL_SECONDS)

    def _wait(self) -> bool:
        """Wait for news from the reader. False if there will be none."""
        if self._finished:
            if self._failure is not None:
                raise self._failure
            return False
        if not self._changed.wait(threads.POLL_SECONDS):
            self._stop.check()
            threads.check_same_process(self._pid)
        return True

    def _produce(self, wanted: int) -> Block | None:
        self._awaited = wanted - 1
        self.start()
        with self._lock:
            while not self._ready:
                if not self._wait():
                    return None
            block, size, self._delivered = self._ready.popleft()
            self._awaited = max(0, wanted - block.rows)
            self._rows -= block.rows
            self._allowance.grow(-size)
            self._wake_reader()
        if not self.position:  # For a snapshot within the first block.
            self._mark = self._after_first_row
        return block

    def _skip(self, rows: int) -> int:
        if self._started or not self._skips_here:
            return 0
        skipped = self._source.skip(rows)
        self._delivered = self._source.snapshot()
        return skipped

    def _remember(self) -> None:
        self._mark = self._delivered

    def _restore(self, snapshot: Snapshot) -> None:
        if self._pool:
            self._source.restore(snapshot)
        elif snapshot.position:
            self._begin(snapshot)
            with self._lock:
                while not self._restored and self._wait():
                    pass
        else:
            return
        self.position, self._mark = snapshot.position, snapshot

    def close(self) -> None:
        """A read that is under way on a pool closes the source; `Pool.close` waits for that."""
        self._stop.request()
        with self._lock:
            closes_here = not (self._is_lent or self._closed)
            self._closed = True
            self._ready.clear()
            self._allowance.resize(0)
            self._changed.notify_all()
        if closes_here:
            self._source.close()
        self._stop.join(self._threads)
