"""Threads that the partitions of one operator share, so that a rank has as many as it asked for."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from headrace._core.plan.kept import Identity
from headrace._core.run.threads import Pool, Stop, Task

T = TypeVar("T")

_CLOSE_SECONDS = 0.5  # A task that is stuck in a user function is left to end on its own.


class _Hosts:
    """The pool that has the threads of each operator, for as long as any of its users is open."""

    def __init__(self, stop: Stop) -> None:
        self._stop, self._lock = stop, threading.RLock()
        self._open: dict[Identity | None, tuple[Pool, int]] = {}

    def join(self, operator: Identity | None, name: str) -> Pool:
        with self._lock:
            host, users = self._open.get(operator) or (Pool(name, 0, self._stop), 0)
            self._open[operator] = host, users + 1
        return host

    def run(self, host: Pool, size: int, work: Callable[[], None]) -> None:
        with self._lock:
            host.size = max(host.size, size)
            host.submit(work)

    def leave(self, operator: Identity | None) -> None:
        with self._lock:
            host, users = self._open.pop(operator)
            if users > 1:
                self._open[operator] = host, users - 1
                return
        host.close()


class SharedPools(NamedTuple):
    """Each operator has threads of its own, since its tasks may wait for those of another."""

    hosts: _Hosts
    operator: Identity | None = None  # The one being opened.

    @staticmethod
    def start(stop: Stop) -> SharedPools:
        return SharedPools(_Hosts(stop))

    def of(self, operator: Identity) -> SharedPools:
        return SharedPools(self.hosts, operator)

    def pool(self, name: str, size: int, stop: Stop) -> Pool:
        return _Guest(name, size, stop, self)


class _Guest(Pool):
    """It stops and closes like any pool, but its tasks run on the threads of a host."""

    def __init__(self, name: str, size: int, stop: Stop, shared: SharedPools) -> None:
        super().__init__(name, size, stop)
        self._shared = shared
        self._host: Pool | None = None
        self._busy: set[threading.Thread] = set()

    def submit(self, work: Callable[[], T]) -> Task[T]:
        self.stop.check()
        hosts, operator = self._shared
        self._host = self._host or hosts.join(operator, self._name)
        task = Task(functools.partial(self.variables().run, work), self.stop)
        hosts.run(self._host, self.size, functools.partial(self._run, task))
        return task

    def _run(self, task: Task[Any]) -> None:
        self._busy.add(threading.current_thread())
        task.run()
        self._busy.discard(threading.current_thread())

    def close(self) -> None:
        self.stop.request()
        deadline = time.monotonic() + _CLOSE_SECONDS
        while self._busy - {threading.current_thread()} and time.monotonic() < deadline:
            time.sleep(0.001)
        if self._host:
            self._host = None
            self._shared.hosts.leave(self._shared.operator)
