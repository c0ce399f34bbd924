"""Reading files of records that all have one length."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.data.block import Block
from headrace.data.byte_strings import ByteStrings
from headrace.data.elements import Indices
from headrace.data.errors import DataError
from headrace.data.spec import TensorSpec
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor
from headrace.engine.plan import Node
from headrace.formats.reading import FileCursor
from headrace.formats.record_index import FileIndex, RecordFiles
from headrace.storage.paths import file_size
from headrace.storage.streams import Stream, open_stream

MAX_RECORD_BYTES = 1 << 30


class Sizes(NamedTuple):
    record: int
    header: int
    footer: int

    def fit(self, file_bytes: int) -> bool:
        body = file_bytes - self.header - self.footer
        return body >= 0 and body % self.record == 0

    def misfit(self, path: str, file_bytes: int, offset: int) -> DataError:
        return DataError(
            f"{path}, offset {offset}: its {file_bytes} bytes are not a header of {self.header}, "
            f"whole records of {self.record} and a footer of {self.footer}; check record_bytes, "
            "header_bytes and footer_bytes, or copy the file again"
        )


def _only_looks_compressed(head: bytes) -> bool:
    """Raw records may begin with the two bytes of zlib's signature by chance."""
    if not head.startswith(b"\x78"):
        return False
    try:
        inflater = zlib.decompressobj()
        inflater.decompress(head, 1 << 23)
    except zlib.error:
        return True
    return len(head) < 4096 and not inflater.eof


class ReadFixedLength(RecordFiles):
    operator = "read_fixed_length"

    def __init__(
        self, names: Node, sizes: Sizes, compression: str | None, reads: int | None
    ) -> None:
        super().__init__(names, reads)
        self.sizes, self._compression = sizes, compression

    def arguments(self) -> str:
        return f"{tuple(self.sizes)}, {super().arguments()}".rstrip(", ")

    def spec(self) -> Any:
        return TensorSpec((), bytes)

    def open_stream(self, path: str) -> Stream:
        size = file_size(path)
        fits = size is None or self.sizes.fit(size)
        may_be_raw = fits and not path.lower().endswith((".gz", ".zlib"))
        stream = open_stream(
            path, self._compression, lambda h: may_be_raw and _only_looks_compressed(h)
        )
        # As in tf.data. The lengths are the likelier fault, and then every record would be wrong.
        if size is not None and not fits and not stream.compression:
            stream.close()
            raise self.sizes.misfit(path, size, 0)
        return stream

    def open_file(self, context: Context, path: str) -> Cursor:
        return _FixedLengthCursor(context, path, self)

    def index_file(self, path: str) -> FileIndex:
        record, header, footer = self.sizes
        size = file_size(path)
        if size is None:
            raise ValueError(f"global_shuffle needs the size of {path}, which its server withholds")
        return FileIndex(range(header, size - footer + 1, record))

    def decode(
        self, data: bytes, edges: Indices, where: Callable[[int], tuple[str, int, int]]
    ) -> Block:
        return Block.of_column(ByteStrings.within(data, edges[:-1], edges[1:]))


class _FixedLengthCursor(FileCursor):
    def __init__(self, context: Context, path: str, node: ReadFixedLength) -> None:
        super().__init__(context, path)
        self._node = node
        self.max_record_bytes = max(self.step, node.sizes.record + node.sizes.footer)

    def _open(self) -> Stream:
        return self._node.open_stream(self.path)

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        sizes = self._node.sizes
        if self.offset < sizes.header and data:
            return Block.of([]), min(len(data), sizes.header - self.offset)
        count = min(max(0, len(data) - sizes.footer) // sizes.record, self.context.block_rows)
        if at_end and not count and not sizes.fit(self.offset + len(data)):
            raise sizes.misfit(self.path, self.offset + len(data), self.offset)
        edges = np.arange(count + 1) * sizes.record
        return Block.of_column(ByteStrings.within(data, edges[:-1], edges[1:])), int(edges[-1])

    def _too_long(self) -> DataError:
        return self._node.sizes.misfit(self.path, self.offset + self.max_record_bytes, self.offset)
