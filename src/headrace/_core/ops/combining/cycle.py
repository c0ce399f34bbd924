"""The cursor behind flat_map, interleave and the file readers."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.ops.combining.peekable import Peekable, serve
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, close_all, input_changed
from headrace._core.run.memory import Reservation
from headrace._core.run.read_ahead import ReadAhead
from headrace._core.run.snapshot import Snapshot

_FREE_INPUTS = 16  # So that the default cycle_length works under any budget.
_BYTES_PER_OPEN_INPUT = 64 << 10  # A guess: what matters is that opening without end fails.


class _Slot(Peekable):
    def __init__(self, cursor: Cursor, before: Snapshot) -> None:
        super().__init__(cursor)
        self.before = before  # The input's snapshot before the element that this came from.


class CycleCursor(Cursor):
    """Takes turns among open cursors, as tf.data's interleave does.

    A slot is found empty only when it is asked for a row. The turn then passes, and the slot gets
    the next input element when its turn comes again.
    """

    def __init__(
        self,
        context: Context,
        source: Cursor,
        open_inner: Callable[[Context, Block, int], Cursor],
        lengths: tuple[int, int],
        workers: int,
        reservation: Reservation,
    ) -> None:
        super().__init__(context, source)
        self._source, self._open_inner, self._reservation = source, open_inner, reservation
        self._cycle_length, self._block_length = lengths[0], min(lengths[1], 2**62)
        self._pool = context.pool("interleave", workers) if workers else None
        divided = context.one_of(self._cycle_length)
        self._inner_context = divided._replace(stop=self._pool.stop) if self._pool else divided
        self._slots: list[_Slot | None] = []
        self._turn = self._used = 0  # Whose turn it is, and the rows taken in that turn.
        self._upcoming: deque[_Slot] = deque()  # Opened early, for the pool to start on.
        self._most_rows, self._row_bytes = 64, 0
        # Restored inputs wait for the consumer's first call, and so get its context variables.
        self._unstarted: deque[ReadAhead] = deque()

    def _start_reading(self) -> None:
        while self._unstarted:
            self._unstarted.popleft().start()

    def _open(self, resume_at: Any = None) -> _Slot | None:
        before = self._source.snapshot()
        row = self._source.next(1)
        if row is None:
            return None
        pool = self._pool
        context = self._inner_context
        if self._cycle_length > _FREE_INPUTS:
            self._row_bytes = row.nbytes  # An open input may keep the element that it came from.
        cursor = self._open_inner(context, row, before.position)
        if pool:
            cursor = ReadAhead(context, cursor, pool)
        try:
            if resume_at:
                cursor.restore(resume_at)
        except BaseException:
            cursor.close()
            raise
        if isinstance(cursor, ReadAhead):
            self._unstarted.append(cursor)
            if not resume_at:
                self._start_reading()
        return _Slot(cursor, before)

    def _next_input(self) -> _Slot | None:
        ahead = self._pool.size if self._pool else 0
        while len(self._upcoming) <= ahead and (slot := self._open()):
            self._upcoming.append(slot)
        return self._upcoming.popleft() if self._upcoming else None

    def _current(self) -> _Slot | None:
        """The slot whose turn it is, filled if need be; None at the end."""
        slots = self._slots
        while True:
            if self._turn == len(slots):
                slots.append(None)
                if len(slots) > _FREE_INPUTS:
                    self._reservation.resize(len(slots) * (_BYTES_PER_OPEN_INPUT + self._row_bytes))
            slot = slots[self._turn] = slots[self._turn] or self._next_input()
            if slot:
                return slot
            del slots[self._turn]
            self._cycle_length = len(slots)  # The input has ended, so the cycle only shrinks.
            if not slots:
                return None
            self._turn %= len(slots)

    def _produce(self, wanted: int) -> Block | None:
        self._start_reading()
        slot = self._current()
        if slot is None:
            return None
        if self._cycle_length == 1 and slot.waiting is None:
            block = slot.cursor.next(wanted)
            if block is None:
                self._retire(slot)
            return block or Block.of([])
        choices = self._plan(min(wanted, self._most_rows, self.context.block_rows))
        block = serve(self._slots, choices, self._inner_context.block_bytes)  # type: ignore[arg-type]
        turns, self._used = divmod(self._used + block.rows, self._block_length)
        self._turn = (self._turn + turns) % self._cycle_length
        # Plans that are cut short by small inputs waste work, so their length follows suit.
        self._most_rows = max(64, 2 * block.rows, self._most_rows * (block.rows == len(choices)))
        if block.rows < len(choices) and (slot := self._slots[self._turn]) and slot.is_exhausted:
            self._retire(slot)
        return block

    def _plan(self, rows: int) -> Any:
        """The slots of the next `rows` rows, up to the first slot that has yet to be filled."""
        slots, turn = self._slots, self._turn
        turns = min(self._cycle_length, (self._used + rows - 1) // self._block_length + 1)
        for ahead in range(1, turns):
            number = (turn + ahead) % self._cycle_length
            if number == len(slots) or slots[number] is None:
                rows = ahead * self._block_length - self._used
                break
        steps = np.arange(self._used, self._used + rows) // self._block_length
        return (steps + turn) % min(self._cycle_length, 2**62)

    def _retire(self, slot: _Slot) -> None:
        slot.cursor.close()
        self._slots[self._turn] = None
        self._turn, self._used = (self._turn + 1) % self._cycle_length, 0

    def _skip(self, rows: int) -> int:
        self._start_reading()
        slot = self._slots[0] if self._cycle_length == 1 and self._slots else None
        return slot.cursor.skip(rows) if slot and slot.waiting is None else 0

    def _bookmark(self) -> Any:
        unread = self._upcoming[0].before if self._upcoming else self._source.snapshot()
        oldest, slots = unread, []
        for slot in self._slots:
            slots.append(slot and (slot.before.position, slot.snapshot()))
            if slot and slot.before.position < oldest.position:
                oldest = slot.before
        return oldest, unread.position, self._turn, self._used, tuple(slots)

    def _resume(self, bookmark: Any) -> None:
        oldest, read, self._turn, self._used, saved = bookmark
        self._source.restore(oldest)
        self._slots = [None] * len(saved)
        was_open = [(*slot, number) for number, slot in enumerate(saved) if slot]
        for position, place, number in sorted(was_open):
            self._source.skip_to(position)
            self._slots[number] = self._open(place)
            if self._slots[number] is None:
                raise input_changed(position, position + 1)
        self._source.skip_to(read)

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._reservation.resize(0)
        close_all(
            [self._source, *(slot.cursor for slot in (*self._slots, *self._upcoming) if slot)]
        )
