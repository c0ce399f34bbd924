"""Workers that last as long as their operator, and the teams of them that runs hire.

A worker has one job, a function from a request to an answer. Requests may be sent ahead, and are
answered in turn. No thread is needed on this side, so a trainer has its GIL to itself.
"""

import contextlib
import os
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from headrace._core.data.host import host
from headrace._core.run.global_generators import Drawn
from headrace._core.run.threads import POLL_SECONDS, Stop, check_same_process
from headrace._core.workers.cargo import Loader
from headrace._core.workers.serving import Failed, Job

_NO_ANSWER = object()


class Died(Exception):
    """A worker is gone, with all that it had not answered. The message says how it ended."""


class Ticket:
    """The claim to an answer. One that is dropped is never looked at."""

    def __init__(self, worker: "Worker") -> None:
        self.worker, self.answer = worker, _NO_ANSWER

    def is_ready(self, seconds: float = 0.0) -> bool:
        """Whether `result` would not wait."""
        while self.answer is _NO_ANSWER and not self.worker.ending:
            if not self.worker.take_answer(seconds):
                return False
        return True

    def result(self, stop: Stop) -> Any:
        """The answer. Raises what the job raised, or `Died`."""
        stop.check()
        while not self.is_ready(POLL_SECONDS):
            stop.check()
        answer, self.answer = self.answer, None
        if answer is _NO_ANSWER:
            stop.check()
            raise Died(self.worker.ending)
        if isinstance(answer, Failed):
            raise answer.error.exception()
        return answer


class Worker(ABC):
    executor: ClassVar[str]
    # How long it may go on after its run has closed. Most end their work by then, and are kept.
    grace_seconds: ClassVar[float] = 0.3

    def __init__(self) -> None:
        self.is_broken = False
        self.ending = ""  # How it died.
        self.drawn: Drawn | None = None  # If that is why it had to end.
        self.waiting: deque[Ticket] = deque()
        self.lock = threading.Lock()  # Only against a `close` from another thread.
        self._pid = os.getpid()

    @classmethod
    def cores(cls) -> int:
        return host().cores

    @abstractmethod
    def load(self, cargo: Any, drawn: Drawn | None) -> None:
        """Give it its job, unless it has that already."""

    @abstractmethod
    def _send(self, request: Any, group: int) -> None: ...

    @abstractmethod
    def cancel(self, group: int) -> None:
        """Request the `Stop` that the job was given with this group's requests so far."""

    @abstractmethod
    def _has_answer(self, seconds: float) -> bool: ...

    @abstractmethod
    def _receive(self) -> Any: ...

    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    def kill(self) -> str:
        """End it, and say how it ended."""

    def submit(self, request: Any, group: int = 0) -> Ticket:
        check_same_process(self._pid)
        ticket = Ticket(self)
        with self.lock:
            if not self.ending:
                self.waiting.append(ticket)
                try:
                    self._send(request, group)
                except BaseException:
                    self.is_broken = True
                    raise
        return ticket

    def take_answer(self, seconds: float) -> bool:
        """Give the next answer to its ticket, if one comes in time."""
        check_same_process(self._pid)
        with self.lock:
            try:
                if self.ending or not self.waiting:
                    return True
                if not self._has_answer(seconds):
                    return False
                was_broken, self.is_broken = self.is_broken, True
                if isinstance(answer := self._receive(), Drawn):
                    self.drawn = answer
                    raise Died("it drew from a global generator without a seed")
                self.waiting[0].answer = answer
                self.waiting.popleft()
                self.is_broken = was_broken
            except Died as death:
                self.is_broken, self.ending = True, str(death)
                self.waiting.clear()
            return True

    def is_reachable(self) -> bool:
        """False if a signal handler has interrupted this very thread's use of it."""
        if self.is_broken or not self.lock.acquire(timeout=4 * POLL_SECONDS):
            return False
        self.lock.release()
        return True

    def discard(self) -> None:
        self.ending = self.ending or "it was closed"
        self.waiting.clear()
        self.kill()


def _discard_all(workers: set[Worker], owner: int) -> None:
    while workers and os.getpid() == owner:
        workers.pop().discard()


