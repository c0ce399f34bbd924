"""batch: consecutive rows become one element."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from headrace._core.data import _native, nest, origins
from headrace._core.data.block import NO_ERRORS, Block, add_error
from headrace._core.data.elements import Indices
from headrace._core.data.errors import NOT_ROWS, add_note
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Cost, Facts
from headrace._core.plan.node import Node, Operator, Splitter, frozen
from headrace._core.plan.shares import Share, Turns
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, OneInput, Piecewise
from headrace._core.run.memory import Reservation
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.pieces import joined_up
from headrace._core.run.survey import surveyed
from headrace._core.run.take_overs import Periods

# A batch that arrives as one block needs no copy, so batches ask for more than other operators.
BATCH_BYTES = 64 << 20
_LONGEST_RUN = 2**40  # Keeps the positions of a share far from overflow.

Collate: TypeAlias = Callable[[Block], Any]


def collated(groups: Iterable[Block], collate: Collate) -> Block:
    """One element for each group of rows, or an error where they do not fit together."""
    members: list[origins.Origins] = []

    def noted(group: Block) -> Any:
        members.append(origins.grouped(group.origins, group.rows))
        return collate(group)

    batches = _collated(groups, noted)
    batches.origins = origins.of_single_rows(members)
    return batches


def _collated(groups: Iterable[Block], collate: Collate, max_bytes: int = sys.maxsize) -> Block:
    """It stops early once the elements take `max_bytes`: padding can make them far larger."""
    batches: list[Any] = []
    errors: dict[int, Exception] = {}
    for group in groups:
        if batches and (max_bytes := max_bytes - _native.measure(batches[-1])) <= 0:
            break
        try:
            batches.append(collate(group))
        except (*NOT_ROWS, MemoryError):
            raise
        except Exception as error:  # Any object may be a row, and raise anything when converted.
            add_error(errors, len(batches), error)
            batches.append(None)
    return Block.of(batches, errors)


def _folded(rows: Block, size: int, count: int) -> Block:
    """Dense rows as `count` batches, without a copy."""
    columns = [column.reshape(count, size, *column.shape[1:]) for column in rows.columns]
    members = origins.grouped(rows.origins, size, count)
    return Block(rows.structure, columns, count, NO_ERRORS, members)


@frozen
class Batch(Operator):
    """An error upstream is an element of its own, and the next row takes its place in the batch."""

    sizes: tuple[int, ...]  # Used in turn. Only `rebatch` gives more than one.
    drop_remainder: bool
    # An error takes its whole batch with it instead, since the next row may be another worker's.
    fails_whole: bool = field(default=False, kw_only=True)
    was_resized: bool = field(default=False, kw_only=True)  # In mid-pass; see `run.take_overs`.

    operator = "batch"

    def declare(self, facts: Facts) -> Facts:
        if facts.cardinality < 0:
            return facts.fallible()
        if self.was_resized:
            return facts.fallible().sized(UNKNOWN_CARDINALITY)
        spare = 0 if self.drop_remainder else self.sizes[0] - 1
        return facts.fallible().sized((facts.cardinality + spare) // self.sizes[0])

    def arguments(self) -> str:
        if len(self.sizes) > 1:
            return f"{list(self.sizes)}, drop_remainder={self.drop_remainder}"
        return str(self.sizes[0]) + ", drop_remainder=True" * self.drop_remainder

    @property
    def size(self) -> int:
        return self.sizes[0] * self._even

    def with_size(self, size: int) -> Node:
        return self.over(sizes=(size,))

    @property
    def known_size(self) -> int | None:
        is_fixed = self.drop_remainder and len(self.sizes) == 1 and self.sizes[0] <= 2**62
        return self.sizes[0] if is_fixed else None

    def spec(self) -> Any:
        return nest.map_leaves(lambda leaf: leaf._batched(self.known_size), self.source.spec())

    @property
    def position_cost(self) -> Cost:
        # An error upstream is an extra element here, so positions cannot be foreseen.
        return Cost.IMPOSSIBLE if self.source.facts.may_fail or self.was_resized else Cost.FREE

    def split(self, share: Share, of: Splitter) -> Node | None:
        if not isinstance(share, Turns):
            return super().split(share, of)
        run = share.run * self.sizes[0]
        if run > _LONGEST_RUN or not self._even or self.was_resized:
            return None
        return self.over([of(self.source, share._replace(run=run))])

    @property
    def _even(self) -> bool:
        return len(self.sizes) == 1

    def input_rows(self, rows: int) -> int:
        return rows * max(self.sizes)

    @property
    def _only_stacks(self) -> bool:
        return type(self).collate is Batch.collate

    def collate(self, rows: Block, context: Context) -> Any:
        return rows.stacked()

    def cut(self, block: Block, size: int, context: Context) -> Block:
        """The batches of a block whose length is a multiple of `size`, until they fill a block."""
        count = block.rows // size
        if count == 1 and self._only_stacks:
            batches = _collated((block,), Block.stacked)
        elif self._only_stacks and block.is_dense:
            return _folded(block, size, count)
        else:
            # The groups need no origins of their own, since the batches get the block's.
            bare = Block(block.structure, block.columns, block.rows, block.errors)
            starts = range(0, block.rows, size)
            groups = [bare] if count == 1 else (bare.slice(at, at + size) for at in starts)
            batches = _collated(groups, lambda g: self.collate(g, context), context.block_bytes)
        batches.origins = origins.grouped(block.origins, size, batches.rows)
        return batches

    def reserve(self, context: Context) -> Reservation:
        operator = f"{self.operator}(batch_size={self.sizes[0]})" if self._even else "rebatch"
        return context.reserve(operator, "use a smaller batch_size")

    def periods(self, context: Context) -> Periods:
        """The batch size at each step of this pass, for every cursor that makes these batches."""
        return context.periods(self, self.sizes[0])

    def index(self, context: Context) -> Indexed:
        return _Batches(context, self)

    def stream(self, context: Context) -> Cursor:
        if self.was_resized:
            return surveyed(_ResizedCursor(context, self), self)
        return _BatchCursor(context, self)


class _Batches(Piecewise):
    def __init__(self, context: Context, node: Batch) -> None:
        self._context, self._node, self.length = context, node, node.length
        self._source = open_indexed(node.source, context)
        rows = self._source.length
        self._size = node.sizes[0] if rows is None else min(node.sizes[0], rows)
        self._short = None if not rows or rows % self._size == 0 else divmod(rows, self._size)
        self._offsets: Indices | None = None
        self._only_stacks = node._only_stacks

    def _row_offsets(self) -> Indices:
        sample = self._source.gather(np.zeros(1, np.int64))
        row_bytes = sum(column.nbytes for column in sample.columns) + 16  # And its positions.
        self._node.reserve(self._context).check(self._size * row_bytes)
        self._offsets = np.arange(self._size)
        return self._offsets

    def pieces(self, positions: Indices) -> Iterator[Block]:
        offsets = self._row_offsets() if self._offsets is None else self._offsets
        if self._short is None or self._short[0] not in positions.tolist():
            return self._batches(positions, offsets)
        last, size = self._short
        is_short = positions == last
        runs = np.split(positions, np.flatnonzero(is_short[1:] != is_short[:-1]) + 1)
        pieces = (self._batches(run, offsets[:size] if run[0] == last else offsets) for run in runs)
        return joined_up(chain.from_iterable(pieces), len(positions), self._context.block_bytes)

    def _batches(self, positions: Indices, offsets: Indices) -> Iterator[Block]:
        size = len(offsets)
        first, count = positions.item(0), len(positions)
        if size == self._size and positions.tolist() == [*range(first, first + count)]:
            wanted = np.arange(first * size, (first + count) * size, dtype=np.int64)
        else:
            wanted = ((positions * self._size)[:, None] + offsets).ravel()
        pieces = self._source.pieces(wanted)
        rows = next(pieces)
        if rows.rows == count * size:
            if count == 1:
                return iter((self._node.cut(rows, size, self._context),))
            if self._only_stacks and rows.is_dense:
                return iter((_folded(rows, size, count),))
        return self._cut_in_turn(rows, pieces, count, size)

    def _cut_in_turn(
        self, rows: Block | None, pieces: Iterator[Block], left: int, size: int
    ) -> Iterator[Block]:
        while left:
            rows = rows or next(pieces)
            if rows.rows < size:
                rows = self._completed(rows, pieces, size)
            whole = rows if rows.rows % size == 0 else rows.slice(0, rows.rows // size * size)
            ready = [self._node.cut(whole, size, self._context)]
            used, left = ready[0].rows * size, left - ready[0].rows
            rows = rows.slice(used, rows.rows) if used < rows.rows else None
            del whole
            yield ready.pop()  # Nothing here may go on referring to rows that have a new owner.

    def _completed(self, first: Block, pieces: Iterator[Block], size: int) -> Block:
        """At least one batch's rows."""
        rows = Accumulator(self._node.reserve(self._context), copies=1)
        try:
            rows.add(first, first.nbytes)
            while rows.rows < size:
                rows.add(block := next(pieces), block.nbytes)
            return rows.join()
        finally:
            rows.discard()

    def close(self) -> None:
        self._source.close()


