"""How an exchange makes steps: from equally many rows of each partition, or from whole batches."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from headrace._core.data import _native, nest, origins
from headrace._core.data.block import Block, concat, origins_of
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError, add_note
from headrace._core.ops.batching.batch import BATCH_BYTES, Batch, collated
from headrace._core.ops.partitions.exchange import Exchange, Partitions, ran_out
from headrace._core.ops.ranks.steps import rank_spec
from headrace._core.plan.node import frozen
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, input_changed
from headrace._core.run.opening import open_cursor
from headrace._core.run.snapshot import Snapshot, Tagged
from headrace._core.run.survey import surveyed

# Taking rows from a partition costs the same for one step as for many.
_MOST_STEPS_AT_ONCE, _MOST_BYTES_AT_ONCE = 32, 8 << 20


@frozen
class BatchExchange(Exchange):
    """A global batch is `rows_each` rows of every partition, and a rank has a slice of it."""

    batch: Batch  # As the user wrote it. It collates, and its own input never runs.
    pad: bool

    @property
    def rows_each(self) -> int:
        return self.batch.sizes[0] // self.total

    def arguments(self) -> str:
        return f"{self.batch.operator} of {self.batch.sizes[0]}, {super().arguments()}"

    def spec(self) -> Any:
        return rank_spec(self.batch.spec(), self.ranks, self.pad)

    def input_rows(self, rows: int) -> int:
        return rows * self.rows_each

    def stream(self, context: Context) -> Cursor:
        return surveyed(surveyed(_BatchExchangeCursor(context, self), self), self.batch)


class _ExchangeCursor(Cursor):
    """It gives one step a call, so that all ranks' snapshots agree but for their places."""

    def __init__(self, context: Context, node: Exchange) -> None:
        self._partitions = Partitions(context, node)
        super().__init__(context, *self._partitions.cursors)

    def close(self) -> None:
        self._partitions.close_threads()
        super().close()


def _step_by_step(parts: Sequence[Block], steps: int) -> Block:
    """From each partition's rows for several steps, to each step's rows from all partitions."""
    first = parts[0]
    if steps == 1 or len(parts) == 1:
        return concat(parts)
    order = np.arange(first.rows * len(parts)).reshape(len(parts), steps, -1).swapaxes(0, 1).ravel()
    if all(
        not part.errors
        and _native.same_arrays(part.columns, first.columns)
        and nest.same(part.structure, first.structure)
        for part in parts
    ):
        each, rows = first.rows // steps, first.rows * len(parts)
        columns = [
            np.concatenate([c.reshape(steps, each, *c.shape[1:]) for c in arrays], axis=1)
            for arrays in zip(*(part.columns for part in parts), strict=True)
        ]
        columns = [column.reshape(rows, *column.shape[2:]) for column in columns]
        return Block(
            first.structure, columns, rows, origins=origins.taken(origins_of(parts), order)
        )
    return concat(parts).move(order)


