"""Reading TFRecord files."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from headrace._core.data import _native
from headrace._core.data.block import Block
from headrace._core.data.byte_strings import ByteStrings
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.formats.file_cursor import FileCursor
from headrace._core.formats.protocol import (
    WHOLE,
    Description,
    Flags,
    Part,
    has_suffix,
)
from headrace._core.formats.records import Locate, RecordFormat
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Cursor
from headrace._core.storage import paths
from headrace._core.storage.streams import Stream, open_stream

HEADER_BYTES, FOOTER_BYTES = 12, 4
_DAMAGE = {
    "length": "the checksum of a record's length does not match",
    "data": "the checksum of a record's data does not match",
    "size": f"a record is larger than the limit of {_native.TFRECORD_MAX_BYTES >> 30} GiB",
    "cut": "the file ends inside a record",
}


def starts_with_record(head: bytes) -> bool:
    """Asked before compression is detected: a record's length can look like its signature."""
    return len(_native.find_tfrecords(head, 1, True)[0]) > 0


def damage_error(path: str, offset: int, record: int | None, kind: str) -> DataError:
    remedy = "copy the file again, or pass over the damage with ignore_errors"
    if offset == 0 and kind == "length":
        remedy = "check that it is a TFRecord file, and its compression_type"
    return DataError(f"{path}, offset {offset} (record {record}): {_DAMAGE[kind]}; {remedy}")


@dataclass(frozen=True)
class TFRecord(RecordFormat):
    operator = "read_tfrecord"
    name = "tfrecord"
    cuts_without_scan = False

    compression: str | None

    def open_stream(self, path: str) -> Stream:
        return open_stream(path, self.compression, starts_with_record)

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _TFRecordCursor(context, path, part, self)

    def find_records(self, path: str) -> tuple[Indices, str | None]:
        ends, offset, step, damage = [np.zeros(1, np.int64)], 0, BLOCK_BYTES, ""
        with paths.open_file(path) as file:
            size = file.seek(0, 2)
            while offset < size and not damage:
                file.seek(offset)
                _, stops, used, damage = _native.find_tfrecords(file.read(step), 2**62, True)
                ends.append(offset + stops + FOOTER_BYTES)
                offset += used
                damage = damage or ("cut" if offset > size or not used else "")
                # Between large records, only their headers are read.
                step = 4096 if used > len(stops) * 16384 else BLOCK_BYTES
        edges = np.concatenate(ends)
        edges = edges[: -1 if edges[-1] > size else None]
        return edges, str(damage_error(path, edges[-1], len(edges) - 1, damage)) if damage else None

    def decode(self, data: bytes, edges: Indices, locate: Locate) -> Block:
        starts, stops = edges[:-1] + HEADER_BYTES, edges[1:] - FOOTER_BYTES
        block = Block.of_column(ByteStrings.within(data, starts, stops))
        if not np.array_equal(_native.find_tfrecords(data, len(starts), False)[1], stops):
            errors = {}
            for row, (start, stop) in enumerate(itertools.pairwise(edges.tolist())):
                _, _, used, damage = _native.find_tfrecords(data[start:stop], 1, False)
                if used != stop - start:
                    path, record, offset = locate(row)
                    errors[row] = damage_error(path, offset, record, damage or "length")
            block.errors = errors
        return block

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        return starts_with_record(head) or has_suffix(name, "tfr|tfrec|tfrecords?")

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        return cls(flags.get("compression"))

    def describe(self, path: str) -> Description:
        return self.describe_as(path, "TFRecord", {})._replace(may_hold_examples=True)


class _TFRecordCursor(FileCursor):
    max_record_bytes = _native.TFRECORD_MAX_BYTES + HEADER_BYTES + FOOTER_BYTES

    def __init__(self, context: Context, path: str, part: Part, format: TFRecord) -> None:
        super().__init__(context, path, part)
        self._format = format

    def _open(self) -> Stream:
        return self._format.open_stream(self.path)

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        starts, stops, used, damage = _native.find_tfrecords(data, self.context.block_rows, False)
        if not used and (damage or (at_end and data)):
            raise damage_error(self.path, self.offset, self.count, damage or "cut")
        self.count += len(starts)
        return Block.of_column(ByteStrings.within(data, starts, stops).in_best_form()), used

    def _too_long(self) -> DataError:
        return damage_error(self.path, self.offset, self.count, "size")
