"""split: disjoint random parts that never change."""

import itertools
from collections.abc import Callable
from functools import cached_property

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.plan import random
from headrace._core.plan.facts import (
    INFINITE_CARDINALITY,
    MAX_POSITION,
    UNKNOWN_CARDINALITY,
    Cost,
    Facts,
)
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Following, Indexed, Selection
from headrace._core.run.opening import open_cursor, open_indexed

_MOST_LISTED_ROWS = 1 << 26  # Beyond this, a list of a part's positions is too large to keep.
_CHUNK_ROWS = 1 << 18
_RANKS_WITHOUT_LENGTH = 2**53


def check_fit_to_split(source: Node) -> None:
    if source.facts.reshuffles or source.facts.unseeded:
        raise ValueError(
            "split needs its input in the same order in every epoch and process, or rows would "
            "move between the parts; split first, then shuffle each part"
        )


def check_inner_order(caller: Node, inner: Node) -> None:
    check_fit_to_split(inner)


class _Listed:
    positions: Indices | None = None
    length = 0  # Of the input.


@frozen
class SplitPart(Operator):
    """The rows whose random rank lies in one interval."""

    fractions: list[float]
    number: int
    chosen_seed: int
    # Of the input as the user wrote it. If it is known the ranks are a permutation, so that the
    # sizes of the parts are exact. An index may reveal it later, but no row may then move.
    stated_length: int | None

    operator = "split"
    needs_whole_input = True
    selects_rows = True

    def declare(self, facts: Facts) -> Facts:
        check_fit_to_split(self.source)
        low, high = self._interval
        if self._length is not None or low == high:
            return facts.sized(high - low)
        if self.source.length is None:
            return facts
        is_listed = self.position_cost == Cost.FREE
        return facts.sized(len(self._listed()) if is_listed else UNKNOWN_CARDINALITY)

    @property
    def position_cost(self) -> Cost:
        rows = self.source.cardinality
        is_vast = rows == INFINITE_CARDINALITY or rows > _MOST_LISTED_ROWS
        return Cost.IMPOSSIBLE if is_vast else Cost.FREE

    @property
    def _length(self) -> int | None:
        return self.stated_length if (self.stated_length or 0) <= MAX_POSITION else None

    @cached_property
    def _interval(self) -> list[int]:
        ranks = _RANKS_WITHOUT_LENGTH if self._length is None else self._length
        edges = [0.0, *itertools.accumulate(self.fractions)]
        return [
            ranks if edge == edges[-1] else round(ranks * edge / edges[-1])
            for edge in edges[self.number : self.number + 2]
        ]

    def arguments(self) -> str:
        return f"{self.fractions}[{self.number}], seed={self.chosen_seed}"

    def membership(self) -> Callable[[int, int], Indices]:
        """A function that says which of `count` rows from `start` on belong here, from `start`."""
        key, length, (low, high) = (
            random.derive(self.chosen_seed, *b"split"),
            self._length,
            self._interval,
        )
        permutation = random.Permutation(key, length or 0)

        def members(start: int, count: int) -> Indices:
            if length:  # Errors can add elements to a length that was known.
                ranks = permutation(np.arange(start, start + count) % length)
            else:
                ranks = random.uniform(key, start, count) * _RANKS_WITHOUT_LENGTH
            return np.flatnonzero((ranks >= low) & (ranks < high))

        return members

    def _listed(self) -> Indices:
        listed = self.kept(_Listed)
        if listed.positions is None or listed.length != self.source.cardinality:
            length, members = self.source.cardinality, self.membership()
            starts = range(0, length, _CHUNK_ROWS)
            chunks = [at + members(at, min(_CHUNK_ROWS, length - at)) for at in starts]
            listed.positions = np.concatenate([np.empty(0, np.int64), *chunks])
            listed.length = length
        return listed.positions

    def index(self, context: Context) -> Indexed:
        return Selection(
            open_indexed(self.source, context), self.length, lambda at: self._listed()[at]
        )

    def stream(self, context: Context) -> Cursor:
        return _PartCursor(context, self)


class _PartCursor(Following):
    _LOOKAHEAD = 256

    def __init__(self, context: Context, node: SplitPart) -> None:
        inner = context.watched_by(check_inner_order)._replace(drops_rows=True)
        super().__init__(context, open_cursor(node.source, inner))
        self._node, self._members = node, node.membership()
        self._sizer = context.sizer()

    def _produce(self, wanted: int) -> Block | None:
        if self._loss:
            raise self._loss
        if self._node.cardinality == 0:
            return None
        rows = self._sizer.rows
        if self._node.source.facts.runs_user_code:
            rows = min(wanted, self._skip_to_members())
        start = self.source.position
        block = self.source.next(rows)
        if block is None:
            return None
        self._sizer.observe(block)
        members = self._before_loss(block, self._members(start, block.rows))
        return block.move(members)

    def _skip_to_members(self) -> int:
        """Skip other parts' rows, so that no function runs for them. Count ours that follow."""
        while not len(members := self._members(self.source.position, self._LOOKAHEAD)):
            if self.source.skip(self._LOOKAHEAD) < self._LOOKAHEAD:
                return 1
        self.source.skip(int(members[0]))
        return int(np.count_nonzero(members - members[0] == np.arange(len(members))))
