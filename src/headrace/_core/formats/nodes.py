"""The nodes that read files, whatever their format."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any

from headrace._core.data.block import Block
from headrace._core.data.elements import Array, Indices, object_array
from headrace._core.data.spec import TensorSpec
from headrace._core.formats.file_order import FileOrder
from headrace._core.formats.hands import deal
from headrace._core.formats.indexing import for_each_file, with_progress
from headrace._core.formats.origins import traced_rows, traced_stream, whole_files
from headrace._core.formats.protocol import CannotSeek, FileIndex, Indexes
from headrace._core.formats.reader import Reader, WithStorageOptions, unshuffled
from headrace._core.formats.stamped import StampedRows, note_indexed
from headrace._core.formats.units import read_hand
from headrace._core.ops.combining.nested import OneError, Schedule, cycle_size
from headrace._core.plan.facts import MAX_POSITION, Cost, Facts
from headrace._core.plan.node import Node, NotByPosition, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Computed, Cursor, Indexed, Selection
from headrace._core.run.opening import open_cursor, peek, peek_context
from headrace._core.storage.paths import describe_files, file_size, is_remote
from headrace._core.storage.urls import StorageOptions, Url, address_of, checked_path

_QUICK_SCAN_BYTES = 2 << 30  # A few seconds' reading.
_FILES_AHEAD = 2  # Remote files that are opened early, so that none is waited for.


@frozen
class FileNames(Node):
    paths: list[str]

    operator = "list_files"
    position_cost = Cost.FREE

    @cached_property
    def _column(self) -> Array:
        return object_array(list(map(address_of, self.paths)))

    def declare(self, facts: Facts) -> Facts:
        return Facts(len(self.paths))

    def arguments(self) -> str:
        return describe_files(self.paths)

    @property
    def size(self) -> int:
        return len(self.paths)

    def with_size(self, size: int) -> Node:
        return self.part(0, size)

    def part(self, start: int, stop: int) -> Node:
        return self.over(paths=self.paths[start:stop])

    def spec(self) -> Any:
        return TensorSpec((), str)

    def index(self, context: Context) -> Indexed:
        def names(positions: Indices) -> Block:
            block = Block.of_column(self._column[positions])
            block.origins = whole_files(context, [self.paths[at] for at in positions.tolist()])
            return block

        return Computed(self.length, names)


def storage_options_of(names: Node) -> StorageOptions | None:
    """A reader's own, or those of `list_files`, unless a function may have changed the paths."""
    if isinstance(names, WithStorageOptions):
        return names.storage_options
    if isinstance(names, FileNames):
        return next((path.options for path in names.paths if isinstance(path, Url)), None)
    if len(names.inputs) == 1 and not names.facts.runs_user_code:
        return storage_options_of(names.inputs[0])
    return None


def first_paths(names: Node) -> Iterator[str]:
    """The paths with which a dataset begins, before any shuffle, and so in every epoch."""
    if isinstance(names, FileNames):
        return iter(names.paths)
    rows = (block.elements()[0] for block in peek(names) if not block.errors)
    options = storage_options_of(names)
    return (checked_path("each of filenames", row, options) for row in rows)


def all_paths(names: Node, context: Context) -> list[str]:
    with contextlib.closing(open_cursor(names, context)) as cursor:
        block = cursor.read(MAX_POSITION)
    options, rows = storage_options_of(names), block.elements() if block else ()
    return [checked_path("each of filenames", row, options) for row in rows]


