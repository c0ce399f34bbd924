"""rebatch: the rows of batches, in batches of other sizes."""

import itertools
from collections.abc import Sequence
from typing import Any

from headrace.core import nest
from headrace.core.block import Block
from headrace.core.context import Context
from headrace.core.cursor import Cursor, Following
from headrace.core.plan import UNKNOWN_CARDINALITY, Node
from headrace.ops.batch import Batch, collated
from headrace.ops.unbatch import Unbatch, rows_of


class _Rows(Unbatch):
    operator = "rebatch"


def rebatch(source: Node, sizes: Sequence[int], drop_remainder: bool) -> Node:
    if len(set(sizes)) == 1:
        return Batch(_Rows(source), sizes[0], drop_remainder)
    return _Pieces(Batch(_Rows(source), sum(sizes), False), sizes, drop_remainder)


class _Pieces(Node):
    """Cuts each batch into pieces of the given sizes."""

    operator = "cut"

    def __init__(self, source: Node, sizes: Sequence[int], drop_remainder: bool) -> None:
        super().__init__(source)
        self.sizes, self.drop_remainder = list(sizes), drop_remainder
        self._set_cardinality(UNKNOWN_CARDINALITY)

    def arguments(self) -> str:
        return f"{self.sizes}, drop_remainder={self.drop_remainder}"

    def spec(self) -> Any:
        return nest.map_leaves(lambda leaf: leaf._unbatched()._batched(None), self.source.spec())

    def stream(self, context: Context) -> Cursor:
        return _PiecesCursor(context, self)


class _PiecesCursor(Following):
    def __init__(self, context: Context, node: _Pieces) -> None:
        super().__init__(context, node.source.open(context))
        self._spans = list(itertools.pairwise(itertools.accumulate(node.sizes, initial=0)))
        self._drop_remainder = node.drop_remainder

    def _produce(self, wanted: int) -> Block | None:
        batch = self.source.next(1)
        if batch is None or batch.errors:
            return batch
        rows = rows_of(batch.elements()[0], "rebatch")
        pieces = [
            rows.slice(start, min(stop, rows.rows))
            for start, stop in self._spans
            if (stop <= rows.rows if self._drop_remainder else start < rows.rows)
        ]
        return collated(pieces, Block.stacked)
