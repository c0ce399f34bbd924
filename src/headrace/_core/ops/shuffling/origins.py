"""Which input row a sliding shuffle delivered, worked out from its hash; see `run.origins`."""

import numpy as np

from headrace._core.ops.shuffling.order import drain_order, slots_at
from headrace._core.plan.random import Permutation

_MOST_SCANNED_AT_ONCE = 1 << 16


class Unshuffle:
    """Unlike `SlidingOrder` it keeps no table, so each answer takes about `size` draws."""

    def __init__(self, key: int, size: int, length: int | None = None) -> None:
        self._key, self._size = key, size
        self.length = length  # Of the input. A cursor sets it before it empties its buffer.
        self._drain: Permutation | None = None

    def __call__(self, position: int) -> int:
        key, size, length, step = self._key, self._size, self.length, position
        if length is None or position < length - size:
            slot = int(slots_at(key, size, step, 1)[0])
        else:
            size = min(size, length)
            step = length - size
            if self._drain is None:
                self._drain = drain_order(key, size)
            slot = int(self._drain(np.array([position - step]))[0])
        while step:  # Back to the step that last filled this slot.
            count = min(step, size + 64, _MOST_SCANNED_AT_ONCE)
            step -= count
            if len(hits := np.flatnonzero(slots_at(key, size, step, count) == slot)):
                return size + step + int(hits[-1])
        return slot
