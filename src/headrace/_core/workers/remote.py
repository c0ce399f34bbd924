"""Cursors over plans that run in workers."""

import itertools
import math
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headrace._core.data.block import Block
from headrace._core.plan.node import Node
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.snapshot import START, Snapshot
from headrace._core.workers.calls import ATTEMPTS, Reply, SentError
from headrace._core.workers.crew import Crew, Died, Team, Ticket, Worker
from headrace._core.workers.settings import Setting
from headrace._core.workers.streams import TASK_SECONDS, Answer, Close, Open, Read, Streams

_FEWEST_AHEAD, _MOST_AHEAD = 2, 32  # Requests of one cursor that a worker has at a time.
_WINDOW_SECONDS = 0.25  # Over which AUTOTUNE compares the workers' time with the consumer's.
_HEADROOM = 1.25

_stream_numbers = itertools.count(1)


class _Line(NamedTuple):
    """A cursor that is open in a worker."""

    seat: int  # The worker's number.
    stream: int
    worker: Worker


class Staff:
    """The workers of one run, and the plans that they can open."""

    def __init__(self, crew: Crew, executor: str, plans: Sequence[Node], siblings: int) -> None:
        self._plans, self._siblings = plans, siblings
        self.team: Team = crew.hire(Streams(plans), executor, plans[0].facts.agree)
        self._lines: dict[_Line, Context] = {}
        self._closing: list[tuple[Ticket, Context]] = []

    def open(self, context: Context, plan: int, seat: int, snapshot: Snapshot) -> _Line:
        context.stop.check()
        setting: Setting | Context = context.one_of(self._siblings)
        if self.team.kind.executor != "thread":
            setting = Setting.of(context, self._plans[plan], self._siblings)
        stream = next(_stream_numbers)
        ticket = self.team.submit(seat, Open(stream, plan, setting, snapshot), stream)
        self._lines[line := _Line(seat, stream, ticket.worker)] = context
        return line

    def shut(self, line: _Line) -> None:
        context = self._lines.pop(line, None)
        if context and self.team.cancel(line.seat, line.stream) is line.worker:
            self._closing.append((line.worker.submit(Close(line.stream)), context))

    def forget_shut(self) -> None:
        """What those lines noted was about rows that are read again."""
        self._closing.clear()

    def close(self) -> None:
        try:
            for line in list(self._lines):
                self.shut(line)
        finally:
            self.team.close()
        closing, self._closing = self._closing, []
        for ticket, context in closing:
            if isinstance(answer := ticket.answer, Answer) and answer.notes:
                answer.notes._replace(stamps=()).apply(context)


