"""The values of `executor`, for `map` and `prefetch`."""

import sys
from typing import Any, NamedTuple

from headrace._core.data import checks
from headrace._core.data.extras import require
from headrace._core.run.context import Context
from headrace._core.workers.row_function import Executor

_MOST_WORKERS = 1024


def _checked(name: Any) -> str:
    if checks.text("executor", name) not in ("thread", "process", "ray"):
        raise ValueError(f"executor must be 'thread', 'process' or 'ray'; got {checks.brief(name)}")
    if name == "process" and sys.platform == "win32":
        raise ValueError("executor='process' needs POSIX pipes; on Windows use 'thread' or 'ray'")
    if name == "ray":
        require("ray", "ray")
    return str(name)


def executor_class(name: Any, function: Any) -> type[Executor] | None:
    """None for threads, which need no more than the function itself."""
    if _checked(name) == "thread":
        return None
    # These bring in cloudpickle, which most programs never need.
    from headrace._core.workers.cargo import check_picklable
    from headrace._core.workers.map_executors import Processes, RayTasks

    check_picklable(function, name)
    return Processes if name == "process" else RayTasks


class Workers(NamedTuple):
    number: int  # Or AUTOTUNE.
    executor: str

    def __str__(self) -> str:
        count = "AUTOTUNE" if self.number == checks.AUTOTUNE else self.number
        return f"workers={count}, executor={self.executor!r}"

    def most(self, context: Context) -> int:
        from headrace._core.workers.crew import worker_class

        cores = worker_class(self.executor).cores()
        count = cores if self.number == checks.AUTOTUNE else min(self.number, max(16, 4 * cores))
        return context.threads(count) if self.executor == "thread" else min(count, _MOST_WORKERS)


def checked_workers(count: int | None, executor: Any) -> Workers | None:
    """None for the one thread of a plain `prefetch`."""
    if _checked(executor) == "thread" and count in (None, 1):
        return None
    return Workers(count or 1, executor)
