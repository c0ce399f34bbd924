"""The run that a transfer belongs to."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from headrace._core.run.context import Context

# Set by an iterator while it works, so that its retries, its time-out and its closing reach every
# transfer, also one that a user's function starts with `read_file`.
RUNNING: ContextVar[Context | None] = ContextVar("headrace_running", default=None)


@contextlib.contextmanager
def running(context: Context) -> Iterator[None]:
    outer = RUNNING.set(context)
    try:
        yield
    finally:
        RUNNING.reset(outer)
