"""shuffle, which has one order whether it moves positions or rows, and global_shuffle."""

from collections import deque
from typing import Any

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.block import Block, align
from headrace._core.data.columns import Column
from headrace._core.data.elements import Indices
from headrace._core.data.origins import Slots
from headrace._core.ops.shuffling import order as shuffle_order
from headrace._core.plan.facts import MAX_POSITION, Cost, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.plan.random import Permutation, Seed, derive
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import (
    Cursor,
    Gather,
    Indexed,
    OneInput,
    Selection,
    input_changed,
    replaying,
)
from headrace._core.run.memory import Reservation
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.picking import Gaps
from headrace._core.run.snapshot import START, Snapshot

_FEWEST_FIELDS, _CACHED_BYTES = 8, 2 << 20


@frozen
class Shuffle(Operator):
    buffer_size: int
    seed: Seed

    operator = "shuffle"
    position_cost = Cost.FREE
    selects_rows = True

    def declare(self, facts: Facts) -> Facts:
        return facts.ordered_by(self.seed)

    def input_rows(self, rows: int) -> int:
        return rows + self.buffer_size

    def arguments(self) -> str:
        return f"{self.buffer_size}, {self.seed}"

    def reserve(self, context: Context) -> Reservation:
        remedy = "use a smaller buffer_size"
        if self.source.facts.endless:
            remedy = "its input is endless, so shuffle before repeat, or use a smaller buffer_size"
        return context.reserve(f"shuffle(buffer_size={self.buffer_size})", remedy)

    def index(self, context: Context) -> Indexed:
        return self._reordered(context, open_indexed(self.source, context))

    def _reordered(self, context: Context, source: Indexed) -> Indexed:
        if context.peeking:
            return source
        key, length = context.key(self.seed), source.length
        if length is not None and length <= self.buffer_size:
            return Selection(source, length, shuffle_order.drain_order(key, length))
        reservation = self.reserve(context)
        size = min(self.buffer_size, MAX_POSITION)
        order = shuffle_order.SlidingOrder(key, size, length, reservation, context.stop)
        return Selection(source, length, order, reservation)

    def stream(self, context: Context) -> Cursor:
        if context.options.optimize and (rows := self.source.stored(context)):
            return Gather(context, self._reordered(context, rows), read_ahead=True)
        return (
            open_cursor(self.source, context) if context.peeking else _ShuffleCursor(context, self)
        )


@frozen
class GlobalShuffle(Operator):
    """A permutation of all positions. It cannot run on a stream, so its input has an `index`."""

    seed: Seed

    operator = "global_shuffle"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        # Whatever reading its input by position costs, it is paid here.
        return facts.ordered_by(self.seed)._replace(position_cost=Cost.FREE)

    def arguments(self) -> str:
        return str(self.seed)

    def index(self, context: Context) -> Indexed:
        order = Permutation(derive(context.key(self.seed), *b"global"), self.cardinality)
        return Selection(open_indexed(self.source, context), self.length, order)


def _keep_rows_together(buffer: Block) -> None:
    """Make a large buffer's columns of single numbers the fields of one array of records.

    Exchanging a row then takes a few cache lines from memory, instead of one for each column.
    """
    columns = buffer.columns
    narrow = [
        index
        for index, column in enumerate(columns)
        if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "biuf"
    ]
    if len(narrow) < _FEWEST_FIELDS or sum(columns[i].nbytes for i in narrow) < _CACHED_BYTES:
        return
    narrow.sort(key=lambda index: -columns[index].itemsize)  # So that each is aligned.
    records = np.empty(buffer.rows, np.dtype([("", columns[i].dtype) for i in narrow], align=True))
    fields = [records[name] for name in records.dtype.names or ()]
    _native.exchange(fields, [columns[index] for index in narrow], np.arange(buffer.rows))
    for index, field in zip(narrow, fields, strict=True):
        columns[index] = field


def _exchange(buffer: Block, slots: Indices, arriving: Block) -> tuple[Block, Block]:
    """Put each arriving row into its slot. Returns the buffer and the rows displaced."""
    if _native.same_arrays(buffer.columns, arriving.columns) and nest.same(
        buffer.structure, arriving.structure
    ):
        _native.exchange(buffer.columns, arriving.columns, slots)
    else:
        buffer, arriving = align([buffer, arriving])
        held_arrays, new_arrays, columns = [], [], arriving.columns
        for index, held in enumerate(buffer.columns):
            if isinstance(held, Column):
                columns[index] = held.exchange(slots, columns[index])
            else:
                held_arrays.append(held)
                new_arrays.append(columns[index])
        if held_arrays:
            _native.exchange(held_arrays, new_arrays, slots)
    if buffer.errors or arriving.errors:
        arriving.drop_frames()
        held_errors = buffer.errors if isinstance(buffer.errors, dict) else {}
        leaving_errors = {}
        for row, slot in enumerate(slots.tolist()):
            if slot in held_errors:
                leaving_errors[row] = held_errors.pop(slot)
            if row in arriving.errors:
                held_errors[slot] = arriving.errors[row]
        buffer.errors, arriving.errors = held_errors, leaving_errors
    return buffer, arriving


