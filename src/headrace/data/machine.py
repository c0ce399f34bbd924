"""How much memory this process may use."""

import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from headrace.data.errors import MemoryBudgetError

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


def check_fits(size: int, what: str, remedy: str) -> None:
    """Refuse one allocation, outside any iterator, that the machine could not hold."""
    if size > 1 << 26 and size > (limit := default_budget()):
        raise MemoryBudgetError(
            f"{what} needs {format_bytes(size)}, more than half of the {format_bytes(2 * limit)} "
            f"that this process may use; {remedy}"
        )
