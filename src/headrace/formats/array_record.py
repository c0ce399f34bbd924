"""Reading ArrayRecord files, through the array_record library."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from headrace.data.block import Block, concat
from headrace.data.elements import Indices, object_array
from headrace.data.errors import NOT_ROWS, DataError, ending
from headrace.data.extras import require
from headrace.data.spans import offsets_of
from headrace.data.spec import TensorSpec
from headrace.engine.context import BLOCK_BYTES, Context
from headrace.engine.cursor import Cursor, Indexed
from headrace.formats.protocol import (
    WHOLE,
    CannotSeek,
    Description,
    FileIndex,
    Flags,
    Format,
    Part,
    even_cuts,
    has_suffix,
)
from headrace.storage import paths
from headrace.storage.streams import open_stream

_SIGNATURE = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"  # Of Riegeli, the container.
# The library's threads would not survive a fork, and read far ahead of a shuffle's positions.
_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"
_MOST_OPEN_FILES = 64


def library() -> Any:
    return require("array_record.python.array_record_module", "array-record")


class _File:
    def __init__(self, path: str, context: Context | None = None) -> None:
        self.path = self._local_path = path
        self._reader: Any = None
        with contextlib.ExitStack() as cleanup:
            with open_stream(path, "") as stream:  # The library names no cause for a missing file.
                if paths.is_remote(path):
                    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="headrace-"))
                    self._local_path = os.path.join(folder, "records")
                    with open(self._local_path, "wb") as copy:
                        while data := stream.read(8 * BLOCK_BYTES):
                            copy.write(data)
                            if context:
                                context.stop.check()
            self.rows: int = self._opened().num_records()
            self._cleanup = cleanup.pop_all()

    def _opened(self) -> Any:
        if self._reader is None:
            reader = library().ArrayRecordReader(
                self._local_path, _OPTIONS, file_reader_buffer_size=1 << 15
            )
            if not reader.ok():
                try:
                    reader.close()  # Only this gives the reason.
                    raise RuntimeError("it cannot be opened")
                except RuntimeError as error:
                    raise DataError(
                        f"{self.path} is not a whole ArrayRecord file: {error}; copy it again"
                    ) from None
            self._reader = reader
        return self._reader

    def read(self, numbers: Iterable[int], most_bytes: int | None = None) -> Block:
        records: list[bytes] = []
        errors: dict[int, Exception] = {}
        size = 0
        for number in numbers:
            try:
                reader = self._opened()
                reader.seek(number)
                records.append(reader.read())
            except (RuntimeError, IndexError, DataError) as error:
                self._drop_reader()  # It would fail from now on.
                errors[len(records)] = DataError(
                    f"{self.path}, record {number}: {error}; copy the file again, or pass over "
                    "the damage with ignore_errors"
                )
                records.append(b"")
            size += len(records[-1]) + 64
            if most_bytes and size >= most_bytes:
                break
        block = Block.of_column(object_array(records))
        block.errors = errors
        return block

    def _drop_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            with contextlib.suppress(RuntimeError):
                reader.close()

    def close(self) -> None:
        self._drop_reader()
        self._cleanup.close()


class ArrayRecord(Format):
    operator = "read_array_record"
    name = "array_record"
    indexable = True

    def spec(self) -> Any:
        return TensorSpec((), bytes)

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _ArrayRecordCursor(context, path, part)

    def index(self, path: str) -> FileIndex:
        if paths.is_remote(path):
            raise CannotSeek(f"array_record seeks only in local files; download or mount {path}")
        with contextlib.closing(_File(path)) as file:
            return FileIndex(path, file.rows, range(file.rows + 1))

    def open_rows(self, context: Context, files: Sequence[FileIndex]) -> Indexed:
        return _ArrayRecords(files)

    def divide(self, path: str, count: int) -> list[Part]:
        try:
            index = self.index(path)
        except (CannotSeek, DataError):  # Streaming the whole file reports the damage.
            return super().divide(path, count)
        starts, size = even_cuts(index.edges, count), paths.file_size(path) or 0
        return [
            Part(start, stop, start, size * (stop - start) // max(1, index.rows))
            for start, stop in zip(starts, [*starts[1:], index.rows], strict=True)
        ]

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        return head.startswith(_SIGNATURE) or has_suffix(name, "array_?record")

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        return cls()

    def describe(self, path: str) -> Description:
        rows = None if paths.is_remote(path) else self.index(path).rows
        facts = {"format": "ArrayRecord"} | ({} if rows is None else {"rows": f"{rows:,}"})
        return Description(facts, rows, may_hold_examples=True)


class _ArrayRecordCursor(Cursor):
    """Its position is all that it needs to resume."""

    def __init__(self, context: Context, path: str, part: Part) -> None:
        super().__init__(context)
        self._path, self._part = path, part
        self._file: _File | None = None
        self._failure: Exception | None = None

    def _rows_left(self) -> range:
        if self._file is None and self._failure is None:
            try:
                self._file = _File(self._path, self.context)
            except NOT_ROWS:
                raise
            except (DataError, OSError) as error:
                self._failure = ending(error)
        rows = self._file.rows if self._file else 0
        return range(rows)[self._part.start : self._part.stop][self.position :]

    def _produce(self, wanted: int) -> Block | None:
        left = self._rows_left()
        if self._file and left:
            return self._file.read(left[: self.context.block_rows], BLOCK_BYTES)
        self.close()
        return Block.of_error(self._failure) if self._failure and not self.position else None

    def _skip(self, rows: int) -> int:
        return min(rows, len(self._rows_left()))

    def close(self) -> None:
        if self._file:
            self._file.close()


class _ArrayRecords(Indexed):
    def __init__(self, files: Sequence[FileIndex]) -> None:
        self._files = files
        self._firsts = offsets_of(np.array([file.rows for file in files], np.int64))
        self.length = int(self._firsts[-1])
        self._open: dict[int, _File] = {}

    def gather(self, positions: Indices) -> Block:
        order = np.argsort(positions)  # So that each chunk is unpacked once.
        numbers = np.searchsorted(self._firsts, positions[order], side="right") - 1
        records = positions[order] - self._firsts[numbers]
        blocks = [self._read(n, records[numbers == n]) for n in np.unique(numbers).tolist()]
        return concat(blocks).move(np.argsort(order))

    def _read(self, number: int, records: Indices) -> Block:
        index = self._files[number]
        try:
            if number not in self._open:
                if len(self._open) == _MOST_OPEN_FILES:
                    self._open.popitem()[1].close()
                self._open[number] = _File(index.path)
            if self._open[number].rows != index.rows:
                raise DataError(f"{index.path} has changed since it was indexed")
        except (DataError, OSError) as error:
            return Block.of([None] * len(records), dict.fromkeys(range(len(records)), error))
        return self._open[number].read(records.tolist())

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
