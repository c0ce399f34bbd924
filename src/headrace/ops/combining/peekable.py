"""Taking rows from several cursors in a given order, a block at a time."""

from collections.abc import Mapping, Sequence

import numpy as np

from headrace.data.block import Block, concat, merge
from headrace.data.elements import Indices
from headrace.engine.cursor import Cursor
from headrace.engine.snapshot import START, Snapshot


class Peekable:
    """A cursor whose rows can be looked at before they are taken."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.waiting: Block | None = None
        self._before_waiting = START

    def fetch(self, rows: int) -> int:
        """Have `rows` rows waiting if there are that many, and say how many of them are."""
        if self.waiting is None:
            self._before_waiting = self.cursor.snapshot()
            self.waiting = self.cursor.read(rows)
        elif self.waiting.rows < rows and (more := self.cursor.read(rows - self.waiting.rows)):
            self.waiting = concat([self.waiting, more])
        return min(rows, self.waiting.rows) if self.waiting else 0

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


def serve(sources: Sequence[Peekable] | Mapping[int, Peekable], choices: Indices) -> Block:
    """A row from each chosen source in turn, up to the first choice whose source has run out."""
    served = len(choices)
    for number, count in _tally(choices):
        found = sources[number].fetch(count)
        if found < count:
            served = min(served, int(np.flatnonzero(choices == number)[found]))
    if not served:
        return Block.of([])
    choices = choices[:served]
    return merge([sources[number].take(count) for number, count in _tally(choices)], choices)


def _tally(choices: Indices) -> list[tuple[int, int]]:
    if len(choices) == 1:
        return [(int(choices[0]), 1)]
    counts = np.bincount(choices)
    numbers = np.flatnonzero(counts)
    return list(zip(numbers.tolist(), counts[numbers].tolist(), strict=True))
