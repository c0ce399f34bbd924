"""Where a reader finds each position, when it takes rows from several files in turn."""

import functools
import heapq
from collections.abc import Sequence

import numpy as np

from headrace._core.data.elements import Indices


class FileOrder:
    """The order of `CycleCursor` over files of known lengths, with one row to a turn.

    A round gives every slot one turn. A file that starts in round r has its rows in the rounds from
    r on; one more round finds it empty, and the slot's next file starts in the round after that.
    """

    def __init__(self, lengths: Sequence[int], cycle_length: int) -> None:
        free = [(0, slot) for slot in range(min(cycle_length, len(lengths)))]
        placed = []
        for number, length in enumerate(lengths):
            start, slot = free[0]
            heapq.heapreplace(free, (start + length + 1, slot))
            placed.append((slot, number, start, start + length))
        _, self._files, self._starts, self._stops = np.array(sorted(placed)).reshape(-1, 4).T
        self._first_round = self._starts[np.argsort(self._files)]
        # Between two of these rounds, the same files are open.
        self._rounds = np.unique([*self._starts, *self._stops])
        begun = np.searchsorted(np.sort(self._starts), self._rounds, "right")
        self._open = begun - np.searchsorted(np.sort(self._stops), self._rounds, "right")
        self._firsts = np.cumsum([0, *(self._open[:-1] * np.diff(self._rounds))])
        self._open_files = functools.lru_cache(4096)(self._find_open_files)

    def _find_open_files(self, stretch: int) -> Indices:
        now = self._rounds[stretch]
        return self._files[(self._starts <= now) & (now < self._stops)]  # type: ignore[no-any-return]

    def locate(self, positions: Indices) -> tuple[Indices, Indices]:
        """The number of each position's file, and of its row in that file."""
        stretches = np.searchsorted(self._firsts, positions, "right") - 1
        rounds, turns = np.divmod(positions - self._firsts[stretches], self._open[stretches])
        files = np.empty_like(positions)
        for stretch in np.unique(stretches).tolist():
            chosen = stretches == stretch
            files[chosen] = self._open_files(stretch)[turns[chosen]]
        return files, self._rounds[stretches] + rounds - self._first_round[files]
