"""shard_batches: each rank's slice of every global batch."""

from typing import Any

import numpy as np

from headrace.data import nest
from headrace.data.block import Block
from headrace.data.elements import Array, Indices
from headrace.data.errors import warn
from headrace.data.spec import TensorSpec
from headrace.engine.accumulator import Accumulator
from headrace.engine.context import Context
from headrace.engine.cursor import MAX_POSITION, Cursor, Following, Snapshot
from headrace.engine.plan import UNKNOWN_CARDINALITY, Node
from headrace.ops.batching.batch import BATCH_BYTES, Batch, collated
from headrace.ops.batching.rebatch import BatchesInTurn
from headrace.ops.batching.unbatch import Unbatch, rows_of
from headrace.ops.options import WithOptions
from headrace.ops.prefetch import Prefetch
from headrace.ops.windowing.grouping import Bucket

_Batching = Batch | Bucket | BatchesInTurn


def shard_batches(source: Node, num_shards: int, index: int, pad: bool, name: str | None) -> Node:
    """It goes in before any prefetch and with_options that `source` ends with. Following `batch`
    directly changes what becomes of errors, and those two must never change an answer.
    """
    if not isinstance(source, Prefetch | WithOptions):
        node: Node = ShardBatches(source, num_shards, index, pad)
        node.name = name
        return node
    shards = shard_batches(source.source, num_shards, index, pad, name)
    if isinstance(source, Prefetch):
        node = Prefetch(shards, source.buffer_size)
    else:
        node = WithOptions(shards, source.given)
    node.name = source.name
    return node


def _batch_sizes(node: Node) -> list[int]:
    """The sizes of the full batches that reach `node`."""
    while not isinstance(node, _Batching):
        if node.inputs and not isinstance(node, Unbatch):
            node = node.source
        else:
            raise ValueError("shard_batches must follow batch; to divide single rows, use shard")
    return [node.batch_size] if isinstance(node, Batch) else node.sizes


class ShardBatches(Node):
    """Neither `num_shards` nor `index` is in the fingerprint, and the bookmark is a place among
    the global batches, so that one state fits any rank of any number of ranks.
    """

    operator = "shard_batches"

    def __init__(self, source: Node, num_shards: int, index: int, pad: bool) -> None:
        super().__init__(source)
        self.num_shards, self.shard, self.pad = num_shards, index, pad
        for size in _batch_sizes(source):
            if size % num_shards and not pad:
                raise ValueError(
                    f"the batch size {size} does not divide by num_shards={num_shards}; change "
                    "one of them, or pass remainder='pad'"
                )
        for node in source.walk():
            if (seed := getattr(node, "seed", None)) and seed.given is None and not seed.implicit:
                raise ValueError(
                    f"shard_batches needs the same order on every rank, but {node.operator} has "
                    "no seed; give it one"
                )
        for seed in self.seeds:
            if seed.implicit:  # Datasets that functions return must agree between ranks, too.
                seed.value = 0
        self.may_fail = True
        self.reads_by_position = type(source) is Batch and source.source.indexed
        if not pad and source.cardinality > 0:
            self._set_cardinality(self._steps(source))

    def _steps(self, source: Node) -> int:
        if not isinstance(source, Batch):
            whole = all(n.drop_remainder for n in source.walk() if isinstance(n, _Batching))
            return source.cardinality if whole else UNKNOWN_CARDINALITY
        short = 0 if source.drop_remainder else source.source.cardinality % source.batch_size
        return source.cardinality - bool(short % self.num_shards)

    def arguments(self) -> str:
        return f"remainder={'pad' if self.pad else 'drop'}"

    def settings(self) -> str:
        return f"{self.shard} of {self.num_shards}"

    def spec(self) -> Any:
        def sliced(leaf: TensorSpec) -> TensorSpec:
            size = leaf.shape[0] if leaf.shape else None
            return leaf._unbatched()._batched(size and -(-size // self.num_shards))

        element = nest.map_leaves(sliced, self.source.spec())
        first = nest.flatten(element)[0][0]
        return (element, TensorSpec((first.shape or [None])[:1], bool)) if self.pad else element

    def share(self, size: int) -> tuple[Indices, Array] | None:
        """This rank's rows of a batch of `size`, and which are not padding; None to drop it."""
        if not size or (size % self.num_shards and not self.pad):
            return None
        count = -(-size // self.num_shards)
        first, steps = self.shard * count, np.arange(count)
        return (first % size + steps) % size, steps < max(0, size - first)

    def element(self, rows: Block, mask: Array) -> Block:
        """One step. If any of its rows failed it is that error, so that the ranks stay in step."""
        if rows.errors:
            return Block.of_error(rows.errors[min(rows.errors)])
        return collated([rows], lambda good: (good.stacked(), mask) if self.pad else good.stacked())

    def stream(self, context: Context) -> Cursor:
        return (_OwnRowsCursor if self.reads_by_position else _SlicingCursor)(context, self)


class _SlicingCursor(Following):
    """Every rank computes whole batches, one at a time, so each step has an exact bookmark."""

    def __init__(self, context: Context, node: ShardBatches) -> None:
        super().__init__(context, node.source.open(context))
        self._node = node
        self._has_warned = context.peeking

    def _produce(self, wanted: int) -> Block | None:
        batch = self.source.next(1)
        if batch is None or batch.errors:
            return batch
        rows = rows_of(batch.elements()[0], self._node.operator)
        if rows.errors:
            return rows
        share = self._node.share(rows.rows)
        if share is None:
            self._note_dropped_batch()
            return Block.of([])
        return self._node.element(rows.take(share[0]), share[1])

    def _note_dropped_batch(self) -> None:
        """A short batch at the end of a pass is expected; a function may make many more."""
        read = self.source.position
        dropped = read - self.position
        if dropped > max(1, read // 4) and not self._has_warned:
            self._has_warned = True
            warn(
                f"shard_batches has dropped {dropped} of {read} batches, whose sizes do not divide "
                f"by num_shards={self._node.num_shards}; pass remainder='pad' to keep them"
            )


class _OwnRowsCursor(Cursor):
    """Step n takes its share of the n-th `batch_size` positions. No other row is read or mapped."""

    def __init__(self, context: Context, node: ShardBatches) -> None:
        super().__init__(context)
        batch = node.source
        assert isinstance(batch, Batch)
        self._node, self._size, self._reservation = node, batch.batch_size, batch.reserve(context)
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)
        self._rows = batch.source.open_index(context)
        self._end = MAX_POSITION if self._rows.length is None else self._rows.length
        if batch.drop_remainder:
            self._end -= self._end % self._size

    def _produce(self, wanted: int) -> Block | None:
        start = self.position * self._size
        size = max(0, min(self._size, self._end - start))
        self._reservation.check(32 * size // self._node.num_shards)
        share = self._node.share(size)
        if share is None:
            return None
        pile, sizer = Accumulator(self._reservation, len(share[0])), self._sizer
        while pile.rows < len(share[0]):
            block = self._rows.gather(start + share[0][pile.rows : pile.rows + sizer.rows])
            pile.add(block, sizer.observe(block))
        return self._node.element(pile.join(), share[1])

    def _skip(self, rows: int) -> int:
        return max(0, min(rows, self._end // self._size - self.position))

    def restore(self, snapshot: Snapshot) -> None:
        self.position = snapshot[0]  # Even past a short last batch that this many ranks drop.

    def close(self) -> None:
        self._reservation.resize(0)
        self._rows.close()
