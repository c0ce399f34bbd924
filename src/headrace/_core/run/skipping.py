"""Skipping batches by their number of rows, without computing the rows to see whether one fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Never during a restore, which must count the errors that were delivered.
ASSUMES_NO_FAILURES = ContextVar("assumes_no_failures", default=False)


@contextmanager
def assuming_no_failures(assumes: bool = True) -> Iterator[None]:
    token = ASSUMES_NO_FAILURES.set(assumes)
    try:
        yield
    finally:
        ASSUMES_NO_FAILURES.reset(token)
