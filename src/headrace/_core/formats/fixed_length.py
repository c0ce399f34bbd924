"""Reading files of records that all have one length."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from headrace._core.data import checks
from headrace._core.data.block import Block
from headrace._core.data.byte_strings import ByteStrings
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.formats.file_cursor import FileCursor
from headrace._core.formats.protocol import (
    PLAIN_FLAGS,
    WHOLE,
    CannotSeek,
    Description,
    Flags,
    Part,
)
from headrace._core.formats.records import Locate, RecordFormat
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.storage import paths
from headrace._core.storage.streams import Stream, open_stream

MAX_RECORD_BYTES = 1 << 30
_SIZE_FLAGS = {"record_bytes", "header_bytes", "footer_bytes"}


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


def _sizes_from(flags: Flags) -> Sizes:
    if "record_bytes" not in flags:
        raise ValueError("fixed-length records need --record-bytes")
    return Sizes(
        checks.integer("--record-bytes", flags["record_bytes"], 1, MAX_RECORD_BYTES),
        checks.integer("--header-bytes", flags.get("header_bytes", 0), 0, 2**62),
        checks.integer("--footer-bytes", flags.get("footer_bytes", 0), 0, MAX_RECORD_BYTES),
    )


@dataclass(frozen=True)
class FixedLength(RecordFormat):
    operator = "read_fixed_length"
    name = "fixed"
    stores_index = False

    sizes: Sizes
    compression: str | None

    def arguments(self) -> str:
        return str(tuple(self.sizes))

    def open_stream(self, path: str) -> Stream:
        size = paths.file_size(path)
        fits = size is None or self.sizes.fit(size)
        may_be_raw = fits and not path.lower().endswith((".gz", ".zlib"))
        stream = open_stream(
            path, self.compression, lambda h: may_be_raw and _only_looks_compressed(h)
        )
        # Refused before any record, as in tf.data: wrong sizes are likelier than a cut file, and
        # would make every record wrong.
        if size is not None and not fits and not stream.compression:
            stream.close()
            raise self.sizes.misfit(path, size, 0)
        return stream

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _FixedLengthCursor(context, path, part, self)

    def find_records(self, path: str) -> tuple[range, None]:
        record, header, footer = self.sizes
        size = paths.file_size(path)
        if size is None:
            raise CannotSeek(f"the server of {path} withholds its size; download it")
        return range(header, size - footer + 1, record), None

    def decode(self, data: bytes, edges: Indices, locate: Locate) -> Block:
        return Block.of_column(ByteStrings.within(data, edges[:-1], edges[1:]))

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        return "record_bytes" in flags

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        chosen = flags.get("format")
        if chosen != cls.name and not flags.keys() & _SIZE_FLAGS:
            return
        if chosen not in (None, cls.name):
            raise ValueError(f"--format {chosen} has no fixed-length records; leave it out")
        _sizes_from(flags)
        if flags.keys() - _SIZE_FLAGS - PLAIN_FLAGS:
            raise ValueError("the format fixed has no columns; leave out the options for them")

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        return cls(_sizes_from(flags), flags.get("compression"))

    def describe(self, path: str) -> Description:
        facts = {f"{part} bytes": f"{size:,}" for part, size in self.sizes._asdict().items()}
        return self.describe_as(path, "fixed-length records", facts)


class _FixedLengthCursor(FileCursor):
    def __init__(self, context: Context, path: str, part: Part, format: FixedLength) -> None:
        super().__init__(context, path, part)
        self._format = format
        if self.stop is not None:  # `_parse` holds back a footer's length of whatever is read.
            self.stop += format.sizes.footer
        self.max_record_bytes = max(self.step, format.sizes.record + format.sizes.footer)

    def _open(self) -> Stream:
        return self._format.open_stream(self.path)

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        sizes = self._format.sizes
        if self.offset < sizes.header and data:
            return Block.of([]), min(len(data), sizes.header - self.offset)
        count = min(max(0, len(data) - sizes.footer) // sizes.record, self.context.block_rows)
        if at_end and not count and not sizes.fit(self.offset + len(data)):
            raise sizes.misfit(self.path, self.offset + len(data), self.offset)
        edges = np.arange(count + 1) * sizes.record
        return Block.of_column(ByteStrings.within(data, edges[:-1], edges[1:])), int(edges[-1])

    def _too_long(self) -> DataError:
        return self._format.sizes.misfit(
            self.path, self.offset + self.max_record_bytes, self.offset
        )
