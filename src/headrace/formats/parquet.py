"""Reading Parquet files."""

import contextlib
import copy
import functools
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, Self

import numpy as np

from headrace.data import nest
from headrace.data.block import Block, concat
from headrace.data.elements import Indices
from headrace.data.errors import CheckpointError, DataError, MemoryBudgetError, ending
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
from headrace.sources.arrow_columns import Leaf, UnsupportedColumn
from headrace.sources.arrow_schema import ColumnChoice, Converter
from headrace.storage import paths

# Fixed, so that the rows recovered before damage do not depend on how the file is read.
_STEP_BYTES = 4 * BLOCK_BYTES
_MOST_STEP_ROWS = 1 << 14
_TRIAL_ROWS = 64
_BUFFER_BYTES = 8 << 20  # Shared among the columns.
_BUDGET_SHARES = 4  # Decoded row groups may take one of this many shares of the memory budget.


def _open_seekable(path: str) -> BinaryIO:
    if not paths.is_remote(path):
        if os.path.isdir(path):
            raise DataError(f"{path} is a folder; name its files, as in {path}/**/*.parquet")
        return paths.open_file(path)
    if paths.serves_ranges(path):
        return paths.open_for_seeking(path)  # Arrow has a buffer for each column.
    # The footer is needed first, and this server cannot skip to it.
    with contextlib.ExitStack() as on_failure, paths.open_file(path, block_size=0) as whole:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(whole, copy)
        on_failure.pop_all()
    return copy


@contextlib.contextmanager
def _damage_as(problem: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError, IndexError) as error:
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise  # The file's own failure, not the format's.
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise DataError(f"{problem} ({cause}); copy or write the file again") from None


