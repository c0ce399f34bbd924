"""How readers stamp their files; see `run.stamps`."""

import zlib
from collections.abc import Sequence

from headrace._core.data.block import Block
from headrace._core.data.errors import CheckpointError, DataError, TransferError, ending
from headrace._core.formats.protocol import FileIndex
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Gather, Indexed, Selection
from headrace._core.run.snapshot import Snapshot
from headrace._core.run.stamps import Cited, Stamp, without_stamp
from headrace._core.storage.files import File

_TAIL_BYTES, _PADDED_TAIL_BYTES = 512, 16 << 10


def _stamp_of(path: str, file: File) -> Stamp:
    """A file's size and a checksum of its end, where a server gives them.

    Not its time or its ETag: a state must fit a copy. Not its start: headers are alike, while gzip
    ends in a checksum of it all.
    """
    size = file.version.size
    if size is None or not file.serves_ranges:
        return Stamp.of_file(path, size, None)
    tail = file.read(max(0, size - _TAIL_BYTES), _TAIL_BYTES)
    if not any(tail):  # Archives end in zeros.
        tail = file.read(max(0, size - _PADDED_TAIL_BYTES), _PADDED_TAIL_BYTES)
    return Stamp.of_file(path, size, zlib.crc32(tail) >> 1)


def _stamp_of_indexed(files: Sequence[FileIndex]) -> Stamp:
    sizes = [(file.rows, file.version and file.version.size) for file in files]
    return Stamp.of_files([file.path for file in files], str(sizes))


def _shown(context: Context, stamp: Stamp, cited: Cited | None = None) -> Stamp:
    stamp.check(cited)
    if context.journal:
        context.journal.files.note(stamp, context.partition)
    return stamp


class StampedCursor(Cursor):
    """A cursor over one file, which is not restored into a file that has changed.

    The stamp is wrapped round the subclass's bookmark. States without one load unchecked.
    """

    def __init__(self, context: Context, path: str) -> None:
        super().__init__(context)
        self.path = path
        self._stamp: Stamp | None = None
        self._saved_stamp: Cited | None = None

    def _opened(self, file: File) -> None:
        """Call this on opening the file."""
        self._stamp = _shown(self.context, _stamp_of(self.path, file), self._saved_stamp)
        self._mark = self._stamp.cited_in(self._mark)

    def _last_row(self, error: Exception) -> Block:
        """Close the cursor, and give the error that ends the file as a row, if it is one."""
        self.close()
        if isinstance(error, TransferError) or (self._saved_stamp and not self._stamp):
            raise error
        return Block.of_error(ending(error))

    def _remember(self) -> None:
        super()._remember()
        if self._stamp:
            self._mark = self._stamp.cited_in(self._mark)

    def _restore(self, snapshot: Snapshot) -> None:
        snapshot, self._saved_stamp = without_stamp(snapshot)
        try:
            super()._restore(snapshot)
        except DataError as error:
            raise CheckpointError(
                f"{self.path} has changed since the state was saved: {error}"
            ) from None


def note_indexed(context: Context, files: Sequence[FileIndex]) -> None:
    """A plan does not show the sizes of the files that a function or another dataset names."""
    if context.journal:
        _shown(context, context.journal.files.stamp_of(files, _stamp_of_indexed))


class StampedRows(Selection):
    def __init__(self, rows: Indexed, files: Sequence[FileIndex]) -> None:
        super().__init__(rows, rows.length, lambda positions: positions)
        self._files = files

    def in_order(self, context: Context, *, read_ahead: bool) -> Gather:
        return _StampedGather(context, self, self._files)


class _StampedGather(Gather):
    """Indexed files from start to end. It is not restored once their sizes have changed."""

    def __init__(self, context: Context, rows: Indexed, files: Sequence[FileIndex]) -> None:
        super().__init__(context, rows, read_ahead=True)
        record = context.journal and context.journal.files
        self._stamp = (
            record.stamp_of(files, _stamp_of_indexed) if record else _stamp_of_indexed(files)
        )
        self._mark = self._stamp.cited_in(self._mark)

    def _restore(self, snapshot: Snapshot) -> None:
        self._stamp.check(without_stamp(snapshot)[1])
        super()._restore(snapshot)
