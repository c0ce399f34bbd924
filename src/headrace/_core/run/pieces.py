"""Rows by position, in pieces that stay within `Context.block_bytes` whatever the rows' sizes.

A consumer chooses how many rows to ask for from the rows that it has seen, and the next may be a
thousand times larger. So whatever makes or copies rows ends its block when that is full.
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from headrace._core.data import _native
from headrace._core.data.block import Block, concat, merge
from headrace._core.data.columns import Column
from headrace._core.data.elements import Indices
from headrace._core.data.host import host
from headrace._core.plan.facts import MAX_POSITION
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Indexed, Piecewise

_ROWS_AT_ONCE = 1 << 16
_MOST_COPYING_THREADS = 4  # One core cannot use all of the memory's bandwidth, but a few can.


def joined_up(pieces: Iterator[Block], rows: int, max_bytes: float) -> Iterator[Block]:
    """The `rows` rows of `pieces`, in as few blocks as `max_bytes` allows."""
    while rows:
        parts, size = [], 0
        while rows and size < max_bytes:
            parts.append(next(pieces))
            rows -= parts[-1].rows
            size += rows and parts[-1].nbytes
        parts = [concat(parts)]
        yield parts.pop()  # Nothing here may go on referring to rows that have a new owner.


def cut_by_size(positions: Indices, sizes: Indices, max_bytes: int) -> list[Indices]:
    """Runs of `positions`, whose rows have these sizes, each of about `max_bytes` or less."""
    starts = (np.cumsum(sizes) - sizes) // max_bytes
    return np.split(positions, np.flatnonzero(np.diff(starts)) + 1)


class OfUnknownSizes(Piecewise):
    """Rows whose sizes only reading tells. When they prove too large, it tries half as many."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._rows_at_once = max_bytes, MAX_POSITION

    @abstractmethod
    def _gather_if_small(self, positions: Indices) -> Block | None:
        """None once `_max_bytes` are read and rows are still missing."""

    def pieces(self, positions: Indices) -> Iterator[Block]:
        while len(positions):
            run = positions[: self._rows_at_once]
            ready = [self._gather_if_small(run)]
            if ready[0] is None:
                self._rows_at_once = len(run) // 2
                continue
            if len(run) == self._rows_at_once and ready[0].nbytes < self._max_bytes // 4:
                self._rows_at_once *= 2
            positions = positions[len(run) :]
            yield cast(Block, ready.pop())  # Its new owner must be the only one.


def _row_bytes(column: Any, positions: Indices) -> Any:
    """What a copy of each row takes, or one number if that is the same for all."""
    if not isinstance(column, np.ndarray):
        return column.row_bytes(positions) if isinstance(column, Column) else 0
    if column.dtype == object and column.ndim == 1 and isinstance(column[0], np.ndarray):
        return np.fromiter(map(_native.measure, column[positions]), np.int64, len(positions))
    return column.nbytes // len(column)  # Strings and other objects are shared, not copied.


def largest_row(rows: Block) -> int:
    """At least the size of a copy of any one row."""
    total = 0
    for column in rows.columns if rows.rows else ():
        if type(column) is np.ndarray and not column.dtype.hasobject:
            total += column.nbytes // rows.rows
        elif isinstance(column, np.ndarray | Column):
            starts = range(0, rows.rows, _ROWS_AT_ONCE)
            runs = (np.arange(at, min(at + _ROWS_AT_ONCE, rows.rows)) for at in starts)
            first = _row_bytes(column, next(runs))
            rest = (_row_bytes(column, run).max() for run in runs) if np.ndim(first) else ()
            total += int(max([np.max(first), *rest]))
    return total


