"""Reading Parquet files."""

import contextlib
import copy
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from headrace.data import nest
from headrace.data.block import Block, concat
from headrace.data.elements import Indices
from headrace.data.errors import (
    CheckpointError,
    DataError,
    MemoryBudgetError,
    TransferError,
    ending,
)
from headrace.data.spans import offsets_of
from headrace.data.spec import describe
from headrace.engine.context import BLOCK_BYTES, Context
from headrace.engine.cursor import Cursor, Indexed
from headrace.formats.protocol import (
    WHOLE,
    CannotSeek,
    Description,
    FileIndex,
    FirstPaths,
    Flags,
    Format,
    Part,
    check_serves_ranges,
    even_cuts,
)
from headrace.formats.stamped import StampedCursor
from headrace.sources.arrow_columns import Leaf, UnsupportedColumn
from headrace.sources.arrow_schema import ColumnChoice, Converter
from headrace.storage import paths
from headrace.storage.files import File, FileObject, Version
from headrace.storage.whole_files import local_copy

# Fixed, so that the rows recovered before damage do not depend on how the file is read.
_STEP_BYTES = 4 * BLOCK_BYTES
_MOST_STEP_ROWS = 1 << 14
_TRIAL_ROWS = 64
_BUFFER_BYTES = 8 << 20  # Shared among the columns.
_FOOTER_BYTES = 64 << 10  # What Arrow reads first.
_AHEAD_BYTES = 32 << 20
_MOST_OPEN_FILES = 32  # Each holds its footer.
_BUDGET_SHARES = 4  # Decoded row groups may take one of this many shares of the memory budget.


def _open_seekable(path: str, version: Version | None) -> File:
    try:
        file = paths.opened(path, version)
    except IsADirectoryError:
        raise DataError(f"{path} is a folder; name its files, as in {path}/**/*.parquet") from None
    # The footer is needed first, and some servers cannot skip to it.
    return file if file.serves_ranges else local_copy(file)


