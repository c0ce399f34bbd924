"""Cursors that are open in a worker: their requests, and the job that serves those."""

import time
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any, NamedTuple

from headrace._core.data.block import Block, concat
from headrace._core.data.origins import UNKNOWN, Origins
from headrace._core.plan.node import Node
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import open_cursor
from headrace._core.run.skipping import assuming_no_failures
from headrace._core.run.snapshot import Snapshot
from headrace._core.run.threads import Stop, Stopped
from headrace._core.storage.running import running
from headrace._core.workers.calls import Reply, SentError
from headrace._core.workers.settings import Notebook, Notes, Setting

TASK_SECONDS = 0.01  # Work worth an answer of its own.
_PIECE_SECONDS = 0.002
# A worker takes turns among its partitions, whose answers all go to one process. Its first turns
# are as short as any, since no batch is made before each partition has had one.
_PARTITION_SECONDS, _GROWTH = 0.08, 1.5


class Open(NamedTuple):
    stream: int
    plan: int
    setting: Setting | Context  # A thread can be given the context itself.
    snapshot: Snapshot


class Read(NamedTuple):
    stream: int
    rows: int | None = None  # None for a task's worth.
    start: int | None = None  # Where to skip to first.
    hopeful: bool = False  # It skips the elements of other workers.

    @property
    def is_plain(self) -> bool:
        """It holds only numbers, so `serving.packed` needs no cloudpickle."""
        return True


class Close(NamedTuple):
    stream: int


class Answer(NamedTuple):
    rows: Block | Reply | None
    marks: Sequence[Snapshot]  # After each piece of the rows. Without rows: where it stands.
    ended: bool = False
    seconds: float = 0.0
    failure: BaseException | SentError | None = None  # It comes after the rows.
    notes: Notes | None = None
    origins: Origins = UNKNOWN  # Of a `Reply`.

    def without_unpicklable(self) -> "Answer":
        assert isinstance(self.rows, Reply)
        return self._replace(rows=self.rows.without_unpicklable())


class _Stream:
    def __init__(self, plan: Node, request: Open, stop: Stop) -> None:
        self._notebook: Notebook | None = None
        if isinstance(setting := request.setting, Setting):
            self._notebook = Notebook(plan, setting)
            setting = self._notebook.context
        self._context = setting._replace(stop=Stop(stop))
        self._plan, self._start = plan, request.snapshot
        self._cursor: Cursor | None = None
        self._is_partition, self._seconds = setting.partition is not None, TASK_SECONDS
        self._task_bytes = BLOCK_BYTES * (4 if self._is_partition else 1)
        self._sizer = self._context.sizer(
            seconds=_PARTITION_SECONDS / 4 if self._is_partition else _PIECE_SECONDS
        )
        self._has_failed = False
        self.variables = self._notebook.variables if self._notebook else copy_context()

    def _opened(self) -> Cursor:
        if self._cursor is None:
            self._cursor = cursor = open_cursor(self._plan, self._context)
            if self._start.position:
                cursor.restore(self._start)
        return self._cursor

    def read(self, request: Read) -> Answer:
        if self._has_failed:
            raise Stopped
        blocks: list[Block] = []
        marks: list[Snapshot] = []
        ended, failure, began = False, None, time.perf_counter()
        try:
            with running(self._context):
                cursor = self._opened()
                self._skip_to(request)
                began, marks = time.perf_counter(), [cursor.snapshot()]
                ended = self._fill(request, blocks, marks)
        except BaseException as error:
            self._has_failed, failure = True, error
            if isinstance(error, Stopped) or (self._notebook and not isinstance(error, Exception)):
                raise
        rows = concat(blocks) if blocks else None
        answer = Answer(rows, marks[bool(rows) :], ended, time.perf_counter() - began, failure)
        return self._for_sending(answer, self._notebook) if self._notebook else answer

    def _skip_to(self, request: Read) -> None:
        if request.start is not None and (rows := request.start - self._opened().position):
            with assuming_no_failures(request.hopeful):
                self._opened().skip(rows)

    def _fill(self, request: Read, blocks: list[Block], marks: list[Snapshot]) -> bool:
        """Whether the end was reached. It stops short of a count if the rows are too large."""
        cursor, left, size = self._opened(), request.rows, 0
        most_bytes = self._context.block_bytes
        most_bytes = min(most_bytes, self._task_bytes) if left is None else most_bytes
        began = latest = time.perf_counter()
        while left != 0 and size < most_bytes:
            rows = min(self._sizer.rows, left or self._sizer.rows)
            if (block := cursor.next(rows)) is None:
                return True
            previous, latest = latest, time.perf_counter()
            size += self._sizer.observe(block, latest - previous)
            blocks.append(block)
            marks.append(cursor.snapshot())
            if left is not None:
                left -= block.rows
            elif latest - began >= self._seconds:
                if self._is_partition:
                    self._seconds = min(_GROWTH * self._seconds, _PARTITION_SECONDS)
                break
        return False

    def _for_sending(self, answer: Answer, notebook: Notebook) -> Answer:
        rows, failure = answer.rows, answer.failure
        if isinstance(rows, Block):
            positions = range(answer.marks[-1].position - rows.rows, answer.marks[-1].position)
            answer = answer._replace(origins=rows.origins)
            rows = Reply.of(rows, positions, "prefetch")
        sent = SentError.of(failure) if isinstance(failure, Exception) else None
        return answer._replace(rows=rows, failure=sent, notes=notebook.news())

    def close(self) -> Answer:
        self._context.stop.request()
        with running(self._context):
            if self._cursor:
                self._cursor.close()
        return Answer(None, (), notes=self._notebook.news() if self._notebook else None)


class Streams:
    """The job of `prefetch`'s workers, and of an exchange's."""

    def __init__(self, plans: Sequence[Node]) -> None:
        self._plans = plans
        self._open: dict[int, _Stream] = {}

    def __call__(self, request: Open | Read | Close, stop: Stop) -> Any:
        if isinstance(request, Open):
            self._open[request.stream] = _Stream(self._plans[request.plan], request, stop)
            return None
        if isinstance(request, Close):
            stream = self._open.pop(request.stream)
            return stream.variables.run(stream.close)
        stream = self._open[request.stream]
        return stream.variables.run(stream.read, request)
