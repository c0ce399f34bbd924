"""Noticing that files have changed since a state was saved.

Whatever opens files shows their stamp to the run's record, which keeps the latest by path. That
covers the files that `shuffle`, `pack` and the like read again, and those read by position. A
bookmark also cites the stamp of the file that it points into. Only so is that file known after a
move, in another process, or once threads have read far ahead of it.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from headrace._core.data.errors import CheckpointError
from headrace._core.run.snapshot import Snapshot, Tagged

STAMP_TAG = "file"
_MOST_FILES = 64  # For each partition.
_NAME_DIGITS, _ENTRY_DIGITS = 8, 12
_LONG_LIST, _MOST_LISTS = 16, 1024

Cited: TypeAlias = tuple[int | None, int | None]  # A size and a checksum, where they are known.
Recorded: TypeAlias = Mapping[int | None, str]  # Entries, by the partition that opened the files.


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


class Stamp(NamedTuple):
    """Of one file, or of all that one reader reads by position."""

    title: str
    size: int | None
    checksum: int | None  # Small enough to be a number in a state.
    entry: str  # Digits for the paths, then for the rest. Empty if too little is known.

    @staticmethod
    def of_file(path: str, size: int | None, checksum: int | None) -> "Stamp":
        known = size is not None and checksum is not None
        return Stamp(path, size, checksum, _entry(path, str((size, checksum))) * known)

    @staticmethod
    def of_files(paths: Sequence[str], sizes: str) -> "Stamp":
        title = "".join(paths[:1]) + " or a later file" * (len(paths) > 1)
        entry = _entry("\n".join([*paths[:1], *paths]), sizes) * bool(paths)
        return Stamp(title, None, _checksum(sizes) >> 1, entry)

    def cited_in(self, snapshot: Snapshot) -> Snapshot:
        position, anchor, bookmark = snapshot
        if isinstance(bookmark, Tagged) and bookmark.tag == STAMP_TAG:
            return snapshot
        return Snapshot(position, anchor, Tagged(STAMP_TAG, (self.size, self.checksum, bookmark)))

    def check(self, cited: Cited | None) -> None:
        size, checksum = cited or (None, None)
        if None not in (size, self.size) and size != self.size:
            raise self.changed(f", from {size:,} to {self.size:,} bytes")
        if None not in (checksum, self.checksum) and checksum != self.checksum:
            raise self.changed(", in its content" * (size is not None))

    def changed(self, how: str = "") -> CheckpointError:
        return CheckpointError(
            f"{self.title} has changed since the state was saved{how}; resuming needs unchanged "
            "files"
        )


def without_stamp(snapshot: Snapshot) -> tuple[Snapshot, Cited | None]:
    position, anchor, bookmark = snapshot
    if isinstance(bookmark, Tagged) and bookmark.tag == STAMP_TAG:
        size, checksum, bookmark = bookmark.content
        return Snapshot(position, anchor, bookmark), (size, checksum)
    return snapshot, None


def _entry(paths: str, content: str) -> str:
    """Not of the name alone, which files in several folders may share."""
    return f"{_checksum(paths):08x}{_checksum(content):08x}"[:_ENTRY_DIGITS]


def _entries(text: str) -> dict[str, str]:
    entries = (text[at : at + _ENTRY_DIGITS] for at in range(0, len(text), _ENTRY_DIGITS))
    return {entry[:_NAME_DIGITS]: entry for entry in entries}


class FileRecord:
    """Each of its steps is atomic. A lock could be left held in a forked child."""

    def __init__(self, saved: Recorded) -> None:
        self._expected = _entries("".join(saved.values()))
        self._latest = {k: _entries(t[-_MOST_FILES * _ENTRY_DIGITS :]) for k, t in saved.items()}
        self.recorded = {k: "".join(latest.values()) for k, latest in self._latest.items()}
        self._of_lists: dict[int, tuple[Sequence[Any], Stamp]] = {}

    def note(self, stamp: Stamp, partition: int | None) -> None:
        if not (entry := stamp.entry):
            return
        name, latest = entry[:_NAME_DIGITS], self._latest.setdefault(partition, {})
        if self._expected.get(name, entry) != entry:
            raise stamp.changed()
        latest.pop(name, None)
        latest[name] = entry
        for oldest in list(latest)[:-_MOST_FILES]:
            latest.pop(oldest, None)
        # Of a copy: without the GIL, another thread may add a file during the join.
        self.recorded[partition] = "".join(latest.copy().values())

    def stamp_of(self, files: Sequence[Any], make: Callable[[Any], Stamp]) -> Stamp:
        """`make(files)`, but only once for a long list that every partition and pass opens."""
        if known := self._of_lists.get(id(files)):
            return known[1]
        stamp = make(files)
        if len(files) >= _LONG_LIST and len(self._of_lists) < _MOST_LISTS:
            self._of_lists[id(files)] = files, stamp  # Kept, so that no other list gets its id.
        return stamp

    def restored(self) -> None:
        """From here on, files are read from their start, whatever they held before."""
        self._expected = {}
