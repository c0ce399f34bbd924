"""The memory budget that an iterator's buffers share."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from headrace.core.errors import MemoryBudgetError
from headrace.core.meter import Meter

if sys.platform != "win32":
    import resource

_ASSUMED_MEMORY = 8 << 30  # Where the system does not say.


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} EiB"


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's control group and of those above it."""
    try:
        memberships = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for level in (Path(group), *Path(group).parents):
                try:
                    yield int(Path(f"/sys/fs/cgroup/{controllers}{level}", name).read_text())
                except (OSError, ValueError):  # No such level here, or the limit is "max".
                    continue


@functools.cache
def _machine_limit() -> int:
    if sys.platform == "win32":
        return _ASSUMED_MEMORY
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()])


def default_budget() -> int:
    limits = [_machine_limit()]
    if sys.platform != "win32":
        soft = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        limits += [limit for limit in soft if limit != resource.RLIM_INFINITY]
    return min(limits) // 2


class Budget:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit or default_budget()
        self.used = 0
        self.lock = threading.RLock()


class Claim:
    """The part of a budget that one operator holds."""

    def __init__(self, budget: Budget, operator: str, remedy: str, meter: Meter | None) -> None:
        self._budget, self._operator, self._remedy, self._meter = budget, operator, remedy, meter
        self.bytes = 0

    def check(self, needed: int) -> None:
        """Raise unless this operator could hold `needed` bytes."""
        others = self._budget.used - self.bytes
        if needed + others > self._budget.limit:
            shared = f", of which other operators hold {format_bytes(others)}" if others else ""
            raise MemoryBudgetError(
                f"{self._operator} needs {format_bytes(needed)} or more, but the memory budget is "
                f"{format_bytes(self._budget.limit)}{shared}; {self._remedy}, or raise the budget "
                "with with_options(hr.Options(memory_budget=...))"
            )

    def resize(self, needed: int) -> None:
        with self._budget.lock:
            if needed > self.bytes:
                self.check(needed)
            self._budget.used += needed - self.bytes
            if self._meter:
                self._meter.hold(needed - self.bytes)
            self.bytes = needed

    def grow(self, more: int) -> None:
        self.resize(self.bytes + more)


def check_fits(size: int, what: str, remedy: str) -> None:
    """Refuse one allocation, outside any iterator, that the machine could not hold."""
    if size > 1 << 26 and size > (limit := default_budget()):
        raise MemoryBudgetError(
            f"{what} needs {format_bytes(size)}, more than half of the {format_bytes(2 * limit)} "
            f"that this process may use; {remedy}"
        )
