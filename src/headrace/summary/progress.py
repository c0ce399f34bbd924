"""A progress bar over bytes."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def byte_progress(total: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds finished bytes. The bar shows only on a terminal."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda done: bar.advance(task, done)
