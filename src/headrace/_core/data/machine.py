"""How much memory this process may use, and keeps."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from headrace._core.data.errors import MemoryBudgetError

if sys.platform != "win32":
    import resource

_ASSUMED_MEMORY = 8 << 30  # Where the system does not say.


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} EiB"


def _lines(path: str) -> list[str]:
    """Empty if this system has no such file."""
    with contextlib.suppress(OSError), open(path) as file:
        return file.read().splitlines()
    return []


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's control group and of those above it."""
    for membership in _lines("/proc/self/cgroup"):
        _, controllers, group = membership.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for level in accumulate(f"{part}/" for part in group.split("/")):
                limits = _lines(f"/sys/fs/cgroup/{controllers}{level}{name}")
                yield from map(int, filter(str.isdigit, limits))  # No limit is written "max".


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


@functools.cache
def keep_freed_blocks() -> None:
    """Have glibc reuse the memory of one block for the next, and not fault it in anew.

    It keeps twice the largest allocation below 32 MiB that the process has freed, and a pipeline
    frees several blocks at once. So this frees a large one, whose pages were never touched.
    """
    with contextlib.suppress(MemoryError):
        np.empty(31 << 20, np.uint8)


def check_fits(size: int, what: str, remedy: str) -> None:
    """Refuse one allocation, outside any iterator, that the machine could not hold."""
    if size > 1 << 26 and size > (limit := default_budget()):
        raise MemoryBudgetError(
            f"{what} needs {format_bytes(size)}, more than half of the {format_bytes(2 * limit)} "
            f"that this process may use; {remedy}"
        )
