"""Dividing finished batches, which every rank has computed in full."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from headrace._core.data.block import Block, align, concat
from headrace._core.data.columns import Objects
from headrace._core.data.errors import DataError, warn
from headrace._core.ops.batching.batch import collated
from headrace._core.ops.batching.padding import Padding
from headrace._core.ops.batching.unbatch import rows_of
from headrace._core.ops.ranks.portions import (
    MOST_ERRORS_AHEAD,
    cuts,
    fewer_rows_than_ranks,
    in_step,
    portion,
)
from headrace._core.ops.ranks.steps import RankSteps
from headrace._core.plan.node import frozen
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneInput
from headrace._core.run.opening import open_cursor
from headrace._core.run.snapshot import Snapshot


@frozen
class RankSlices(RankSteps):
    """Errors are the same on all ranks here, and each is a step of its own."""

    deals_whole: bool = False  # The batches are sized for one device, so each rank takes one.
    padding: Padding | None = None  # How rows of different batches can be brought to one shape.

    def remark(self, options: Options) -> str:
        own = "one in turn" if self.deals_whole else "a slice of each"
        return f"a rank computes all batches and takes {own}"

    def stream(self, context: Context) -> Cursor:
        return (_DealingCursor if self.deals_whole else _SlicingCursor)(context, self)


@dataclass
class _Held:
    """A batch or an error that was read, but that no step has taken yet."""

    element: Block
    place: Snapshot  # Of the input, just before it.
    taken: int = 0  # Rows that earlier steps took from its start.

    @cached_property
    def rows(self) -> Block:
        if self.element.errors:
            return self.element
        return rows_of(self.element, 0, self.element.elements()[0], "shard_batches")

    @property
    def size(self) -> int:
        return 0 if self.rows.errors else self.rows.rows

    def cut(self, start: int, stop: int) -> "_Held":
        if stop - start == self.size:
            return self
        element = collated([self.rows.take(np.arange(start, stop))], Block.stacked)
        return _Held(element, self.place, self.taken + start)


def _have_one_shape(batches: Sequence[Block]) -> bool:
    """Whether their rows can be joined. Columns that differ become objects when aligned."""
    before, after = batches[0], align(batches)[0]
    return list(map(type, before.columns)) == list(map(type, after.columns)) and not any(
        type(column) is Objects for column in after.columns
    )


class _HoldingCursor(OneInput):
    """The bookmark is a place among the global batches, so it fits any number of ranks. If a step
    ended inside a batch, the rows that it took follow as a fourth item.
    """

    def __init__(self, context: Context, node: RankSlices) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node, self._ranks = node, node.ranks.total
        self._ahead: list[_Held] = []
        self._rows_seen = 0

    def _at(self, index: int) -> _Held | None:
        while index >= len(self._ahead):
            place = self.source.snapshot()
            if (element := self.source.next(1)) is None:
                return None
            self._ahead.append(_Held(element, place))
        return self._ahead[index]

    def _take(self, count: int) -> list[_Held]:
        taken, self._ahead = self._ahead[:count], self._ahead[count:]
        return taken

    def _deliver(self, failed: Sequence[Block], step: Block | None) -> Block:
        """The errors that lay among a step's batches, and then the step."""
        blocks = [Block.of_error(in_step(block.errors[0]), block.origins) for block in failed]
        if step is not None:
            blocks.append(step)
        return concat(blocks) if blocks else Block.of([])

    def _slice(self, batches: Sequence[_Held]) -> Block | None:
        """This rank's slice of a step that consists of these batches."""
        node, sizes = self._node, [batch.size for batch in batches]
        may_drop = node.remainder or self.context.take_overs.dropped_short_batches
        if 0 < sum(sizes) < self._ranks and not may_drop:
            return Block.of_error(in_step(fewer_rows_than_ranks(node.ranks, sum(sizes))))
        if (own := portion(node.ranks, sum(sizes), node.remainder)) is None:
            return None
        rows = [batch.rows for batch in batches]
        if len(rows) == 1 or _have_one_shape(rows):
            step = collated([concat(rows).take(own.rows)], Block.stacked)
            return step if own.mask is None else self._masked(step, own.mask)
        if padding := node.padding:
            mine = concat(rows).take(own.rows)
            return collated([mine], lambda rows: padding.collate(rows, self.context, None))
        if sum(sizes) < self._ranks:
            return collated([concat(rows).take(own.rows)], Block.stacked)
        if len(rows) <= self._ranks:  # So that no rank needs rows of two batches.
            number, start, stop = cuts(sizes, self._ranks)[node.ranks.own]
            return batches[number].cut(start, stop).element
        problem = DataError(
            f"shard_batches must join batches of {sizes} rows to give each of {self._ranks} ranks "
            "a row in every step, but they differ in shape; pass remainder='pad'"
        )
        return Block.of_error(in_step(problem))

    def _masked(self, step: Block, mask: Any) -> Block:
        return step if step.errors else Block.of([(step.elements()[0], mask)], origins=step.origins)

    def _count(self, rows: int) -> None:
        self._rows_seen += rows
        self._node.warn_of_cost(self._rows_seen, self.context)

    def _bookmark(self) -> Any:
        if not self._ahead:
            return self.source.snapshot()
        first = self._ahead[0]
        return (*first.place, first.taken) if first.taken else first.place

    def _resume(self, bookmark: Any) -> None:
        self.source.restore(bookmark[:3])
        if bookmark[3:] and (first := self._at(0)):
            self._ahead[0] = first.cut(bookmark[3], first.size)


