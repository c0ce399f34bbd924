"""Indexing many files side by side."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.run.threads import Pool
from headrace._core.storage.running import RUNNING
from headrace._core.storage.urls import is_remote

T = TypeVar("T")

_THREADS = 16  # They mostly wait for a server.
_QUIET_SECONDS = 2.0


def for_each_file(work: Callable[[str], T], paths: Sequence[str]) -> Iterator[T]:
    """`work(path)` for each path in turn. For remote files, several run at once."""
    if len(paths) < 2 or not any(map(is_remote, paths)):
        yield from map(work, paths)
        return
    outer = RUNNING.get() or Context.start(Options(), {})
    pool = Pool("index", outer.threads(_THREADS), outer.stop)

    def run(path: str) -> T:
        RUNNING.set(outer._replace(stop=pool.stop))  # So that closing the pool ends its transfers.
        return work(path)

    with contextlib.closing(pool):
        for task in [pool.submit(functools.partial(run, path)) for path in paths]:
            yield task.result()


def with_progress(results: Iterator[T], count: int) -> Iterator[T]:
    """Show on stderr how many of `count` files are indexed, once that has taken a while."""
    began, done = time.monotonic(), 0
    for done, result in enumerate(results, 1):
        yield result
        if done < count and time.monotonic() - began > _QUIET_SECONDS:
            break
    else:
        return
    from rich.console import Console
    from rich.progress import track

    print(
        f"headrace: indexing {count:,} files; `headrace index` can store the result",
        file=sys.stderr,
    )
    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    yield from track(
        results,
        "Indexing",
        total=count - done,
        console=console,
        transient=True,
        disable=console.quiet,
    )
