"""executor="ray": each chunk of rows is a Ray task."""

import math
import os
import pickle
import threading
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Array, Indices
from headrace._core.run.threads import Stop, Stopped
from headrace._core.workers.calls import ATTEMPTS, Reply, Request, SentError, dump_function, gave_up
from headrace._core.workers.ray.cluster import (
    check_connected,
    cluster_cpus,
    connect,
    held_cpus,
    is_connected,
    ray,
    result_of,
)
from headrace._core.workers.ray.parcel import Parcel
from headrace._core.workers.row_function import Partial, RowFunction

_TASKS_A_CPU = 2  # One runs while the next is on its way.
_MOST_KEPT_FUNCTIONS = 8
_LOSSES = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
)

_functions: dict[bytes, RowFunction] = {}  # In a worker, the latest used last.


def _map_rows(token: bytes, pickled: Array, parcel: Parcel) -> Parcel | SentError:
    try:
        function = _functions.pop(token, None) or pickle.loads(pickled.data)
        _functions[token] = function
        if len(_functions) > _MOST_KEPT_FUNCTIONS:
            del _functions[next(iter(_functions))]
        request = parcel.open()
        return Parcel.of_reply(request.run(function), request.positions, function.operator)
    except Exception as error:  # Not of one row, such as a module that is missing here.
        return SentError.of(error)


# `_Call` retries, because it can also redo a result that was lost along with its node.
_task = ray.remote(num_cpus=1, max_retries=0)(_map_rows)
# A task lends out its CPUs only while its own thread waits in `ray.get`, which it never does for
# ours. If it and its like hold all there are, tasks that asked for one would wait for ever.
_nested_task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy="SPREAD")(_map_rows)


class RayTasks:
    name: ClassVar[str] = "ray"
    chunk_seconds: ClassVar[float] = 0.1

    def concurrency(self, wanted: int | None) -> int:
        most = _TASKS_A_CPU * cluster_cpus()
        if held := held_cpus():  # Ray queues no nested task, so each one runs at once.
            most = math.ceil(min(held + ray.available_resources().get("CPU", 0), cluster_cpus()))
        return min(wanted or most, most)

    def bind(self, function: RowFunction) -> "_Call":
        """The function is pickled now, so each epoch sees the values that it refers to then."""
        return _Call(dump_function(function, "ray"), function.operator)


class _Call:
    """Acts as `RowFunction.until_full`. Each call waits for one task, so a thread drives each."""

    def __init__(self, function: bytes, operator: str) -> None:
        self._function, self._operator = function, operator
        self._token = os.urandom(16)
        self._lock = threading.Lock()
        self._stored: Any = None
        self._task = _nested_task if held_cpus() else _task

    def _stored_function(self, stop: Stop) -> Any:
        if self._stored is None:
            connect(stop)
        with self._lock:
            if self._stored is None:  # As an array, which a worker that has it need not copy.
                self._stored = ray.put(np.frombuffer(self._function, np.uint8))
        return self._stored

    def __call__(
        self, block: Block, positions: Sequence[int] | Indices, stop: Stop
    ) -> Block | Partial:
        function, ending = self._stored_function(stop), ""
        parcel = Parcel.of(Request.of(block, positions))
        for _ in range(ATTEMPTS):
            stop.check()
            check_connected()
            task = self._task.remote(self._token, function, parcel)
            try:
                answer = result_of(task, stop)
            except _LOSSES as error:
                ending = type(error).__name__
                continue
            except (Stopped, KeyboardInterrupt):
                if is_connected():
                    ray.cancel(task)
                raise
            if isinstance(answer, SentError):
                raise answer.exception()
            reply: Reply = answer.open()
            return reply.block(block)
        raise gave_up(self._operator, positions, ending)