class _SlicingCursor(_HoldingCursor):
    _dropped = 0
    _has_warned = False

    def _produce(self, wanted: int) -> Block | None:
        if (first := self._at(0)) is None:
            return None
        joins = self._node.remainder is None and self._ranks > 1 and first.size
        taken = self._take(self._batches_in_step() if joins else 1)
        good = [batch for batch in taken if batch.size]
        self._count(sum(batch.size for batch in good))
        step = self._slice(good)
        if good and step is None and self._node.remainder:
            self._note_dropped_batch()
        return self._deliver([b.rows for b in taken if b.rows.errors], step)

    def _batches_in_step(self) -> int:
        """Enough for a row on every rank, and any that follow and are too few for a step."""
        count = rows = spare = 0
        for index in range(2 * self._ranks + MOST_ERRORS_AHEAD):
            if (batch := self._at(index)) is None:
                break
            if rows < self._ranks:
                count, rows = index + 1, rows + batch.size
                full = count
            elif batch.size >= self._ranks:
                break
            elif (spare := spare + batch.size) >= self._ranks:
                return full
            elif batch.size:
                count = index + 1
        return count

    def _note_dropped_batch(self) -> None:
        """A short batch at the end of a pass is expected; a function may make many more."""
        self._dropped, read = self._dropped + 1, self.source.position
        if self._dropped > max(1, read // 4) and not (self._has_warned or self.context.peeking):
            self._has_warned = True
            warn(
                f"shard_batches has dropped {self._dropped} of {read} batches, whose sizes do not "
                f"divide by num_shards={self._ranks}; leave remainder='drop' out to keep them"
            )


class _DealingCursor(_HoldingCursor):
    """Each rank takes one batch a step. The last batches are cut so that they fill their steps."""

    def _produce(self, wanted: int) -> Block | None:
        if (first := self._at(0)) is None:
            return None
        if first.element.errors:
            return self._deliver([self._take(1)[0].element], None)
        node, ranks = self._node, self._ranks
        steps = 2 if node.remainder is None and ranks > 1 else 1
        good = self._good(steps * ranks)
        if node.remainder is None and len(good) % ranks:
            good = self._cut_to_fit(good)
        is_joined = node.remainder is None and len(good) % ranks
        good = good if is_joined else good[:ranks]
        taken = self._take(next(n for n, held in enumerate(self._ahead) if held is good[-1]) + 1)
        own = good[node.ranks.own % len(good)]
        self._count(own.size * ranks)
        step: Block | None = own.element
        if is_joined:
            step = self._slice([batch for batch in good if batch.size])
        elif node.pad:
            mask = np.full(own.size, node.ranks.own < len(good))
            step = self._masked(own.element if own.size else own.rows, mask)
        elif len(good) < ranks:
            step = None
        return self._deliver([b.element for b in taken if b.element.errors], step)

    def _good(self, count: int) -> list[_Held]:
        good: list[_Held] = []
        for index in range(count + MOST_ERRORS_AHEAD):
            if len(good) == count or (batch := self._at(index)) is None:
                break
            if not batch.element.errors:
                good.append(batch)
        return good

    def _cut_to_fit(self, good: list[_Held]) -> list[_Held]:
        """The batches of the next step or two, cut into one for each rank if they can be."""
        ranks, sizes = self._ranks, [batch.size for batch in good]
        if len(good) > ranks and sum(sizes[ranks:]) >= ranks:
            return good[:ranks]
        count = len(good) + -len(good) % ranks
        if sum(sizes) < count or not all(sizes):
            return good
        smaller: dict[int, list[_Held]] = {}
        for number, start, stop in cuts(sizes, count):
            smaller.setdefault(id(good[number]), []).append(good[number].cut(start, stop))
        self._ahead = [batch for held in self._ahead for batch in smaller.get(id(held), [held])]
        return [batch for each in smaller.values() for batch in each]
