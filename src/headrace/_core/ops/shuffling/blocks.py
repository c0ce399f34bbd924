"""block_shuffle: nearly the mixing of a full shuffle, from long runs of neighbouring rows."""

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.plan.random import Permutation, Seed, derive
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Computed, Indexed, Selection, gather_among
from headrace._core.run.memory import Reservation
from headrace._core.run.opening import open_indexed
from headrace._core.run.pieces import piece_reader

_READ_BYTES = 64 << 20  # Enough for many requests to an object store at once.
_LISTED_ROWS = 1 << 16
_HELD_WINDOWS = 2  # A later shuffle or batch reaches across the end of a window.


@frozen
class BlockShuffle(Operator):
    """It cannot run on a stream, so its input has an `index`."""

    block_size: int
    window_blocks: int
    seed: Seed

    operator = "block_shuffle"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        return facts.ordered_by(self.seed)._replace(position_cost=Cost.FREE)

    def arguments(self) -> str:
        return f"{self.block_size}, {self.window_blocks}, {self.seed}"

    def index(self, context: Context) -> Indexed:
        source = open_indexed(self.source, context)
        if not self.length:
            return source
        key = derive(context.key(self.seed), *b"blocks")
        order = BlockOrder(key, self.length, self.block_size, self.window_blocks)
        # Rows that cannot fail are computed or in memory, so nothing is gained by holding them.
        if context.peeking or not self.source.facts.may_fail:
            return Selection(source, self.length, order.locate)
        return _Windows(context, source, order)


class BlockOrder:
    """Whole blocks are permuted, the short last one is put in among them, and then the rows of
    each window are permuted. The order is a stored format.
    """

    def __init__(self, key: int, length: int, block_size: int, window_blocks: int) -> None:
        self._key, self._length, self._size = key, length, min(block_size, length)
        self._whole, self._rest = divmod(length, self._size)
        self._window = min(window_blocks, self._whole + 1) * self._size
        self._blocks = Permutation(derive(key, 0), self._whole)
        slot = derive(key, 1) % (self._whole + 1) if self._rest else self._whole
        self._short = range(slot * self._size, slot * self._size + self._rest)
        self._missing = -self._rest % self._size  # From the short block.
        self._latest: tuple[int, Permutation] | None = None

    def _start(self, window: int) -> int:
        start = window * self._window
        return min(start - self._missing * (start > self._short.start), self._length)

    def span(self, window: int) -> range:
        """A window's positions, both in the result and among the permuted blocks."""
        return range(self._start(window), self._start(window + 1))

    def windows(self, positions: Indices) -> Indices:
        return (positions + self._missing * (positions >= self._short.stop)) // self._window

    def within(self, window: int, positions: Indices) -> Indices:
        """Which of its window's rows comes at each position."""
        span = self.span(window)
        latest = self._latest
        if latest is None or latest[0] != window:
            latest = self._latest = window, Permutation(derive(self._key, 2, window), len(span))
        return latest[1](positions - span.start)

    def rows(self, places: Indices) -> Indices:
        """The input's rows at places among the permuted blocks."""
        start, stop = self._short.start, self._short.stop
        slots, offsets = np.divmod(places - self._rest * (places >= stop), self._size)
        rows = self._blocks(np.minimum(slots, self._whole - 1)) * self._size + offsets
        is_short = (places >= start) & (places < stop)
        return np.where(is_short, self._whole * self._size + places - start, rows)

    def locate(self, positions: Indices) -> Indices:
        windows, places = self.windows(positions), np.empty_like(positions)
        by_window = np.argsort(windows, kind="stable")
        for chosen in np.split(by_window, np.flatnonzero(np.diff(windows[by_window])) + 1):
            window = int(windows[chosen[0]])
            places[chosen] = self.span(window).start + self.within(window, positions[chosen])
        return self.rows(places)


class _Windows(Indexed):
    """Reads a window whole when its first row is wanted, so that each block is read once."""

    def __init__(self, context: Context, source: Indexed, order: BlockOrder) -> None:
        self._context, self._source, self._order = context, source, order
        self.length = source.length
        self._sizer = context.sizer(max_bytes=_READ_BYTES)
        self._held: dict[int, tuple[Block, Reservation]] = {}

    def gather(self, positions: Indices) -> Block:
        return gather_among(self._order.windows(positions), positions, self._window)

    def _window(self, window: int) -> Indexed:
        rows = (self._held.get(window) or self._load(window))[0]
        return Computed(None, lambda at: rows.take(self._order.within(window, at)))

    def _load(self, window: int) -> tuple[Block, Reservation]:
        if len(self._held) == _HELD_WINDOWS:
            self._held.pop(next(iter(self._held)))[1].resize(0)
        span = self._order.span(window)
        remedy = "use a smaller block_size or window_blocks"
        reservation = self._context.reserve("a window of block_shuffle", remedy)
        rows = Accumulator(reservation, len(span))

        for first in span[::_LISTED_ROWS]:
            self._context.stop.check()
            wanted = self._order.rows(np.arange(first, min(first + _LISTED_ROWS, span.stop)))
            rows.fill(rows.rows + len(wanted), piece_reader(self._source, wanted), self._sizer)
        block = rows.join()
        reservation.resize(block.nbytes)
        self._held[window] = block, reservation
        return block, reservation

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1][1].resize(0)
        self._source.close()
