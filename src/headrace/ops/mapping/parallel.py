"""map on worker threads, and AUTOTUNE's choice between threads and none."""

import functools
import math
import time
from collections import deque
from typing import NamedTuple

from headrace.data.block import Block
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, OneToOne, Snapshot
from headrace.engine.threads import Pool, Stop, Task, cpu_count
from headrace.ops.mapping.row_function import Apply

THREAD_CHUNK_SECONDS = 0.008  # Long enough to hide the cost of handing work to a thread.
_SAMPLE_SECONDS = 0.01
_CHEAPEST_THREADED_ROW = 20e-6  # Below this, threads spend their time waiting for the GIL.
_LEAST_SPEEDUP = 1.2
_MOST_WAITING_THREADS = 32


class Tuning:
    """What AUTOTUNE has learnt about a function. It lasts from one epoch to the next.

    The function first runs inline and is timed. If it is slow enough, a few rows run on threads
    while the consumer waits, and the faster way wins. A lost trial is repeated ever more rarely.
    """

    def __init__(self) -> None:
        self.workers = 0  # Zero means inline.
        self.row_seconds = 0.0
        self._rows = -1  # The first block is left out: it pays for imports and cold caches.
        self._wall = self._cpu = 0.0
        self._next_trial = _SAMPLE_SECONDS

    def record(self, rows: int, wall: float, cpu: float) -> None:
        if self._rows < 0:
            self._rows = 0
        else:
            self._rows, self._wall, self._cpu = (
                self._rows + rows,
                self._wall + wall,
                self._cpu + cpu,
            )

    def workers_to_try(self) -> int:
        """How many threads are worth a trial now, if any."""
        if self._wall < self._next_trial or not self._rows:
            return 0
        self.row_seconds = self._wall / self._rows
        busy = max(self._cpu / self._wall, 1 / _MOST_WAITING_THREADS)
        self._rows, self._wall, self._cpu = 0, 0.0, 0.0
        self._next_trial = min(8 * self._next_trial, 10.0)
        if self.row_seconds < _CHEAPEST_THREADED_ROW:
            return 0
        cores = cpu_count()
        if busy > 0.5:  # One more takes the core of a thread that waits for the GIL.
            return cores + (cores > 1)
        return max(cores, min(round(cores / busy), _MOST_WAITING_THREADS))

    def judge(self, workers: int, rows: int, wall: float) -> None:
        if rows * self.row_seconds > _LEAST_SPEEDUP * wall:
            self.workers = workers


class _Chunk(NamedTuple):
    block: Block
    positions: range
    snapshot: Snapshot  # Of the input, just after these rows.


def _timed(apply: Apply, chunk: _Chunk, stop: Stop) -> tuple[Block, float]:
    start = time.perf_counter()
    return apply(chunk.block, chunk.positions, stop), time.perf_counter() - start


class ParallelMapCursor(OneToOne):
    """Keeps chunks of rows in flight, and delivers them in order."""

    def __init__(
        self,
        context: Context,
        source: Cursor,
        apply: Apply,
        workers: int | Tuning,
        chunk_seconds: float,
        length: int | None,
    ) -> None:
        super().__init__(context, source)
        self._apply, self._chunk_seconds, self._length = apply, chunk_seconds, length
        self._tuning = workers if isinstance(workers, Tuning) else None
        count = workers.workers if isinstance(workers, Tuning) else workers
        self._pool = Pool("map", context.threads(count), context.stop)
        self._flying: deque[tuple[Task[tuple[Block, float]], Snapshot]] = deque()
        self._delivered: Snapshot | None = None
        self._input_sizer, self._output_sizer = context.sizer(), context.sizer()
        self._chunk_rows = 1
        self._input_bytes = self._output_bytes = 0  # Of the latest chunk.

    def _produce(self, wanted: int) -> Block | None:
        tuning = self._tuning
        if tuning and not tuning.workers and not self._flying:
            workers = self.context.threads(tuning.workers_to_try())
            if workers < 2:
                return self._run_inline(tuning, wanted)
            self._try_threads(tuning, workers)
        if not tuning or tuning.workers:
            if tuning:
                self._pool.size = self.context.threads(tuning.workers)
            while len(self._flying) < self._window() and (chunk := self._read_chunk()):
                self._submit(chunk)
        if not self._flying:
            return None
        task, self._delivered = self._flying.popleft()
        block, seconds = task.result()
        self._output_bytes = self._output_sizer.observe(block)
        self._size_chunks(seconds / block.rows)
        return block

    def _window(self) -> int:
        """How many chunks may be in flight."""
        most = 2 * self._pool.size + 1 if self._output_bytes else min(self._pool.size + 1, 64)
        fitting = self.context.budget.limit // 8 // max(self._input_bytes, self._output_bytes, 1)
        return max(1, min(most, fitting))

    def _size_chunks(self, row_seconds: float) -> None:
        self._chunk_rows = math.ceil(self._chunk_seconds / max(row_seconds, 1e-7))

    def _read_chunk(self) -> _Chunk | None:
        start = self.source.position
        rows = min(self._chunk_rows, self._input_sizer.rows, self._output_sizer.rows)
        if self._length is not None and self._flying:  # So that the workers end together.
            share = (self._length - start) // (2 * self._pool.size)
            rows = min(rows, max(share, self._chunk_rows // 16, 1))
        block = self.source.next(rows)
        if block is None:
            return None
        self._input_bytes = self._input_sizer.observe(block)
        return _Chunk(block, range(start, self.source.position), self.source.snapshot())

    def _submit(self, chunk: _Chunk) -> None:
        task = self._pool.submit(functools.partial(_timed, self._apply, chunk, self._pool.stop))
        self._flying.append((task, chunk.snapshot))

    def _run_inline(self, tuning: Tuning, wanted: int) -> Block | None:
        self._chunk_rows = min(wanted, 4 * self._chunk_rows)
        chunk = self._read_chunk()
        if chunk is None:
            return None
        cpu = time.thread_time()
        block, seconds = _timed(self._apply, chunk, self.context.stop)
        tuning.record(block.rows, seconds, time.thread_time() - cpu)
        self._output_sizer.observe(block)
        self._size_chunks(seconds / block.rows)
        self._delivered = None
        return block

    def _try_threads(self, tuning: Tuning, workers: int) -> None:
        self._pool.size = workers
        self._size_chunks(tuning.row_seconds)
        chunks = [chunk for _ in range(2 * workers) if (chunk := self._read_chunk())]
        start = time.perf_counter()
        for chunk in chunks:
            self._submit(chunk)
        for task, _ in self._flying:
            task.result()
        tuning.judge(workers, sum(len(c.positions) for c in chunks), time.perf_counter() - start)

    def _skip(self, rows: int) -> int:
        if self._flying:
            return 0
        self._delivered = None
        return self.source.skip(rows)

    def _remember(self) -> None:
        self._mark = (self._delivered or self.source.snapshot())[1:]

    def close(self) -> None:
        self._pool.close()
        self._flying.clear()
        super().close()
