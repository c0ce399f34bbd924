"""Reading WebDataset's tar files."""

import itertools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.python_rows import PythonRows
from headrace._core.formats.file_cursor import FileCursor
from headrace._core.formats.first_row import spec_of_first_row
from headrace._core.formats.protocol import (
    WHOLE,
    CannotSeek,
    Description,
    FirstPaths,
    Flags,
    Part,
    has_suffix,
)
from headrace._core.formats.records import Locate, RecordFormat
from headrace._core.formats.tar.members import BLOCK, MAX_MEMBER_BYTES, Member, stated_size
from headrace._core.formats.tar.samples import Sample, Samples
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.storage import paths
from headrace._core.storage.files import File
from headrace._core.storage.streams import Stream, open_stream


def _starts_as_tar(head: bytes) -> bool:
    first = head[:BLOCK]
    return first[257:262] == b"ustar" or (len(first) == BLOCK and stated_size(first) >= 0)


def _text(name: bytes | None) -> str:
    return (name or b"").decode("utf-8", "surrogateescape")


def _too_large(path: str, offset: int) -> DataError:
    return DataError(
        f"{path}, offset {offset}: a sample is larger than the limit of {MAX_MEMBER_BYTES >> 30} "
        "GiB; keep such files outside the archive, and read them with map"
    )


def _cut(path: str, offset: int) -> DataError:
    return DataError(
        f"{path}, offset {offset}: the file ends before the archive does; copy it again, or check "
        "that its writer was closed"
    )


def _check_start(path: str, head: bytes) -> None:
    if any(head[:BLOCK]) and len(head) >= BLOCK and not _starts_as_tar(head):
        raise DataError(f"{path}, offset 0: it is no tar file; check the name and compression_type")


def _row(data: bytes, sample: Sample, path: str, offset: int) -> dict[str, Any] | DataError:
    """`data` begins at `offset` in the file."""
    if bad := sample.damage:
        keys = (member.name[: -len(field) - 1] for field, member in sample.fields if member.name)
        lost = list(map(_text, dict.fromkeys(keys)))
        others = f" (what remains of {brief(lost)} goes with it)" * bool(lost)
        return _bad_member(path, offset, bad, bad.problem + others)
    row: dict[str, Any] = {"__key__": _text(sample.key), "__url__": str(path)}
    for suffix, member in sample.fields:
        if (field := _text(suffix).lower()) in row:
            return _bad_member(path, offset, member, "its sample has that field already")
        row[field] = data[member.content : member.content + member.size]
    return row


def _bad_member(path: str, offset: int, member: Member, problem: str) -> DataError:
    return DataError(
        f"{path}, offset {offset + member.start}, member {brief(_text(member.name))}: {problem}; "
        "write or copy the file again, or pass over the sample with ignore_errors"
    )


def _block_of(outcomes: list[Any]) -> Block:
    errors = {row: item for row, item in enumerate(outcomes) if type(item) is DataError}
    rows = [None if row in errors else item for row, item in enumerate(outcomes)]
    return Block(nest.leaf(), [PythonRows(rows)], len(rows), errors)


class _FileBytes:
    """Slices of a file, so that a walk over the headers need not read what lies between them."""

    def __init__(self, file: File) -> None:
        self._file = file

    def __len__(self) -> int:
        return self._file.version.size or 0

    def __getitem__(self, part: slice) -> bytes:
        return self._file.read_on(part.start, part.stop - part.start)


@dataclass(frozen=True)
class Tar(RecordFormat):
    operator = "read_webdataset"
    name = "tar"
    cuts_without_scan = False
    row_name = "sample"

    compression: str | None
    first_paths: FirstPaths
    spec_is_known: bool = False  # One sample says little about the next.

    def spec(self) -> Any:
        return spec_of_first_row(self, self.first_paths)

    def open_stream(self, path: str) -> Stream:
        return open_stream(path, self.compression, _starts_as_tar)

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _TarCursor(context, path, part, self)

    def find_records(self, path: str) -> tuple[Indices, str | None]:
        starts: list[int] = []
        stop = 0
        with paths.opened(path) as file:
            if file.version.size is None:
                raise CannotSeek(f"the server of {path} withholds its size; download it")
            data = _FileBytes(file)
            try:
                _check_start(path, data[0:BLOCK])
            except DataError as error:
                return np.zeros(1, np.int64), str(error)
            samples = Samples(data)
            for sample in samples.to_the_end():
                if sample.stop - sample.start > MAX_MEMBER_BYTES:
                    return np.array([*starts, stop]), str(_too_large(path, sample.start))
                starts.append(sample.start)
                stop = sample.stop
        ending = _too_large if samples.too_large else None if samples.is_closed else _cut
        return np.array([*starts, stop]), str(ending(path, samples.used)) if ending else None

    def decode(self, data: bytes, edges: Indices, locate: Locate) -> Block:
        rows = []
        for row, (start, stop) in enumerate(itertools.pairwise(edges.tolist())):
            path, _, offset = locate(row)
            record = data[start:stop]
            samples = Samples(record)
            if sample := next(iter(samples), None) or samples.last:
                rows.append(_row(record, sample, path, offset))
            else:
                rows.append(
                    DataError(f"{path}, offset {offset}: it has changed since it was indexed")
                )
        return _block_of(rows)

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        return head[257:263] in (b"ustar\0", b"ustar ") or has_suffix(name, "tar|tgz")

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        return cls(flags.get("compression"), lambda: iter([path]))

    def describe(self, path: str) -> Description:
        return self.describe_as(path, "WebDataset (tar)", {})


class _TarCursor(FileCursor):
    max_record_bytes = MAX_MEMBER_BYTES + BLOCK  # The next header shows that a sample is whole.

    def __init__(self, context: Context, path: str, part: Part, format: Tar) -> None:
        super().__init__(context, path, part)
        self._format = format

    def _open(self) -> Stream:
        return self._format.open_stream(self.path)

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        if self.offset == 0:
            _check_start(self.path, data)
        rows, used = _native.read_plain_samples(data, self.context.block_rows, str(self.path))
        if rows:
            self.count += len(rows)
            return Block.of_column(PythonRows(rows)), used
        samples = Samples(data)
        found = list(itertools.islice(samples, self.context.block_rows))
        used = found[-1].stop if found else samples.used
        if not used and samples.too_large:
            raise self._too_long()
        if not used and at_end:
            if not samples.is_closed and self.offset + len(data) != self.stop:
                raise _cut(self.path, self.offset)
            if samples.last:
                found = [samples.last]
                # The last block of zeros stays, or the file would then seem cut.
                used = len(data) - (BLOCK + len(data) % BLOCK) * (self.stop is None)
        self.count += len(found)
        return _block_of([_row(data, sample, self.path, self.offset) for sample in found]), used

    def _too_long(self) -> DataError:
        return _too_large(self.path, self.offset)
