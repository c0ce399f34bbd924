"""The nodes that pass over elements uncomputed, for the workers of `prefetch`, `at` and `skip`."""

from headrace._core.data.block import Block
from headrace._core.ops.batching.batch import Batch
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneInput, OneToOne
from headrace._core.run.opening import Transparent, open_cursor, open_indexed
from headrace._core.run.skipping import ASSUMES_NO_FAILURES


class Gathered(Transparent):
    """Its rows come by position, so that no thread upstream works ahead on another worker's."""

    operator = "gather"

    def stream(self, context: Context) -> Cursor:
        return open_indexed(self.source, context).in_order(context, read_ahead=False)


class Hopeful(Transparent):
    """Over a `Batch` of rows that may fail, which would compute them all to count its batches."""

    operator = "skip_batches"

    def stream(self, context: Context) -> Cursor:
        assert isinstance(self.source, Batch)
        return _HopefulCursor(context, self.source)


class _HopefulCursor(OneToOne):
    def __init__(self, context: Context, node: Batch) -> None:
        super().__init__(context, open_cursor(node, context))
        self._node = node

    def _produce(self, wanted: int) -> Block | None:
        return self.source.next(1)

    def _skip(self, rows: int) -> int:
        batches = self.source
        if not ASSUMES_NO_FAILURES.get():
            return batches.skip(rows)
        if batches.snapshot().anchor != batches.position:  # An error has interrupted a batch.
            return batches.skip(1)
        assert isinstance(batches, OneInput)
        size = self._node.sizes[0]
        whole, rest = divmod(batches.source.skip(rows * size), size)
        skipped = whole + (rest > 0 and not self._node.drop_remainder)
        batches.position += skipped
        batches._remember()
        return skipped
