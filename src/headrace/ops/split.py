"""split: disjoint random parts that never change."""

import itertools
from collections.abc import Sequence

import numpy as np

from headrace.data.block import Block
from headrace.data.elements import Indices
from headrace.engine import random
from headrace.engine.context import Context
from headrace.engine.cursor import (
    MAX_POSITION,
    Cursor,
    Following,
    Indexed,
    Selection,
    report_dropped,
)
from headrace.engine.plan import UNKNOWN_CARDINALITY, Node

_MOST_LISTED_ROWS = 1 << 26  # Beyond this, a list of a part's positions is too large to keep.
_CHUNK_ROWS = 1 << 18
_RANKS_WITHOUT_LENGTH = 2**53


class Part(Node):
    """The rows whose random rank lies in one interval.

    With a known length the ranks are a permutation, so that the sizes of the parts are exact.
    """

    operator = "split"
    prefers_positions = True

    def __init__(self, source: Node, fractions: Sequence[float], number: int, seed: int) -> None:
        source.check_fit_to_split()
        super().__init__(source)
        self._description = f"{list(fractions)}[{number}], seed={seed}"
        self._key = random.derive(seed, *b"split")
        self._length = source.length if source.cardinality <= MAX_POSITION else None
        ranks = _RANKS_WITHOUT_LENGTH if self._length is None else self._length
        edges = [0.0, *itertools.accumulate(fractions)]
        self._low, self._high = (
            ranks if edge == edges[-1] else round(ranks * edge / edges[-1])
            for edge in edges[number : number + 2]
        )
        self._permutation = random.Permutation(self._key, self._length or 0)
        self._listed: Indices | None = None
        self.indexed &= ranks <= _MOST_LISTED_ROWS
        if self._length is not None or self._low == self._high:
            self._set_cardinality(self._high - self._low)
        elif source.length is not None:
            self._set_cardinality(UNKNOWN_CARDINALITY)

    def arguments(self) -> str:
        return self._description

    def members(self, start: int, count: int) -> Indices:
        """Which of the `count` rows from `start` on belong here, counted from `start`."""
        if self._length:
            # Errors can add elements to a length that was known.
            ranks = self._permutation(np.arange(start, start + count) % self._length)
        else:
            ranks = random.uniform(self._key, start, count) * _RANKS_WITHOUT_LENGTH
        return np.flatnonzero((ranks >= self._low) & (ranks < self._high))

    def _locate(self, positions: Indices) -> Indices:
        if self._listed is None:
            length = self.source.cardinality
            starts = range(0, length, _CHUNK_ROWS)
            chunks = [at + self.members(at, min(_CHUNK_ROWS, length - at)) for at in starts]
            self._listed = np.concatenate(chunks)
        return np.take(self._listed, positions)

    def index(self, context: Context) -> Indexed:
        return Selection(self.source.open_index(context), self.length, self._locate)

    def stream(self, context: Context) -> Cursor:
        return _PartCursor(context, self)


class _PartCursor(Following):
    _LOOKAHEAD = 256

    def __init__(self, context: Context, node: Part) -> None:
        super().__init__(context, node.source.open(context._replace(feeds_split=True)))
        self._node = node
        self._sizer = context.sizer()

    def _produce(self, wanted: int) -> Block | None:
        if self._node.cardinality == 0:
            return None
        rows = self._sizer.rows
        if self._node.source.runs_user_code:
            rows = min(wanted, self._skip_to_members())
        start = self.source.position
        block = self.source.next(rows)
        if block is None:
            return None
        self._sizer.observe(block)
        kept = block.move(self._node.members(start, block.rows))
        report_dropped(block.errors.values())
        return kept

    def _skip_to_members(self) -> int:
        """Skip other parts' rows, so that no function runs for them. Count ours that follow."""
        while not len(members := self._node.members(self.source.position, self._LOOKAHEAD)):
            if self.source.skip(self._LOOKAHEAD) < self._LOOKAHEAD:
                return 1
        self.source.skip(int(members[0]))
        return int(np.count_nonzero(members - members[0] == np.arange(len(members))))
