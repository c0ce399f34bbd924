"""Reading ArrayRecord files, through the array_record library."""

import contextlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from headrace._core.data.block import Block, concat
from headrace._core.data.elements import Indices, object_array
from headrace._core.data.errors import DataError
from headrace._core.data.extras import require
from headrace._core.data.spec import TensorSpec
from headrace._core.formats.array_record_library import MODULE, Records
from headrace._core.formats.protocol import (
    WHOLE,
    CannotSeek,
    Description,
    FileIndex,
    Flags,
    Format,
    Indexes,
    Part,
    even_cuts,
    has_suffix,
)
from headrace._core.formats.stamped import StampedCursor
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Cursor, Indexed
from headrace._core.run.pieces import OfUnknownSizes
from headrace._core.storage import paths
from headrace._core.storage.files import File
from headrace._core.storage.whole_files import local_copy

_SIGNATURE = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"  # Of Riegeli, the container.
_MOST_OPEN_FILES = 64


def library() -> Any:
    return require(MODULE, "array-record")


class _Reader:
    """It takes over `file`, through which it notices a change."""

    def __init__(self, file: File) -> None:
        self.path = file.path
        self._file = local_copy(file) if paths.is_remote(file.path) else file
        self._records = Records(self._file.path)
        try:
            library()
            if isinstance(rows := self._records.count(), str):
                raise DataError(
                    f"{self.path} is not a whole ArrayRecord file: {rows}; copy it again"
                )
        except BaseException:
            self.close()
            raise
        self.rows: int = rows

    def read(self, numbers: Sequence[int], most_bytes: int) -> Block:
        records = self._records.read(numbers, most_bytes)
        errors: dict[int, Exception] = {}
        for row in [row for row, record in enumerate(records) if type(record) is str]:
            errors[row] = DataError(
                f"{self.path}, record {numbers[row]}: {records[row]!s}; copy the file again, or "
                "pass over the damage with ignore_errors"
            )
            records[row] = b""
        self._file.read(0, 1)  # Raises if the file has changed.
        block = Block.of_column(object_array(records))
        block.errors = errors
        return block

    def close(self) -> None:
        self._records.close()
        self._file.close()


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
        with contextlib.closing(_Reader(file := paths.opened(path))) as reader:
            return FileIndex(path, reader.rows, range(reader.rows + 1), version=file.version)

    def quick_index(self, path: str) -> FileIndex:
        return self.index(path)

    def open_rows(self, context: Context, files: Indexes) -> Indexed:
        return _ArrayRecords(context, files)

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


class _ArrayRecordCursor(StampedCursor):
    """Its position is all that it needs to resume."""

    def __init__(self, context: Context, path: str, part: Part) -> None:
        super().__init__(context, path)
        self._part, self._finished = part, False
        self._reader: _Reader | None = None

    def _opened_reader(self) -> _Reader:
        if self._reader is None:
            with contextlib.ExitStack() as cleanup:
                self._opened(file := cleanup.enter_context(paths.opened(self.path)))
                self._reader = _Reader(file)
                cleanup.pop_all()
        return self._reader

    def _rows_left(self) -> range:
        rows = range(self._opened_reader().rows)
        return rows[self._part.start : self._part.stop][self.position :]

    def _produce(self, wanted: int) -> Block | None:
        try:
            if not self._finished and (left := self._rows_left()):
                return self._opened_reader().read(left[: self.context.block_rows], BLOCK_BYTES)
        except (DataError, OSError) as error:
            return self._last_row(error)
        self.close()
        return None

    def _skip(self, rows: int) -> int:
        with contextlib.suppress(DataError, OSError):  # `_produce` meets it again.
            return 0 if self._finished else min(rows, len(self._rows_left()))
        return 0

    def close(self) -> None:
        self._finished = True
        if self._reader:
            self._reader.close()


class _ArrayRecords(OfUnknownSizes):
    def __init__(self, context: Context, files: Indexes) -> None:
        super().__init__(context.block_bytes)
        self._files = files
        self._firsts = files.firsts
        self.length = int(self._firsts[-1])
        self._open: dict[int, _Reader] = {}

    def _gather_if_small(self, positions: Indices) -> Block | None:
        order = np.argsort(positions)  # So that each chunk is unpacked once.
        numbers = np.searchsorted(self._firsts, positions[order], side="right") - 1
        records = positions[order] - self._firsts[numbers]
        blocks, room, left = [], self._max_bytes, len(positions)
        for number in np.unique(numbers).tolist():
            wanted = records[numbers == number]
            blocks.append(self._read(number, wanted, room))
            room, left = room - blocks[-1].nbytes, left - blocks[-1].rows
            if blocks[-1].rows < len(wanted) or (left and room <= 0):
                return None
        return concat(blocks).move(np.argsort(order))

    def _read(self, number: int, records: Indices, most_bytes: int) -> Block:
        index = self._files[number]
        try:
            if number not in self._open:
                if len(self._open) == _MOST_OPEN_FILES:
                    self._open.popitem()[1].close()
                self._open[number] = _Reader(paths.opened(index.path, index.version))
            return self._open[number].read(records.tolist(), most_bytes)
        except (DataError, OSError) as error:
            return Block.of([None] * len(records), dict.fromkeys(range(len(records)), error))

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
