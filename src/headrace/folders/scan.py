"""Finding the files of a folder, in the order in which Keras finds them."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_QUIET_SECONDS = 0.5  # A quicker scan shows no progress.
_CLUTTER = {"__MACOSX", ".ipynb_checkpoints"}  # They hold attributes of files, and copies.


def class_folders(directory: str) -> list[str]:
    with os.scandir(directory) as entries:
        names = {e.name for e in entries if e.is_dir() and not e.name.startswith(".")}
    return sorted(names - _CLUTTER)


def find_files(
    directory: str,
    folders: list[str],
    suffixes: tuple[str, ...],
    follow_links: bool | None,
    verbose: bool,
) -> list[list[str]]:
    """For each of `folders`, the paths of its files at any depth, relative to `directory`.

    They are sorted by folder and then by name. Unlike `os.walk`, this raises for a folder that it
    cannot list, whose files would otherwise be lost silently.
    """
    with _progress(verbose) as count:
        scan = _Scan(directory, suffixes, follow_links, count)
        return [
            [path for _, paths in sorted(scan.walk(folder)) for path in paths] for folder in folders
        ]


class _Scan:
    def __init__(
        self,
        directory: str,
        suffixes: tuple[str, ...],
        follow: bool | None,
        count: Callable[[], None],
    ) -> None:
        self._directory, self._suffixes, self._follow = directory, suffixes, follow
        self._count, self._root = count, os.path.realpath(directory)

    def _follows(self, link: str) -> bool:
        """By default, not to files that are found anyway, which would then come twice."""
        if self._follow is not None:
            return self._follow
        target = Path(os.path.realpath(link))
        return not (target.is_relative_to(self._root) or Path(self._root).is_relative_to(target))

    def walk(self, top: str) -> Iterator[tuple[str, list[str]]]:
        """Each folder from `top` down, with its sorted files."""
        waiting: list[tuple[str, tuple[str, ...]]] = [(top, ())]
        while waiting:
            folder, above = waiting.pop()
            path = os.path.join(self._directory, folder)
            if self._follow is not False:
                if (real := os.path.realpath(path)) in above:
                    raise ValueError(
                        f"{path} links back to {real}, which holds it; remove the link, or pass "
                        "follow_links=False"
                    )
                above = (*above, real)
            prefix, files = os.path.join(folder, ""), []
            with os.scandir(path) as entries:
                for entry in entries:
                    if not entry.is_dir():
                        # macOS keeps the attributes of a.png in ._a.png.
                        name = entry.name.lower()
                        if name.endswith(self._suffixes) and not name.startswith("._"):
                            files.append(prefix + entry.name)
                            self._count()
                    elif entry.name in _CLUTTER:
                        continue
                    elif not entry.is_symlink() or self._follows(entry.path):
                        waiting.append((prefix + entry.name, above))
            yield folder, sorted(files)


@contextlib.contextmanager
def _progress(wanted: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call for each file. The count shows only on a terminal."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console

    status, files = Console(stderr=True).status(""), 0
    due = time.monotonic() + _QUIET_SECONDS

    def count() -> None:
        nonlocal files, due
        files += 1
        if (now := time.monotonic()) >= due:
            status.update(f"Scanning: {files:,} files so far")
            status.start()
            due = now + 0.1

    try:
        yield count
    finally:
        status.stop()
