"""Bookmarks that say which file they were made in."""

import zlib
from collections.abc import Sequence
from typing import TypeAlias

from headrace._core.data.block import Block
from headrace._core.data.errors import CheckpointError, DataError, TransferError, ending
from headrace._core.formats.protocol import FileIndex
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Gather, Indexed, Selection
from headrace._core.run.snapshot import Snapshot, Tagged
from headrace._core.storage.files import File

_TAG, _SIZES_TAG = "file", "file sizes"
_TAIL_BYTES, _PADDED_TAIL_BYTES = 512, 16 << 10

# A file's size and a checksum of its end, where a server gives them. Not its time or its ETag: a
# state must fit a copy. Not its start: headers are alike, while gzip ends in a checksum of it all.
Stamp: TypeAlias = tuple[int | None, int | None]


def _stamp_of(file: File) -> Stamp:
    size = file.version.size
    if size is None or not file.serves_ranges:
        return size, None
    tail = file.read(max(0, size - _TAIL_BYTES), _TAIL_BYTES)
    if not any(tail):  # Archives end in zeros.
        tail = file.read(max(0, size - _PADDED_TAIL_BYTES), _PADDED_TAIL_BYTES)
    return size, zlib.crc32(tail) >> 1  # Small enough to be a number in a state.


class StampedCursor(Cursor):
    """A cursor over one file, which is not restored into a file that has changed.

    The stamp is wrapped round the subclass's bookmark. States without one load unchecked.
    """

    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context)
        self.path = path
        self._stamp: Stamp | None = None
        self._saved_stamp: Stamp | None = None

    def _opened(self, file: File) -> None:
        """Call this on opening the file."""
        stamp = _stamp_of(file)
        if saved := self._saved_stamp:
            resized = None not in (saved[0], stamp[0]) and saved[0] != stamp[0]
            if resized or (None not in (saved[1], stamp[1]) and saved[1] != stamp[1]):
                how = f"from {saved[0]:,} to {stamp[0]:,} bytes" if resized else "in its content"
                raise CheckpointError(
                    f"{self.path} has changed since the state was saved, {how}; resuming needs "
                    "unchanged files"
                )
        if self.context.journal and None not in stamp:
            self.context.journal.files.add(self.path, stamp)
        self._stamp = stamp
        self._stamp_mark()

    def _last_row(self, error: Exception) -> Block:
        """Close the cursor, and give the error that ends the file as a row, if it is one."""
        self.close()
        if isinstance(error, TransferError) or (self._saved_stamp and not self._stamp):
            raise error
        return Block.of_error(ending(error))

    def _stamp_mark(self) -> None:
        position, anchor, bookmark = self._mark
        if self._stamp and not (isinstance(bookmark, Tagged) and bookmark.tag == _TAG):
            self._mark = Snapshot(position, anchor, Tagged(_TAG, (*self._stamp, bookmark)))

    def _remember(self) -> None:
        super()._remember()
        self._stamp_mark()

    def _restore(self, snapshot: Snapshot) -> None:
        position, anchor, bookmark = snapshot
        if isinstance(bookmark, Tagged) and bookmark.tag == _TAG:
            size, checksum, bookmark = bookmark.content
            self._saved_stamp = size, checksum
        try:
            super()._restore(Snapshot(position, anchor, bookmark))
        except DataError as error:
            raise CheckpointError(
                f"{self.path} has changed since the state was saved: {error}"
            ) from None


def note_indexed(context: Context, files: Sequence[FileIndex]) -> None:
    """A fingerprint has no sizes of the files that a function or another dataset names."""
    if context.journal and files:
        group = [file.path for file in files]
        context.journal.files.add(files[0].path, _sizes(files), group=group)


def _sizes(files: Sequence[FileIndex]) -> str:
    return str([(file.rows, file.version and file.version.size) for file in files])


class StampedRows(Selection):
    def __init__(self, rows: Indexed, files: Sequence[FileIndex]) -> None:
        super().__init__(rows, rows.length, lambda positions: positions)
        self._files = files

    def in_order(self, context: Context, *, read_ahead: bool) -> Cursor:
        return _StampedGather(context, self, self._files)


class _StampedGather(Gather):
    """Indexed files from start to end. It is not restored once their sizes have changed."""

    def __init__(self, context: Context, rows: Indexed, files: Sequence[FileIndex]) -> None:
        super().__init__(context, rows, read_ahead=True)
        self._files = files
        self._mark = Snapshot(0, 0, Tagged(_SIZES_TAG, zlib.crc32(_sizes(files).encode()) >> 1))

    def _restore(self, snapshot: Snapshot) -> None:
        saved = snapshot.bookmark
        if isinstance(saved, Tagged) and saved.tag == _SIZES_TAG and saved != self._mark.bookmark:
            others = " or a later file" * (len(self._files) > 1)
            raise CheckpointError(
                f"{self._files[0].path}{others} has changed since the state was saved; resuming "
                "needs unchanged files"
            )
        super()._restore(snapshot)
