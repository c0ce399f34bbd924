"""Formats whose rows are runs of bytes, read by position through a list of their offsets."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace._core.data.block import Block, merge
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError, TransferError, warn
from headrace._core.data.spans import offsets_of
from headrace._core.data.spec import TensorSpec
from headrace._core.formats import stored_index
from headrace._core.formats.protocol import (
    CannotSeek,
    Description,
    FileIndex,
    Format,
    Indexes,
    Part,
    check_serves_ranges,
    even_cuts,
)
from headrace._core.run.context import Context
from headrace._core.run.cursor import Indexed
from headrace._core.run.pieces import cut_by_size
from headrace._core.storage import paths
from headrace._core.storage.files import HEAD_BYTES, File
from headrace._core.storage.streams import Stream

_MOST_KEPT_FILES = 256  # Local ones share a bound on descriptors, but an archive has its own.
_SMALL_RECORD_BYTES = 2048
_QUIET_SCAN_BYTES = 64 << 20

# For a row of a block: its path, its number in that file if known, and its offset.
Locate: TypeAlias = Callable[[int], tuple[str, int | None, int]]


class RecordFormat(Format):
    """Its files can be indexed and divided unless they are compressed."""

    indexable = True
    stores_index = True  # False if `find_records` needs no scan.

    @abstractmethod
    def open_stream(self, path: str) -> Stream: ...

    @abstractmethod
    def find_records(self, path: str) -> tuple[Indices | range, str | None]:
        """The offsets between a plain file's records, and the damage that ends it, if any."""

    @abstractmethod
    def decode(self, data: bytes, edges: Indices, locate: Locate) -> Block:
        """The rows of the records that are joined in `data`."""

    def spec(self) -> Any:
        return TensorSpec((), bytes)

    def check_seekable(self, path: str) -> None:
        with self.open_stream(path) as stream:
            if stream.compression:
                raise CannotSeek(f"{path} is compressed; unpack it")
        check_serves_ranges(path)

    def index_kind(self, head: bytes) -> str:
        """Names a file's stored index. Readers that find other records need other kinds."""
        return self.name

    def index(self, path: str) -> FileIndex:
        with paths.opening_once():
            return self.quick_index(path) or self._scanned(path)

    def quick_index(self, path: str) -> FileIndex | None:
        if not self.stores_index:
            return self._scanned(path)
        with paths.opening_once():
            self.check_seekable(path)
            with paths.opened(path) as file:
                edges = stored_index.load(file, self.index_kind(file.read(0, HEAD_BYTES)))
        if edges is None:
            return None
        return FileIndex(path, len(edges) - 1, edges, version=file.version)

    def _scanned(self, path: str) -> FileIndex:
        with paths.opening_once(), paths.opened(path) as file:
            self.check_seekable(path)
            edges, damage = self.find_records(path)
        return FileIndex(path, len(edges) - 1 + bool(damage), edges, damage, version=file.version)

    def store_index(self, path: str) -> FileIndex:
        with paths.opening_once():
            index = self._scanned(path)
            if self.stores_index and not index.damage:
                with paths.opened(path, index.version) as file:
                    kind = self.index_kind(file.read(0, HEAD_BYTES))
                    stored_index.store(file, kind, np.asarray(index.edges))
        return index

    def open_rows(self, context: Context, files: Indexes) -> Indexed:
        return _Records(self, files, context.block_bytes)

    def find_cuts(self, path: str, size: int, count: int) -> Sequence[tuple[int, int | None]]:
        """The offset and the first row of each part but the first."""
        index = self.quick_index(path)
        if index is None and size > _QUIET_SCAN_BYTES:
            warn(
                f"every rank scans the files of {self.operator} to divide them among partitions; "
                "run `headrace index` on them once, which leaves the shares and states as they are"
            )
        edges = (index or self._scanned(path)).edges
        return [(int(edges[row]), row) for row in even_cuts(edges, count)[1:]]

    def divide(self, path: str, count: int) -> list[Part]:
        with paths.opening_once():
            return self._parts(path, count)

    def size_if_seekable(self, path: str) -> int | None:
        try:
            self.check_seekable(path)
        except (CannotSeek, DataError):  # Streaming the whole file reports the damage.
            return None
        return paths.file_size(path)

    def _parts(self, path: str, count: int) -> list[Part]:
        if count == 1 or (size := self.size_if_seekable(path)) is None:
            return [Part(size=paths.file_size(path))]
        cuts = [(0, 0), *self.find_cuts(path, size, count), (size, None)]
        return [
            Part(start, stop if stop < size else None, first_row, stop - start)
            for (start, first_row), (stop, _) in itertools.pairwise(cuts)
        ]

    def describe_as(self, path: str, title: str, facts: dict[str, str]) -> Description:
        with self.open_stream(path) as stream:
            compression = stream.compression.lower()
        facts = {"format": title, "compression": compression or "none", **facts}
        return Description(facts, plain_bytes=None if compression else paths.file_size(path))


def _largest_record(edges: Indices | range) -> int:
    return edges.step if isinstance(edges, range) else int(np.diff(edges).max(initial=0))


def _measures(files: Indexes) -> tuple[int, Indices, int]:
    """The largest record, each file's number of whole records, and the bytes of them all."""
    largest = max((_largest_record(file.edges) for file in files), default=0)
    whole_records = np.array([len(file.edges) - 1 for file in files])
    return largest, whole_records, sum(int(file.edges[-1]) for file in files)


