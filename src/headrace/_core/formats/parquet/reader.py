"""Reading Parquet files."""

import contextlib
from collections.abc import Generator
from typing import Any, Self

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.errors import CheckpointError, DataError, ending
from headrace._core.data.spans import offsets_of
from headrace._core.formats.parquet.by_position import ParquetRows
from headrace._core.formats.parquet.file import GroupsAhead, ParquetFile
from headrace._core.formats.parquet.filters import Filters
from headrace._core.formats.parquet.lake import Lake
from headrace._core.formats.parquet.model import Model
from headrace._core.formats.protocol import (
    WHOLE,
    CannotSeek,
    Description,
    FileIndex,
    FirstPaths,
    Flags,
    Format,
    Indexes,
    Part,
    check_serves_ranges,
    even_cuts,
)
from headrace._core.formats.stamped import StampedCursor
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed
from headrace._core.sources.arrow_schema import ColumnChoice
from headrace._core.storage import paths


class Parquet(Format):
    operator = "read_parquet"
    name = "parquet"
    row_name = "row"
    indexable = True

    def __init__(
        self,
        choice: ColumnChoice,
        first_paths: FirstPaths,
        *,
        spec_is_known: bool = True,
        lake: Lake | None = None,
        filters: Filters | None = None,
    ) -> None:
        self.model, self.spec_is_known = Model(choice, first_paths, lake, filters), spec_is_known

    def arguments(self) -> str:
        return ", ".join(filter(None, [str(self.model.choice), str(self.model.filters or "")]))

    def spec(self) -> Any:
        return self.model.converter().spec()

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _ParquetCursor(context, path, part, self.model)

    def index(self, path: str) -> FileIndex:
        try:
            with paths.opening_once():
                check_serves_ranges(path)
                with contextlib.closing(self.model.open(path)) as file:
                    counts = list(map(file.kept_rows, range(file.metadata.num_row_groups)))
        except DataError as error:
            return FileIndex(path, 1, range(1), str(error))
        edges = offsets_of(np.array(counts, np.int64))
        return FileIndex(path, sum(counts), edges, version=file.file.version)

    def open_rows(self, context: Context, files: Indexes) -> Indexed:
        return ParquetRows(context, self.model, files)

    def divide(self, path: str, count: int) -> list[Part]:
        try:
            with paths.opening_once():
                check_serves_ranges(path)
                with contextlib.closing(self.model.open(path)) as file:
                    groups = file.groups()
                    is_read = [n not in file.skipped for n in range(len(groups))]
                    sizes = [file.stored_bytes(n) if read else 0 for n, read in enumerate(is_read)]
        except (CannotSeek, DataError):  # Streaming the whole file reports the damage.
            return super().divide(path, count)
        firsts = offsets_of(np.array([max(0, group.num_rows) for group in groups], np.int64))
        starts = even_cuts(offsets_of(np.diff(firsts) * np.array(is_read, bool)), count)
        return [
            Part(start, stop, int(firsts[start]), sum(sizes[start:stop]))
            for start, stop in zip(starts, [*starts[1:], None], strict=True)
        ]

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        return head.startswith((b"PAR1\x15", b"PAR1\x00")) or name.endswith((".parquet", ".pq"))

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        format = cls(ColumnChoice.checked(flags.get("columns"), None), lambda: iter([path]))
        format.model.converter()
        return format

    def describe(self, path: str) -> Description:
        with contextlib.closing(ParquetFile(path)) as file:
            metadata = file.metadata
            chunks = file.chunks(0) if metadata.num_row_groups else []
        codecs = {chunk.compression.lower() for chunk in chunks}
        facts = {
            "format": "Parquet",
            "compression": ", ".join(sorted(codecs)) or "unknown",
            "rows": f"{metadata.num_rows:,}",
            "row groups": f"{metadata.num_row_groups:,}",
            "written by": metadata.created_by or "unknown",
        }
        return Description(facts, rows=metadata.num_rows)


class _ParquetCursor(StampedCursor):
    """The bookmark is the number of a row group. Damage is one error, and ends its group."""

    def __init__(self, context: Context, path: str, part: Part, model: Model) -> None:
        super().__init__(context, path)
        self._model = model
        self._ahead: GroupsAhead | None = None
        self._file: ParquetFile | None = None
        self._blocks: Generator[Block] | None = None
        self._group, self._stop = part.start, part.stop
        self._rows_read = 0  # Within the group.
        self._finished = False

    def _start(self) -> ParquetFile:
        file = self._file = self._model.open(self.path)
        file.source.owner = self.context.owner
        self._opened(file.file)
        if paths.is_remote(self.path):
            file.file.read_ahead(self.context, None)
            groups = range(file.metadata.num_row_groups)[self._group : self._stop]
            self._ahead = GroupsAhead(
                file, self._model.converter(), (n for n in groups if n not in file.skipped)
            )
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
        if self._group in file.skipped:
            self._group += 1
            return Block.of([])
        if self._ahead and not self._blocks:
            self._ahead.reach(self._group)
        if self._blocks is None:
            self._blocks = file.blocks_within(self.context, self._group, self._model.converter())
        try:
            block = next(self._blocks, None) or Block.of([])
            self._rows_read += block.rows or rows  # Filters may end a group early.
        except DataError as error:
            if file.failed:
                raise
            block, self._rows_read = Block.of_error(ending(error)), rows
        if self._rows_read >= rows:
            self._leave_group()
            self._group, self._rows_read = self._group + 1, 0
        return block

    def _leave_group(self) -> None:
        blocks, self._blocks = self._blocks, None
        if blocks and not getattr(blocks, "gi_running", False):  # On another thread.
            blocks.close()

    def _bookmark(self) -> Any:
        return None if self._finished or self._rows_read else (self._group,)

    def _resume(self, bookmark: Any) -> None:
        (self._group,) = bookmark
        metadata = self._start().metadata
        groups = metadata.num_row_groups
        if not 0 <= self._group <= groups:
            raise CheckpointError(
                f"the state was saved at row group {self._group}, but {self.path} has {groups}; "
                "resuming needs unchanged files"
            )

    def close(self) -> None:
        self._finished = True
        self._leave_group()
        if self._file:
            self._file.close()
