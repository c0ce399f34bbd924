"""Reading the lines of text files."""

import codecs
import contextlib
import itertools
from typing import Any, Self

import numpy as np

from headrace._core.data import _native
from headrace._core.data.block import Block
from headrace._core.data.byte_strings import ByteStrings
from headrace._core.data.checks import brief
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.spec import TensorSpec
from headrace._core.formats.file_cursor import FileCursor
from headrace._core.formats.protocol import (
    PLAIN_FLAGS,
    WHOLE,
    CannotSeek,
    Description,
    Flags,
    Part,
    has_suffix,
)
from headrace._core.formats.records import Locate, RecordFormat
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.storage import paths
from headrace._core.storage.encoding import (
    HEAD_BYTES,
    as_bytewise,
    encoding_name,
    is_bytewise,
    unicode_encoding,
)
from headrace._core.storage.files import File
from headrace._core.storage.streams import Stream, open_stream

MAX_LINE_BYTES = 256 << 20
_FIRST_SEARCH_BYTES, _MOST_SEARCH_BYTES = 1 << 10, 1 << 20


def _place(path: str, number: int | None, offset: int) -> str:
    if number is None:
        return f"{path}, the line at offset {offset}"
    return f"{path}, line {number + 1} (offset {offset})"


def _next_line(file: File, offset: int) -> int:
    """Where the first line from `offset` on begins, or else the file's end."""
    offset, size, found = offset - 1, _FIRST_SEARCH_BYTES, b""
    while not found and (data := file.read(offset, size)):
        line, found, _ = data.partition(b"\n")
        offset, size = offset + len(line) + len(found), min(4 * size, _MOST_SEARCH_BYTES)
    return offset


