"""Running a function on chunks of rows, on worker threads or inline, with the results in order."""

import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.ops.mapping.tuning import Tuning
from headrace._core.run.context import Context
from headrace._core.run.origins import inherit
from headrace._core.run.snapshot import Snapshot
from headrace._core.run.threads import MOST_THREADS, Stop, Task
from headrace._core.workers.row_function import Apply, Partial, split_rest

THREAD_CHUNK_SECONDS = 0.02  # Hides the hand-over, and what later operators spend on each block.
_USUAL_WORKERS = 4  # Where AUTOTUNE has yet to choose.


class Chunk(NamedTuple):
    block: Block
    positions: Sequence[int] | Indices
    snapshot: Snapshot | None = None  # Of the input, if one was taken just after these rows.

    def split(self, rows: int) -> "tuple[Chunk, Chunk]":
        block, positions, snapshot = self
        first = Chunk(block.slice(0, rows), positions[:rows])
        return first, Chunk(block.slice(rows, block.rows), positions[rows:], snapshot)


class _Flight(NamedTuple):
    chunk: Chunk
    task: (
        Task[tuple[Block | Partial, float]] | None
    )  # None for rows that an earlier task left over.


Read: TypeAlias = Callable[[int], Chunk | None]  # Gives up to that many rows.


def _timed(apply: Apply, chunk: Chunk, stop: Stop) -> tuple[Block | Partial, float]:
    start = time.perf_counter()
    return apply(chunk.block, chunk.positions, stop), time.perf_counter() - start


class Runner:
    """Keeps chunks in flight. With no workers, it runs each as it is asked for."""

    def __init__(
        self, context: Context, apply: Apply, workers: int | Tuning, chunk_seconds: float
    ) -> None:
        self._context, self._apply = context, apply
        self._tuning = workers if isinstance(workers, Tuning) else None
        self._pool = context.pool("map", 0 if isinstance(workers, Tuning) else workers)
        self._flying: deque[_Flight] = deque()
        self._has_leftovers = False
        self._trial_chunks = 0  # Those in flight whose time has been counted.
        self._allowance = context.allowance()
        # So that a chunk for each worker fits the allowance.
        each = context.one_of(self.workers or _USUAL_WORKERS)
        self._inputs = each.sizer() if workers else context.input_sizer()
        self._outputs = each.sizer(seconds=chunk_seconds) if workers else context.input_sizer()
        self._input_bytes = self._output_bytes = 0  # Of the latest chunk.

    @property
    def workers(self) -> int:
        return self._pool.size

    def filled_up(self, wanted: int) -> int:
        """The rows of as many such demands as one chunk may hold."""
        return max(wanted, min(self._inputs.rows, self._outputs.rows) // wanted * wanted)

    @property
    def is_ahead(self) -> bool:
        return bool(self._flying)

    def next(self, read: Read, wanted: int) -> tuple[Block, Snapshot | None] | None:
        """The next results, and the input's snapshot after them if there is one."""
        if (tuning := self._tuning) and not self._flying:
            if tuning.is_due:
                self._try_threads(tuning, read)
            self._resize(self._context.threads(tuning.workers))
        if self._has_leftovers and self.workers:
            self._submit_leftovers()
        # A trial needs the threads to itself, so the chunks in flight run out before it.
        window = 1 if tuning and tuning.is_due else self._window()
        while self.workers and len(self._flying) < window and (chunk := self._read(read)):
            self._flying.append(self._submit(chunk))
        if self._flying:
            chunk, task = self._flying.popleft()
            self._allowance.resize(len(self._flying) * self._chunk_bytes)
        elif self.workers or not (chunk := self._read(read, wanted)):
            return None
        else:
            task = None
        results, seconds = task.result() if task else self._run_inline(chunk)
        block, rest = split_rest(results)
        if tuning and task and self._trial_chunks:
            self._trial_chunks -= 1
        elif tuning and task:
            tuning.record(block.rows, seconds)
        inherit(block, chunk.block)
        self._output_bytes = self._outputs.observe(block, seconds)
        if rest is None:
            return block, chunk.snapshot
        self._flying.appendleft(
            _Flight(Chunk(rest, chunk.positions[block.rows :], chunk.snapshot), None)
        )
        self._has_leftovers = True
        return block, None

    def _submit_leftovers(self) -> None:
        """Share out those that come next, in chunks that suit the size of the latest results."""
        flying, place = self._flying, 0
        while place < min(len(flying), self._window()):
            chunk, task = flying[place]
            if task is None:
                if chunk.block.rows > self._outputs.rows:
                    chunk, later = chunk.split(self._outputs.rows)
                    flying.insert(place + 1, _Flight(later, None))
                flying[place] = self._submit(chunk)
            place += 1
        self._has_leftovers = any(flight.task is None for flight in flying)

    def _window(self) -> int:
        """How many chunks may be in flight."""
        most = 2 * self.workers + 1 if self._output_bytes else min(self.workers + 1, 64)
        return max(1, min(most, self._allowance.room // self._chunk_bytes))

    @property
    def _chunk_bytes(self) -> int:
        return max(self._input_bytes, self._output_bytes, 1)

    def _read(self, read: Read, most: int = 2**62) -> Chunk | None:
        if chunk := read(min(most, self._inputs.rows, self._outputs.rows)):
            self._input_bytes = self._inputs.observe(chunk.block)
        return chunk

    def _submit(self, chunk: Chunk) -> _Flight:
        task = self._pool.submit(functools.partial(_timed, self._apply, chunk, self._pool.stop))
        return _Flight(chunk, task)

    def _run_inline(self, chunk: Chunk) -> tuple[Block | Partial, float]:
        if not self._tuning:
            return _timed(self._apply, chunk, self._context.stop)
        cpu = time.thread_time()
        # With the context variables that a thread would see, so that nobody can tell the choice.
        block, seconds = self._pool.variables().run(_timed, self._apply, chunk, self._context.stop)
        self._tuning.record(split_rest(block)[0].rows, seconds, time.thread_time() - cpu)
        return block, seconds

    def _resize(self, workers: int) -> None:
        """No task may be running, since a pool with too many threads is replaced."""
        if workers < self._pool.size:
            self._pool = self._pool.shrunk(self._context.stop)
        self._pool.size = workers

    def _try_threads(self, tuning: Tuning, read: Read) -> None:
        most = self._context.threads(MOST_THREADS)
        if not (workers := tuning.workers_to_try(most)):
            return
        self._resize(workers)
        count = max(2, min(2 * workers, self._allowance.room // self._chunk_bytes))
        chunks = [chunk for _ in range(count) if (chunk := self._read(read))]
        start, cpu = time.perf_counter(), time.process_time()
        self._flying += map(self._submit, chunks)
        self._trial_chunks = len(chunks)
        if rows := sum(split_rest(t.result()[0])[0].rows for _, t in self._flying if t):
            wall, cpu = time.perf_counter() - start, time.process_time() - cpu
            tuning.judge(workers, rows, wall, cpu, most)

    def close(self) -> None:
        self._pool.close()
        self._flying.clear()
        self._allowance.resize(0)
