"""Batches of a rank's own rows, for which alone it loads, maps and pads."""

import bisect
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import origins
from headrace._core.data.block import Block, concat
from headrace._core.data.elements import Array, Indices
from headrace._core.ops.batching.batch import BATCH_BYTES, Batch
from headrace._core.ops.batching.portions import (
    MOST_ERRORS_AHEAD,
    fewer_rows_than_ranks,
    in_step,
    portion,
)
from headrace._core.ops.batching.rank_steps import RankSteps, rank_spec
from headrace._core.ops.combining.peekable import Peekable
from headrace._core.ops.mapping.map import Map
from headrace._core.plan.facts import MAX_POSITION, UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.plan.options import Options
from headrace._core.plan.shares import Turns
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneInput
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.pieces import piece_reader
from headrace._core.run.snapshot import Snapshot, Tagged
from headrace._core.run.survey import surveyed


@frozen
class RankBatches(RankSteps):
    """Its input is all rows by position, or a stream of the rank's rows from `OwnRows`.

    A row that fails on this rank alone makes its step that error, so the ranks stay in step.
    """

    batch: Batch
    # For ignore_errors: such errors are extra elements instead, and the step has the other rows.
    keeps_good_rows: bool = False

    def spec(self) -> Any:
        return rank_spec(self.batch.spec(), self.ranks, self.pad)

    def remark(self, options: Options) -> str:
        return f"a rank {'reads' if self.source.facts.indexed else 'batches'} only its own rows"

    def input_rows(self, rows: int) -> int | None:
        is_inside = self.source.facts.indexed and not 0 <= self.cardinality <= rows
        return rows * self.batch.sizes[0] if is_inside else None

    def stream(self, context: Context) -> Cursor:
        kind = _GatheringCursor if self.source.facts.indexed else _StreamingCursor
        return surveyed(kind(context, self), self.batch)


class _RankBatchCursor(Cursor):
    """The bookmark is a place among the rows of all ranks, so it fits any number of them, and how
    many errors from there on have been steps already.
    """

    bookmark_tag = "rows"

    def __init__(self, context: Context, node: RankBatches, *inputs: Cursor) -> None:
        super().__init__(context, *inputs)
        self._node, self._size = node, node.batch.sizes[0]
        self._periods = context.periods(node.batch, self._size)
        self._reservation = self._until_closed(node.batch.reserve(context))
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)

    def _step(self, rows: Block, mask: Array | None) -> Block:
        node, failed = self._node, []
        if rows.errors:
            errors, good = [rows.errors[row] for row in sorted(rows.errors)], rows.good_rows()
            may_shrink = node.remainder is None and not node.batch.drop_remainder
            if not (node.keeps_good_rows and len(good) and (may_shrink or node.pad)):
                return Block.of_error(errors[0], origins.grouped(rows.origins, rows.rows))
            failed = [Block.of_error(in_step(error)) for error in errors]
            if mask is not None:
                mask = np.concatenate([mask[good], np.zeros(len(errors), bool)])
                good = np.resize(good, len(mask))
            rows = rows.take(good)
        step = node.batch.cut(rows, rows.rows, self.context)
        if mask is not None and not step.errors:
            step = Block.of([(step.elements()[0], mask)], origins=step.origins)
        return concat([*failed, step])

    def _restore(self, snapshot: Snapshot) -> None:
        """A place among whole batches serves too; it has their bookmark or none."""
        position, anchor, bookmark = snapshot
        if not isinstance(bookmark, Tagged):
            batches = Snapshot(*bookmark) if bookmark else Snapshot(position)
            if batches.bookmark is not None:
                place = batches.bookmark, batches.position - batches.anchor
            else:
                place = Snapshot(self._rows_in(batches.position)), 0
            anchor = anchor if bookmark else position
            snapshot = Snapshot(position, anchor, Tagged(self.bookmark_tag, place))
        super()._restore(snapshot)

    def _rows_in(self, batches: int) -> int:
        length = self._node.batch.source.length
        return min(self._periods.total_before(batches), MAX_POSITION if length is None else length)


