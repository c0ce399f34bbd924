"""rebatch: the rows of batches, in batches of other sizes."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from headrace.data import nest
from headrace.data.block import Block
from headrace.engine.accumulator import Accumulator
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, OneInput
from headrace.engine.plan import Node
from headrace.ops.batching.batch import BATCH_BYTES, Batch, collated
from headrace.ops.batching.unbatch import Unbatch


class _Rows(Unbatch):
    operator = "rebatch"


def rebatch(source: Node, sizes: Sequence[int], drop_remainder: bool) -> Node:
    if len(set(sizes)) == 1:
        return Batch(_Rows(source), sizes[0], drop_remainder)
    return BatchesInTurn(_Rows(source), sizes, drop_remainder)


class BatchesInTurn(Node):
    """Batches with each of the given sizes in turn."""

    operator = "batch"

    def __init__(self, source: Node, sizes: Sequence[int], drop_remainder: bool) -> None:
        super().__init__(source)
        self.sizes, self.drop_remainder = list(sizes), drop_remainder

    def arguments(self) -> str:
        return f"{self.sizes}, drop_remainder={self.drop_remainder}"

    def spec(self) -> Any:
        return nest.map_leaves(lambda leaf: leaf._batched(None), self.source.spec())

    def stream(self, context: Context) -> Cursor:
        return _InTurnCursor(context, self)


class _InTurnCursor(OneInput):
    """As in `batch`, an error is raised at once, and takes no place in a batch."""

    def __init__(self, context: Context, node: BatchesInTurn) -> None:
        super().__init__(context, node.source.open(context))
        self._node, self._turn = node, 0
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)
        self._reservation = self._until_closed(
            context.reserve("rebatch", "use a smaller batch_size")
        )
        self._partial = self._new_pile()
        self._waiting: deque[Block] = deque()

    def _new_pile(self) -> Accumulator:
        return Accumulator(
            self._reservation, self._node.source.sure_rows(self._node.sizes[self._turn])
        )

    def _produce(self, wanted: int) -> Block | None:
        sizes, partial = self._node.sizes, self._partial
        while missing := sizes[self._turn] - partial.rows:
            if not self._waiting:
                block = self.source.next(min(missing, self._sizer.rows))
                if block is None:
                    break
                self._waiting.extend(block.runs())
            piece = self._waiting.popleft()
            if piece.errors:
                return piece
            partial.add(piece, self._sizer.observe(piece))
        if not partial.rows or (missing and self._node.drop_remainder):
            return None
        self._turn = (self._turn + 1) % len(sizes)
        self._partial = self._new_pile()
        return collated([partial.join()], Block.stacked)

    def _bookmark(self) -> Any:
        if self._partial.rows or self._waiting:
            return None
        return self.source.snapshot(), self._turn

    def _resume(self, bookmark: Any) -> None:
        place, self._turn = bookmark
        self._partial = self._new_pile()
        self.source.restore(place)