class ParquetFile:
    def __init__(self, path: str) -> None:
        import pyarrow.parquet as pq

        with paths.transferring(path):
            self.path, self._file = path, _open_seekable(path)
        try:
            with paths.transferring(path), _damage_as(f"{path} is not a whole Parquet file"):
                self.metadata = pq.read_metadata(self._file)
                self._reader = pq.ParquetFile(
                    self._file,
                    metadata=self.metadata,
                    buffer_size=max(1 << 16, _BUFFER_BYTES // max(8, self.metadata.num_columns)),
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
                self.schema = self._reader.schema_arrow
                self.names: list[str] = self.schema.names
        except BaseException:
            self.close()
            raise

    def batches(self, group: int, converter: Converter) -> Iterator[Any]:
        """One row group, a few megabytes at a time."""

        def read(rows: int) -> Any:
            return self._reader.iter_batches(rows, [group], converter.names, use_threads=False)

        described = self.metadata.row_group(group)
        row_bytes = 8 * len(converter.leaves)
        varies = any(leaf.shape or isinstance(leaf.dtype, type) for leaf in converter.leaves)
        if varies and described.num_rows > _TRIAL_ROWS:
            # The stated size is that of the encoded values, which may be far smaller.
            trial = next(read(_TRIAL_ROWS), None)
            found = trial.get_total_buffer_size() // _TRIAL_ROWS if trial else 0
            row_bytes = max(row_bytes, found, described.total_byte_size // described.num_rows)
        yield from read(max(1, min(_STEP_BYTES // row_bytes, _MOST_STEP_ROWS)))

    def blocks(self, group: int, converter: Converter) -> Iterator[Block]:
        """The rows of one row group. Damage raises a DataError after the rows before it."""
        rows, first = self.metadata.row_group(group).num_rows, 0
        where, batches = f"{self.path}, row group {group}", self.batches(group, converter)
        while first < rows:
            lost = f"{where}: its last {rows - first:,} of {rows:,} rows cannot be read"
            with paths.transferring(self.path), _damage_as(lost):
                batch = next(batches, None)
            with _damage_as(lost):
                if batch is None:
                    raise OSError("the data ends early")
                batch.validate(full=True)
                block = converter.block(batch, functools.partial(_row_name, where, first))
            first += block.rows
            yield block

    def groups(self) -> list[Any]:
        return list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))

    def close(self) -> None:
        self._file.close()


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
        check_serves_ranges(path)
        try:
            with contextlib.closing(self.open(path)) as file:
                counts = [max(0, group.num_rows) for group in file.groups()]
        except DataError as error:
            return FileIndex(path, 1, range(1), str(error))
        return FileIndex(path, sum(counts), offsets_of(np.array(counts, np.int64)))

    def open_rows(self, context: Context, files: Sequence[FileIndex]) -> Indexed:
        return _ParquetRows(context, self, files)

    def divide(self, path: str, count: int) -> list[Part]:
        try:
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

    def open(self, path: str) -> ParquetFile:
        """Open a file, and check that it has the model's columns."""
        file = ParquetFile(path)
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
            except (DataError, OSError) as error:  # Reading reports it where its rows would come.
                failure = failure or error
                continue
            with contextlib.closing(file):
                return path, Converter(file.schema, self._choice, path)
        raise failure or ValueError("filenames is empty; give at least one path or pattern")

    def _check_columns(self, file: ParquetFile) -> None:
        import pyarrow as pa

        model, converter = self.model()
        remedy = "the files must have the same columns, or name those that they share in columns="
        present = set(file.names)
        for name in converter.names:
            if name not in present:
                raise DataError(f"{file.path} lacks the column {name!r} of {model}; {remedy}")
        for name in self._choice.among(file.names, file.path):
            if name not in converter.columns:
                raise DataError(f"{file.path} has the column {name!r}, unlike {model}; {remedy}")
            kind = file.schema.field(name).type
            if pa.types.is_null(kind):  # Its writer saw no value to tell the type from.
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


class _ParquetCursor(Cursor):
    """The bookmark is the number of a row group. Damage is one error, and ends its group."""

    def __init__(self, context: Context, path: str, part: Part, format: Parquet) -> None:
        super().__init__(context)
        self._path, self._format = path, format
        self._file: ParquetFile | None = None
        self._blocks: Iterator[Block] | None = None
        self._group, self._stop = part.start, part.stop
        self._rows_read = 0  # Within the group.
        self._finished = False

    def _start(self) -> ParquetFile:
        self._file = self._format.open(self._path)
        return self._file

    def _produce(self, wanted: int) -> Block | None:
        if self._finished:
            return None
        try:
            file = self._file or self._start()
            if self._group < file.metadata.num_row_groups and self._group != self._stop:
                return self._next_block(file)
        except (DataError, OSError) as error:
            self.close()
            return Block.of_error(ending(error))
        self.close()
        return None

    def _next_block(self, file: ParquetFile) -> Block:
        rows = file.metadata.row_group(self._group).num_rows
        self._blocks = self._blocks or file.blocks(self._group, self._format.model()[1])
        try:
            block = next(self._blocks, None) or Block.of([])
            self._rows_read += block.rows
        except DataError as error:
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
                f"the state was saved at row group {self._group}, but {self._path} has {groups}; "
                "resuming needs unchanged files"
            )

    def close(self) -> None:
        self._finished, self._blocks = True, None
        if self._file:
            self._file.close()


class _ParquetRows(Indexed):
    """Rows by position. The row groups used last stay decoded, in a share of the memory budget."""

    def __init__(self, context: Context, format: Parquet, files: Sequence[FileIndex]) -> None:
        self._format, self._stop = format, context.stop
        # A file that cannot be read counts as one group, whose one row is the error.
        sizes = [[1] if file.damage else np.diff(file.edges).tolist() for file in files]
        self._groups = [
            (f, n) for f, own in zip(files, sizes, strict=True) for n in range(len(own))
        ]
        self._firsts = offsets_of(np.fromiter(itertools.chain(*sizes), np.int64))
        self.length = int(self._firsts[-1])
        self._file: ParquetFile | None = None
        self._kept: dict[int, tuple[Block, int]] = {}  # With their bytes; the latest used is last.
        self._most_bytes = context.budget.limit // _BUDGET_SHARES
        self._reservation = context.reserve("read_parquet by position", "read fewer columns")

    def gather(self, positions: Indices) -> Block:
        order = np.argsort(positions, kind="stable")
        groups = np.searchsorted(self._firsts, positions[order], side="right") - 1
        numbers, starts = np.unique(groups, return_index=True)
        wanted = list(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))
        # Kept groups come first, before decoding the others pushes them out.
        wanted.sort(key=lambda item: item[0] not in self._kept)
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
        if not self._file or self._file.path != index.path:
            self._close_file()
            file = self._format.open(index.path)
            if [max(0, found.num_rows) for found in file.groups()] != np.diff(index.edges).tolist():
                file.close()
                raise DataError(f"{index.path} has changed since it was indexed")
            self._file = file
        return self._file.blocks(group, self._format.model()[1])

    def _keep(self, number: int, blocks: list[Block], size: int) -> None:
        while self._reservation.bytes + size > self._most_bytes:
            self._reservation.grow(-self._kept.pop(next(iter(self._kept)))[1])
        with contextlib.suppress(MemoryBudgetError):  # It is decoded again when next needed.
            self._reservation.grow(size)
            self._kept[number] = concat(blocks), size

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def close(self) -> None:
        self._kept.clear()
        self._reservation.resize(0)
        self._close_file()