class _ShuffleCursor(OneInput):
    """Its bookmark is a place in the input before the oldest buffered row, and the count of rows
    read. That is enough to find every buffered row again.
    """

    def __init__(self, context: Context, node: Shuffle) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._size, self._key = node.buffer_size, context.key(node.seed)
        self._read_ahead = not node.source.facts.runs_user_code
        self._reservation = self._until_closed(node.reserve(context))
        self._sure_rows = node.source.sure_rows
        self._is_exact = node.source.facts.endless or node.source.facts.indexed
        self._sizer = context.sizer()
        self._buffer: Block | None = None
        self._drain: Permutation | None = None
        self._places = deque([START])  # Snapshots of the input, the first before every held row.
        self._reviewed_at = 0
        self._bytes_since_review = 0
        self._origins: Slots | None = None  # Of the buffer, once its rows are exchanged.

    def _produce(self, wanted: int) -> Block | None:
        if self._buffer is None:
            self._buffer = self._fill()
            if self._buffer is None:
                return None
        buffer = self._buffer
        rows = max(wanted, self._sizer.rows // wanted * wanted)
        step = self.source.position - buffer.rows
        if self._drain is None:
            arriving = self.source.next(rows if self._read_ahead else wanted)
            if arriving is not None:
                self._bytes_since_review += self._sizer.observe(arriving)
                slots = shuffle_order.slots_at(self._key, buffer.rows, step, arriving.rows)
                if self._origins is None:
                    self._origins = Slots(buffer.origins, buffer.rows)
                    _keep_rows_together(buffer)
                origins = self._origins.exchange(slots, arriving.origins)
                self._buffer, leaving = _exchange(buffer, slots, arriving)
                leaving.origins = origins
                self._review(self._buffer)
                return leaving
            self._drain = shuffle_order.drain_order(self._key, buffer.rows)
            buffer.origins = self._origins.origins if self._origins else buffer.origins
        drained = np.arange(self.position - step, min(self.position - step + rows, buffer.rows))
        return buffer.move(self._drain(drained)) if len(drained) else None

    def _fill(self) -> Block | None:
        rows = Accumulator(self._reservation, self._sure_rows(self._size))
        rows.fill(self._size, self.source.next, self._sizer)
        return self._hold(rows.join()) if rows.rows else None

    def _hold(self, buffer: Block) -> Block:
        self._reservation.resize(buffer.nbytes)
        self._bytes_since_review = 0
        return buffer

    def _review(self, buffer: Block) -> None:
        """Now and then, measure the buffer and move the bookmark up to its oldest row."""
        held = self._reservation.bytes  # Sooner when the budget is nearly used up.
        if self._bytes_since_review > max(min(held, self._reservation.spare), held // 8, 1 << 20):
            self._hold(buffer)
        read = self.source.position
        if read - self._reviewed_at >= max(2 * buffer.rows, 32):
            self._reviewed_at = read
            self._places.append(self.source.snapshot())
            oldest = self._buffered(buffer.rows, read).min()
            while len(self._places) > 1 and self._places[1].position <= oldest:
                self._places.popleft()

    def _buffered(self, size: int, read: int) -> Indices:
        return shuffle_order.buffered_positions(self._key, size, read - size, self.context.stop)

    def _bookmark(self) -> Any:
        return self._places[0], self.source.position

    def _restore(self, snapshot: Snapshot) -> None:
        position, read = snapshot.position, snapshot.position + self._size
        # A gather leaves no bookmark, but how far it has read follows from the position.
        if (
            position
            and snapshot.bookmark is None
            and self._is_exact
            and self._sure_rows(read) == read
        ):
            snapshot = Snapshot(position, position, (START, read))
        super()._restore(snapshot)

    def _resume(self, bookmark: Any) -> None:
        place, read = bookmark
        self.source.restore(place)
        self._places = deque([Snapshot(*place)])
        held = self._buffered(min(self._size, read), read)
        wanted = np.sort(held)
        self._buffer = self._hold(self._read_rows(wanted).move(np.searchsorted(wanted, held)))

    def _read_rows(self, positions: Indices) -> Block:
        """The input's rows at rising `positions`."""
        # A buffer that has grown row by row to fill the budget must fit it again.
        found, gaps = Accumulator(self._reservation, copies=1), Gaps(self.context)
        with replaying() as met:
            while found.rows < len(positions):
                block = self.source.pick(positions[found.rows :][: self._sizer.rows], gaps)
                if block is None:
                    error = input_changed(self.source.position, int(positions[-1]) + 1)
                    raise error from next(iter(met), None)
                found.add(block, self._sizer.observe(block))
        return found.join()

    def close(self) -> None:
        self._buffer = self._origins = None
        super().close()
