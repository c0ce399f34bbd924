"""`map`'s executor="process" and executor="ray"."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.host import host
from headrace._core.run.threads import Stop
from headrace._core.workers.calls import ATTEMPTS, Reply, Request, gave_up
from headrace._core.workers.crew import Crew, Died, Team, worker_class
from headrace._core.workers.row_function import Apply, Partial, RowFunction


def _job(function: RowFunction, request: Request, stop: Stop) -> Reply:
    return request.run(function, stop)


class Processes(Crew):
    name: ClassVar[str] = "process"
    worker: ClassVar[str] = "process"
    chunk_seconds: ClassVar[float] = 0.1

    def concurrency(self, wanted: int | None) -> int:
        return min(wanted or host().cores, max(16, 4 * host().cores))

    def bind(self, function: RowFunction) -> Apply:
        """The keys go with each request, so that the job stays the same from pass to pass."""
        team = self.hire(partial(_job, replace(function, key=0, global_key=None)), self.worker)
        return partial(_call, team, function.operator, (function.key, function.global_key))


class RayTasks(Processes):
    name: ClassVar[str] = "ray"
    worker: ClassVar[str] = "ray task"

    def concurrency(self, wanted: int | None) -> int:
        most = worker_class(self.worker).cores()
        return min(wanted or most, most)


def _call(
    hired: Team,
    operator: str,
    keys: tuple[int, int | None],
    block: Block,
    at: Sequence[int] | Indices,
    stop: Stop,
) -> Block | Partial:
    """Each call waits for one worker, so a thread drives each."""
    request, team, ending = Request.of(block, at, keys), hired.another(), ""
    try:
        for _ in range(ATTEMPTS):
            stop.check()
            try:
                reply: Reply = team.submit(0, request).result(stop)
                return reply.block(block)
            except Died as death:
                ending = str(death)
    finally:
        team.close()
    raise gave_up(operator, at, ending)