class Table(Piecewise):
    """Copies of the rows of columns that nobody changes. `largest` is their `largest_row`."""

    def __init__(self, rows: Block, largest: int, context: Context) -> None:
        self._rows, self._max_bytes, self.length = rows, context.block_bytes, rows.rows
        self._safe_count = self._max_bytes // (largest or 1)
        # `flat_map` may open a small table for each row, and counting the cores takes longer.
        cores = host().cores if largest * rows.rows > BLOCK_BYTES else 1
        self._threads = context.threads(min(cores, _MOST_COPYING_THREADS))

    def _take(self, positions: Indices) -> Block:
        return self._rows.take(positions, self._threads)

    def pieces(self, positions: Indices) -> Iterator[Block]:
        if len(positions) <= self._safe_count:
            return iter((self._take(positions),))
        sizes = sum(_row_bytes(column, positions) for column in self._rows.columns)
        runs = cut_by_size(positions, np.broadcast_to(sizes, positions.shape), self._max_bytes)
        return map(self._take, runs)


class Supply:
    """Rows of pieces, taken in any numbers."""

    def __init__(self, pieces: Iterator[Block]) -> None:
        self._pieces = pieces
        self._block: Block | None = None

    def ready(self) -> int:
        """How many rows can be taken now. Some must be left."""
        self._block = self._block or next(self._pieces)
        return self._block.rows

    def take(self, rows: int) -> Block:
        block, self._block = self._block, None
        assert block is not None
        if rows == block.rows:
            return block
        self._block = block.slice(rows, block.rows)
        return block.slice(0, rows)


def piece_reader(source: Indexed, positions: Indices) -> Callable[[int], Block]:
    """A function that gives up to that many more of the rows at `positions`; some must be left."""
    supply, start, stop = Supply(iter(())), 0, 0

    def read(rows: int) -> Block:
        nonlocal supply, start, stop
        if start == stop:
            stop = min(start + rows, len(positions))
            supply = Supply(source.pieces(positions[start:stop]))
        block = supply.take(min(rows, supply.ready()))
        start += block.rows
        return block

    return read


def aligned_pieces(parts: Sequence[Indexed], positions: Indices) -> Iterator[list[Block]]:
    """The pieces of several sources, cut to equal lengths."""
    supplies, left = [Supply(part.pieces(positions)) for part in parts], len(positions)
    while left:
        rows = min([supply.ready() for supply in supplies])
        left -= rows
        yield [supply.take(rows) for supply in supplies]


def pieces_among(
    owners: Indices, positions: Indices, source_of: Callable[[int], Indexed], max_bytes: float
) -> Iterator[Block]:
    """Row i is row `positions[i]` of source number `owners[i]`.

    If `owners` never falls, or `max_bytes` is infinite, a source is done with before the next is
    asked for.
    """
    if owners[0] == owners[-1] and (owners == owners[0]).all():
        return source_of(int(owners[0])).pieces(positions)
    if (owners[1:] < owners[:-1]).any():
        return _mingled(owners, positions, source_of, max_bytes)
    starts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist()]
    runs = zip(owners[starts].tolist(), np.split(positions, starts[1:]), strict=True)
    pieces = itertools.chain.from_iterable(source_of(number).pieces(run) for number, run in runs)
    return joined_up(pieces, len(positions), max_bytes)


def _mingled(
    owners: Indices, positions: Indices, source_of: Callable[[int], Indexed], max_bytes: float
) -> Iterator[Block]:
    numbers = np.unique(owners).tolist()
    waiting = []  # For each source, the places of the rows that it still owes, and those rows.
    for number in numbers:
        places = np.flatnonzero(owners == number)
        pieces = source_of(number).pieces(positions[places])
        supply = Supply(joined_up(pieces, len(places), max_bytes / len(numbers)))
        supply.ready()
        waiting.append((places, supply))
    start = 0
    while waiting:
        lacking = (places[s.ready()] for places, s in waiting if s.ready() < len(places))
        stop = int(min(lacking, default=len(owners)))
        counts = [int(places.searchsorted(stop)) for places, _ in waiting]
        due = list(zip(waiting, counts, strict=True))
        waiting = [(places[n:], supply) for (places, supply), n in due if n < len(places)]
        yield merge([supply.take(n) for (_, supply), n in due if n], owners[start:stop])
        start = stop
