"""The nodes that read files, whatever their format."""

from collections.abc import Iterator
from typing import Any

from headrace.data import checks
from headrace.data.block import Block
from headrace.data.elements import object_array
from headrace.data.errors import warn
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, Indexed
from headrace.engine.plan import Node
from headrace.formats.protocol import CannotSeek, Format
from headrace.ops.combining.nested import DEFAULT_CYCLE_LENGTH, Expansion, OneError
from headrace.sources.arrays import TensorSlices
from headrace.storage.paths import describe_files


class FileNames(TensorSlices):
    operator = "list_files"

    def __init__(self, paths: list[str]) -> None:
        super().__init__(object_array(paths))
        self.paths = paths

    def arguments(self) -> str:
        return describe_files(self.paths)


def first_paths(names: Node) -> Iterator[str]:
    """The paths with which a dataset begins, before any shuffle, and so in every epoch."""
    if isinstance(names, FileNames):
        return iter(names.paths)
    rows = (block.elements()[0] for block in names.peek() if not block.errors)
    return (checks.path("each of filenames", row) for row in rows)


class ReadFiles(Expansion):
    """The rows of each file that the input names: one file after another, or, with
    `parallel_reads`, one row from each of that many files in turn.
    """

    def __init__(self, names: Node, format: Format, parallel_reads: int | None) -> None:
        cycle = DEFAULT_CYCLE_LENGTH if parallel_reads == checks.AUTOTUNE else parallel_reads or 1
        super().__init__(names, cycle, 1, None if cycle == 1 else parallel_reads)
        self.format, self.operator = format, format.operator
        self.may_fail, self.spec_is_known = True, format.spec_is_known

    def arguments(self) -> str:
        reads = f"num_parallel_reads={self.cycle_length}" if self.cycle_length > 1 else ""
        return ", ".join(filter(None, [self.format.arguments(), reads]))

    def spec(self) -> Any:
        return self.format.spec()

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        if row.errors:
            return OneError(context, row.errors[0])
        return self.format.stream(context, checks.path("each of filenames", row.elements()[0]))

    def with_random_access(self) -> Node:
        names = self.source
        while names.operator == "shuffle":  # The order of the files does not matter here.
            names = names.source
        if self.format.indexable and isinstance(names, FileNames):
            return IndexedFiles(self, names)
        return self


class IndexedFiles(Node):
    """A reader's rows by position, one file after another. Making it indexes the files."""

    def __init__(self, reader: ReadFiles, names: FileNames) -> None:
        super().__init__()
        self._reader, self._names = reader, names
        self.operator, self.name, self.options = reader.operator, reader.name, reader.options
        try:
            self.files = list(map(reader.format.index, names.paths))
        except CannotSeek as reason:
            raise ValueError(f"global_shuffle must seek, but {reason}, or use shuffle") from None
        # The error is a row too, but `take`, `shard` or `split` may never reach that row.
        if damage := [file.damage for file in self.files if file.damage]:
            warn(f"global_shuffle leaves out the ends of {len(damage)} of its files: {damage[0]}")
        self.may_fail = True
        self._set_cardinality(sum(file.rows for file in self.files))

    def arguments(self) -> str:
        return f"by position: {self._names.arguments()}, {self._reader.arguments()}"

    def spec(self) -> Any:
        return self._reader.spec()

    def index(self, context: Context) -> Indexed:
        return self._reader.format.open_rows(context, self.files)
