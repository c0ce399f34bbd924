"""Single allocations: refusing one that is too large, and reusing those that are freed."""

import contextlib
import functools

import numpy as np

from headrace._core.data.errors import MemoryBudgetError
from headrace._core.data.host import host


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} EiB"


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
    if size > 1 << 26 and size > (limit := host().budget):
        raise MemoryBudgetError(
            f"{what} needs {format_bytes(size)}, more than half of the {format_bytes(2 * limit)} "
            f"that this process may use; {remedy}"
        )