class _GatheringCursor(_RankBatchCursor):
    def __init__(self, context: Context, node: RankBatches) -> None:
        super().__init__(context, node)
        self._rows, self._start = open_indexed(node.source, context), 0
        self._end = MAX_POSITION if self._rows.length is None else self._rows.length
        self._fewest = node.ranks.total * (node.remainder is None)

    def _produce(self, wanted: int) -> Block | None:
        node, start, self._size = self._node, self._start, self._periods.at(self.position).size
        size = left = max(0, self._end - start)
        if node.batch.drop_remainder:
            size = self._size * (left >= self._size)
        elif left >= self._size + self._fewest:
            size = self._size
        self._reservation.check(32 * size // node.ranks.total)
        if 0 < size < self._fewest and not start:
            self._start = size
            return Block.of_error(in_step(fewer_rows_than_ranks(node.ranks, size)))
        if (own := portion(node.ranks, size, node.remainder)) is None:
            return None
        rows = Accumulator(self._reservation, len(own.rows))
        rows.fill(len(own.rows), piece_reader(self._rows, start + own.rows), self._sizer)
        self._start += size
        return self._step(rows.join(), own.mask)

    def _skip(self, rows: int) -> int:
        if self._node.keeps_good_rows:
            return 0
        stop, self._size = self._periods.at(self.position)
        rows = int(min(rows, stop - self.position))
        spare = 0 if self._node.batch.drop_remainder else self._fewest
        steps = max(0, min(rows, (self._end - self._start - spare) // self._size))
        self._start += steps * self._size
        return steps

    def _bookmark(self) -> Any:
        return Snapshot(self._start), 0

    def _resume(self, bookmark: Any) -> None:
        self._start = bookmark[0][0]

    def close(self) -> None:
        super().close()
        self._rows.close()


class _Step(NamedTuple):
    start: int  # Among the rank's rows.
    positions: Indices  # Of those rows, among all.
    mask: Array | None
    first_row: int  # Of the global batch.
    bookmark: Any  # Of the place after the step.


class _Ledger:
    """What `OwnRows` tells the operators after it, in one run: the steps that are under way.

    Only the end of a stream shows how its last rows are divided, so no formula can tell.
    """

    def __init__(self) -> None:
        self.steps: deque[_Step] = deque()
        self.next_step = 0  # The number of the one that is noted next.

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
    ledger: _Ledger | None = None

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
        self._node, self._ledger = node, node.ledger or _Ledger()
        self._size = node.batch.sizes[0]
        self._periods = context.periods(node.batch, self._size)
        self._input, self._sizer = Peekable(self.source), context.sizer(max_bytes=BATCH_BYTES)
        self._rows = Accumulator(self._until_closed(node.batch.reserve(context)))
        self._positions: list[Indices] = []
        self._place = self._input.snapshot()  # Where this batch begins.
        self._errors = self._errors_given = 0  # Since then.
        self._spare = 0  # The last rows of all, if they join this batch.
        joins = node.remainder is None and not node.batch.drop_remainder
        self._fewest = node.ranks.total if joins else 1

    def _produce(self, wanted: int) -> Block | None:
        rows = self._rows
        if not rows.rows:  # A batch keeps the size that it began with.
            self._size = self._periods.at(self._ledger.next_step).size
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
        is_first = not self._place.position
        self._positions, self._place, self._spare = [], self._input.snapshot(), 0
        self._errors = self._errors_given = 0
        if is_first and block.rows < self._fewest:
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
        step = _Step(self.position, positions, mask, first_row, (self._place, self._errors))
        self._ledger.steps.append(step)
        self._ledger.next_step += 1

    def _resume(self, bookmark: Any) -> None:
        place, self._errors_given = bookmark
        self.source.restore(place)
        self._place = self.source.snapshot()


class _StreamingCursor(_RankBatchCursor):
    def __init__(self, context: Context, node: RankBatches) -> None:
        self._ledger = _Ledger()
        rows = open_cursor(self._ledger.attached_to(node.source), context)
        super().__init__(context, node, rows)
        self._input, self._place = Peekable(rows), None

    def _read(self, rows: int) -> Block:
        return self._input.take(self._input.fetch(rows, 0))

    def _produce(self, wanted: int) -> Block | None:
        steps, usual = self._ledger.steps, -(-self._size // self._node.ranks.total)
        if not steps and not self._input.fetch(min(usual, self._sizer.rows), 0):
            return None
        rows = Accumulator(self._reservation, count := len(steps[0].positions))
        rows.fill(count, self._read, self._sizer)
        step = self._finish()
        return self._step(rows.join(), step.mask)

    def _finish(self) -> _Step:
        step = self._ledger.steps.popleft()
        self._place = step.bookmark
        self._node.warn_of_cost(step.first_row, self.context)
        return step

    def _skip(self, rows: int) -> int:
        cursor, steps = self._input.cursor, self._ledger.steps
        if self._input.waiting or self._node.keeps_good_rows or not cursor.skip(1):
            return 0
        cursor.skip(len(steps[0].positions) - 1)
        self._finish()
        return 1

    def _bookmark(self) -> Any:
        return self._place

    def _resume(self, bookmark: Any) -> None:
        self._ledger.next_step = self.position
        # No state counts one rank's rows, so the count begins anew; 0 would mean "at the start".
        self._input.cursor.restore(Snapshot(1, 1, bookmark))
