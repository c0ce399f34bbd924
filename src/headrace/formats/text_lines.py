"""Reading the lines of text files."""

import codecs
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace import _native
from headrace.data.block import Block
from headrace.data.byte_strings import ByteStrings
from headrace.data.checks import brief
from headrace.data.elements import Indices
from headrace.data.errors import DataError
from headrace.data.spec import TensorSpec
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor
from headrace.engine.plan import Node
from headrace.formats.reading import FileCursor
from headrace.formats.record_index import FileIndex, RecordFiles
from headrace.storage.encoding import as_bytewise, is_bytewise, marked_encoding
from headrace.storage.streams import Stream, open_stream

MAX_LINE_BYTES = 256 << 20


class ReadLines(RecordFiles):
    operator = "read_lines"

    def __init__(
        self, names: Node, compression: str | None, encoding: str | None, reads: int | None
    ) -> None:
        super().__init__(names, reads)
        self._compression, self._encoding = compression, encoding
        # What the bytes are in once `open_text` has passed them on.
        self._line_encoding = encoding if encoding is None or is_bytewise(encoding) else "utf-8"

    def arguments(self) -> str:
        return f"encoding={self._encoding!r}, {super().arguments()}".rstrip(", ")

    def spec(self) -> Any:
        return TensorSpec((), bytes if self._encoding is None else str)

    def open_stream(self, path: str) -> Stream:
        return open_stream(path, self._compression)

    def encoding_of(self, path: str) -> str | None:
        """A byte-order mark overrules UTF-8, which is only the default."""
        if self._encoding != "utf-8":
            return self._encoding
        with self.open_stream(path) as stream:
            return marked_encoding(stream.read(4)) or "utf-8"

    def open_file(self, context: Context, path: str) -> Cursor:
        return _LineCursor(context, path, self)

    def has_mark(self, data: bytes) -> bool:
        return self._line_encoding == "utf-8" and data.startswith(codecs.BOM_UTF8)

    def has_only_carriage_returns(self, text: bytes) -> bool:
        """Old Macintosh text would otherwise pass for one long line."""
        return self._encoding is not None and b"\n" not in text and b"\r" in text[:-1]

    def lines(self, spans: ByteStrings, where: Callable[[int], tuple[str, int, int]]) -> Block:
        if self._line_encoding is None:
            return Block.of_column(spans)
        texts, invalid = _native.make_strings(
            spans.values, spans.starts, spans.stops, self._line_encoding
        )
        block = Block.of_column(texts)
        errors = block.errors = {}
        for row in invalid:
            path, number, offset = where(row)
            line = spans.values[spans.starts[row] : spans.stops[row]][:200].tobytes()
            errors[row] = DataError(
                f"{path}, line {number + 1} (offset {offset}): {brief(line)} is not valid "
                f"{self._line_encoding}; pass the right encoding=, or encoding=None for bytes"
            )
        return block

    def index_file(self, path: str) -> FileIndex:
        encoding = self.encoding_of(path)
        if encoding and not is_bytewise(encoding):
            raise ValueError(f"global_shuffle cannot seek in {encoding}; save {path} as UTF-8")
        cursor = _LineCursor(self.peek_context(), path, self, starts=[])
        try:
            damage = None
            while block := cursor.next(2**62):
                damage = next(map(str, block.errors.values()), None)
        finally:
            cursor.close()
        return FileIndex(np.concatenate([*(cursor.starts or ()), [cursor.offset]]), damage)

    def decode(
        self, data: bytes, edges: Indices, where: Callable[[int], tuple[str, int, int]]
    ) -> Block:
        spans = ByteStrings.within(data, edges[:-1], edges[1:].copy())
        for line_end in b"\n\r":
            spans.stops -= (spans.stops > spans.starts) & (
                spans.values[spans.stops - 1] == line_end
            )
        return self.lines(spans, where)


class _LineCursor(FileCursor):
    """Given a list for `starts`, it only notes there where the lines begin."""

    max_record_bytes = MAX_LINE_BYTES

    def __init__(
        self, context: Context, path: str, node: ReadLines, starts: list[Indices] | None = None
    ) -> None:
        super().__init__(context, path)
        self._node, self.starts = node, starts

    def _open(self) -> Stream:
        encoding = self._node.encoding_of(self.path) or "ascii"
        return as_bytewise(self._node.open_stream(self.path), self.path, encoding)

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        if self.offset == 0 and self._node.has_mark(data):
            return Block.of([]), len(codecs.BOM_UTF8)
        starts, stops, used = _native.find_lines(data, self.context.block_rows, at_end)
        if self.count == 0 and at_end and self._node.has_only_carriage_returns(data):
            raise DataError(
                f"{self.path}, line 1 (offset {self.offset}): the file has \\r but no \\n; save it "
                "with \\n or \\r\\n line ends, or pass encoding=None to read it as one line"
            )
        first, self.count = self.count, self.count + len(starts)
        if self.starts is not None:
            self.starts.append(self.offset + starts)
            return Block.of([]), used
        spans = ByteStrings.within(data, starts, stops)
        return self._node.lines(
            spans, lambda i: (self.path, first + i, self.offset + starts[i])
        ), used

    def _too_long(self) -> DataError:
        return DataError(
            f"{self.path}, line {self.count + 1} (offset {self.offset}): a line is longer than the "
            f"limit of {MAX_LINE_BYTES >> 20} MiB; check that the file is text with \\n line ends"
        )
