"""batch: consecutive rows become one element."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from headrace.data import nest
from headrace.data.block import Block, merge
from headrace.data.columns import Column
from headrace.data.elements import Indices
from headrace.data.errors import DataError
from headrace.engine.accumulator import Accumulator
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, Following, Indexed
from headrace.engine.memory import Reservation
from headrace.engine.plan import Node

# A batch that arrives as one block needs no copy, so batches ask for more than other operators.
BATCH_BYTES = 64 << 20

Collate: TypeAlias = Callable[[Block], Any]


def collated(groups: Iterable[Block], collate: Collate) -> Block:
    """One element for each group of rows, or an error where they do not fit together."""
    batches: list[Any] = []
    errors: dict[int, Exception] = {}
    for group in groups:
        try:
            batches.append(collate(group))
        except DataError as error:
            errors[len(batches)] = error
            batches.append(None)
    return Block.of(batches, errors)


def _cut_at_once(block: Block, count: int, size: int) -> Block | None:
    if block.structure.is_leaf() and isinstance(block.columns[0], Column):
        batches = block.columns[0].batched(size)
        return None if batches is None else Block.of_column(batches)
    if count == 1 or not block.is_dense:
        return None
    columns = [column.reshape(count, size, *column.shape[1:]) for column in block.columns]
    return Block(block.structure, columns, count)


class Batch(Node):
    operator = "batch"

    def __init__(self, source: Node, batch_size: int, drop_remainder: bool) -> None:
        super().__init__(source)
        self.batch_size, self.drop_remainder = batch_size, drop_remainder
        # An error upstream is an extra element here, so positions cannot be foreseen.
        self.indexed &= not source.may_fail
        self.may_fail = True
        if source.length is not None:
            spare = 0 if drop_remainder else batch_size - 1
            self._set_cardinality((source.length + spare) // batch_size)

    def arguments(self) -> str:
        return str(self.batch_size) + ", drop_remainder=True" * self.drop_remainder

    @property
    def known_size(self) -> int | None:
        return self.batch_size if self.drop_remainder and self.batch_size <= 2**62 else None

    def spec(self) -> Any:
        return nest.map_leaves(lambda leaf: leaf._batched(self.known_size), self.source.spec())

    def collate(self, rows: Block, context: Context) -> Any:
        return rows.stacked()

    def cut(self, block: Block, size: int, context: Context) -> Block:
        """The batches of a block whose length is a multiple of `size`."""
        count = block.rows // size
        if type(self).collate is Batch.collate and (whole := _cut_at_once(block, count, size)):
            return whole
        starts = range(0, block.rows, size)
        groups = [block] if count == 1 else (block.slice(at, at + size) for at in starts)
        return collated(groups, lambda rows: self.collate(rows, context))

    def skip_batches(self, rows: Cursor, count: int) -> int:
        """Pass over the rows of `count` batches, and say how many batches there were."""
        whole, rest = divmod(rows.skip(count * self.batch_size), self.batch_size)
        return whole + (rest > 0 and not self.drop_remainder)

    def reserve(self, context: Context) -> Reservation:
        operator = f"{self.operator}(batch_size={self.batch_size})"
        return context.reserve(operator, "use a smaller batch_size")

    def index(self, context: Context) -> Indexed:
        return _Batches(context, self)

    def stream(self, context: Context) -> Cursor:
        return _BatchCursor(context, self)


class _Batches(Indexed):
    def __init__(self, context: Context, node: Batch) -> None:
        self._context, self._node, self.length = context, node, node.length
        self._source = node.source.open_index(context)
        rows = self._source.length
        self._size = node.batch_size if rows is None else min(node.batch_size, rows)
        self._short = None if not rows or rows % self._size == 0 else divmod(rows, self._size)
        self._offsets: Indices | None = None

    def _row_offsets(self) -> Indices:
        if self._offsets is None:
            sample = self._source.gather(np.zeros(1, np.int64))
            row_bytes = sum(column.nbytes for column in sample.columns) + 16  # And its positions.
            self._node.reserve(self._context).check(self._size * row_bytes)
            self._offsets = np.arange(self._size)
        return self._offsets

    def gather(self, positions: Indices) -> Block:
        offsets = self._row_offsets()
        if self._short is None or self._short[0] not in positions.tolist():
            return self._gather(positions, offsets)
        last, size = self._short
        is_short = positions == last
        parts = [(positions[~is_short], offsets), (positions[is_short], offsets[:size])]
        blocks = [self._gather(*part) for part in parts if len(part[0])]
        return merge(blocks, is_short.astype(np.int64))

    def _gather(self, positions: Indices, offsets: Indices) -> Block:
        rows = self._source.gather((positions[:, None] * self._size + offsets).ravel())
        return self._node.cut(rows, len(offsets), self._context)

    def close(self) -> None:
        self._source.close()


class _BatchCursor(Following):
    def __init__(self, context: Context, node: Batch) -> None:
        super().__init__(context, node.source.open(context))
        self._node, self._size = node, node.batch_size
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)
        reservation = self._until_closed(node.reserve(context))
        self._partial = Accumulator(reservation, node.source.sure_rows(self._size))
        self._waiting: deque[Block] = deque()  # The pieces of a block that held errors.

    def _produce(self, wanted: int) -> Block | None:
        size, partial = self._size, self._partial
        while block := self._next_piece(wanted):
            if block.errors:
                return block
            nbytes = self._sizer.observe(block)
            if partial.rows + block.rows < size:
                partial.add(block, nbytes)
                continue
            if partial.rows:
                partial.add(block, nbytes)
                block = partial.join()
            whole = block.rows // size * size
            if whole < block.rows:
                rest = block.slice(whole, block.rows)
                partial.add(rest, rest.nbytes)
                block = block.slice(0, whole)
            return self._node.cut(block, size, self.context)
        if not partial.rows or self._node.drop_remainder:
            return None
        block = partial.join()
        return self._node.cut(block, block.rows, self.context)

    def _next_piece(self, wanted: int) -> Block | None:
        """Good rows, or one error."""
        if not self._waiting:
            # A partial batch is finished alone, so that places for a bookmark keep coming.
            have, most = self._partial.rows, self._sizer.rows
            batches = 1 if have else max(1, min(wanted, most // self._size))
            block = self.source.next(min(batches * self._size - have, most))
            if block is None or not block.errors:
                return block
            self._waiting.extend(block.runs())
        return self._waiting.popleft()

    def _skip(self, rows: int) -> int:
        if self._partial.rows or self._node.source.may_fail:
            return 0
        return self._node.skip_batches(self.source, rows)

    def _bookmark(self) -> Any:
        return None if self._partial.rows or self._waiting else self.source.snapshot()