class _Remote(Cursor):
    """Hands over its workers' blocks, each with its snapshot. It adds nothing to the state."""

    def __init__(self, context: Context, staff: Staff, plan: int, rows_ahead: int) -> None:
        super().__init__(context)
        self._staff, self._plan, self._rows_ahead = staff, plan, rows_ahead
        self._pieces: deque[tuple[Block, Snapshot]] = deque()
        self._received = self._delivered = START
        self._is_over = False
        self._failure: BaseException | None = None
        self._allowance = context.allowance()
        self._latest_rows = self._latest_bytes = 1

    @abstractmethod
    def start(self) -> None:
        """Set the workers to work, without waiting for them."""

    @abstractmethod
    def _next_answer(self) -> None:
        """Wait for one, and `_take` it."""

    @abstractmethod
    def _reset(self) -> None:
        """Drop all that is under way. The next request opens the plan at `_received`."""

    @abstractmethod
    def _first_line(self) -> _Line: ...

    @property
    def _is_idle(self) -> bool:
        return True

    def _depth(self, workers: int) -> int:
        """How many requests each worker is to have."""
        wanted = -(-self._rows_ahead // (self._latest_rows * workers))
        fitting = self._allowance.room // (self._latest_bytes * workers)
        depth = max(1, min(max(wanted, _FEWEST_AHEAD), fitting, _MOST_AHEAD))
        self._allowance.resize(depth * workers * self._latest_bytes)
        return depth

    def _retrying(self, step: Callable[[], None]) -> None:
        for _ in range(ATTEMPTS):
            try:
                return step()
            except Died as death:
                ending = str(death)
                self._reset()
        raise RuntimeError(
            f"a worker of prefetch died {ATTEMPTS} times after element {self._received.position} "
            f"({ending}); a function may crash or run out of memory there. Run the pipeline "
            "without workers to find out"
        )

    def _take(self, answer: Answer) -> Block | None:
        if answer.notes:
            answer.notes.apply(self.context)
        block = answer.rows.unpacked() if isinstance(answer.rows, Reply) else answer.rows
        if block and block is not answer.rows:
            block.origins = answer.origins
        if block:
            self._latest_rows, self._latest_bytes = block.rows, block.nbytes or 1
            first, start = answer.marks[-1].position - block.rows, 0
            for mark in answer.marks:
                stop = mark.position - first
                piece = block if stop - start == block.rows else block.slice(start, stop)
                self._pieces.append((piece, mark))
                start = stop
            self._received = answer.marks[-1]
        failure = answer.failure
        self._failure = failure.exception() if isinstance(failure, SentError) else failure
        self._is_over = answer.ended
        return block

    def _produce(self, wanted: int) -> Block | None:
        while not self._pieces:
            if self._failure:
                raise self._failure
            if self._is_over:
                return None
            self._retrying(self._next_answer)
        block, self._delivered = self._pieces.popleft()
        return block

    def _go_to(self, position: int) -> None:
        line = self._first_line()
        ticket = line.worker.submit(Read(line.stream, 0, position), line.stream)
        self._take(answer := ticket.result(self.context.stop))
        if self._failure:
            raise self._failure
        self._received = self._delivered = answer.marks[0]

    def _skip(self, rows: int) -> int:
        if self._pieces or self._is_over or self._failure or not self._is_idle:
            return 0
        self._retrying(lambda: self._go_to(self.position + rows))
        return self._received.position - self.position

    def _remember(self) -> None:
        self._mark = self._delivered

    def _restore(self, snapshot: Snapshot) -> None:
        self._received = snapshot
        if snapshot.position:
            self._retrying(lambda: self._go_to(snapshot.position))
        self.position = snapshot.position
        self._mark = self._received = self._delivered = snapshot

    def close(self) -> None:
        self._pieces.clear()
        self._allowance.resize(0)
        self._staff.close()


class InWorker(_Remote):
    """One plan, which one worker reads from start to end."""

    def __init__(
        self, context: Context, staff: Staff, plan: int = 0, seat: int = 0, rows_ahead: int = 0
    ) -> None:
        super().__init__(context, staff, plan, rows_ahead)
        self._seat = seat
        self._line: _Line | None = None
        self._tickets: deque[Ticket] = deque()

    @property
    def _is_idle(self) -> bool:
        return not self._tickets

    def _first_line(self) -> _Line:
        if self._line is None:
            self._line = self._staff.open(self.context, self._plan, self._seat, self._received)
        return self._line

    def start(self) -> None:
        line = self._first_line()
        for _ in range(self._depth(1) - len(self._tickets)):
            self._tickets.append(line.worker.submit(Read(line.stream), line.stream))

    def _next_answer(self) -> None:
        if not self._tickets:
            self.start()
        self._take(self._tickets.popleft().result(self.context.stop))
        if not (self._is_over or self._failure):
            self.start()

    def _reset(self) -> None:
        if self._line:
            self._staff.shut(self._line)
        self._line = None
        self._tickets.clear()


class Pace:
    """AUTOTUNE's number of workers: as many as it takes to keep up with the consumer."""

    def __init__(self) -> None:
        self.workers = 2
        self._working = self._consuming = 0.0

    def observe(self, working: float, consuming: float, most: int) -> None:
        """Both are the seconds spent on the same elements."""
        self._working += working
        self._consuming += consuming
        if self._working / self.workers + self._consuming >= _WINDOW_SECONDS:
            needed = math.ceil(_HEADROOM * self._working / max(self._consuming, 1e-6))
            self.workers = max(1, self.workers - 1, min(needed, 2 * self.workers))
            self._working = self._consuming = 0.0
        self.workers = min(self.workers, most)


class _Task(NamedTuple):
    ticket: Ticket
    line: _Line
    stop: int


class InTurns(_Remote):
    """One plan that skips cheaply. Each worker opens all of it, and is given stretches to read.

    A row that fails moves all later batches, which the workers have made as if none would. So after
    an error they begin again, from the snapshot of the worker that met it.
    """

    def __init__(
        self, context: Context, staff: Staff, workers: int, pace: Pace | None, rows_ahead: int
    ) -> None:
        super().__init__(context, staff, 0, rows_ahead)
        self._most, self._pace = workers, pace
        self._lines: dict[int, _Line] = {}
        self._starting: dict[int, Ticket] = {}  # Workers that AUTOTUNE has added.
        self._tasks: deque[_Task] = deque()
        self._sizer = context.sizer(seconds=TASK_SECONDS)
        self._turn = 0
        self._left_at: float | None = None

    @property
    def _is_idle(self) -> bool:
        return not self._tasks

    def _line_at(self, seat: int) -> _Line:
        if seat not in self._lines:
            self._lines[seat] = self._staff.open(self.context, 0, seat, self._received)
        return self._lines[seat]

    def _first_line(self) -> _Line:
        return self._line_at(0)

    def _seats(self) -> Sequence[int]:
        """A worker that is added later gets no task until it has started, which may take long."""
        if not self._pace:
            return range(self._most)
        wanted = min(self._pace.workers, self._most)
        for seat in range(wanted) if self._tasks else ():
            if seat not in self._lines:
                line = self._line_at(seat)
                self._starting[seat] = line.worker.submit(Read(line.stream, 0), line.stream)
        self._starting = {
            s: ticket for s, ticket in self._starting.items() if not ticket.is_ready()
        }
        return [seat for seat in range(wanted) if seat not in self._starting]

    def start(self) -> None:
        seats = self._seats()
        for _ in range(self._depth(len(seats)) * len(seats) - len(self._tasks)):
            start = self._tasks[-1].stop if self._tasks else self._received.position
            line, self._turn = self._line_at(seats[self._turn % len(seats)]), self._turn + 1
            request = Read(line.stream, self._sizer.rows, start, hopeful=True)
            ticket = line.worker.submit(request, line.stream)
            self._tasks.append(_Task(ticket, line, start + self._sizer.rows))

    def _next_answer(self) -> None:
        if not self._tasks:
            self.start()
        ticket, _, stop = self._tasks.popleft()
        arrived = time.perf_counter()
        answer: Answer = ticket.result(self.context.stop)
        if self._pace and self._left_at is not None:
            self._pace.observe(answer.seconds, arrived - self._left_at, self._most)
        self._left_at = time.perf_counter()
        block = self._take(answer)
        if self._is_over or self._failure or not block:
            return
        self._sizer.observe(block, answer.seconds)
        if block.errors or self._received.position != stop:
            self._reset()
        self.start()

    def _reset(self) -> None:
        self._staff.forget_shut()
        for line in self._lines.values():
            self._staff.shut(line)
        self._lines, self._starting = {}, {}
        self._tasks.clear()


class Moving(Cursor):
    """Runs here until `is_due`, and from then on in workers.

    Partitions from a state of version 2 learn which passes they had begun from cursors that must be
    in this process.
    """

    def __init__(
        self, here: Cursor, is_due: Callable[[], bool], there: Callable[[], Cursor]
    ) -> None:
        super().__init__(here.context, here)
        self._is_due = is_due
        self._there: Callable[[], Cursor] | None = there

    def start(self) -> None:
        if self._there and self._is_due():
            here, snapshot = self.inputs[0], self.inputs[0].snapshot()
            self.inputs, self._there = (self._there(),), None
            here.close()
            self.inputs[0].restore(snapshot)

    def _produce(self, wanted: int) -> Block | None:
        self.start()
        return self.inputs[0].next(wanted)

    def _skip(self, rows: int) -> int:
        return self.inputs[0].skip(rows)

    def _remember(self) -> None:
        self._mark = self.inputs[0].snapshot()

    def _restore(self, snapshot: Snapshot) -> None:
        self.inputs[0].restore(snapshot)
        self.position, self._mark = snapshot.position, snapshot
