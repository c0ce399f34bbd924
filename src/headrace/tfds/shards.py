"""The records of a split in TFDS's order: 16 from each of 16 files in turn."""

import contextlib
import functools
from collections.abc import Callable, Sequence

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
from headrace._core.run.origins import Origin, shifted
from headrace._core.state.fingerprint import digest
from headrace._core.storage.paths import describe_files
from headrace.folders.nodes import FileNumbers
from headrace.tfds.splits import Piece, even_parts

CYCLE_LENGTH = _BLOCK_LENGTH = 16


def piece_numbers(pieces: Sequence[Piece]) -> Node:
    files = describe_files([piece.path for piece in pieces])
    listing = digest(f"{files} {[(piece.start, piece.stop) for piece in pieces]}")
    return FileNumbers("tfds.load", np.arange(len(pieces)), listing)


def _miscounted(piece: Piece, found: object) -> str:
    return (
        f"{piece.path} has {found} records, but dataset_info.json lists {piece.file_rows}; copy "
        "the folder again, or prepare it again"
    )


@frozen
class ReadShards(Reader):
    """Its input gives the number of each piece once."""

    pieces: list[Piece]
    cycle_length: int

    position_cost = Cost.INDEX

    @property
    def schedule(self) -> Schedule:
        is_mixed = min(self.cycle_length, len(self.pieces)) > 1
        return Schedule(self.cycle_length, _BLOCK_LENGTH) if is_mixed else Schedule()

    def declare(self, facts: Facts) -> Facts:
        return facts.sized(sum(piece.rows for piece in self.pieces)).fallible()

    def arguments(self) -> str:
        return f"cycle_length={self.cycle_length}"

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        piece = self.pieces[row.elements()[0]]
        return _PieceCursor(context, traced_stream(self.format, context, piece.path), piece)

    def hands(self, total: int, *, scattered: bool) -> Callable[[int], Node]:
        return functools.partial(self._hand, even_parts(self.pieces, total))

    def _hand(self, parts: Sequence[list[Piece]], number: int) -> Node:
        return self.over([self.in_its_order(piece_numbers(parts[number]))], pieces=parts[number])

    def indexed_form(self, *, any_order: bool, quickly: bool) -> Node:
        by_path = {piece.path: piece for piece in self.pieces}
        reader = ReadFiles(FileNames(list(by_path)), self.format, None)
        records = reader.indexed_form(any_order=True, quickly=quickly)
        assert isinstance(records, FilesInAnyOrder)
        for file in records.files:
            if file.rows != by_path[file.path].file_rows:
                raise NotByPosition(_miscounted(by_path[file.path], file.rows))
        source, cycle = (
            (unshuffled(self.source), 1) if any_order else (self.source, self.cycle_length)
        )
        fields = source, self.format, self.pieces, cycle, records
        return IndexedShards(*fields, name=self.name, identity=self.identity)


class _PieceCursor(Following):
    """A wrong count is raised, not delivered as a row: the length has been promised."""

    def __init__(self, context: Context, source: Cursor, piece: Piece) -> None:
        super().__init__(context, source)
        self._piece = piece

    def trace(self) -> Origin | None:
        return shifted(self.source.trace(), self._piece.start)

    def _rows_left(self) -> int:
        if self.source.position < self._piece.start:
            self.source.skip(self._piece.start - self.source.position)
        return self._piece.stop - self.source.position

    def _produce(self, wanted: int) -> Block | None:
        piece = self._piece
        if left := self._rows_left():
            if block := self.source.next(min(wanted, left)):
                return block
            raise DataError(_miscounted(piece, f"at most {self.source.position} whole"))
        if piece.stop == piece.file_rows and self.source.next(1):
            raise DataError(_miscounted(piece, f"more than {piece.stop}"))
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
        pieces = [self.pieces[number] for number in (numbers.elements() if numbers else ())]
        runs = [(first_of[piece.path] + piece.start, piece.rows) for piece in pieces]
        order = _Interleaved(runs, self.cycle_length)
        return Selection(self.records.index(context), self.length, order.locate)


class _Interleaved:
    """Where `interleave` finds each position, among runs that are given as (first, length).

    A round takes a block from every slot. A short block, even an empty one, ends its run, and the
    slot's next run starts in the next round. Equal rounds are stored once, as a stretch.
    """

    def __init__(self, runs: list[tuple[int, int]], cycle_length: int) -> None:
        waiting = runs[::-1]
        at, left = np.zeros((2, cycle_length), np.int64)
        is_open = np.zeros(cycle_length, bool)
        firsts, origins, widths = [0], [], []
        while waiting or is_open.any():
            for slot in np.flatnonzero(~is_open)[: len(waiting)]:
                (at[slot], left[slot]), is_open[slot] = waiting.pop(), True
            width = np.minimum(left, _BLOCK_LENGTH)
            taken = width * max(1, left[is_open].min() // _BLOCK_LENGTH)
            firsts.append(firsts[-1] + taken.sum())
            origins.append(at)
            widths.append(width)
            at, left, is_open = at + taken, left - taken, width == _BLOCK_LENGTH
        self._firsts, self._ends = np.array(firsts), np.cumsum(widths, axis=-1)
        self._origins = np.array(origins) - (self._ends - np.array(widths))

    def locate(self, positions: Indices) -> Indices:
        stretches = np.searchsorted(self._firsts, positions, "right") - 1
        ends = self._ends[stretches]
        rounds, within = np.divmod(positions - self._firsts[stretches], ends[:, -1])
        slots = (ends <= within[:, None]).sum(axis=1)
        return np.asarray(self._origins[stretches, slots] + rounds * _BLOCK_LENGTH + within)
