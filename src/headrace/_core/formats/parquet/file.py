"""Decoding the row groups of one Parquet file."""

import contextlib
import functools
import itertools
import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.errors import DataError
from headrace._core.data.origins import RowSource
from headrace._core.formats.parquet.filters import Condition
from headrace._core.formats.parquet.statistics import has_whole_statistics
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.spill import in_stretches
from headrace._core.sources.arrow_columns import as_indices
from headrace._core.sources.arrow_schema import Converter
from headrace._core.storage import paths
from headrace._core.storage.files import File, FileObject, Version
from headrace._core.storage.whole_files import local_copy

# Fixed, so that the rows recovered before damage do not depend on how the file is read.
_STEP_BYTES = 4 * BLOCK_BYTES
_MOST_STEP_ROWS = 1 << 14
_TRIAL_ROWS = 64
_BUFFER_BYTES = 8 << 20  # Shared among the columns.
_FOOTER_BYTES = 64 << 10  # What Arrow reads first.
AHEAD_BYTES = 32 << 20


def _open_seekable(path: str, version: Version | None) -> File:
    try:
        file = paths.opened(path, version)
    except IsADirectoryError:
        raise DataError(f"{path} is a folder; pass it as filenames, or name its files") from None
    # The footer is needed first, and some servers cannot skip to it.
    return file if file.serves_ranges else local_copy(file)


class _FirstRead(Exception):
    pass


class _Unreadable(FileObject):
    """Has a file's size, and stops whoever asks for its bytes."""

    def read(self, size: int | None = -1) -> bytes:
        raise _FirstRead

    def close(self) -> None:
        pass  # The file has another owner.