@frozen
class ReadFiles(Reader):
    """The rows of each file that the input names: one file after another, or, with
    `parallel_reads`, one row from each of that many files in turn.
    """

    parallel_reads: int | None

    @property
    def schedule(self) -> Schedule:
        cycle = cycle_size(self.parallel_reads or 1)
        if cycle > 1:
            return Schedule(cycle, 1, self.parallel_reads)
        return Schedule(1, 1, _FILES_AHEAD if self._lists_remote_files else None)

    @cached_property
    def _lists_remote_files(self) -> bool:
        names = unshuffled(self.source)
        return isinstance(names, FileNames) and len(names.paths) > 1 and is_remote(names.paths[0])

    def arguments(self) -> str:
        cycle = self.schedule.cycle_length
        reads = f"num_parallel_reads={cycle}" if cycle > 1 else ""
        return ", ".join(filter(None, [self.format.arguments(), reads]))

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        if row.errors:
            return OneError(context, row.errors[0])
        path = checked_path("each of filenames", row.elements()[0], self._storage_options)
        return traced_stream(self.format, context, path)

    @cached_property
    def _storage_options(self) -> StorageOptions | None:
        return storage_options_of(self.source)

    @property
    def _reads_one_list(self) -> bool:
        listing = unshuffled(self.source).facts
        varies = listing.reshuffles or listing.unseeded or listing.may_fail
        return listing.cardinality >= 0 and not varies

    @property
    def position_cost(self) -> Cost:
        return Cost.INDEX if self._reads_one_list and self.format.indexable else Cost.IMPOSSIBLE

    def hands(self, total: int, *, scattered: bool) -> Callable[[int], Node] | None:
        if not self._reads_one_list:
            return None
        hands = deal(self.format, self._listed_paths(), total, scattered=scattered)
        return partial(read_hand, self, hands)

    def _listed_paths(self) -> list[str]:
        names = unshuffled(self.source)
        return all_paths(names, peek_context(names)._replace(peeking=False))

    def indexed_form(self, *, any_order: bool, quickly: bool) -> Node:
        names, paths = unshuffled(self.source), self._listed_paths()
        try:
            files = self._indexes(list(dict.fromkeys(paths)), quickly)
        except CannotSeek as reason:
            raise NotByPosition(f"{reason}, or use shuffle") from None
        # A file's damage is its last row, which a stream would reach at another time.
        if quickly and (damage := next((f.damage for f in files.values() if f.damage), None)):
            raise NotByPosition(damage)
        listed = Indexes(files[path] for path in paths)
        if any_order and isinstance(names, FileNames):
            return FilesInAnyOrder(self, listed, name=self.name, identity=self.identity)
        fields = self.source, self.format, self.parallel_reads
        return IndexedFiles(*fields, listed, name=self.name, identity=self.identity)

    def _indexes(self, paths: list[str], quickly: bool) -> dict[str, FileIndex]:
        @cache
        def stored(path: str) -> FileIndex:
            if index := self.format.quick_index(path):
                return index
            raise NotByPosition(
                f"indexing the files of {self.title} would take long; run `headrace index` on them"
            )

        find: Callable[[str], FileIndex] = self.format.index
        if quickly and (any(map(is_remote, paths)) or _total_size(paths) > _QUICK_SCAN_BYTES):
            find = stored
            stored(paths[0])  # Most often there is none, and then the others are not asked.
        found = with_progress(for_each_file(find, paths), len(paths))
        return dict(zip(paths, found, strict=True))


def _total_size(paths: list[str]) -> int:
    return sum(file_size(path) or 0 for path in paths)


@frozen
class IndexedFiles(ReadFiles):
    """A reader's rows by position, in the very order in which it streams them."""

    files: Indexes

    position_cost = Cost.FREE
    needs_whole_input = True  # So partitions get ranges of its positions.

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).sized(int(self.files.firsts[-1]))

    def index(self, context: Context) -> Indexed:
        note_indexed(context, self.files)
        return StampedRows(self._in_streamed_order(context), self.files)

    def _in_streamed_order(self, context: Context) -> Indexed:
        files = self.files
        if unshuffled(self.source) is not self.source:
            by_path = {file.path: file for file in files}
            files = Indexes(by_path[path] for path in all_paths(self.source, context))
        rows = traced_rows(self.format, context, files)
        if self.schedule.cycle_length == 1 or not files:
            return rows
        order, firsts = FileOrder([f.rows for f in files], self.schedule.cycle_length), files.firsts

        def locate(positions: Indices) -> Indices:
            numbers, within = order.locate(positions)
            return firsts[numbers] + within

        return Selection(rows, self.length, locate)


@frozen
class FilesInAnyOrder(Node):
    """A reader's rows by position, one file after another as they were listed."""

    reader: ReadFiles
    files: Indexes

    position_cost = Cost.FREE

    @property
    def operator(self) -> str:
        return self.reader.operator

    def declare(self, facts: Facts) -> Facts:
        rows = sum(file.rows for file in self.files)
        return Facts(rows, may_fail=True, options=self.reader.options)

    def arguments(self) -> str:
        names = unshuffled(self.reader.source)
        return f"by position: {names.arguments()}, {self.reader.arguments()}"

    @property
    def size(self) -> int:
        return len(self.files)

    def with_size(self, size: int) -> Node:
        return self.part(0, size)

    def part(self, start: int, stop: int) -> Node:
        files = Indexes(self.files[start:stop])
        names = FileNames([file.path for file in files])
        return self.over(reader=self.reader.over([names]), files=files)

    def spec(self) -> Any:
        return self.reader.spec()

    def index(self, context: Context) -> Indexed:
        note_indexed(context, self.files)
        return traced_rows(self.reader.format, context, self.files)