def worker_class(executor: str) -> type[Worker]:
    """Imported late: they bring in subprocess and Ray, which most programs never need."""
    from importlib import import_module

    module, name = {
        "thread": ("thread_worker", "ThreadWorker"),
        "process": ("processes.worker", "ProcessWorker"),
        "ray": ("ray.worker", "RayActor"),
        "ray task": ("ray.worker", "RayTask"),
    }[executor]
    kind: type[Worker] = getattr(import_module(f"{__package__}.{module}"), name)
    return kind


class Crew:
    """The workers of one operator. They start when first needed, and end when this is freed."""

    def __init__(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self.drawn: Drawn | None = None
        self._all: set[Worker] = set()
        self._idle: dict[tuple[type[Worker], int], list[Worker]] = defaultdict(list)
        self._loaders = {executor: Loader(executor) for executor in ("process", "ray")}
        weakref.finalize(self, _discard_all, self._all, self._pid)

    def hire(self, job: Job, executor: str = "process", left_out: Any = None) -> "Team":
        """The job is pickled now, so that each run sees the values that it refers to then."""
        if self._pid != os.getpid():  # After a fork, the workers are the parent's.
            self.__init__()  # type: ignore[misc]
        kind = worker_class(executor)
        if executor == "thread":
            return Team(self, kind, job)
        with self._lock:
            return Team(self, kind, self._loaders[kind.executor].pack(job, left_out))

    def lease(self, kind: type[Worker], number: int) -> Worker:
        """The same worker for the same number as before, since it may have cached rows."""
        while True:
            try:
                worker = self._idle[kind, number].pop()
            except IndexError:
                self._all.add(worker := kind())
                return worker
            if worker.is_alive():
                return worker
            self.drop(worker)

    def give_back(self, worker: Worker, number: int) -> None:
        if worker.is_broken or worker.waiting or worker.executor == "thread":
            self.drop(worker)
        else:
            self._idle[type(worker), number].append(worker)

    def drop(self, worker: Worker) -> None:
        self.drawn = worker.drawn or self.drawn
        worker.discard()
        self._all.discard(worker)


class Team:
    """The workers of one run, by number. One thread at a time may use it."""

    def __init__(self, crew: Crew, kind: type[Worker], cargo: Any) -> None:
        self._crew, self.kind, self._cargo, self._pid = crew, kind, cargo, os.getpid()
        self._workers: dict[int, Worker] = {}
        self._groups: set[tuple[int, int]] = set()

    def another(self) -> "Team":
        """With the same job, for another thread."""
        return Team(self._crew, self.kind, self._cargo)

    def submit(self, number: int, request: Any, group: int = 0) -> Ticket:
        """A worker that is known to have died is replaced first."""
        worker = self._workers.get(number)
        if worker is None or worker.ending:
            if worker:
                self._crew.drop(worker)
            worker = self._workers[number] = self._crew.lease(self.kind, number)
            worker.load(self._cargo, self._crew.drawn)
        self._groups.add((number, group))
        return worker.submit(request, group)

    def cancel(self, number: int, group: int = 0) -> Worker | None:
        """Stop the requests of a group. Returns the worker, if it can still be asked."""
        self._groups.discard((number, group))
        worker = self._workers.get(number)
        if worker is None or os.getpid() != self._pid:
            return None
        if not worker.is_reachable():
            worker.is_broken = True
            return None
        with worker.lock:
            worker.cancel(group)
        return worker

    def settle(self, workers: Iterable[Worker]) -> None:
        """Give them a moment to answer all that they were asked."""
        deadline = time.monotonic() + self.kind.grace_seconds
        for worker in workers:
            with contextlib.suppress(Exception):  # It is then broken, and nobody wants the answer.
                while worker.waiting and not worker.is_broken and time.monotonic() < deadline:
                    worker.take_answer(POLL_SECONDS)

    def close(self) -> None:
        """Workers that are free by the end of their grace are kept for later runs."""
        if os.getpid() != self._pid:
            return
        try:
            for number, group in list(self._groups):
                if (worker := self._workers.get(number)) and worker.waiting:
                    self.cancel(number, group)
            self.settle(list(self._workers.values()))
        finally:
            for number, worker in list(self._workers.items()):
                self._crew.give_back(worker, number)
                self._workers.pop(number, None)

    # Ctrl-C may have kept `close` from its end. At exit, this module's globals may be gone.
    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if getattr(self, "_workers", None) and not is_exiting() and os.getpid() == self._pid:
            for worker in self._workers.values():
                self._crew.drop(worker)