class ParquetFile:
    def __init__(self, path: str, version: Version | None = None) -> None:
        import pyarrow.parquet as pq

        self.path, self.file = path, _open_seekable(path, version)
        # Columns that are not read, but made from a first row and a count.
        self.supplied: dict[str, Callable[[int, int], Any]] = {}
        self.skipped: set[int] = set()  # Row groups in which the filters keep nothing.
        self.condition: Condition | None = None  # If the rows of the others must be tested.
        self.in_microseconds: set[str] = set()  # INT96 columns that are not given in nanoseconds.
        self._bytes = FileObject(self.file, reads_on=False)  # Arrow has a buffer for each column.
        try:
            size = self.file.version.size or 0
            self.file.prefetch([(max(0, size - _FOOTER_BYTES), size)])  # Kept for small groups.
            with self._damage_as(f"{path} is not a whole Parquet file"):
                self.metadata = pq.read_metadata(self._bytes)
                share = _BUFFER_BYTES // max(8, self.metadata.num_columns)
                self._new_reader = functools.partial(
                    pq.ParquetFile,
                    self._bytes,
                    metadata=self.metadata,
                    buffer_size=max(1 << 16, share * (4 if paths.is_remote(path) else 1)),
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
                self._reader = self._new_reader()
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

    @functools.cached_property
    def _microsecond_reader(self) -> Any:
        return self._new_reader(coerce_int96_timestamp_unit="us")

    @functools.cached_property
    def int96(self) -> dict[str, Any]:
        """The columns that have INT96 times, with the types that they have in microseconds.

        Arrow gives such times in nanoseconds, which wrap round outside the years 1677 to 2262.
        """
        stored = map(self.metadata.schema.column, range(self.metadata.num_columns))
        if all(column.physical_type != "INT96" for column in stored):
            return {}
        pairs = zip(self.schema, self._microsecond_reader.schema_arrow, strict=True)
        return {coarse.name: coarse.type for fine, coarse in pairs if coarse.type != fine.type}

    def far_times(self, names: list[str], most_rows: int) -> set[str]:
        """Those of these INT96 columns whose first rows do not fit nanoseconds."""
        far: set[str] = set()
        batches = self._microsecond_reader.iter_batches(columns=names, use_threads=False)
        with self._damage_as(f"{self.path} cannot be read"):
            while most_rows > 0 and (batch := next(batches, None)) is not None:
                far.update(n for n in names if not _fits(batch[n], self.schema.field(n).type))
                most_rows -= batch.num_rows
        return far

    def blank_floats(self, names: Iterable[str]) -> set[str]:
        """Those columns that hold only nulls, as float64: what pandas makes of no values."""
        import pyarrow as pa

        floats = {name for name in names if self.schema.field(name).type == pa.float64()}
        # By reading: Arrow ends the process when asked about a chunk whose description is damaged.
        with self._damage_as(f"{self.path} cannot be read"):
            for rows, most_batches in [(1, 1), (_MOST_STEP_ROWS, None)]:  # One row rules most out.
                if floats:
                    batches = self._reader.iter_batches(rows, None, list(floats), use_threads=False)
                    for batch in itertools.islice(batches, most_batches):
                        floats = {name for name in floats if batch[name].null_count == len(batch)}
                        if not floats:
                            break
        return floats

    def _needed(self, names: list[str]) -> list[str]:
        return list(dict.fromkeys([*names, *(self.condition.types if self.condition else ())]))

    def _stored(self, names: list[str]) -> list[str]:
        return [name for name in self._needed(names) if name not in self.supplied]

    @functools.cached_property
    def source(self) -> RowSource:
        """Of its blocks. Filters and damage set a row's number apart from its position."""
        return RowSource(None, self.path)

    @functools.cached_property
    def _firsts(self) -> list[int]:
        return [0, *itertools.accumulate(group.num_rows for group in self.groups())]

    def kept_rows(self, group: int) -> int:
        """How many rows `blocks` gives. With a condition, its columns are read to find out."""
        if group in self.skipped:
            return 0
        if not self.condition:
            return int(max(0, self.metadata.row_group(group).num_rows))
        count = 0
        with self._damage_as(f"{self.path}, row group {group}: filters cannot be applied"):
            for batch, _ in self._batches(group, [], _MOST_STEP_ROWS):
                batch.validate(full=True)
                count += len(self.condition.rows(batch, batch.num_rows))
        return count

    @functools.cached_property
    def _probe(self) -> Any:
        import pyarrow.parquet as pq

        unreadable = _Unreadable(self.file)
        return pq.ParquetFile(unreadable, metadata=self.metadata, buffer_size=1, pre_buffer=False)

    def chunks(self, group: int) -> list[Any]:
        """The descriptions of a row group's columns. There are none if one is damaged.

        Arrow ends the process when asked about such a chunk. Its reader raises instead, and looks
        at every description before it asks for any bytes.
        """
        import pyarrow as pa

        try:
            next(self._probe.iter_batches(1, [group], use_threads=False), None)
        except _FirstRead:
            described = self.metadata.row_group(group)
            return list(map(described.column, range(described.num_columns)))
        except (pa.ArrowException, OSError):
            pass  # Reading the group reports it.
        return []

    def has_sound_statistics(self) -> bool:
        """Whether Arrow may be asked about them all."""
        is_described = all(map(self.chunks, range(self.metadata.num_row_groups)))
        return is_described and has_whole_statistics(self.metadata)

    def stored_bytes(self, group: int) -> int:
        return sum(max(0, chunk.total_compressed_size) for chunk in self.chunks(group))

    def ranges(self, group: int, converter: Converter) -> list[tuple[int, int]]:
        """Where the chosen columns of a row group are stored."""
        starts, ranges = tuple(f"{name}." for name in self._stored(converter.names)), []
        for chunk in self.chunks(group):
            if f"{chunk.path_in_schema}.".startswith(starts):
                start = max(0, chunk.dictionary_page_offset or chunk.data_page_offset)
                ranges.append((start, start + max(0, chunk.total_compressed_size)))
        return ranges

    def batches(self, group: int, converter: Converter) -> Iterator[tuple[Any, dict[int, str]]]:
        """One row group, a few megabytes at a time; and by row, a column whose time has wrapped."""
        import pyarrow as pa

        def measure() -> int:
            described = self.metadata.row_group(group)
            if described.num_rows <= _TRIAL_ROWS:
                return 0
            # The stated size is that of the encoded values, which may be far smaller.
            kinds = {name: self.schema.field(name).type for name in self._stored(converter.names)}
            varying = [name for name, kind in kinds.items() if not pa.types.is_primitive(kind)]
            trial = next(self._read(self._reader, group, varying, _TRIAL_ROWS), None)
            found = trial.get_total_buffer_size() // _TRIAL_ROWS if trial else 0
            found += sum(kinds[name].bit_width for name in kinds.keys() - varying) // 8
            return int(max(found, described.total_byte_size // described.num_rows))

        row_bytes = converter.row_bytes(measure)
        rows = max(1, min(_STEP_BYTES // row_bytes, _MOST_STEP_ROWS))
        yield from self._batches(group, converter.names, rows)

    def _read(self, reader: Any, group: int, names: list[str], rows: int) -> Any:
        return reader.iter_batches(rows, [group], names, use_threads=False)

    def _batches(
        self, group: int, names: list[str], rows: int
    ) -> Iterator[tuple[Any, dict[int, str]]]:
        import pyarrow as pa

        stored, first = self._stored(names), self._firsts[group]
        times = [name for name in stored if name in self.int96]
        coarse = self._read(self._microsecond_reader, group, times, rows) if times else None
        for batch in self._read(self._reader, group, stored, rows):
            changed = {name: make(first, batch.num_rows) for name, make in self.supplied.items()}
            first += batch.num_rows
            wrapped: dict[int, str] = {}
            for name, column in zip(times, next(coarse).columns if coarse else (), strict=True):
                if name in self.in_microseconds:
                    changed[name] = column
                else:
                    wrapped |= dict.fromkeys(_rows_beyond(column, batch[name].type), name)
            if changed:
                batch = pa.record_batch(
                    dict(zip(batch.schema.names, batch.columns, strict=True)) | changed
                )
            yield batch, wrapped

    def blocks(self, group: int, converter: Converter) -> Iterator[Block]:
        """The rows of one row group. Damage raises a DataError after the rows before it."""
        rows, first = self.metadata.row_group(group).num_rows, 0
        where, batches = f"{self.path}, row group {group}", self.batches(group, converter)
        while first < rows:
            lost = f"{where}: its last {rows - first:,} of {rows:,} rows cannot be read"
            with self._damage_as(lost):
                batch, wrapped = next(batches, (None, {}))
            with self._damage_as(lost):
                if batch is None:
                    raise OSError("the data ends early")
                batch.validate(full=True)
                block = converter.block(batch, functools.partial(_row_name, where, first))
                kept = self.condition.rows(batch, block.rows) if self.condition else None
            if wrapped:
                errors = {r: _too_far(_row_name(where, first, r), n) for r, n in wrapped.items()}
                block.errors = {**block.errors, **errors}
            block.origins = self.source, self._firsts[group] + first
            first += block.rows
            if kept is None or len(kept) == block.rows:
                yield block
            elif len(kept):
                yield block.move(kept)

    def blocks_within(self, context: Context, group: int, converter: Converter) -> Generator[Block]:
        """`blocks`, holding no more than one file's part of the memory budget between them."""
        described = self.metadata.row_group(group)
        # Dictionaries make the stated size too small, so this errs on the large side.
        stated = max(described.total_byte_size, 8 * described.num_rows * len(converter.names))
        decoder_bytes = min(4 * stated, _BUFFER_BYTES + 2 * _STEP_BYTES)
        if context.has_room_for(decoder_bytes):
            with context.holding(decoder_bytes):
                yield from self.blocks(group, converter)
            return
        piece_bytes = 4 * context.read_bytes  # Each costs some Python for each column.

        def pieces() -> Iterator[tuple[Block, int, int]]:
            for block in self.blocks(group, converter):
                step = max(1, piece_bytes * block.rows // block.nbytes)
                for start in range(0, block.rows, step):
                    yield block, start, min(start + step, block.rows)

        def dump(piece: tuple[Block, int, int]) -> bytes:
            block = piece[0].take(np.arange(*piece[1:]))
            fields = block.structure, block.columns, block.rows, dict(block.errors)
            return pickle.dumps((fields, block.origins[1]))

        for data in in_stretches(context.budget.spill, context.stop, pieces, dump):
            fields, numbers = pickle.loads(data)
            yield Block(*fields, origins=(self.source, numbers))  # type: ignore[misc]

    def groups(self) -> list[Any]:
        return list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))

    def close(self) -> None:
        self._bytes.close()


class GroupsAhead:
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
        if self._next and (not self._held or self._size <= AHEAD_BYTES // 2):
            self._fetch()

    def _fetch(self) -> None:
        wanted: list[tuple[int, int]] = []
        while self._next and (len(self._held) < 2 or self._size < AHEAD_BYTES):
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


def _fits(times: Any, kind: Any) -> bool:
    import pyarrow as pa

    try:
        times.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _rows_beyond(times: Any, kind: Any) -> list[int]:
    if _fits(times, kind):
        return []
    # Picked, because a cast also looks at what lies outside a slice of lists.
    rows = np.arange(len(times))
    return [n for n in rows.tolist() if not _fits(times.take(as_indices(rows[n : n + 1])), kind)]


def _too_far(row: str, name: str) -> DataError:
    return DataError(
        f"{row}, column {name!r}: a time lies outside the years 1677 to 2262 that nanoseconds "
        f"reach; pass column_defaults={{{name!r}: np.datetime64('NaT', 'us')}} for microseconds"
    )


def _row_name(group: str, first: int, row: int) -> str:
    return f"{group}, row {first + row}"
