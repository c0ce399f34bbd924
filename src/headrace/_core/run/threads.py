"""Worker threads, and how they stop."""

from __future__ import annotations

import contextvars
import functools
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

MOST_THREADS = 256
POLL_SECONDS = 0.05
_JOIN_SECONDS = 0.5  # A thread stuck in a user function is left to end on its own.


class Stopped(BaseException):
    """Unwinds the work of an iterator that has been closed."""


class Stop:
    """A request to stop, which also reaches every part of the pipeline further upstream."""

    def __init__(self, parent: Stop | None = None) -> None:
        self._parent = parent
        self._children: set[Stop] = set()
        self.requested = False
        self._deadline = math.inf  # Shared with all stages upstream, so that waits do not add up.
        if parent is not None:
            parent._children.add(self)
            if parent.requested:
                self.request(parent._deadline)

    def request(self, deadline: float = math.inf) -> None:
        self._deadline = min(self._deadline, deadline, time.monotonic() + _JOIN_SECONDS)
        self.requested = True
        for child in list(self._children):
            child.request(self._deadline)
        if self._parent is not None:
            self._parent._children.discard(self)

    def check(self) -> None:
        if self.requested:
            raise Stopped

    def join(self, threads: Iterable[threading.Thread]) -> None:
        """After `request`, give threads a moment to end."""
        for thread in threads:
            if thread is not threading.current_thread():  # The collector may close from any thread.
                thread.join(max(0.0, self._deadline - time.monotonic()))


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    """`work` runs in a copy of the caller's context variables, such as NumPy's error state."""
    work = functools.partial(contextvars.copy_context().run, work)
    # A daemon, so that a stuck user function cannot keep the interpreter from exiting.
    thread = threading.Thread(target=work, name=f"headrace-{name}", daemon=True)
    thread.start()
    return thread


def check_same_process(pid: int) -> None:
    if os.getpid() != pid:
        raise RuntimeError(
            "this iterator's threads belong to the process that started it; after a fork, make "
            "a new iterator"
        )


class Task(Generic[T]):
    def __init__(self, work: Callable[[], T], stop: Stop) -> None:
        self._work, self._stop, self._pid = work, stop, os.getpid()
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        try:
            self._stop.check()
            self._value = self._work()
        except BaseException as error:
            self._error = error
        finally:
            del self._work
            self._running.release()

    def wait(self, seconds: float) -> bool:
        """Whether the work is done by then. Only one caller may wait."""
        if is_done := self._running.acquire(timeout=seconds):
            self._running.release()
        return is_done

    def result(self) -> T:
        while not self.wait(POLL_SECONDS):
            self._stop.check()
            check_same_process(self._pid)
        if self._error is not None:
            raise self._error
        return self._value


class Pool:
    """Threads that start as tasks arrive. Unlike the standard executor's, they never delay exit.

    A task must not wait for another task.
    """

    def __init__(self, name: str, size: int, stop: Stop) -> None:
        self.size = size
        self.stop = Stop(stop)
        self._name, self._pid = name, os.getpid()
        self._tasks: queue.SimpleQueue[Task[Any] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._growing = threading.Lock()
        self._unfinished: set[Task[Any]] = set()
        self._variables: contextvars.Context | None = None

    def variables(self) -> contextvars.Context:
        """A copy of the context variables of whoever first gave this pool work."""
        if self._variables is None:
            self._variables = contextvars.copy_context()
        return self._variables.copy()

    def submit(self, work: Callable[[], T]) -> Task[T]:
        self.stop.check()
        if self._threads:  # A new thread would share the parent's worker processes and files.
            check_same_process(self._pid)
        self._pid = os.getpid()
        task = Task(functools.partial(self.variables().run, work), self.stop)
        self._unfinished.add(task)
        self._tasks.put(task)
        with self._growing:  # A task may submit the next.
            if len(self._threads) < min(self.size, len(self._unfinished)):
                self._threads.append(start_thread(self._name, self._serve))
        return task

    def shrunk(self, stop: Stop) -> Pool:
        """Close it, and go on with one that has no threads yet."""
        self.close()
        pool = Pool(self._name, 0, stop)
        pool._variables = self._variables
        return pool

    def _next_task(self) -> Task[Any] | None:
        while True:
            try:
                return self._tasks.get(timeout=10 * POLL_SECONDS)
            except queue.Empty:
                if self.stop.requested:  # Ctrl-C may have kept `close` from being reached.
                    return None

    def _serve(self) -> None:
        while task := self._next_task():
            task.run()
            self._unfinished.discard(task)
            del task
        self._tasks.put(None)

    def close(self) -> None:
        self.stop.request()
        self._tasks.put(None)
        self.stop.join(self._threads)
