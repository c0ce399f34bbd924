"""The records of a split in TFDS's order: 16 from each of 16 files in turn."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.formats.nodes import FileNames, FilesInAnyOrder, ReadFiles
from headrace._core.formats.origins import traced_stream
from headrace._core.formats.reader import Reader, unshuffled
from headrace._core.ops.combining.nested import Schedule
from headrace._core.plan.facts import MAX_POSITION, Cost, Facts
from headrace._core.plan.node import Node, NotByPosition, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Following, Indexed, Selection
from headrace._core.run.opening import open_cursor
from headrace._core.state.fingerprint import digest
from headrace._core.storage.paths import base_name, describe_files
from headrace.folders.nodes import FileNumbers
from headrace.tfds.splits import FileSlice, even_parts

CYCLE_LENGTH = BLOCK_LENGTH = 16


def slice_numbers(slices: Sequence[FileSlice]) -> Node:
    files = describe_files([file_slice.path for file_slice in slices])
    listing = digest(f"{files} {[(each.start, each.stop) for each in slices]}")
    return FileNumbers("tfds.load", np.arange(len(slices)), listing, [p.path for p in slices])


def _miscounted(file: FileSlice, found: object) -> str:
    return (
        f"{file.path} has {found} records, but dataset_info.json lists {file.file_rows}; copy "
        "the folder again, or prepare it again"
    )


@frozen
class ReadShards(Reader):
    """Its input gives the number of each slice once."""

    slices: list[FileSlice]
    cycle_length: int
    block_length: int
    gives_ids: bool  # Rows are then (record, TFDS's id of it).

    position_cost = Cost.INDEX

    @property
    def schedule(self) -> Schedule:
        is_mixed = min(self.cycle_length, len(self.slices)) > 1
        return Schedule(self.cycle_length, self.block_length) if is_mixed else Schedule()

    def declare(self, facts: Facts) -> Facts:
        return facts.sized(sum(file_slice.rows for file_slice in self.slices)).fallible()

    def arguments(self) -> str:
        blocks = f", block_length={self.block_length}" * (self.block_length != BLOCK_LENGTH)
        return f"cycle_length={self.cycle_length}{blocks}"

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        file_slice = self.slices[row.elements()[0]]
        records = traced_stream(self.format, context, file_slice.path)
        return _FileSliceCursor(context, records, file_slice, self.gives_ids)

    def hands(self, total: int, *, scattered: bool) -> Callable[[int], Node]:
        return functools.partial(self._hand, even_parts(self.slices, total))

    def _hand(self, parts: Sequence[list[FileSlice]], number: int) -> Node:
        return self.over([self.in_its_order(slice_numbers(parts[number]))], slices=parts[number])

    def indexed_form(self, *, any_order: bool, quickly: bool) -> Node:
        by_path = {file_slice.path: file_slice for file_slice in self.slices}
        reader = ReadFiles(FileNames(list(by_path)), self.format, None)
        records = reader.indexed_form(any_order=True, quickly=quickly)
        assert isinstance(records, FilesInAnyOrder)
        for file in records.files:
            if file.rows != by_path[file.path].file_rows:
                raise NotByPosition(_miscounted(by_path[file.path], file.rows))
        source, cycle = (
            (unshuffled(self.source), 1) if any_order else (self.source, self.cycle_length)
        )
        fields = source, self.format, self.slices, cycle, self.block_length, self.gives_ids, records
        return IndexedShards(*fields, name=self.name, identity=self.identity)


def _with_ids(block: Block, ids: list[str]) -> Block:
    return Block.of(list(zip(block.elements(), ids, strict=True)), block.errors, block.origins)


class _Identified(Selection):
    """The records of whole files, each with its id. `first_of` has each file's first position."""

    def __init__(self, records: Indexed, first_of: dict[str, int]) -> None:
        super().__init__(records, records.length, np.asarray)
        self._names, self._firsts = list(map(base_name, first_of)), np.array([*first_of.values()])

    def pieces(self, positions: Indices) -> Iterator[Block]:
        files = np.searchsorted(self._firsts, positions, "right") - 1
        places = zip(files.tolist(), (positions - self._firsts[files]).tolist(), strict=True)
        ids = (f"{self._names[file]}__{number}" for file, number in places)
        for block in super().pieces(positions):
            yield _with_ids(block, list(itertools.islice(ids, block.rows)))


