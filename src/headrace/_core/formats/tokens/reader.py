"""Reading token files, as windows or as Megatron's documents."""

import bisect
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from headrace._core.data import checks
from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.ragged import RaggedRows
from headrace._core.data.spec import TensorSpec
from headrace._core.formats.file_cursor import FileCursor
from headrace._core.formats.protocol import (
    PLAIN_FLAGS,
    WHOLE,
    CannotSeek,
    Description,
    Flags,
    Indexes,
    Part,
    even_cuts,
    has_suffix,
)
from headrace._core.formats.records import Locate, RecordFormat
from headrace._core.formats.tokens.layout import (
    Layout,
    TokenFiles,
    megatron_index,
    starts_as_llm_c,
    token_dtype,
)
from headrace._core.formats.tokens.windows import WindowRows
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Cursor, Indexed
from headrace._core.storage import paths
from headrace._core.storage.streams import Stream

MAX_WINDOW_TOKENS = 1 << 27
MAX_DOCUMENT_BYTES = 1 << 30
_TOKEN_FLAGS = {"length", "dtype"}
_SHOWN_TOKENS = 8


class Tokens(RecordFormat):
    """Without a `length`, the rows are documents."""

    operator = "read_tokens"
    name = "tokens"
    row_name = "row"
    stores_index = False

    def __init__(
        self, files: TokenFiles, length: int | None, stride: int | None, *, spec_is_known: bool
    ) -> None:
        self.files, self.length, self.stride = files, length, stride or length or 0
        self.spec_is_known = spec_is_known

    def arguments(self) -> str:
        return f"length={self.length}, stride={self.stride}, dtype={self.files.given_dtype}"

    def spec(self) -> Any:
        return TensorSpec((self.length,), self.files.dtype)

    def check(self, path: str) -> None:
        """Refuse arguments that do not fit a file."""
        self.files.layout(path)
        if self.length is None and not megatron_index(path):
            raise _no_documents(path)

    def open_stream(self, path: str) -> Stream:
        return self.files.open(path)

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return (_WindowCursor if self.length else _DocumentCursor)(context, path, part, self)

    def document_edges(self, path: str) -> Indices:
        if not (index := megatron_index(path)):
            raise _no_documents(path)
        edges = index.document_edges()
        if np.diff(edges).max(initial=0) > MAX_DOCUMENT_BYTES:
            raise DataError(f"{path} has a document above the limit of 1 GiB; pass a length")
        return edges

    def find_records(self, path: str) -> tuple[Indices | range, None]:
        layout, size = self.files.layout(path), paths.file_size(path)
        if size is None:
            raise CannotSeek(f"the server of {path} withholds its size; download it")
        if error := layout.misfit(path, size):
            raise error
        if self.length is None:
            return self.document_edges(path), None
        width, step = (tokens * layout.dtype.itemsize for tokens in (self.length, self.stride))
        count = max(0, (size - layout.start - width) // step + 1)
        return range(layout.start, layout.start + count * step + 1, step), None

    def find_cuts(self, path: str, size: int, count: int) -> Sequence[tuple[int, int | None]]:
        try:
            edges = self.find_records(path)[0]
        except DataError:  # Streaming the whole file reports it.
            return []
        starts = sorted({int(edges[row]) for row in even_cuts(edges, count)} - {edges[0], size})
        # Empty documents share an offset with the next, and go to its part.
        return [(start, bisect.bisect_left(edges, start)) for start in starts]

    def open_rows(self, context: Context, files: Indexes) -> Indexed:
        if self.length is None:
            return super().open_rows(context, files)
        stored = self.files.given_dtype or self.files.dtype.newbyteorder("<")
        return WindowRows(context, files, self.length, stored)

    def decode(self, data: bytes, edges: Indices, locate: Locate | None = None) -> Block:
        dtype = self.files.dtype
        values = np.frombuffer(data, dtype.newbyteorder("<"), edges[-1] // dtype.itemsize)
        return Block.of_column(
            RaggedRows.from_offsets(values.astype(dtype), edges // dtype.itemsize)
        )

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        return bool(flags.keys() & _TOKEN_FLAGS) or starts_as_llm_c(head) or has_suffix(name, "bin")

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        if flags.get("format") != cls.name and not flags.keys() & _TOKEN_FLAGS:
            return
        if flags.get("format", cls.name) != cls.name or flags.keys() - _TOKEN_FLAGS - PLAIN_FLAGS:
            raise ValueError("--length and --dtype are for token files, which take no other format")
        checks.integer("--length", flags.get("length", 1), 1, MAX_WINDOW_TOKENS)
        token_dtype("--dtype", flags.get("dtype"))

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        dtype = token_dtype("--dtype", flags.get("dtype"))
        files = TokenFiles(dtype, flags.get("compression"), lambda: iter([path]))
        has_documents = megatron_index(path, is_optional=dtype is not None)
        length = flags.get("length", None if has_documents else _SHOWN_TOKENS)
        return cls(files, length, None, spec_is_known=True)

    def describe(self, path: str) -> Description:
        layout = self.files.layout(path)
        facts = {"dtype": f"{layout.dtype.name}, from {layout.kind or '--dtype'}"}
        facts["rows"] = f"windows of {self.length:,} tokens" if self.length else "documents"
        return self.describe_as(path, "tokens", facts)


def _no_documents(path: str) -> DataError:
    return DataError(f"{path} has no Megatron index beside it, so no documents; pass a length")


class _TokenCursor(FileCursor):
    max_record_bytes = MAX_DOCUMENT_BYTES + BLOCK_BYTES
    _layout: Layout

    def __init__(self, context: Context, path: str, part: Part, format: Tokens) -> None:
        super().__init__(context, path, part)
        self._format = format

    def _open(self) -> Stream:
        self._layout = self._format.files.layout(self.path)
        return self._format.open_stream(self.path)

    def _check_end(self, data: bytes) -> None:
        size = self.offset + len(data)
        if size != self.stop and (error := self._layout.misfit(self.path, size)):
            raise error

    def _too_long(self) -> DataError:
        return DataError(f"{self.path}, offset {self.offset}: a row is above the limit of 1 GiB")


class _WindowCursor(_TokenCursor):
    def _open(self) -> Stream:
        stream = super()._open()
        length, stride = self._format.length or 0, self._format.stride
        self._width, self._hop = (n * self._layout.dtype.itemsize for n in (length, stride))
        if self.stop is not None:  # The part's last window reaches into the next part.
            self.stop += max(0, self._width - self._hop)
        return stream

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        layout, width, hop = self._layout, self._width, self._hop
        gap = layout.start + self.count * hop - self.offset
        if gap > 0 and data:
            return Block.of([]), min(gap, len(data))
        size = len(data) if layout.end is None else min(len(data), layout.end - self.offset)
        most = min(self.context.block_rows, self.context.read_bytes // width + 1)
        count = min(max(0, (size - width) // hop + 1), most)
        if not count:
            if at_end:
                self._check_end(data)
            # Bytes after the stated end are only counted.
            return Block.of([]), len(data) if size < len(data) else 0
        self.count += count
        item = layout.dtype.itemsize
        windows = np.ndarray((count, width // item), layout.dtype, data, strides=(hop, item))
        rows = windows.astype(self._format.files.dtype, order="C")
        return Block.of_column(rows), min(count * hop, len(data))


class _DocumentCursor(_TokenCursor):
    def _open(self) -> Stream:
        self._edges = self._format.document_edges(self.path)
        if self.stop is not None:
            self._edges = self._edges[: np.searchsorted(self._edges, self.stop) + 1]
        return super()._open()

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        edges = self._edges[self.count : self.count + self.context.block_rows + 1] - self.offset
        count = int(np.searchsorted(edges[1:], len(data), side="right"))
        if not count:
            if at_end:
                self._check_end(data)
            return Block.of([]), len(data) if len(edges) == 1 else 0
        self.count += count
        return self._format.decode(data, edges[: count + 1]), int(edges[count])
