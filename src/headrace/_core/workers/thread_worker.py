"""executor="thread": a worker that is a thread, and so needs no pickles."""

from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from headrace._core.run.threads import Pool, Stop, Stopped, Task
from headrace._core.workers.crew import Worker
from headrace._core.workers.serving import Job, Server


def _answer(job: Job, request: Any, stop: Stop) -> Any:
    try:
        return job(request, stop)
    except Stopped:
        return None


class ThreadWorker(Worker):
    executor = "thread"

    def __init__(self) -> None:
        super().__init__()
        self._pool, self._groups = Pool("prefetch", 1, Stop()), Server()
        self._tasks: deque[Task[Any]] = deque()

    def load(self, cargo: Job, drawn: Any) -> None:
        self._job = cargo

    def _send(self, request: Any, group: int) -> None:
        work = partial(_answer, self._job, request, self._groups.stop_of(group))
        self._tasks.append(self._pool.submit(work))

    def cancel(self, group: int) -> None:
        self._groups.cancel(group)

    def _has_answer(self, seconds: float) -> bool:
        return self._tasks[0].wait(seconds)

    def _receive(self) -> Any:
        return self._tasks.popleft().result()

    def is_alive(self) -> bool:
        return True

    def kill(self) -> str:
        """One that is stuck in a function still does what it was asked, such as closing files."""
        self._groups.cancel_all()
        with suppress(Stopped):  # It has been killed before.
            self._pool.submit(self._pool.close) if self._tasks else self._pool.close()
        return "closed"
