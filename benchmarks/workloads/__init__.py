"""One module a workload. Each defines `WORKLOAD`, and is found by its file name."""

import importlib
import pkgutil

from benchmarks.workload import Workload


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(name: str) -> Workload:
    workload: Workload = importlib.import_module(f"{__name__}.{name}").WORKLOAD
    return workload