class ParquetFile:
    def __init__(self, path: str, version: Version | None = None) -> None:
        import pyarrow.parquet as pq

        self.path, self.file = path, _open_seekable(path, version)
        self._bytes = FileObject(self.file, reads_on=False)  # Arrow has a buffer for each column.
        try:
            size = self.file.version.size or 0
            self.file.prefetch([(max(0, size - _FOOTER_BYTES), size)])  # Kept for small groups.
            with self._damage_as(f"{path} is not a whole Parquet file"):
                self.metadata = pq.read_metadata(self._bytes)
                share = _BUFFER_BYTES // max(8, self.metadata.num_columns)
                self._reader = pq.ParquetFile(
                    self._bytes,
                    metadata=self.metadata,
                    buffer_size=max(1 << 16, share * (4 if paths.is_remote(path) else 1)),
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
                self.schema = self._reader.schema_arrow
                self.names: list[str] = self.schema.names
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _damage_as(self, problem: str) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError, IndexError) as error:
            if self._bytes.failure:  # The file's own, not the format's.
                raise self._bytes.failure from None
            cause = " ".join(str(error).split())[:200].rstrip(".")
            raise DataError(f"{problem} ({cause}); copy or write the file again") from None

    @property
    def failed(self) -> bool:
        """Whether the file itself could not be read, which is no fault of one row group."""
        return self._bytes.failure is not None

    def ranges(self, group: int, converter: Converter) -> list[tuple[int, int]]:
        """Where the chosen columns of a row group are stored."""
        described, ranges = self.metadata.row_group(group), []
        starts = tuple(f"{name}." for name in converter.names)
        for chunk in map(described.column, range(described.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(starts):
                start = max(0, chunk.dictionary_page_offset or chunk.data_page_offset)
                ranges.append((start, start + max(0, chunk.total_compressed_size)))
        return ranges

    def batches(self, group: int, converter: Converter) -> Iterator[Any]:
        """One row group, a few megabytes at a time."""

        def read(rows: int) -> Any:
            return self._reader.iter_batches(rows, [group], converter.names, use_threads=False)

        def measure() -> int:
            described = self.metadata.row_group(group)
            if described.num_rows <= _TRIAL_ROWS:
                return 0
            # The stated size is that of the encoded values, which may be far smaller.
            trial = next(read(_TRIAL_ROWS), None)
            found = trial.get_total_buffer_size() // _TRIAL_ROWS if trial else 0
            return int(max(found, described.total_byte_size // described.num_rows))

        row_bytes = converter.row_bytes(measure)
        yield from read(max(1, min(_STEP_BYTES // row_bytes, _MOST_STEP_ROWS)))

    def blocks(self, group: int, converter: Converter) -> Iterator[Block]:
        """The rows of one row group. Damage raises a DataError after the rows before it."""
        rows, first = self.metadata.row_group(group).num_rows, 0
        where, batches = f"{self.path}, row group {group}", self.batches(group, converter)
        while first < rows:
            lost = f"{where}: its last {rows - first:,} of {rows:,} rows cannot be read"
            with self._damage_as(lost):
                batch = next(batches, None)
            with self._damage_as(lost):
                if batch is None:
                    raise OSError("the data ends early")
                batch.validate(full=True)
                block = converter.block(batch, functools.partial(_row_name, where, first))
            first += block.rows
            yield block

    def groups(self) -> list[Any]:
        return list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))

    def close(self) -> None:
        self._bytes.close()


class _GroupsAhead:
    """Fetches the row groups of a remote file before they are decoded, neighbours together.

    A group that is too large to hold is left to Arrow's reads, a buffer at a time.
    """

    def __init__(self, file: ParquetFile, converter: Converter, groups: Iterable[int]) -> None:
        self._file = file.file
        self._unfetched = ((n, file.ranges(n, converter)) for n in groups)
        self._next = next(self._unfetched, None)
        self._held: deque[tuple[int, int, int]] = deque()  # Each one's number, start and size.
        self._size = 0

    def reach(self, group: int) -> None:
        while self._held and self._held[0][0] < group:
            self._size -= self._held.popleft()[2]
        while self._next and self._next[0] < group:
            self._next = next(self._unfetched, None)
        if self._held:
            self._file.release(self._held[0][1])
        elif self._next:
            self._file.release(min(self._next[1], default=(0,))[0])
        if self._next and (not self._held or self._size <= _AHEAD_BYTES // 2):
            self._fetch()

    def _fetch(self) -> None:
        wanted: list[tuple[int, int]] = []
        while self._next and (len(self._held) < 2 or self._size < _AHEAD_BYTES):
            number, ranges = self._next
            size = sum(stop - start for start, stop in ranges)
            if self._file.room(self._size + size) < self._size + size:
                self._file.room(self._size)
                break
            self._held.append((number, min(ranges, default=(0,))[0], size))
            self._size += size
            wanted += ranges
            self._next = next(self._unfetched, None)
        self._file.prefetch(wanted)


def _row_name(group: str, first: int, row: int) -> str:
    return f"{group}, row {first + row}"


def _stored_bytes(group: Any) -> int:
    return sum(max(0, group.column(n).total_compressed_size) for n in range(group.num_columns))


class Parquet(Format):
    operator = "read_parquet"
    name = "parquet"
    indexable = True

    def __init__(
        self, choice: ColumnChoice, first_paths: FirstPaths, *, spec_is_known: bool = True
    ) -> None:
        self._choice, self._first_paths, self.spec_is_known = choice, first_paths, spec_is_known
        self._model: tuple[str, Converter] | None = None

    def arguments(self) -> str:
        return str(self._choice)

    def spec(self) -> Any:
        return self.model()[1].spec()

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _ParquetCursor(context, path, part, self)

    def index(self, path: str) -> FileIndex:
        try:
            with paths.opening_once():
                check_serves_ranges(path)
                with contextlib.closing(self.open(path)) as file:
                    counts = [max(0, group.num_rows) for group in file.groups()]
        except DataError as error:
            return FileIndex(path, 1, range(1), str(error))
        edges = offsets_of(np.array(counts, np.int64))
        return FileIndex(path, sum(counts), edges, version=file.file.version)

    def open_rows(self, context: Context, files: Sequence[FileIndex]) -> Indexed:
        return _ParquetRows(context, self, files)

    def divide(self, path: str, count: int) -> list[Part]:
        try:
            with paths.opening_once():
                check_serves_ranges(path)
                with contextlib.closing(self.open(path)) as file:
                    groups = file.groups()
        except (CannotSeek, DataError):  # Streaming the whole file reports the damage.
            return super().divide(path, count)
        firsts = offsets_of(np.array([max(0, group.num_rows) for group in groups], np.int64))
        starts = even_cuts(firsts, count)
        return [
            Part(start, stop, int(firsts[start]), sum(map(_stored_bytes, groups[start:stop])))
            for start, stop in zip(starts, [*starts[1:], None], strict=True)
        ]

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        return head.startswith((b"PAR1\x15", b"PAR1\x00")) or name.endswith((".parquet", ".pq"))

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        format = cls(ColumnChoice.checked(flags.get("columns"), None), lambda: iter([path]))
        format.model()
        return format

    def describe(self, path: str) -> Description:
        with contextlib.closing(ParquetFile(path)) as file:
            metadata = file.metadata
        chunks = range(metadata.num_columns if metadata.num_row_groups else 0)
        codecs = {metadata.row_group(0).column(chunk).compression.lower() for chunk in chunks}
        facts = {
            "format": "Parquet",
            "compression": ", ".join(sorted(codecs)) or "none",
            "rows": f"{metadata.num_rows:,}",
            "row groups": f"{metadata.num_row_groups:,}",
            "written by": metadata.created_by or "unknown",
        }
        return Description(facts, rows=metadata.num_rows)

    def open(self, path: str, version: Version | None = None) -> ParquetFile:
        """Open a file, and check that it has the model's columns."""
        file = ParquetFile(path, version)
        try:
            self._check_columns(file)
        except BaseException:
            file.close()
            raise
        return file

    def model(self) -> tuple[str, Converter]:
        """The first file that can be read, and its columns, which every file must have."""
        self._model = self._model or self._find_model()
        return self._model

    def _find_model(self) -> tuple[str, Converter]:
        failure: Exception | None = None
        for path in self._first_paths():
            try:
                file = ParquetFile(path)
            except TransferError:
                raise
            except (DataError, OSError) as error:  # Reading reports it where its rows would come.
                failure = failure or error
                continue
            with contextlib.closing(file):
                return path, self._choice.converter(file.schema, path)
        raise failure or ValueError("filenames is empty; give at least one path or pattern")

    def _check_columns(self, file: ParquetFile) -> None:
        import pyarrow as pa

        model, converter = self.model()
        remedy = "the files must have the same columns, or name those that they share in columns="
        present, expected_names = set(file.names), set(converter.names)
        for name in converter.names:
            if name not in present:
                raise DataError(f"{file.path} lacks the column {name!r} of {model}; {remedy}")
        for name in self._choice.among(file.names, file.path):
            if name not in expected_names:
                raise DataError(f"{file.path} has the column {name!r}, unlike {model}; {remedy}")
            kind = file.schema.field(name).type
            if self._choice.as_python or pa.types.is_null(kind):
                continue
            try:
                found = self._choice.leaves(name, kind)
            except (UnsupportedColumn, ValueError):
                found = None
            if found is None or _outline(found) != _outline(converter.columns[name]):
                expected = describe(nest.map_leaves(Leaf.spec, converter.columns[name]))
                raise DataError(
                    f"{file.path} has the column {name!r} as {kind}, but {model} has {expected}; "
                    f"{remedy}"
                )


def _outline(column: Any) -> Any:
    if isinstance(column, dict):
        return {name: _outline(child) for name, child in column.items()}
    return column.shape, str(column.dtype)


class _ParquetCursor(StampedCursor):
    """The bookmark is the number of a row group. Damage is one error, and ends its group."""

    def __init__(self, context: Context, path: str, part: Part, format: Parquet) -> None:
        super().__init__(context, path)
        self._format = format
        self._ahead: _GroupsAhead | None = None
        self._file: ParquetFile | None = None
        self._blocks: Iterator[Block] | None = None
        self._group, self._stop = part.start, part.stop
        self._rows_read = 0  # Within the group.
        self._finished = False

    def _start(self) -> ParquetFile:
        file = self._file = self._format.open(self.path)
        self._opened(file.file)
        if paths.is_remote(self.path):
            file.file.read_ahead(self.context, None)
            groups = range(file.metadata.num_row_groups)[self._group : self._stop]
            self._ahead = _GroupsAhead(file, self._format.model()[1], groups)
        return file

    def _produce(self, wanted: int) -> Block | None:
        if self._finished:
            return None
        try:
            file = self._file or self._start()
            if self._group < file.metadata.num_row_groups and self._group != self._stop:
                return self._next_block(file)
        except (DataError, OSError) as error:
            return self._last_row(error)
        self.close()
        return None

    def _next_block(self, file: ParquetFile) -> Block:
        rows = file.metadata.row_group(self._group).num_rows
        if self._ahead and not self._blocks:
            self._ahead.reach(self._group)
        self._blocks = self._blocks or file.blocks(self._group, self._format.model()[1])
        try:
            block = next(self._blocks, None) or Block.of([])
            self._rows_read += block.rows
        except DataError as error:
            if file.failed:
                raise
            block, self._rows_read = Block.of_error(ending(error)), rows
        if self._rows_read >= rows:
            self._group, self._rows_read, self._blocks = self._group + 1, 0, None
        return block

    def _bookmark(self) -> Any:
        return None if self._finished or self._rows_read else (self._group,)

    def _resume(self, bookmark: Any) -> None:
        (self._group,) = bookmark
        groups = self._start().metadata.num_row_groups
        if not 0 <= self._group <= groups:
            raise CheckpointError(
                f"the state was saved at row group {self._group}, but {self.path} has {groups}; "
                "resuming needs unchanged files"
            )

    def close(self) -> None:
        self._finished, self._blocks = True, None
        if self._file:
            self._file.close()


class _ParquetRows(Indexed):
    """Rows by position. The row groups used last stay decoded, in a share of the memory budget."""

    def __init__(self, context: Context, format: Parquet, files: Sequence[FileIndex]) -> None:
        self._format, self._context, self._stop = format, context, context.stop
        # A file that cannot be read counts as one group, whose one row is the error.
        sizes = [[1] if file.damage else np.diff(file.edges).tolist() for file in files]
        self._groups = [
            (f, n) for f, own in zip(files, sizes, strict=True) for n in range(len(own))
        ]
        self._firsts = offsets_of(np.fromiter(itertools.chain(*sizes), np.int64))
        self.length = int(self._firsts[-1])
        self._open: dict[str, ParquetFile] = {}  # The latest used is last.
        self._upcoming: deque[int] = deque()  # The groups that this gather has yet to decode.
        self._kept: dict[int, tuple[Block, int]] = {}  # With their bytes; the latest used is last.
        self._most_bytes = context.budget.limit // _BUDGET_SHARES
        self._reservation = context.reserve("read_parquet by position", "read fewer columns")
        self._fetched: dict[int, list[tuple[int, int]]] = {}  # The ranges of upcoming groups.
        self._fetched_bytes = context.reserve("read_parquet by position", "read fewer columns")

    def gather(self, positions: Indices) -> Block:
        order = np.argsort(positions, kind="stable")
        groups = np.searchsorted(self._firsts, positions[order], side="right") - 1
        numbers, starts = np.unique(groups, return_index=True)
        wanted = list(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))
        # Kept groups come first, before decoding the others pushes them out.
        wanted.sort(key=lambda item: item[0] not in self._kept)
        self._upcoming = deque(n for n, _ in wanted if n not in self._kept)
        blocks = [self._rows(n, positions[at] - self._firsts[n]) for n, at in wanted]
        block = concat(blocks).move(np.argsort(np.concatenate([at for _, at in wanted])))
        if block.errors:  # A raised error refers to the user's frames, so kept ones are copied.
            block.errors = {row: copy.copy(error) for row, error in block.errors.items()}
        return block

    def _rows(self, number: int, rows: Indices) -> Block:
        """The sorted `rows` of a group. Each that damage makes unreadable is an error."""
        if number in self._kept:
            self._kept[number] = self._kept.pop(number)
            return self._kept[number][0].take(rows)
        picked: list[Block] = []
        whole: list[Block] = []
        first = size = done = 0
        try:
            for block in self._decode(number):
                self._stop.check()
                stop = int(np.searchsorted(rows, first + block.rows))
                if stop > done:
                    picked.append(block.take(rows[done:stop] - first))
                first, size, done = first + block.rows, size + block.nbytes, stop
                whole.append(block)
                if size > self._most_bytes:  # Too large to keep, so read no further than needed.
                    whole.clear()
                    if done == len(rows):
                        break
        except TransferError:
            raise
        except (DataError, OSError) as error:
            whole.clear()
            if lost := len(rows) - done:
                picked.append(Block.of([None] * lost, dict.fromkeys(range(lost), error)))
        if whole:
            self._keep(number, whole, size)
        return concat(picked)

    def _decode(self, number: int) -> Iterator[Block]:
        index, group = self._groups[number]
        if index.damage:
            raise DataError(index.damage)
        file = self._file(index)
        if not paths.is_remote(index.path):
            yield from file.blocks(group, self._format.model()[1])
            return
        try:
            self._fetch_upcoming()
            yield from file.blocks(group, self._format.model()[1])
        finally:
            while self._upcoming and self._upcoming[0] <= number:
                self._upcoming.popleft()
            ranges = self._fetched.pop(number, [])
            self._fetched_bytes.grow(-sum(stop - start for start, stop in ranges))
            following = next(iter(self._fetched), None)
            is_needed = following is not None and self._groups[following][0].path == index.path
            file.file.release(max(ranges, default=(0, 0))[1] if is_needed else None)

    def _fetch_upcoming(self) -> None:
        """Ask for the next groups together, so that neighbours merge and waits overlap."""
        most = self._most_bytes // _BUDGET_SHARES
        wanted: dict[ParquetFile, list[tuple[int, int]]] = {}
        for number in self._upcoming:
            index, group = self._groups[number]
            is_full = self._fetched_bytes.bytes >= _AHEAD_BYTES or len(wanted) >= _MOST_OPEN_FILES
            if is_full or number in self._fetched or index.damage:
                break
            try:
                file = self._file(index)
                ranges = file.ranges(group, self._format.model()[1])
                size = sum(stop - start for start, stop in ranges)
                if self._fetched_bytes.bytes + size > most:
                    break
                self._fetched_bytes.grow(size)
            except TransferError:
                raise
            except (DataError, OSError, MemoryBudgetError):  # Its own turn will tell.
                break
            self._fetched[number] = ranges
            wanted.setdefault(file, []).extend(ranges)
        for file, ranges in wanted.items():
            file.file.prefetch(ranges)

    def _file(self, index: FileIndex) -> ParquetFile:
        file = self._open.pop(index.path, None)
        if file is None or file.failed:
            if len(self._open) >= _MOST_OPEN_FILES:
                self._open.pop(next(iter(self._open))).close()
            file = self._format.open(index.path, index.version)
        self._open[index.path] = file
        return file

    def _keep(self, number: int, blocks: list[Block], size: int) -> None:
        while self._reservation.bytes + size > self._most_bytes:
            self._reservation.grow(-self._kept.pop(next(iter(self._kept)))[1])
        with contextlib.suppress(MemoryBudgetError):  # It is decoded again when next needed.
            self._reservation.grow(size)
            self._kept[number] = concat(blocks), size

    def close(self) -> None:
        self._kept.clear()
        self._reservation.resize(0)
        self._fetched_bytes.resize(0)
        while self._open:
            self._open.popitem()[1].close()
