"""executor="ray": actors, which keep the cursors of `prefetch`, and tasks for `map`."""

import math
import os
from collections import deque
from typing import Any

import numpy as np

from headrace._core.run.global_generators import Drawn
from headrace._core.run.threads import Stop
from headrace._core.workers.cargo import Cargo
from headrace._core.workers.crew import Died, Worker
from headrace._core.workers.ray.cluster import (
    check_connected,
    cluster_cpus,
    connect,
    held_cpus,
    is_connected,
    next_node,
    ray,
    result_of,
)
from headrace._core.workers.serving import Server, opened, packed

_TASKS_A_CPU = 2  # One runs while the next is on its way.
_MOST_KEPT_JOBS = 8
_LOSSES = (
    ray.exceptions.RayActorError,
    ray.exceptions.ActorUnschedulableError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.TaskCancelledError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
)

_servers: dict[Any, Server] = {}  # In a process of Ray's, the latest used last.


def _as_arrays(parts: list[Any]) -> list[Any]:
    """Ray moves arrays without pickling them, and they arrive read-only."""
    return [np.frombuffer(part, np.uint8) for part in parts]


def _writable(parts: list[Any]) -> list[Any]:
    return [parts[0], *(part.copy() for part in parts[1:])]


def _answer(token: bytes, drawn: Drawn | None, job: list[Any], request: list[Any]) -> list[Any]:
    if (server := _servers.pop((token, drawn), None)) is None:
        body, *arrays = _writable(job)
        (server := Server()).load(body, arrays, drawn)
    _servers[token, drawn] = server
    if len(_servers) > _MOST_KEPT_JOBS:
        del _servers[next(iter(_servers))]
    return _as_arrays(server.answer(_writable(request), Stop()))


class _Actor:
    def answer(self, token: bytes, *arguments: Any) -> list[Any]:
        for other in [key for key in _servers if key[0] != token]:
            del _servers[other]
        return _answer(token, *arguments)


# An actor reserves no CPU. It lasts from epoch to epoch, and would keep other datasets' workers, or
# the trainers themselves, from ever being placed.
_actor = ray.remote(num_cpus=0, max_restarts=0)(_Actor)
# Callers retry, because they can also redo a result that was lost along with its node.
_task = ray.remote(num_cpus=1, max_retries=0)(_answer)
# A task lends out its CPUs only while its own thread waits in `ray.get`, which it never does for
# ours. If it and its like hold all there are, tasks that asked for one would wait for ever.
_nested_task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy="SPREAD")(_answer)


def _session() -> str:
    return str(ray.get_runtime_context().get_worker_id())


class RayTask(Worker):
    """Each request is a task, so that all who map on a cluster queue for its CPUs."""

    executor = "ray"
    grace_seconds = 0.0

    def __init__(self) -> None:
        super().__init__()
        connect()
        self._session, self._method = _session(), self._start()
        self._references: deque[Any] = deque()
        self._parts: list[Any] = []

    def _start(self) -> Any:
        return _nested_task if held_cpus() else _task

    @classmethod
    def cores(cls) -> int:
        if held := held_cpus():  # Ray queues no nested task, so each one runs at once.
            return math.ceil(min(held + ray.available_resources().get("CPU", 0), cluster_cpus()))
        return _TASKS_A_CPU * cluster_cpus()

    def load(self, cargo: Cargo, drawn: Drawn | None) -> None:
        check_connected()
        with cargo.lock:
            if self._session not in cargo.stored:
                job = ray.put(_as_arrays([cargo.body, *cargo.arrays]))
                cargo.stored[self._session] = os.urandom(16), job
        token, job = cargo.stored[self._session]
        self._job = token, drawn, job

    def _send(self, request: Any, group: int) -> None:
        check_connected()
        self._references.append(self._method.remote(*self._job, _as_arrays(packed(request))))

    def cancel(self, group: int) -> None:
        for reference in self._references if is_connected() else ():
            ray.cancel(reference)

    def _has_answer(self, seconds: float) -> bool:
        try:
            self._parts = result_of(self._references[0], Stop(), seconds)
        except ray.exceptions.GetTimeoutError:
            return False
        except _LOSSES as error:
            raise Died(type(error).__name__) from None
        return True

    def _receive(self) -> Any:
        self._references.popleft()
        parts, self._parts = self._parts, []
        return opened(_writable(parts))

    def is_alive(self) -> bool:
        """One that has died in the same Ray shows that at its first answer."""
        return is_connected() and _session() == self._session

    def kill(self) -> str:
        self.is_broken = True
        self._references.clear()
        return "closed"


class RayActor(RayTask):
    grace_seconds = 2.0

    def _start(self) -> Any:
        self._actor = _actor.options(scheduling_strategy=next_node()).remote()
        return self._actor.answer

    @classmethod
    def cores(cls) -> int:
        return cluster_cpus()

    def cancel(self, group: int) -> None:
        """An actor takes calls in turn, so it ends the few that it has."""

    def kill(self) -> str:
        """Ray ends an actor once its handle is gone, unless it is still at work."""
        actor, self._actor, self._method = self._actor, None, None
        if actor is not None and self._references and ray.is_initialized():
            ray.kill(actor)
        return super().kill()