class _FileSliceCursor(Following):
    """A wrong count is raised, not delivered as a row: the length has been promised."""

    def __init__(
        self, context: Context, source: Cursor, file_slice: FileSlice, gives_ids: bool
    ) -> None:
        super().__init__(context, source)
        self._file_slice, self._gives_ids = file_slice, gives_ids

    def _rows_left(self) -> int:
        if self.source.position < self._file_slice.start:
            self.source.skip(self._file_slice.start - self.source.position)
        return self._file_slice.stop - self.source.position

    def _produce(self, wanted: int) -> Block | None:
        file_slice = self._file_slice
        if left := self._rows_left():
            if block := self.source.next(min(wanted, left)):
                if not self._gives_ids:
                    return block
                name, stop = base_name(file_slice.path), self.source.position
                return _with_ids(block, [f"{name}__{n}" for n in range(stop - block.rows, stop)])
            raise DataError(_miscounted(file_slice, f"at most {self.source.position} whole"))
        if file_slice.stop == file_slice.file_rows and self.source.next(1):
            raise DataError(_miscounted(file_slice, f"more than {file_slice.stop}"))
        return None

    def _skip(self, rows: int) -> int:
        return self.source.skip(min(rows, self._rows_left()))


@frozen
class IndexedShards(ReadShards):
    """The same rows by position."""

    records: FilesInAnyOrder

    position_cost = Cost.FREE
    needs_whole_input = True  # So partitions get ranges of its positions.

    def index(self, context: Context) -> Indexed:
        first_of, rows = {}, 0
        for file in self.records.files:
            first_of[file.path], rows = rows, rows + file.rows
        with contextlib.closing(open_cursor(self.source, context)) as cursor:
            numbers = cursor.read(MAX_POSITION)
        slices = [self.slices[number] for number in (numbers.elements() if numbers else ())]
        runs = [
            (first_of[file_slice.path] + file_slice.start, file_slice.rows) for file_slice in slices
        ]
        order = _Interleaved(runs, self.cycle_length, self.block_length)
        records = self.records.index(context)
        rows_of_files = _Identified(records, first_of) if self.gives_ids else records
        return Selection(rows_of_files, self.length, order.locate)


class _Interleaved:
    """Where `interleave` finds each position, among runs that are given as (first, length).

    A round takes a block from every slot. A short block, even an empty one, ends its run, and the
    slot's next run starts in the next round. Equal rounds are stored once, as a stretch.
    """

    def __init__(self, runs: list[tuple[int, int]], cycle_length: int, block: int) -> None:
        waiting, self._block = runs[::-1], block
        at, left = np.zeros((2, cycle_length), np.int64)
        is_open = np.zeros(cycle_length, bool)
        firsts, origins, widths = [0], [], []
        while waiting or is_open.any():
            for slot in np.flatnonzero(~is_open)[: len(waiting)]:
                (at[slot], left[slot]), is_open[slot] = waiting.pop(), True
            width = np.minimum(left, block)
            taken = width * max(1, left[is_open].min() // block)
            firsts.append(firsts[-1] + taken.sum())
            origins.append(at)
            widths.append(width)
            at, left, is_open = at + taken, left - taken, width == block
        self._firsts, self._ends = np.array(firsts), np.cumsum(widths, axis=-1)
        self._origins = np.array(origins) - (self._ends - np.array(widths))

    def locate(self, positions: Indices) -> Indices:
        stretches = np.searchsorted(self._firsts, positions, "right") - 1
        ends = self._ends[stretches]
        rounds, within = np.divmod(positions - self._firsts[stretches], ends[:, -1])
        slots = (ends <= within[:, None]).sum(axis=1)
        return np.asarray(self._origins[stretches, slots] + rounds * self._block + within)
