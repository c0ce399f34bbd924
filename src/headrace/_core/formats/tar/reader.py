"""Reading WebDataset's tar files."""

import contextlib
import itertools
from dataclasses import dataclass, field
from functools import cached_property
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
from headrace._core.formats.tar.members import BLOCK, MAX_MEMBER_BYTES, Member, stated_size, text_of
from headrace._core.formats.tar.samples import TOO_LARGE, Sample, Samples
from headrace._core.formats.tar.scattered import (
    StreamBytes,
    fields_of,
    find_scattered,
    sound_samples,
)
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.storage import paths
from headrace._core.storage.files import File, Version
from headrace._core.storage.streams import Stream, open_stream


def _starts_as_tar(head: bytes) -> bool:
    first = head[:BLOCK]
    return first[257:262] == b"ustar" or (len(first) == BLOCK and stated_size(first) >= 0)


def _too_large(path: str, offset: int, excess: str = TOO_LARGE) -> DataError:
    return DataError(f"{path}, offset {offset}: {excess}")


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
        keys = (member.name[: -len(suffix) - 1] for suffix, member in sample.fields if member.name)
        lost = list(map(text_of, dict.fromkeys(keys)))
        others = f" (what remains of {brief(lost)} goes with it)" * bool(lost)
        return _bad_member(path, offset, bad, bad.problem.replace(";", f"{others};", 1))
    row: dict[str, Any] = {"__key__": text_of(sample.key), "__url__": str(path)}
    for suffix, member in sample.fields:
        if (name := text_of(suffix).lower()) in row:
            return _bad_member(path, offset, member, "its sample has that field already; rename it")
        row[name] = data[member.content : member.content + member.size]
    return row


def _bad_member(path: str, offset: int, member: Member, problem: str) -> DataError:
    return DataError(
        f"{path}, offset {offset + member.start}, member {brief(text_of(member.name))}: {problem}, "
        "or pass over the sample with ignore_errors"
    )


def _block_of(outcomes: list[Any]) -> Block:
    errors = {row: item for row, item in enumerate(outcomes) if type(item) is DataError}
    rows = [None if row in errors else item for row, item in enumerate(outcomes)]
    return Block(nest.leaf(), [PythonRows(rows)], len(rows), errors)


def _is_at_hand(stream: Stream) -> bool:
    """Whether a walk over its headers costs little."""
    return not stream.compression and not paths.is_remote(stream.file.path)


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
    has_fixed_paths: bool = True  # No user function runs for `first_paths`.
    spec_is_known: bool = False  # One sample says little about the next.
    _found_scattered: dict[tuple[str, Version], str | None] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def spec(self) -> Any:
        return spec_of_first_row(self, self.first_paths)

    def open_stream(self, path: str) -> Stream:
        return open_stream(path, self.compression, _starts_as_tar)

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _TarCursor(context, path, part, self)

    def first_fields(self, path: str) -> frozenset[str]:
        with self.open_stream(path) as stream, contextlib.suppress(DataError):
            return next(map(fields_of, sound_samples(StreamBytes(stream))), frozenset())
        return frozenset()  # Reading reports the damage in its place.

    def may_be_by_field(self, first: frozenset[str], is_at_hand: bool) -> bool:
        """Whether a file whose first sample has these fields must be searched before any row.

        Searching reads a compressed or remote file twice. So if the dataset's first file truly has
        samples of that one field, it vouches for the others.
        """
        return len(first) == 1 and (is_at_hand or first != self._lone_field)

    @cached_property
    def _lone_field(self) -> frozenset[str] | None:
        with contextlib.suppress(OSError, DataError):  # Reading reports them in their place.
            for path in itertools.islice(self.first_paths(), self.has_fixed_paths):
                if len(fields := self.first_fields(path)) == 1:
                    with paths.opened(path) as file:
                        return None if self.scattered(path, file.version) else fields
        return None

    def scattered(self, path: str, version: Version) -> str | None:
        """The error's text, if the file has half samples. It is searched only once."""
        if (path, version) not in self._found_scattered:
            found = None
            with self.open_stream(path) as stream:
                data = _FileBytes(stream.file) if _is_at_hand(stream) else StreamBytes(stream)
                with contextlib.suppress(DataError):
                    found = find_scattered(path, data)
            self._found_scattered[path, version] = found
        return self._found_scattered[path, version]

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
            samples, first = Samples(data), frozenset[str]()
            for sample in samples.to_the_end():
                if not sample.damage:
                    first = first or fields_of(sample)
                    is_new = first.isdisjoint(fields_of(sample))
                    is_sign = is_new or self.may_be_by_field(first, not paths.is_remote(path))
                    if is_sign and (found := self.scattered(path, file.version)):
                        return np.array([*starts, stop]), found
                if sample.stop - sample.start > MAX_MEMBER_BYTES:
                    return np.array([*starts, stop]), str(_too_large(path, sample.start))
                starts.append(sample.start)
                stop = sample.stop
        edges = np.array([*starts, stop])
        if samples.excess:
            return edges, str(_too_large(path, samples.used, samples.excess))
        return edges, None if samples.is_closed else str(_cut(path, samples.used))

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
        self._first: frozenset[str] = frozenset()  # The fields of the file's first sound sample.

    def _open(self) -> Stream:
        if self.offset:
            self._first = self._format.first_fields(self.path)
        self._source = self._format.open_stream(self.path)
        return self._source

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        if self.offset == 0:
            _check_start(self.path, data)
        rows, used, is_plain = self._rows(data, at_end, self.context.block_rows)
        sign = self._first_sign(rows)
        if sign is not None and (found := self._scattered()):
            if not sign:
                raise DataError(found)
            rows, used, is_plain = self._rows(data, at_end, sign)
        self.count += len(rows)
        return Block.of_column(PythonRows(rows)) if is_plain else _block_of(rows), used

    def _first_sign(self, rows: list[Any]) -> int | None:
        """The first row that suggests that the members are out of order."""
        is_first = True
        for number, row in enumerate(rows):
            if type(row) is dict:
                self._first = first = self._first or frozenset(row) - {"__key__", "__url__"}
                if first.isdisjoint(row) or (
                    is_first and self._format.may_be_by_field(first, _is_at_hand(self._source))
                ):
                    return number
                is_first = False
        return None

    def _scattered(self) -> str | None:
        return self._format.scattered(self.path, self._source.file.version)

    def _rows(self, data: bytes, at_end: bool, most: int) -> tuple[list[Any], int, bool]:
        """The rows or errors, their length in `data`, and whether all are known to be rows."""
        rows, used = _native.read_plain_samples(data, most, str(self.path))
        if rows:
            return rows, used, True
        samples = Samples(data)
        found = list(itertools.islice(samples, most))
        used = found[-1].stop if found else samples.used
        if not used and samples.excess:
            raise _too_large(self.path, self.offset, samples.excess)
        if not used and at_end:
            if not samples.is_closed and self.offset + len(data) != self.stop:
                raise _cut(self.path, self.offset)
            if samples.last:
                found = [samples.last]
                # The last block of zeros stays, or the file would then seem cut.
                used = len(data) - (BLOCK + len(data) % BLOCK) * (self.stop is None)
        return [_row(data, sample, self.path, self.offset) for sample in found], used, False

    def _too_long(self) -> DataError:
        return _too_large(self.path, self.offset)
