"""shard_batches: each rank's slice of every global batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.data import nest
from headrace._core.data.block import Block
from headrace._core.data.elements import Array, Indices
from headrace._core.data.errors import warn
from headrace._core.data.spec import TensorSpec
from headrace._core.ops.batching.batch import BATCH_BYTES, Batch, collated
from headrace._core.ops.batching.by_tokens import BatchByTokens
from headrace._core.ops.batching.unbatch import rows_of
from headrace._core.plan.facts import MAX_POSITION, UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.plan.options import Options
from headrace._core.plan.shares import Turns
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, close_all
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.origins import Jumps, Origin, Stretches, batched, moved
from headrace._core.run.pieces import piece_reader
from headrace._core.run.snapshot import Snapshot

MOST_PARTITIONS = 1 << 14


@frozen
class ShardBatches(Operator):
    """As the user wrote it. `planner.lowering` makes what runs in its place.

    The ranks are not in its arguments, so a state fits any number of them.
    """

    ranks: Turns
    remainder: str | None
    partitions: int | None
    agree: Callable[[bool], bool] | None
    steps: int = UNKNOWN_CARDINALITY  # Only lowering tells.

    operator = "shard_batches"
    needs_whole_input = True

    @property
    def pad(self) -> bool:
        return self.remainder == "pad"

    def declare(self, facts: Facts) -> Facts:
        own = self._own_partitions() if self.partitions else facts.partitions or ()
        facts = facts.fallible().of_rank(self.ranks)._replace(partitions=own)
        if facts.endless and self.partitions:
            return facts
        return facts._replace(agree=self.agree or facts.agree).sized(self.steps)

    def _own_partitions(self) -> tuple[int, ...]:
        total, (ranks, rank, _) = self.partitions or 1, self.ranks
        if isinstance(self.source, BatchByTokens):
            return tuple(range(rank, total, ranks))
        return tuple(range(total * rank // ranks, -(-total * (rank + 1) // ranks)))

    def arguments(self) -> str:
        partitions = f", partitions={self.partitions}" if self.partitions else ""
        return f"remainder={'pad' if self.pad else 'drop'}{partitions}"

    def settings(self) -> str:
        return f"{self.ranks.worker} of {self.ranks.workers}"

    def spec(self) -> Any:
        return rank_spec(self.source.spec(), self.ranks, self.pad)

    def stream(self, context: Context) -> Cursor:
        assert context.peeking, "a written plan is only looked at; lower it to run it"
        if isinstance(self.source, BatchByTokens):
            return open_cursor(self.source, context)
        return open_cursor(RankSlices(self.source, self.ranks, self.pad), context)


@frozen
class RankSlices(Operator):
    """The ranks are not in the fingerprint, and the bookmark is a place among the global batches,
    so that one state fits any rank of any number of ranks.
    """

    ranks: Turns
    pad: bool
    own_rows: Node | None = None  # The rows of the batches, by position.
    obstacle: str = ""  # Why they cannot be had so.

    operator = "shard_batches"

    def declare(self, facts: Facts) -> Facts:
        facts = facts.of_rank(self.ranks)._replace(partitions=facts.partitions or ())
        if self.pad or facts.cardinality <= 0:
            return facts.fallible()
        if isinstance(batch := self.source, Batch):
            short = 0 if batch.drop_remainder else batch.source.cardinality % batch.sizes[0]
            return facts.fallible().sized(facts.cardinality - bool(short % self.ranks.workers))
        may_drop = any(node.makes_short_batches for node in self.source.walk())
        return facts.fallible().sized(UNKNOWN_CARDINALITY if may_drop else facts.cardinality)

    def check(self) -> None:
        if not self.batch_sizes():
            raise ValueError(
                "shard_batches must follow batch; to divide single rows, or batches that differ in "
                "size, use shard"
            )
        for size in self.batch_sizes():
            if size % self.ranks.workers and not self.pad:
                raise ValueError(
                    f"the batch size {size} does not divide by num_shards={self.ranks.workers}; "
                    "change one of them, or pass remainder='pad'"
                )

    def arguments(self) -> str:
        return f"remainder={'pad' if self.pad else 'drop'}"

    def settings(self) -> str:
        return f"{self.ranks.worker} of {self.ranks.workers}"

    def remark(self, options: Options) -> str:
        if self.own_rows:
            return "a rank reads only its own rows"
        return f"a rank would read only its own rows, but {self.obstacle}"

    def spec(self) -> Any:
        return rank_spec(self.source.spec(), self.ranks, self.pad)

    def input_rows(self, rows: int) -> int | None:
        may_drop_midway = not (self.pad or isinstance(self.source, Batch))
        return None if may_drop_midway else rows

    def stream(self, context: Context) -> Cursor:
        return _RankCursor(context, self)


def rank_spec(batches: Any, ranks: Turns, pad: bool) -> Any:
    def sliced(leaf: TensorSpec) -> TensorSpec:
        size = leaf.shape[0] if leaf.shape else None
        return leaf._unbatched()._batched(size and -(-size // ranks.workers))

    element = nest.map_leaves(sliced, batches)
    first = nest.flatten(element)[0][0]
    return (element, TensorSpec((first.shape or [None])[:1], bool)) if pad else element


def rank_rows(ranks: Turns, size: int, pad: bool) -> tuple[Indices, Array] | None:
    """A rank's rows of a batch of `size`, and which are not padding; None to drop the batch."""
    if not size or (size % ranks.workers and not pad):
        return None
    count = -(-size // ranks.workers)
    rows = ranks._replace(run=count).locate(np.arange(count))
    return rows % size, rows < size


class _RankCursor(Cursor):
    """Step n is the rank's share of the n-th `batch_size` positions, and no other row is read.

    Failing that, the rank computes whole batches, and their snapshot is the bookmark. An error is
    then a step of its own on every rank, and takes no place in a batch.
    """

    def __init__(self, context: Context, node: RankSlices) -> None:
        super().__init__(context)
        self._node = node
        self._batches: Cursor | None = None
        self._rows: Indexed | None = None
        self._has_warned = context.peeking
        self._origins: Stretches | None = None
        self._jumps: Jumps | None = None
        batch, rows = node.source, node.own_rows
        # Over files, released programs drop errors here and rely on the ranks staying in step.
        if not rows or (context.drops_errors and rows is not batch.inputs[0]):
            self._batches = open_cursor(batch, context)
            return
        assert isinstance(batch, Batch)
        self._size, self._reservation = batch.sizes[0], self._until_closed(batch.reserve(context))
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)
        self._rows = open_indexed(rows, context)
        self._end = MAX_POSITION if rows.length is None else rows.length
        if batch.drop_remainder:
            self._end -= self._end % self._size

    def trace(self) -> Origin | None:
        """A step is named by its global batch, which is the same however the rank reads."""
        self._origins = self._origins or Stretches(2)
        if self._batches:
            self._jumps = self._jumps or Jumps()
            self._origins.add(0, moved(self._batches.trace(), self._jumps))
        elif self._rows:
            self._origins.add(0, batched(self._rows.trace(), self._size.__mul__))
        return self._origins

    def _produce(self, wanted: int) -> Block | None:
        return self._slice(self._batches) if self._batches else self._gather()

    def _gather(self) -> Block | None:
        node, source, start = self._node, self._rows, self.position * self._size
        assert source is not None
        size = max(0, min(self._size, self._end - start))
        self._reservation.check(32 * size // node.ranks.workers)
        share = rank_rows(node.ranks, size, node.pad)
        if share is None:
            return None
        positions = start + share[0]
        rows = Accumulator(self._reservation, len(positions))
        rows.fill(len(positions), piece_reader(source, positions), self._sizer)
        return self._step(rows.join(), share[1])

    def _slice(self, batches: Cursor) -> Block | None:
        node, batch = self._node, batches.next(1)
        if batch is None or batch.errors:
            return batch
        if self._jumps:
            self._jumps.add(self.position, batches.position - 1)
        rows = rows_of(batch.elements()[0], node.operator)
        if rows.errors:
            return rows
        share = rank_rows(node.ranks, rows.rows, node.pad)
        if share is None:
            self._note_dropped_batch(batches.position)
            return Block.of([])
        return self._step(rows.take(share[0]), share[1])

    def _step(self, rows: Block, mask: Array) -> Block:
        """If any of its rows failed the step is that error, so that the ranks stay in step."""
        if rows.errors:
            return Block.of_error(rows.errors[min(rows.errors)])
        pad = self._node.pad
        return collated([rows], lambda good: (good.stacked(), mask) if pad else good.stacked())

    def _note_dropped_batch(self, read: int) -> None:
        """A short batch at the end of a pass is expected; a function may make many more."""
        dropped = read - self.position
        if dropped > max(1, read // 4) and not self._has_warned:
            self._has_warned = True
            warn(
                f"shard_batches has dropped {dropped} of {read} batches, whose sizes do not divide "
                f"by num_shards={self._node.ranks.workers}; pass remainder='pad' to keep them"
            )

    def _skip(self, rows: int) -> int:
        return 0 if self._batches else max(0, min(rows, self._end // self._size - self.position))

    def _bookmark(self) -> Any:
        return self._batches and self._batches.snapshot()

    def _resume(self, bookmark: Any) -> None:
        # The pass began with whole batches, whose places may differ after an error.
        self._batches = self._batches or open_cursor(self._node.source, self.context)
        if self._origins:
            self.trace()
        self._batches.restore(bookmark)

    def _restore(self, snapshot: Snapshot) -> None:
        if self._batches or snapshot.bookmark is not None:
            super()._restore(snapshot)
        else:  # Even past a short last batch that this many ranks drop.
            self.position = snapshot.position

    def close(self) -> None:
        super().close()
        close_all([self._batches, self._rows])
