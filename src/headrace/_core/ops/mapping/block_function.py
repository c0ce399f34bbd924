"""Calling a row function once a block, for `map` and `filter`."""

from collections.abc import Callable
from typing import Any

from headrace._core.data.block import Block, concat
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Operator
from headrace._core.run.context import BLOCK_ROWS, Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.snapshot import START, Snapshot
from headrace._core.vectorise import BlockFunction, vectorised
from headrace._core.workers.row_function import Apply

_SHORTEST_DATASET = 64  # Fewer rows do not repay the proof.


def block_function(
    node: Operator, function: Callable[..., Any], context: Context
) -> BlockFunction | None:
    """`function` for blocks, if that may help in this run."""
    if context.peeking or not context.options.optimize or _is_short(node):
        return None
    return vectorised(function, node)


def _is_short(node: Operator) -> bool:
    return 0 <= node.source.cardinality < _SHORTEST_DATASET


def described(node: Operator, function: Callable[..., Any], optimize: bool) -> str:
    if not optimize:
        return "not vectorised: optimize is off"
    facts = node.source.facts
    is_at_hand = facts.spec_is_known and facts.position_cost == Cost.FREE
    text = vectorised(function, node).describe(node.source.spec() if is_at_hand else None)
    if _is_short(node) and text.startswith("vectorised"):
        return f"not vectorised: there are fewer than {_SHORTEST_DATASET} rows"
    return text


def may_run_ahead(node: Operator, function: BlockFunction) -> bool:
    """If neither the input nor the function has effects, nobody can tell when they run."""
    return not node.source.facts.runs_user_code and function.is_pure()


def preferring(by_block: BlockFunction | None, by_row: Apply, *, any_size: bool = False) -> Apply:
    if by_block is None:
        return by_row
    return lambda block, positions, stop: (
        by_block(block, any_size=any_size) or by_row(block, positions, stop)
    )


class Ahead:
    """Computes results beyond the demand, so that one call serves several small requests.

    The rows are kept too. If anything that the function reads has changed by the time that a result
    is asked for, the results are dropped, and no more are computed early.
    """

    def __init__(self, context: Context, source: Cursor, function: BlockFunction) -> None:
        self._source, self._function = source, function
        self._early, self._demanded = context.sizer(), context.input_sizer()
        self._most_bytes = context.block_bytes
        self._conditions: object = None
        self._has_changed = self._has_observed = False
        self._step = 1  # The largest demand so far, which is probably the size of a batch.
        self.rows: Block | None = None
        self.results: Block | None = None
        self._before = START  # The input's snapshot from before `rows` were read.
        self.start = 0  # The first of `rows` that is not yet used.

    @property
    def held(self) -> int:
        return self.rows.rows - self.start if self.rows else 0

    @property
    def position(self) -> int:
        return self._source.position - self.held

    def snapshot(self) -> Snapshot:
        """The input's, as if only the rows that were used had been read."""
        if self.rows is None:
            return self._source.snapshot()
        return self._before.at(self._source.position - self.rows.rows + self.start)

    def fill(self, wanted: int) -> Block | None:
        """`rows`, with `results` if they could be computed; None at the end."""
        if wanted > self._step:
            self._step = wanted
        if not self.rows:
            self._conditions = None if self._has_changed else self._function.conditions()
            self._before = self._source.snapshot()
            self.rows, self.start = self._read(wanted), 0
            self.results = self.rows and self._function(self.rows, any_size=bool(self._conditions))
        elif self.results and self._function.conditions() != self._conditions:
            self.results, self._has_changed = None, True
        return self.rows

    def _read(self, wanted: int) -> Block | None:
        first = None
        if not self._has_observed and (first := self._source.next(1)):
            self._observe(first)
        early = min(self._early.rows, self._function.rows_within(self._most_bytes))
        spare = early - wanted if self._conditions else 0
        rows = min(wanted, self._demanded.rows) + max(spare, 0) // self._step * self._step
        if self._conditions:  # A filter is asked for only what a batch still lacks.
            rows = max(rows, min(self._step, self._demanded.rows))
        if first:
            rest = self._source.next(rows - 1) if rows > 1 else None
            return concat([first, rest]) if rest else first
        if block := self._source.next(rows):
            self._observe(block)
        return block

    def _observe(self, block: Block) -> None:
        self._has_observed = True
        # Rows of arrays are of one size, so the sizers need not grow gradually.
        for sizer in (self._early, self._demanded):
            sizer.rows = max(sizer.rows, BLOCK_ROWS * block.is_dense)
            sizer.observe(block)

    def use(self, rows: int) -> None:
        self.start += rows
        if self.rows and self.start == self.rows.rows:
            self.rows = self.results = None

    def take(self, block: Block, most: int) -> Block:
        """Use up to `most` rows, and return them from `block`, which is `rows` or `results`."""
        start, rows = self.start, min(most, block.rows - self.start)
        self.use(rows)
        return block if rows == block.rows else block.hand_over(start, start + rows)
