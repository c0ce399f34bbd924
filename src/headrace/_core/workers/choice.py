"""The values of `map`'s `executor`."""

import sys
from typing import Any

from headrace._core.data import checks
from headrace._core.data.extras import require
from headrace._core.workers.row_function import Executor


def executor_class(name: Any, function: Any) -> type[Executor] | None:
    """None for threads, which need no more than the function itself."""
    if checks.text("executor", name) == "thread":
        return None
    if name not in ("process", "ray"):
        raise ValueError(f"executor must be 'thread', 'process' or 'ray'; got {checks.brief(name)}")
    if name == "process" and sys.platform == "win32":
        raise ValueError("executor='process' needs POSIX pipes; on Windows use 'thread' or 'ray'")
    # These bring in subprocess and Ray, which most programs never need.
    from headrace._core.workers.calls import dump_function

    dump_function(function, name)
    if name == "process":
        from headrace._core.workers.processes.pool import Processes

        return Processes
    require("ray", "ray")
    from headrace._core.workers.ray.tasks import RayTasks

    return RayTasks