class _BatchCursor(OneInput):
    """The bookmark is the input's snapshot between two batches, and whose turn it is among the
    sizes if there are several.
    """

    def __init__(self, context: Context, node: Batch) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node, self._even = node, len(node.sizes) == 1
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)
        self._partial = Accumulator(self._until_closed(node.reserve(context)))
        self._waiting: deque[Block] = deque()  # Pieces of a block, read but not yet looked at.
        self._take_turn(0)

    def _take_turn(self, turn: int) -> None:
        self._turn = turn % len(self._node.sizes)
        self._size = self._node.sizes[self._turn]
        self._partial.expected = self._node.source.sure_rows(self._size)

    def _produce(self, wanted: int) -> Block | None:
        size, partial = self._size, self._partial
        while block := self._next_piece(wanted if self._even and not self._node.fails_whole else 1):
            if block.errors:
                return self._drop_batch(block) if self._node.fails_whole else block
            nbytes = self._sizer.observe(block)
            if partial.rows + block.rows < size:
                partial.add(block, nbytes)
                continue
            if partial.rows:
                partial.add(block, nbytes)
                block = partial.join()
            if block.rows == size and self._even:  # The usual case after a function.
                return self._node.cut(block, size, self.context)
            whole = block.rows // size * size
            rows = block if whole == block.rows else block.slice(0, whole)
            batches = self._node.cut(rows, size, self.context)
            if (used := batches.rows * size) < block.rows:
                rest = block.slice(used, block.rows)
                if used < whole:
                    self._waiting.appendleft(rest)
                else:
                    partial.add(rest, rest.nbytes)
            if not self._even:
                self._take_turn(self._turn + 1)
            return batches
        if not partial.rows or self._node.drop_remainder:
            return None
        block = partial.join()
        return self._node.cut(block, block.rows, self.context)

    def _next_piece(self, wanted: int) -> Block | None:
        """Good rows, or one error."""
        if not self._waiting:
            # A partial batch is finished alone, so that places for a bookmark keep coming.
            have, most = self._partial.rows, self._sizer.rows
            batches = 1 if have or wanted == 1 else max(1, min(wanted, most // self._size))
            block = self.source.next(min(batches * self._size - have, most))
            if block is None or not block.errors:
                return block
            self._waiting.extend(block.runs())
        return self._waiting.popleft()

    def _drop_batch(self, failure: Block) -> Block:
        self._waiting.clear()
        self._partial.discard()
        self.source.skip(-self.source.position % self._size)
        add_note(
            failure.errors[0],
            f"The whole batch of rows {self.position * self._size} to {self.source.position - 1} "
            "is dropped; put ignore_errors before batch to keep the good rows.",
        )
        return failure

    def _skip(self, rows: int) -> int:
        node = self._node
        errors_count = self.context.may_fail(node.source.facts) and not node.fails_whole
        if self._partial.rows or self._waiting or errors_count or not self._even:
            return 0
        whole, rest = divmod(self.source.skip(rows * self._size), self._size)
        return whole + (rest > 0 and not node.drop_remainder)

    def _bookmark(self) -> Any:
        if self._partial.rows or self._waiting:
            return None
        return self.source.snapshot() if self._even else (self.source.snapshot(), self._turn)

    def _resume(self, bookmark: Any) -> None:
        place, turn = (bookmark, 0) if self._even else bookmark
        self._take_turn(turn)
        self.source.restore(place)


class _ResizedCursor(_BatchCursor):
    """For a size that has changed since a state was saved. A batch keeps the size it began with."""

    def __init__(self, context: Context, node: Batch) -> None:
        super().__init__(context, node)
        self._periods, self._partial.expected = node.periods(context), None

    def _take_size(self, most: int = 1) -> int:
        """Returns how many of the next `most` elements have it."""
        size, count = self._periods.ahead(self.position, most)
        self._size = self._size if self._partial.rows else size
        return count

    def _produce(self, wanted: int) -> Block | None:
        self._take_size()
        return super()._produce(1)

    def _next_piece(self, wanted: int) -> Block | None:
        piece, room = super()._next_piece(wanted), self._size - self._partial.rows
        if piece and piece.rows > room:
            self._waiting.appendleft(piece.slice(room, piece.rows))
            return piece.slice(0, room)
        return piece

    def _skip(self, rows: int) -> int:
        return super()._skip(self._take_size(rows))
