"""shard_batches(partitions=K): a global batch is equally many rows from each of K pipelines."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from headrace._core.data.block import Block, concat
from headrace._core.data.errors import CheckpointError, DataError, add_note, warn
from headrace._core.ops.batching.batch import BATCH_BYTES, Batch, collated
from headrace._core.ops.batching.shard_batches import rank_spec
from headrace._core.ops.slicing import Shard
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Cost, Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.plan.shares import Turns
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, input_changed
from headrace._core.run.opening import Transparent, open_cursor
from headrace._core.run.origins import Origin, Stretches, batched
from headrace._core.run.snapshot import PARTITIONS_TAG, Snapshot, Tagged


class Undivided(Transparent):
    """What all partitions run alike, with the same random numbers, to take a share of it each."""

    operator = "undivided"
    position_cost = Cost.FREE

    def index(self, context: Context) -> Indexed:
        return super().index(context._replace(partition=None))

    def stream(self, context: Context) -> Cursor:
        return super().stream(context._replace(partition=None))


class EveryKth(Shard):
    """A partition's turns. Threads that read ahead would compute the others' rows too."""


def plain_batching(node: Node) -> Batch | None:
    """`node`, if it collates equally many consecutive rows each time."""
    return node if isinstance(node, Batch) and len(node.sizes) == 1 else None


@frozen
class PartitionedBatches(Operator):
    """Its input is the batches as the user wrote them. They give the fingerprint and the spec, but
    what runs is `copies`. The ranks are in neither, so a state fits any number of them.
    """

    source: Batch
    copies: tuple[Node, ...]  # Of the rows, one for each partition.
    ranks: Turns
    pad: bool
    agree: Callable[[bool], bool] | None

    operator = "shard_batches"
    needs_whole_input = True

    @property
    def rows_each(self) -> int:
        """What a partition adds to a step."""
        return self.source.sizes[0] // len(self.copies)

    @property
    def is_endless(self) -> bool:
        return self.source.facts.endless

    def declare(self, facts: Facts) -> Facts:
        facts = facts.fallible().of_rank(self.ranks)._replace(partitions=tuple(self.own_partitions))
        if self.is_endless:
            return facts
        steps = UNKNOWN_CARDINALITY
        if all(copy.facts.indexed for copy in self.copies):
            steps = -(-max(copy.cardinality for copy in self.copies) // self.rows_each)
        return facts._replace(agree=self.agree).sized(steps)

    def arguments(self) -> str:
        return f"remainder={'pad' if self.pad else 'drop'}, partitions={len(self.copies)}"

    def settings(self) -> str:
        return f"{self.ranks.worker} of {self.ranks.workers}"

    def remark(self) -> str:
        own = self.own_partitions
        return f"a rank runs {len(own)} of {len(self.copies)} copies of all before the batching"

    def spec(self) -> Any:
        return rank_spec(self.source.spec(), self.ranks, self.pad)

    @property
    def own_partitions(self) -> range:
        count = len(self.copies) // self.ranks.workers
        return range(count * self.ranks.worker, count * (self.ranks.worker + 1))

    @property
    def running_inputs(self) -> Sequence[Node]:
        return self.copies

    def input_rows(self, rows: int) -> int:
        return rows * self.rows_each

    def stream(self, context: Context) -> Cursor:
        if any(map(context.take_over, self.source.walk())):
            raise CheckpointError(
                "ignore_errors cannot be added before shard_batches(partitions=...) in mid-pass; "
                "catch the error in your loop or in the function that raises it"
            )
        return _PartitionsCursor(context, self)


class _PartitionsCursor(Cursor):
    """After n steps every partition stands at n * `rows_each`, or at its end. An error keeps its
    row's place, so that this holds whatever the number of ranks.

    The bookmark is `(partition, snapshot)` for each partition. `state.codec` stores those apart,
    so that any rank can take the ones that it needs.
    """

    bookmark_tag = PARTITIONS_TAG

    def __init__(self, context: Context, node: PartitionedBatches) -> None:
        inner = context
        self._own = node.own_partitions
        copies = [open_cursor(node.copies[k], inner._replace(partition=k)) for k in self._own]
        super().__init__(context, *copies)
        self._node, self._each = node, node.rows_each
        self._reservation = self._until_closed(node.source.reserve(context))
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)
        agreement = context.journal and context.journal.agreement
        self._agreement = agreement if agreement and agreement.agree is node.facts.agree else None
        self._fillers: dict[int, Block] = {}
        self._origins: Stretches | None = None

    def trace(self) -> Origin | None:
        if self._origins is None and (rows := self.inputs[0].trace()):
            self._origins = Stretches(2)
            self._origins.add(0, batched(rows, self._each.__mul__))
        return self._origins

    def _produce(self, wanted: int) -> Block | None:
        node, rows, counts = self._node, Accumulator(self._reservation), []
        for source in self.inputs:
            before = rows.rows
            rows.fill(before + self._each, source.next, self._sizer)
            counts.append(rows.rows - before)
        if self._origins and not counts[0]:  # From here on a step begins with padding.
            self._origins.add(self.position, None)
        size = self._each * len(counts)
        if rows.rows < size and node.is_endless:
            raise DataError(
                f"partition {self._own[int(np.argmin(counts))]} of shard_batches has run out of "
                "rows, though the pipeline repeats; its share of a source is empty, or all of it "
                "is filtered out, so use fewer partitions or more files"
            )
        if not rows.rows:
            if not self._agreement:
                return None
            self._agreement.spent_at = min(self._agreement.spent_at, self.position)
        self._reservation.check(rows.bytes + 32 * size)
        mask = (np.arange(self._each) < np.array(counts)[:, None]).ravel()
        block = rows.join() if rows.rows == size else self._padded(rows, mask)
        if block.errors:
            error = block.errors[min(block.errors)]
            add_note(
                error,
                f"This rank loses its {size} rows of step {self.position}; put ignore_errors "
                "before batch to keep the good ones.",
            )
            return Block.of_error(error)

        def collate(rows: Block) -> Any:
            batch = node.source.collate(rows, self.context)
            return (batch, mask) if node.pad else batch

        return collated([block], collate)

    def _padded(self, rows: Accumulator, mask: Any) -> Block:
        """Masked places hold the same row on any number of ranks: their partition's first."""
        is_short = ~mask.reshape(-1, self._each).all(axis=1)
        short = [k for k, pads in zip(self._own, is_short, strict=True) if pads]
        self._fillers |= {k: self._first_good_row(k) for k in short if k not in self._fillers}
        fillers = rows.rows + np.repeat(np.cumsum(is_short) - 1, self._each)
        found = [rows.join()] if rows.rows else []
        pieces = [*found, *(self._fillers[k].copy() for k in short)]
        return concat(pieces).take(np.where(mask, np.cumsum(mask) - 1, fillers))

    def _first_good_row(self, partition: int) -> Block:
        """Only a partition that has none reads beyond its share."""
        peeking = self.context._replace(peeking=True, meter=None, journal=None)
        own = self._node.copies[partition], peeking._replace(partition=partition)
        for node, context in own, (self._node.source.source, peeking):
            with closing(open_cursor(node, context)) as cursor:
                while row := cursor.next(1):
                    if not row.errors:
                        return row
        return Block.of_error(DataError("shard_batches has no good row to pad a batch with"))

    def _skip(self, rows: int) -> int:
        if not self._node.is_endless:  # Only a step that is made shows whether a rank is spent.
            return 0
        self._advance_to(self.position + rows)
        return rows

    def _advance_to(self, step: int) -> None:
        for source in self.inputs:
            if self._node.is_endless:
                source.skip_to(step * self._each)
            else:
                source.skip(step * self._each - source.position)
        if self._node.facts.agree is None and not self._node.is_endless:
            steps = -(-max(source.position for source in self.inputs) // self._each)
            if steps < step:
                raise input_changed(steps, step)

    def _bookmark(self) -> Any:
        return tuple((k, copy.snapshot()) for k, copy in zip(self._own, self.inputs, strict=True))

    def _restore(self, snapshot: Snapshot) -> None:
        bookmark = snapshot.bookmark
        if isinstance(bookmark, Tagged) and bookmark.tag == self.bookmark_tag:
            places = dict(bookmark.content)
            self._warn_of_replay([k for k in self._own if k not in places])
            for k, source in zip(self._own, self.inputs, strict=True):
                if k in places:
                    source.restore(places[k])
        self._advance_to(snapshot.position)
        self.position = snapshot.position
        self._remember()

    def _warn_of_replay(self, partitions: list[int]) -> None:
        if slow := [k for k in partitions if self._node.copies[k].facts.position_cost > Cost.LOAD]:
            warn(
                f"the state has no bookmark for {len(slow)} of this rank's partitions, from number "
                f"{slow[0]} on, so they are replayed from their start; give load_state_dict the "
                "list of all ranks' states"
            )
