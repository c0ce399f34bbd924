"""Taking rows from several cursors in a given order, a block at a time."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from headrace._core.data.block import Block, concat, merge
from headrace._core.data.elements import Indices
from headrace._core.run.cursor import Cursor
from headrace._core.run.snapshot import START, Snapshot


class Peekable:
    """A cursor whose rows can be looked at before they are taken."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.waiting: Block | None = None
        self._before_waiting = START
        self._has_ended = False

    @property
    def is_exhausted(self) -> bool:
        return self._has_ended and self.waiting is None

    def fetch(self, rows: int, max_bytes: float = math.inf) -> int:
        """Have `rows` rows waiting, unless there are fewer or they take more than `max_bytes`.

        Returns how many of them are.
        """
        if self.waiting is None:
            self._before_waiting = self.cursor.snapshot()
            self.waiting = self.cursor.next(rows)
            if self.waiting is None:
                self._has_ended = True
                return 0
        if self.waiting.rows >= rows:
            return rows
        parts, size, found = [self.waiting], 0, self.waiting.rows
        while found < rows and (size := size + parts[-1].nbytes) < max_bytes:
            block = self.cursor.next(rows - found)
            if block is None:
                self._has_ended = True
                break
            parts.append(block)
            found += block.rows
        self.waiting = concat(parts)
        return min(rows, found)

    def take(self, rows: int) -> Block:
        block, self.waiting = self.waiting, None
        assert block is not None
        if rows == block.rows:
            return block
        self.waiting = block.slice(rows, block.rows)
        return block.slice(0, rows)

    def snapshot(self) -> Snapshot:
        if self.waiting is None:
            return self.cursor.snapshot()
        return self._before_waiting.at(self.cursor.position - self.waiting.rows)


def serve(
    sources: Sequence[Peekable] | Mapping[int, Peekable],
    choices: Indices,
    max_bytes: float = math.inf,
) -> Block:
    """A row from each chosen source in turn, up to the first choice whose source has no more.

    That source either `is_exhausted`, or has given its `max_bytes`.
    """
    served, tally = len(choices), _tally(choices)
    for number, count in tally:
        found = sources[number].fetch(count, max_bytes)
        if found < count:
            served = min(served, int((choices == number).nonzero()[0][found]))
    if not served:
        return Block.of([])
    if served < len(choices):
        choices = choices[:served]
        tally = _tally(choices)
    return merge([sources[number].take(count) for number, count in tally], choices)


def _tally(choices: Indices) -> list[tuple[int, int]]:
    if len(choices) == 1:
        return [(int(choices[0]), 1)]
    counts = np.bincount(choices)
    numbers = counts.nonzero()[0]
    return list(zip(numbers.tolist(), counts[numbers].tolist(), strict=True))
