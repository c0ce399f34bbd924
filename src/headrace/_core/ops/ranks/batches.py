"""Batching a rank's own rows, so that the rank loads, maps and pads no others."""

from typing import Any

import numpy as np

from headrace._core.data import origins
from headrace._core.data.block import Block, concat
from headrace._core.data.elements import Array
from headrace._core.ops.batching.batch import BATCH_BYTES, Batch
from headrace._core.ops.combining.peekable import Peekable
from headrace._core.ops.ranks.own_rows import OwnStep, StepLedger
from headrace._core.ops.ranks.portions import (
    fewer_rows_than_ranks,
    in_step,
    portion,
)
from headrace._core.ops.ranks.steps import RankSteps, rank_spec
from headrace._core.plan.facts import MAX_POSITION
from headrace._core.plan.node import frozen
from headrace._core.plan.options import Options
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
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
        self._node, self._periods = node, node.batch.periods(context)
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
        """It also takes a snapshot of `RankSlices`, whose bookmark counts undivided batches."""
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
        node, start, (full, _) = self._node, self._start, self._periods.ahead(self.position)
        size = left = max(0, self._end - start)
        if node.batch.drop_remainder:
            size = full * (left >= full)
        elif left >= full + self._fewest:
            size = full
        self._reservation.check(32 * size // node.ranks.total)
        if 0 < size < self._fewest and not self.context.take_overs.dropped_short_batches:
            self._start += size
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
        full, rows = self._periods.ahead(self.position, rows)
        spare = 0 if self._node.batch.drop_remainder else self._fewest
        steps = max(0, min(rows, (self._end - self._start - spare) // full))
        self._start += steps * full
        return steps

    def _bookmark(self) -> Any:
        return Snapshot(self._start), 0

    def _resume(self, bookmark: Any) -> None:
        self._start = bookmark[0][0]

    def close(self) -> None:
        super().close()
        self._rows.close()


class _StreamingCursor(_RankBatchCursor):
    def __init__(self, context: Context, node: RankBatches) -> None:
        self._ledger = StepLedger()
        rows = open_cursor(self._ledger.attached_to(node.source), context)
        super().__init__(context, node, rows)
        self._input, self._place = Peekable(rows), None

    def _read(self, rows: int) -> Block:
        return self._input.take(self._input.fetch(rows, 0))

    def _produce(self, wanted: int) -> Block | None:
        steps, usual = self._ledger.steps, -(-self._node.batch.sizes[0] // self._node.ranks.total)
        if not steps and not self._input.fetch(min(usual, self._sizer.rows), 0):
            return None
        rows = Accumulator(self._reservation, count := len(steps[0].positions))
        rows.fill(count, self._read, self._sizer)
        step = self._finish()
        return self._step(rows.join(), step.mask)

    def _finish(self) -> OwnStep:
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