class _Records(Indexed):
    def __init__(self, format: RecordFormat, files: Indexes, max_bytes: int) -> None:
        self._format, self._files, self._max_bytes = format, files, max_bytes
        self._largest, self._whole_records, stored = files.table(_measures)
        self._firsts, self.length = files.firsts, int(files.firsts[-1])
        # Sorting finds more neighbours to read together, but putting rows back copies them.
        self._sorts = stored < self.length * _SMALL_RECORD_BYTES
        self._open: dict[int, File] = {}
        self._changed: dict[int, str] = {}

    def pieces(self, positions: Indices) -> Iterator[Block]:
        if len(positions) * self._largest <= self._max_bytes:
            return super().pieces(positions)
        numbers = np.searchsorted(self._firsts, positions, side="right") - 1
        records, sizes = positions - self._firsts[numbers], np.empty_like(positions)
        for row, (number, record) in enumerate(
            zip(numbers.tolist(), records.tolist(), strict=True)
        ):
            edges = self._files[number].edges[record : record + 2]
            sizes[row] = edges[-1] - edges[0]
        return map(self.gather, cut_by_size(positions, sizes, self._max_bytes))

    def gather(self, positions: Indices) -> Block:
        if not self._sorts or (positions[1:] >= positions[:-1]).all():
            return self._gather_in_order(positions)
        order = np.argsort(positions)
        return self._gather_in_order(positions[order]).move(np.argsort(order))

    def _gather_in_order(self, positions: Indices) -> Block:
        numbers = np.searchsorted(self._firsts, positions, side="right") - 1
        records = positions - self._firsts[numbers]
        # Neighbours in one file are read together. The row for a file's damage stands alone.
        begins_run = (records == 0) | (records == self._whole_records[numbers])
        begins_run[0] = True
        begins_run[1:] |= np.diff(positions) != 1
        runs = np.flatnonzero(begins_run)
        counts = np.diff(runs, append=len(positions))
        pieces: list[bytes] = []
        lengths: list[int] = []
        errors: list[Exception] = []
        failed = np.zeros(len(positions), np.int64)
        pending = np.c_[runs, counts, numbers[runs], records[runs]][::-1].tolist()
        fetched = self._fetch(pending)
        while pending:
            row, count, number, record = pending.pop()
            try:
                pieces.append(fetched.pop(row, b"") or self._read(number, record, count))
            except TransferError:
                raise
            except (DataError, OSError) as error:
                if count == 1:
                    errors.append(error)
                    failed[row] = 1
                else:  # Whether a row fails must not depend on which others are read with it.
                    pending += [(row + n, 1, number, record + n) for n in reversed(range(count))]
                continue
            if count == 1:
                lengths.append(len(pieces[-1]))
            else:
                lengths += np.diff(self._files[number].edges[record : record + count + 1]).tolist()
        good = np.flatnonzero(failed == 0)

        def locate(row: int) -> tuple[str, int, int]:
            file, record = self._files[numbers[good[row]]], int(records[good[row]])
            return file.path, record, int(file.edges[record])

        blocks = [Block.of([None] * len(errors), dict(enumerate(errors)))] if errors else []
        if pieces:
            edges = offsets_of(np.array(lengths, np.int64))
            blocks.insert(0, self._format.decode(b"".join(pieces), edges, locate))
        return merge(blocks, failed)

    def _fetch(self, runs: list[list[int]]) -> dict[int, bytes]:
        """The bytes of each run by its first row, but for those that `_read` must explain."""
        wanted: dict[int, dict[int, tuple[int, int]]] = {}
        for row, count, number, record in runs:
            edges = self._files[number].edges
            if record + count < len(edges) and number not in self._changed:
                wanted.setdefault(number, {})[row] = int(edges[record]), int(edges[record + count])
        fetched: dict[int, bytes] = {}
        numbers = list(wanted)
        for first in range(0, len(numbers), _MOST_KEPT_FILES):
            files: dict[int, File] = {}
            try:
                # Every request is under way before the first is waited for.
                for number in numbers[first : first + _MOST_KEPT_FILES]:
                    files[number] = self._file(number)
                    files[number].prefetch(wanted[number].values())
                for number, file in files.items():
                    ranges = wanted[number]
                    try:
                        fetched.update(zip(ranges, file.read_ranges(ranges.values()), strict=True))
                    except (DataError, OSError) as error:
                        if isinstance(error, TransferError):
                            raise
            finally:
                for file in files.values():
                    file.release()
        return fetched

    def _read(self, number: int, record: int, count: int) -> bytes:
        index = self._files[number]
        if index.damage and record == index.rows - 1:
            raise DataError(index.damage)
        if number in self._changed:
            raise DataError(self._changed[number])
        start = int(index.edges[record])
        try:
            return self._file(number).read(start, int(index.edges[record + count]) - start)
        except DataError as error:
            self._changed[number] = str(error)  # Or each of its rows would cost a request.
            raise

    def _file(self, number: int) -> File:
        if number not in self._open:
            if len(self._open) == _MOST_KEPT_FILES:
                del self._open[next(iter(self._open))]
            index = self._files[number]
            self._open[number] = paths.opened(index.path, index.version)
        return self._open[number]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