class TextLines(RecordFormat):
    operator = "read_lines"
    name = "text"
    row_name = "line"

    def __init__(self, compression: str | None, encoding: str | None) -> None:
        self._compression, self._encoding = compression, encoding
        # Encodings that are not bytewise reach the parser transcoded to UTF-8.
        self._line_encoding = encoding if encoding is None or is_bytewise(encoding) else "utf-8"

    def arguments(self) -> str:
        return f"encoding={self._encoding!r}"

    def spec(self) -> Any:
        return TensorSpec((), bytes if self._encoding is None else str)

    def open_stream(self, path: str) -> Stream:
        return open_stream(path, self._compression)

    def encoding_of(self, path: str) -> str | None:
        """A byte-order mark overrules UTF-8, which is only the default."""
        if self._encoding != "utf-8":
            return self._encoding
        with self.open_stream(path) as stream:
            return unicode_encoding(path, stream.read(HEAD_BYTES))

    def open_bytewise(self, path: str) -> Stream:
        with contextlib.ExitStack() as on_failure:
            stream = on_failure.enter_context(self.open_stream(path))
            if self._encoding == "utf-8" and not stream.compression:  # It saves opening it twice.
                encoding: str | None = unicode_encoding(path, stream.file.read(0, HEAD_BYTES))
            else:
                encoding = self.encoding_of(path)
            on_failure.pop_all()
        return as_bytewise(stream, path, encoding or "ascii")

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _LineCursor(context, path, part, self)

    def has_mark(self, data: bytes) -> bool:
        return self._line_encoding == "utf-8" and data.startswith(codecs.BOM_UTF8)

    def index_kind(self, head: bytes) -> str:
        return f"{self.name}-after-mark" if self.has_mark(head) else self.name

    def has_only_carriage_returns(self, text: bytes) -> bool:
        """Old Macintosh text would otherwise pass for one long line."""
        return self._encoding is not None and b"\n" not in text and b"\r" in text[:-1]

    def lines(self, spans: ByteStrings, locate: Locate) -> Block:
        if self._line_encoding is None:
            return Block.of_column(spans)
        texts, invalid = _native.make_strings(
            spans.values, spans.starts, spans.stops, self._line_encoding
        )
        block = Block.of_column(texts)
        errors = block.errors = {}
        for row in invalid:
            line = spans.values[spans.starts[row] : spans.stops[row]][:200].tobytes()
            errors[row] = DataError(
                f"{_place(*locate(row))}: {brief(line)} is not valid "
                f"{self._line_encoding}; pass the right encoding=, or encoding=None for bytes"
            )
        return block

    def check_seekable(self, path: str) -> None:
        super().check_seekable(path)
        encoding = self.encoding_of(path)
        if encoding and not is_bytewise(encoding):
            raise CannotSeek(f"{path} is in {encoding}; save it as UTF-8")

    def find_records(self, path: str) -> tuple[Indices, str | None]:
        starts: list[Indices] = []
        cursor = _LineCursor(Context.start(Options(), {}), path, WHOLE, self, starts)
        with contextlib.closing(cursor):
            failure = cursor.next(1)  # With `starts`, its only row is an error that ends the file.
        damage = str(failure.errors[0]) if failure else None
        return np.concatenate([*starts, [cursor.offset]]), damage

    def find_cuts(self, path: str, size: int, count: int) -> list[tuple[int, None]]:
        """Cut after the first line end from each even offset on, which needs no index."""
        cuts, offset = [], 0
        with paths.opened(path) as file:
            for target in (size * number // count for number in range(1, count)):
                if target <= offset:
                    continue
                if (offset := _next_line(file, target)) < size:
                    cuts.append((offset, None))
        return cuts

    def divide_roughly(self, path: str, count: int) -> list[Part]:
        size = self.size_if_seekable(path)
        if size is None:
            return self.divide(path, 1)
        edges = sorted({size * number // count for number in range(count + 1)})
        return [
            Part(start, stop if stop < size else None, None if start else 0, stop - start, True)
            for start, stop in itertools.pairwise(edges)
        ] or [WHOLE]

    def aligned(self, file: File, part: Part) -> Part:
        start, stop = (end and _next_line(file, end) for end in (part.start, part.stop))
        return Part(start or 0, stop, part.first_row, part.size)

    def decode(self, data: bytes, edges: Indices, locate: Locate) -> Block:
        spans = ByteStrings.within(data, edges[:-1], edges[1:].copy())
        for line_end in b"\n\r":
            spans.stops -= (spans.stops > spans.starts) & (
                spans.values[spans.stops - 1] == line_end
            )
        return self.lines(spans, locate)

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        if flags.keys() - PLAIN_FLAGS:
            return False
        if has_suffix(name, "txt"):  # Spreadsheets export tables under this name too.
            lines = [line for line in head.splitlines() if line.strip(b"\0 ")]
            return all(sum(mark in line for line in lines) <= 0.8 * len(lines) for mark in b",;\t|")
        return has_suffix(name, "log|jsonl|ndjson|md")

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        if flags.get("format") == cls.name and flags.keys() - PLAIN_FLAGS:
            raise ValueError("the format text has no columns; leave out the options for them")

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        return cls(flags.get("compression"), encoding_name(flags.get("encoding", "utf-8")))

    def describe(self, path: str) -> Description:
        encoding = self.encoding_of(path) or "utf-8"
        found = self.describe_as(path, "text lines", {"encoding": encoding})
        return found if is_bytewise(encoding) else found._replace(plain_bytes=None)


class _LineCursor(FileCursor):
    """Given a list for `starts`, it only notes there where the lines begin."""

    max_record_bytes = MAX_LINE_BYTES

    def __init__(
        self,
        context: Context,
        path: str,
        part: Part,
        format: TextLines,
        starts: list[Indices] | None = None,
    ) -> None:
        super().__init__(context, path, part)
        self._format, self._starts = format, starts
        self._knows_numbers = part.first_row is not None

    def _open(self) -> Stream:
        return self._format.open_bytewise(self.path)

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        if self.offset == 0 and self._format.has_mark(data):
            return Block.of([]), len(codecs.BOM_UTF8)
        starts, stops, used = _native.find_lines(data, self.context.block_rows, at_end)
        is_first = self.count == 0 and self._knows_numbers
        if is_first and at_end and self._format.has_only_carriage_returns(data):
            raise DataError(
                f"{self.path}, line 1 (offset {self.offset}): the file has \\r but no \\n; save it "
                "with \\n or \\r\\n line ends, or pass encoding=None to read it as one line"
            )
        first, self.count = self.count, self.count + len(starts)
        if self._starts is not None:
            self._starts.append(self.offset + starts)
            return Block.of([]), used
        spans = ByteStrings.within(data, starts, stops)
        return self._format.lines(spans, lambda i: self._locate(first + i, starts[i])), used

    def _locate(self, number: int, start: int) -> tuple[str, int | None, int]:
        return self.path, number if self._knows_numbers else None, self.offset + start

    def _too_long(self) -> DataError:
        return DataError(
            f"{_place(*self._locate(self.count, 0))}: a line is longer than the "
            f"limit of {MAX_LINE_BYTES >> 20} MiB; check that the file is text with \\n line ends"
        )
