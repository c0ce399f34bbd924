"""The order of a sliding shuffle buffer, computed without moving any row.

A buffer of `size` slots starts with input rows 0 to size - 1. Step t draws a slot from the key
and t alone, delivers the row in it, and puts input row size + t there. When the input ends, the
slots are delivered in the order of a permutation.
"""

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Indices
from headrace._core.data.errors import MemoryBudgetError
from headrace._core.plan.random import Permutation, derive
from headrace._core.run.memory import Reservation
from headrace._core.run.threads import Stop

_RECENT_STEPS = 1 << 20
_MOST_LISTED_STEPS = 1 << 25
_CHUNK_STEPS = 1 << 16
_FEWEST_STEPS = 1 << 12
_MOST_SLOTS_AT_ONCE = 1 << 20
_STEPS_PER_SLOT_TO_REBUILD = 32  # Rebuilding scans about ln(size) steps for each slot.


def slots_at(key: int, size: int, first_step: int, count: int) -> Indices:
    return _native.draws(key, first_step, count, size)


def buffered_positions(key: int, size: int, steps: int, stop: Stop) -> Indices:
    """The input position of the row in each slot, after `steps` steps."""
    if size <= _MOST_SLOTS_AT_ONCE or not 0 <= steps < 2**63 - size:
        return _native.buffered_positions(key, size, steps)
    # The kernel's backward scan, in pieces, so that Ctrl-C is noticed.
    held, unseen, left = np.empty(size, np.int64), np.empty(size, bool), size
    for start in range(0, size, _CHUNK_STEPS):
        stop.check()
        end = min(size, start + _CHUNK_STEPS)
        held[start:end], unseen[start:end] = np.arange(start, end), True
    while steps and left:
        stop.check()
        count = min(steps, _CHUNK_STEPS)
        steps -= count
        slots = slots_at(key, size, steps, count)
        hits = np.flatnonzero(unseen.take(slots))
        slots, rows = slots[hits], hits + (size + steps)
        np.maximum.at(held, slots, rows)
        unseen[slots] = False
        left -= int(np.count_nonzero(held[slots] == rows))
    return held


def drain_order(key: int, size: int) -> Permutation:
    return Permutation(derive(key, *b"drain"), size)


class SlidingOrder:
    """Maps output positions to input positions, for an input longer than the buffer.

    It is fast for positions that mostly rise, and right for any.
    """

    def __init__(
        self, key: int, size: int, length: int | None, reservation: Reservation, stop: Stop
    ) -> None:
        self._key, self._size, self._reservation, self._stop = key, size, reservation, stop
        self._steps = 2**62 if length is None else length - size
        self._drain = drain_order(key, size)
        # The input position in each slot after `_step` steps. Zero stands for the slot's first
        # row, so that the pages of a large table stay untouched until they are used.
        self._table: Indices | None = None
        self._step = 0
        # A ring of what the steps from `_recent_from` to `_step` delivered.
        affordable = max(2 * _CHUNK_STEPS, reservation.spare // 128)
        self._recent = np.empty(min(self._steps, _RECENT_STEPS, affordable), np.int64)
        self._recent_from = 0
        self._scanned = 0  # Draws spent on steps outside the ring.

    def __call__(self, positions: Indices) -> Indices:
        if len(positions) > _CHUNK_STEPS:
            starts = range(0, len(positions), _CHUNK_STEPS)
            return np.concatenate([self(positions[at : at + _CHUNK_STEPS]) for at in starts])
        sliding = positions < self._steps
        if sliding.all():
            return self._evicted(positions)
        result = np.empty_like(positions)
        if sliding.any():
            result[sliding] = self._evicted(positions[sliding])
        slots = self._drain(positions[~sliding] - self._steps)
        held = self._advance(self._steps, self._steps)[slots]
        result[~sliding] = np.where(held == 0, slots, held)
        return result

    def _evicted(self, steps: Indices) -> Indices:
        if len(self._recent) < self._steps <= min(_MOST_LISTED_STEPS, self._scanned):
            self._list_every_step()
        first, stop = int(steps.min()), int(steps.max()) + 1
        # Scanning back from each step costs about `size` draws, which suits scattered steps.
        if stop > self._step and stop - max(first, self._step) <= len(steps) * (self._size + 64):
            self._advance(first, min(self._steps, max(stop, self._step + _FEWEST_STEPS)))
        result = np.take(self._recent, steps % len(self._recent))
        if first < self._recent_from or stop > self._step:
            unknown = (steps < self._recent_from) | (steps >= self._step)
            result[unknown] = self._scan(steps[unknown])
        return result

    def _scan(self, steps: Indices) -> Indices:
        self._scanned += len(steps) * self._size
        # In pieces, so that Ctrl-C is noticed.
        pieces = np.array_split(steps, min(len(steps), len(steps) * self._size // 10**8 + 1))
        found = []
        for piece in pieces:
            self._stop.check()
            found.append(_native.evicted_positions(self._key, self._size, piece))
        return np.concatenate(found)

    def _list_every_step(self) -> None:
        """Scanning has cost as much as running all steps, so keep them all, if there is room."""
        self._scanned = 0
        try:
            self._reservation.resize(8 * (self._size + self._steps))
        except MemoryBudgetError:
            return
        self._table, self._recent = np.zeros(self._size, np.int64), np.empty(self._steps, np.int64)
        self._step = self._recent_from = 0
        self._advance(0, self._steps)

    def _advance(self, first: int, stop: int) -> Indices:
        """Run the steps up to `stop`, remembering those from `first` on, and return the table."""
        if self._table is None:
            self._reservation.resize(8 * self._size)
            self._table = np.zeros(self._size, np.int64)
        if first - self._step > _STEPS_PER_SLOT_TO_REBUILD * self._size + _CHUNK_STEPS:
            self._table = buffered_positions(self._key, self._size, first, self._stop)
            self._step = self._recent_from = first
        while self._step < stop:
            self._stop.check()
            steps = np.arange(self._step, min(stop, self._step + _CHUNK_STEPS))
            slots = slots_at(self._key, self._size, self._step, len(steps))
            rows = steps + self._size
            _native.exchange([self._table], [rows], slots)
            self._recent[steps % len(self._recent)] = np.where(rows == 0, slots, rows)
            self._step += len(steps)
        self._recent_from = max(self._recent_from, self._step - len(self._recent))
        return self._table
