"""Reading TFRecord files."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace import _native
from headrace.data.block import Block
from headrace.data.byte_strings import ByteStrings
from headrace.data.elements import Indices
from headrace.data.errors import DataError
from headrace.data.spec import TensorSpec
from headrace.engine.context import BLOCK_BYTES, Context
from headrace.engine.cursor import Cursor
from headrace.engine.plan import Node
from headrace.formats.reading import FileCursor
from headrace.formats.record_index import FileIndex, RecordFiles
from headrace.storage import paths
from headrace.storage.streams import Stream, open_stream

HEADER_BYTES, FOOTER_BYTES = 12, 4
_DAMAGE = {
    "length": "the checksum of a record's length does not match",
    "data": "the checksum of a record's data does not match",
    "size": f"a record is larger than the limit of {_native.TFRECORD_MAX_BYTES >> 30} GiB",
    "cut": "the file ends inside a record",
}


def starts_with_record(head: bytes) -> bool:
    """A record's length may begin with the same bytes as compressed data."""
    return len(_native.find_tfrecords(head, 1, True)[0]) > 0


def damage_error(path: str, offset: int, record: int, kind: str) -> DataError:
    remedy = "copy the file again, or pass over the damage with ignore_errors"
    if offset == 0 and kind == "length":
        remedy = "check that it is a TFRecord file, and its compression_type"
    return DataError(f"{path}, offset {offset} (record {record}): {_DAMAGE[kind]}; {remedy}")


class ReadTFRecords(RecordFiles):
    operator = "read_tfrecord"

    def __init__(self, names: Node, compression: str | None, parallel_reads: int | None) -> None:
        super().__init__(names, parallel_reads)
        self._compression = compression

    def spec(self) -> Any:
        return TensorSpec((), bytes)

    def open_stream(self, path: str) -> Stream:
        return open_stream(path, self._compression, starts_with_record)

    def open_file(self, context: Context, path: str) -> Cursor:
        return _TFRecordCursor(context, path, self.open_stream)

    def index_file(self, path: str) -> FileIndex:
        ends, offset, step, damage = [np.zeros(1, np.int64)], 0, BLOCK_BYTES, ""
        with paths.open_for_seeking(path) as file:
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
        return FileIndex(
            edges, damage and str(damage_error(path, edges[-1], len(edges) - 1, damage))
        )

    def decode(
        self, data: bytes, edges: Indices, where: Callable[[int], tuple[str, int, int]]
    ) -> Block:
        starts, stops = edges[:-1] + HEADER_BYTES, edges[1:] - FOOTER_BYTES
        block = Block.of_column(ByteStrings.within(data, starts, stops))
        if not np.array_equal(_native.find_tfrecords(data, len(starts), False)[1], stops):
            errors = {}
            for row, (start, stop) in enumerate(itertools.pairwise(edges.tolist())):
                _, _, used, damage = _native.find_tfrecords(data[start:stop], 1, False)
                if used != stop - start:
                    path, record, offset = where(row)
                    errors[row] = damage_error(path, offset, record, damage or "length")
            block.errors = errors
        return block


class _TFRecordCursor(FileCursor):
    max_record_bytes = _native.TFRECORD_MAX_BYTES + HEADER_BYTES + FOOTER_BYTES

    def __init__(self, context: Context, path: str, opener: Callable[[str], Stream]) -> None:
        super().__init__(context, path)
        self._opener = opener

    def _open(self) -> Stream:
        return self._opener(self.path)

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        starts, stops, used, damage = _native.find_tfrecords(data, self.context.block_rows, False)
        if not used and (damage or (at_end and data)):
            raise damage_error(self.path, self.offset, self.count, damage or "cut")
        self.count += len(starts)
        return Block.of_column(ByteStrings.within(data, starts, stops).in_best_form()), used

    def _too_long(self) -> DataError:
        return damage_error(self.path, self.offset, self.count, "size")