class _BatchExchangeCursor(_ExchangeCursor):
    """After n steps every partition stands at n * `rows_each`, or at its end. An error keeps its
    row's place, so that this holds whatever the number of ranks.
    """

    def __init__(self, context: Context, node: BatchExchange) -> None:
        super().__init__(context, node)
        self._node, self._is_endless = node, node.facts.endless
        self._periods = node.batch.periods(context)
        self._take_size(node.batch.sizes[0])
        self._reservation = self._until_closed(node.batch.reserve(context))
        self._sizer = context.sizer(max_bytes=BATCH_BYTES)
        self._joined = context.sizer(_MOST_STEPS_AT_ONCE * self._width, _MOST_BYTES_AT_ONCE)
        agreement = context.journal and context.journal.agreement
        self._agreement = agreement if agreement and agreement.agree is node.facts.agree else None
        self._fillers: dict[int, Block] = {}
        self._rows: Block | None = None  # Of the steps from `_first_step` on.
        self._mask: Array | None = None
        self._first_step = self._steps_read = 0
        self._places = self._partitions.places()  # At or before the next step.

    def _take_size(self, size: int) -> None:
        node = self._node
        self._each = size // node.total
        self._width = self._each * len(self.inputs)  # A rank may share its outer partitions.
        self._size = size // node.ranks.total
        self._offset = node.ranks.own * self._size - node.own[0] * self._each

    def _rows_before(self, step: int) -> int:
        """In each partition."""
        return self._periods.total_before(step) // self._node.total

    def _produce(self, wanted: int) -> Block | None:
        if not (rows := self._rows or self._read_steps()):
            return None
        start = (self.position - self._first_step) * self._width
        if start + self._width == rows.rows:
            self._rows, self._places = None, self._partitions.places()
        first, stop = start + self._offset, start + self._offset + self._size
        own = rows.hand_over(first, stop)
        if own.errors:
            error = own.errors[min(own.errors)]
            add_note(
                error,
                f"This rank loses its {self._size} rows of step {self.position}; put ignore_errors "
                "before batch to keep the good ones.",
            )
            return Block.of_error(error, origins.grouped(own.origins, own.rows))

        def collate(rows: Block) -> Any:
            batch = self._node.batch.collate(rows, self.context)
            if not self._node.pad:
                return batch
            return batch, np.ones(rows.rows, bool) if self._mask is None else self._mask[first:stop]

        return collated([own], collate)

    def _read_steps(self) -> Block | None:
        if (due := self._partitions.switching_step) is not None and due <= self.position:
            self._partitions.settle()
        self._partitions.start()
        batch_size, most = self._periods.ahead(self.position, self._steps_read)
        self._take_size(batch_size)
        steps = 1
        if self._is_endless and len(self.inputs) > 1:
            steps = max(1, min(self._joined.rows // self._width, most))
        self._steps_read += steps
        parts, size = [], 0
        for source in self.inputs:
            parts.append(part := self._read(source, steps * self._each))
            size += part.nbytes if part and self._each > 1 else 0
            self._reservation.check(2 * size)
        self._first_step, self._mask = self.position, None
        whole = [part for part in parts if part and part.rows == steps * self._each]
        if len(whole) == len(parts):
            self._rows = _step_by_step(whole, steps)
            self._joined.observe(self._rows)
        elif self._is_endless:
            raise ran_out()
        else:
            self._rows = self._padded(parts)
        return self._rows

    def _read(self, source: Cursor, rows: int) -> Block | None:
        block = source.next(min(rows, max(self._sizer.rows, self._joined.rows)))
        if block is None or block.rows == rows:
            return block
        found = Accumulator(self._reservation)
        found.add(block, self._sizer.observe(block))
        found.fill(rows, source.next, self._sizer)
        return found.join()

    def _padded(self, parts: Sequence[Block | None]) -> Block | None:
        """Masked places hold the same row on any number of ranks: their partition's first."""
        if not any(parts):
            if not self._agreement:
                return None
            self._agreement.spent_at = min(self._agreement.spent_at, self.position)
        self._reservation.check(32 * self._width)
        counts, pieces = [part.rows if part else 0 for part in parts], []
        for number, (part, count) in enumerate(zip(parts, counts, strict=True)):
            pieces += [part] if part else []
            if count < self._each:
                pieces.append(self._filler(number).take(np.zeros(self._each - count, np.int64)))
        self._mask = (np.arange(self._each) < np.array(counts)[:, None]).ravel()
        return concat(pieces)

    def _filler(self, number: int) -> Block:
        if number not in self._fillers:
            self._fillers[number] = self._first_good_row(number)
        return self._fillers[number]

    def _first_good_row(self, number: int) -> Block:
        """Only a partition that has none reads beyond its share."""
        peeking = self.context._replace(peeking=True, meter=None, journal=None)
        own = self._partitions.plans[number], peeking._replace(partition=self._node.own[number])
        for node, context in own, (self._node.batch.source, peeking):
            with closing(open_cursor(node, context)) as cursor:
                while row := cursor.next(1):
                    if not row.errors:
                        return row
        return Block.of_error(DataError("shard_batches has no good row to pad a batch with"))

    def _skip(self, rows: int) -> int:
        if self._rows or not self._is_endless:  # Only a step that is made shows a spent rank.
            return 0
        self._advance_to(self.position + rows)
        return rows

    def _advance_to(self, step: int) -> None:
        if (due := self._partitions.switching_step) is not None and due <= step:
            self._skip_rows(due)
            self._partitions.settle()
        self._skip_rows(step)
        if self._node.facts.agree is None and not self._is_endless:
            longest = max(source.position for source in self.inputs)
            if step and longest <= self._rows_before(step - 1):
                raise input_changed(-(-longest // self._each), step)
        self._places = self._partitions.places()

    def _skip_rows(self, step: int) -> None:
        position = self._rows_before(step)
        for source in self.inputs:
            if (rows := position - source.position) <= 0:
                continue
            if self._is_endless:
                source.skip_to(position)
            else:
                source.skip(rows)

    def _bookmark(self) -> Any:
        return self._places

    def _restore(self, snapshot: Snapshot) -> None:
        self._partitions.restore(snapshot.bookmark)
        self._advance_to(snapshot.position)
        self.position = snapshot.position
        self._remember()


class WholeBatchExchange(Exchange):
    """Partitions make batches themselves, and take turns to give one to the next rank."""

    def spec(self) -> Any:
        return self.sources[0].spec()

    def stream(self, context: Context) -> Cursor:
        return _WholeBatchExchangeCursor(context, self)


class _WholeBatchExchangeCursor(_ExchangeCursor):
    """The bookmark also counts the batches of all ranks, whose number may have changed."""

    bookmark_tag = "batches dealt"

    def __init__(self, context: Context, node: Exchange) -> None:
        super().__init__(context, node)
        self._node, self._dealt = node, 0

    def _produce(self, wanted: int) -> Block | None:
        ranks, rank, _ = self._node.ranks
        own = self._dealt + (rank - self._dealt) % ranks
        self._dealt += ranks
        self._partitions.start()
        if (batch := self.inputs[own % self._node.total // ranks].next(1)) is None:
            raise ran_out()
        return batch

    def _bookmark(self) -> Any:
        return self._dealt, self._partitions.places()

    def _restore(self, snapshot: Snapshot) -> None:
        self.position, self._dealt = snapshot.position, snapshot.position * self._node.ranks.total
        if isinstance(snapshot.bookmark, Tagged):
            dealt, places = snapshot.bookmark.content
            self._dealt = dealt + (snapshot.position - snapshot.anchor) * self._node.ranks.total
            self._partitions.restore(places)
        for k, source in zip(self._node.own, self.inputs, strict=True):
            source.skip_to(len(range(k, self._dealt, self._node.total)))
        self._remember()
