"""Picking a rank's rows from a stream, before the operators that work row by row."""

import bisect
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import origins
from headrace._core.data.block import Block
from headrace._core.data.elements import Array, Indices
from headrace._core.ops.batching.batch import BATCH_BYTES, Batch
from headrace._core.ops.combining.peekable import Peekable
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.ranks.portions import (
    MOST_ERRORS_AHEAD,
    fewer_rows_than_ranks,
    in_step,
    portion,
)
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.plan.options import Options
from headrace._core.plan.shares import Turns
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneInput
from headrace._core.run.opening import open_cursor


class OwnStep(NamedTuple):
    """A rank's rows of one global batch."""

    start: int  # Among the rank's rows.
    positions: Indices  # Of the step's rows, among those of all ranks.
    mask: Array | None
    first_row: int  # Of the global batch.
    bookmark: Any  # Of the place after the step.


class StepLedger:
    """What `OwnRows` tells the operators after it, in one run: the steps that are under way.

    Only the end of a stream shows how its last rows are divided, so no formula can tell.
    """

    def __init__(self) -> None:
        self.steps: deque[OwnStep] = deque()
        self.next_step = 0  # The number of the step that is noted next.

    def locate(self, own: Any) -> Any:
        """From rising positions among the rank's rows to positions among all."""
        steps = tuple(self.steps)  # Other threads add and remove some.
        first, last = (bisect.bisect(steps, n, key=lambda step: step.start) for n in own[[0, -1]])
        positions = np.concatenate([step.positions for step in steps[first - 1 : last]])
        return positions[own - steps[first - 1].start]

    def attached_to(self, node: Node) -> Node:
        if isinstance(node, OwnRows):
            return node.over(ledger=self)
        inputs = [self.attached_to(node.inputs[0])]
        return node.over(inputs, locator=self) if isinstance(node, Map) else node.over(inputs)


@frozen
class OwnRows(Operator):
    """A rank's rows of each batch of a stream. An error up to here is a step on every rank."""

    ranks: Turns
    remainder: str | None
    batch: Batch
    obstacle: str  # Why the rows cannot be had by position.
    ledger: StepLedger | None = None

    operator = "own_rows"

    def declare(self, facts: Facts) -> Facts:
        return facts.fallible().sized(UNKNOWN_CARDINALITY)

    def settings(self) -> str:
        return f"{self.ranks.own} of {self.ranks.total}"

    def remark(self, options: Options) -> str:
        return f"a rank would read only its own rows, but {self.obstacle}"

    def stream(self, context: Context) -> Cursor:
        return _OwnRowsCursor(context, self)


class _OwnRowsCursor(OneInput):
    def __init__(self, context: Context, node: OwnRows) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node, self._ledger = node, node.ledger or StepLedger()
        self._size, self._periods = node.batch.sizes[0], node.batch.periods(context)
        self._input, self._sizer = Peekable(self.source), context.sizer(max_bytes=BATCH_BYTES)
        self._rows = Accumulator(self._until_closed(node.batch.reserve(context)))
        self._positions: list[Indices] = []
        self._place = self._input.snapshot()  # Where this batch begins.
        self._errors = self._errors_given = 0  # Since that place.
        self._spare = 0  # The last rows of all, if they join this batch.
        joins = node.remainder is None and not node.batch.drop_remainder
        self._fewest = node.ranks.total if joins else 1

    def _produce(self, wanted: int) -> Block | None:
        rows = self._rows
        if not rows.rows:  # A batch keeps the size that it began with.
            self._size, _ = self._periods.ahead(self._ledger.next_step)
        while found := self._fetch():
            assert self._input.waiting is not None
            start = self.source.position - self._input.waiting.rows
            piece = self._input.take(min([found, *self._input.waiting.errors]) or 1)
            if not piece.errors:
                rows.add(piece, self._sizer.observe(piece))
                self._positions.append(np.arange(start, start + piece.rows))
                continue
            self._errors += 1
            if self._errors > self._errors_given:
                return self._error(piece.errors[0], start, piece.origins)
        if not rows.rows or (self._node.batch.drop_remainder and rows.rows < self._size):
            return None
        block, positions = rows.join(), np.concatenate(self._positions)
        self._positions, self._place, self._spare = [], self._input.snapshot(), 0
        self._errors = self._errors_given = 0
        if block.rows < self._fewest and not self.context.take_overs.dropped_short_batches:
            return self._error(fewer_rows_than_ranks(self._node.ranks, block.rows), 0)
        if (own := portion(self._node.ranks, block.rows, self._node.remainder)) is None:
            return None
        self._note(positions[own.rows], own.mask, int(positions[0]))
        if own.mask is not None:
            return block.take(own.rows)
        return block if len(own.rows) == block.rows else block.move(own.rows)

    def _fetch(self) -> int:
        """How many rows for this step are waiting; none once it is complete."""
        size = self._size
        if self._rows.rows == size and not self._spare and self._fewest > 1:
            self._spare = self._last_few()
        missing = size + self._spare - self._rows.rows
        return missing and self._input.fetch(min(missing, self._sizer.rows), 0)

    def _last_few(self) -> int:
        """How many good rows are left, if they are too few for a step of their own."""
        errors = 0
        while errors < MOST_ERRORS_AHEAD:
            found = self._input.fetch(self._fewest + errors)
            waiting = self._input.waiting
            good = waiting.rows - len(waiting.errors) if waiting else 0
            if good >= self._fewest:
                break
            if found < self._fewest + errors:
                return good
            errors = len(waiting.errors) if waiting else 0
        return 0

    def _error(self, error: Exception, position: int, source: Any = origins.UNKNOWN) -> Block:
        self._note(np.array([position]), None, position)
        return Block.of_error(in_step(error), source)

    def _note(self, positions: Indices, mask: Array | None, first_row: int) -> None:
        step = OwnStep(self.position, positions, mask, first_row, (self._place, self._errors))
        self._ledger.steps.append(step)
        self._ledger.next_step += 1

    def _resume(self, bookmark: Any) -> None:
        place, self._errors_given = bookmark
        self.source.restore(place)
        self._place = self.source.snapshot()
