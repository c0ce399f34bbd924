"""The node and cursor that read Parquet files."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from headrace.data import nest
from headrace.data.block import Block
from headrace.data.errors import CheckpointError, DataError, ending
from headrace.data.spec import describe
from headrace.engine.context import BLOCK_BYTES, Context
from headrace.engine.cursor import Cursor
from headrace.engine.plan import Node
from headrace.formats.file_names import FileNames, first_paths
from headrace.formats.reading import ReadFiles
from headrace.sources.arrow_columns import Leaf, UnsupportedColumn
from headrace.sources.arrow_schema import ColumnChoice, Converter
from headrace.storage import paths

# Fixed, so that the rows recovered before damage do not depend on how the file is read.
_STEP_BYTES = 4 * BLOCK_BYTES
_MOST_STEP_ROWS = 1 << 14
_TRIAL_ROWS = 64
_BUFFER_BYTES = 8 << 20  # Shared among the columns.


def _open_seekable(path: str) -> BinaryIO:
    if not paths.is_remote(path):
        if os.path.isdir(path):
            raise DataError(f"{path} is a folder; name its files, as in {path}/**/*.parquet")
        return paths.open_file(path)
    if paths.serves_ranges(path):
        return paths.open_for_seeking(path)  # Arrow has a buffer for each column.
    # The index is at the end of the file.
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

    def close(self) -> None:
        self._file.close()


class ReadParquet(ReadFiles):
    operator = "read_parquet"

    def __init__(self, names: Node, choice: ColumnChoice, parallel_reads: int | None) -> None:
        super().__init__(names, parallel_reads)
        self._choice = choice
        self._model: tuple[str, Converter] | None = None
        self.spec_is_known = not names.runs_user_code
        if isinstance(names, FileNames):
            self.model()

    def arguments(self) -> str:
        return ", ".join(filter(None, [str(self._choice), super().arguments()]))

    def spec(self) -> Any:
        return self.model()[1].spec()

    def open_file(self, context: Context, path: str) -> "ParquetCursor":
        return ParquetCursor(context, path, self)

    def model(self) -> tuple[str, Converter]:
        """The first file that can be read, and its columns, which every file must have."""
        self._model = self._model or self._find_model()
        return self._model

    def _find_model(self) -> tuple[str, Converter]:
        failure: Exception | None = None
        for path in first_paths(self.source):
            try:
                file = ParquetFile(path)
            except (DataError, OSError) as error:  # Reading reports it where its rows would come.
                failure = failure or error
                continue
            with contextlib.closing(file):
                return path, Converter(file.schema, self._choice, path)
        raise failure or ValueError("filenames is empty; give at least one path or pattern")

    def check_columns(self, file: ParquetFile) -> None:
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


class ParquetCursor(Cursor):
    """The bookmark is the number of a row group. Damage is one error, and ends its group."""

    def __init__(self, context: Context, path: str, node: ReadParquet) -> None:
        super().__init__(context)
        self._path, self._node = path, node
        self._file: ParquetFile | None = None
        self._batches: Iterator[Any] | None = None
        self._group = self._rows_read = 0  # Rows are counted within the group.
        self._finished = False

    def _start(self) -> ParquetFile:
        self._file = ParquetFile(self._path)
        self._node.check_columns(self._file)
        return self._file

    def _produce(self, wanted: int) -> Block | None:
        if self._finished:
            return None
        try:
            file = self._file or self._start()
            if self._group < file.metadata.num_row_groups:
                return self._next_block(file)
        except (DataError, OSError) as error:
            self.close()
            return Block.of_error(ending(error))
        self.close()
        return None

    def _next_block(self, file: ParquetFile) -> Block:
        converter = self._node.model()[1]
        rows, first = file.metadata.row_group(self._group).num_rows, self._rows_read
        where = f"{self._path}, row group {self._group}"
        lost = f"{where}: its last {rows - first:,} of {rows:,} rows cannot be read"
        block = Block.of([])
        try:
            if rows > 0:
                with paths.transferring(self._path), _damage_as(lost):
                    self._batches = self._batches or file.batches(self._group, converter)
                    batch = next(self._batches, None)
                with _damage_as(lost):
                    if batch is None:
                        raise OSError("the data ends early")
                    batch.validate(full=True)
                    block = converter.block(batch, lambda row: f"{where}, row {first + row}")
            self._rows_read += block.rows
        except DataError as error:
            block, self._rows_read = Block.of_error(ending(error)), rows
        if self._rows_read >= rows:
            self._group, self._rows_read, self._batches = self._group + 1, 0, None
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
        self._finished, self._batches = True, None
        if self._file:
            self._file.close()
