"""The ways to run a row function over an input: by position, in turn, early, and in parallel."""

from collections.abc import Iterator

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.ops.mapping.block_function import Ahead, preferring
from headrace._core.ops.mapping.parallel import Chunk, Runner
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, OneToOne, Piecewise
from headrace._core.run.origins import inherit
from headrace._core.run.picking import Gaps
from headrace._core.run.pieces import joined_up, piece_reader
from headrace._core.run.snapshot import Snapshot
from headrace._core.vectorise import BlockFunction
from headrace._core.workers.row_function import Apply, Partial, in_full


class Mapped(Piecewise):
    def __init__(self, context: Context, source: Indexed, runner: Runner) -> None:
        self._source, self._runner, self.length = source, runner, source.length
        self._max_bytes = context.block_bytes

    def pieces(self, positions: Indices) -> Iterator[Block]:
        return joined_up(self._results(positions), len(positions), self._max_bytes)

    def _results(self, positions: Indices) -> Iterator[Block]:
        runner, rows_of, start = self._runner, piece_reader(self._source, positions), 0

        def read(rows: int) -> Chunk | None:
            nonlocal start
            if start == len(positions):
                return None
            if runner.workers:  # So that all of them have work.
                rows = min(rows, -(-len(positions) // (2 * runner.workers)))
            block = rows_of(rows)
            start += block.rows
            return Chunk(block, positions[start - block.rows : start])

        def step() -> Block:
            done = runner.next(read, len(positions))
            assert done is not None
            return done[0]

        return iter(step, None)

    def close(self) -> None:
        self._runner.close()
        self._source.close()


class MapCursor(OneToOne):
    def __init__(self, context: Context, source: Cursor, apply: Apply) -> None:
        super().__init__(context, source)
        self._apply, self._sizer = apply, context.input_sizer()
        self._rest: Block | None = None  # Read, but left over when a block of results was full.

    def _produce(self, wanted: int) -> Block | None:
        block = self._rest or self.source.next_sized(wanted, self._sizer)
        if block is None:
            return None
        positions = range(self.position, self.source.position)
        outcome = self._apply(block, positions, self.context.stop)
        results, self._rest = outcome if isinstance(outcome, Partial) else (outcome, None)
        return inherit(results, block)

    def pick(self, positions: Indices, gaps: Gaps) -> Block | None:
        """The function runs for no row in the gaps, however the input is read."""
        if self._rest or self._held:
            return super().pick(positions, gaps)
        block = self.source.pick(positions, gaps)
        self.position, self._mark = self.source.position, self.source.snapshot()
        if block is None:
            return None
        return inherit(
            in_full(self._apply, block, positions[: block.rows], self.context.stop), block
        )

    def _skip(self, rows: int) -> int:
        return 0 if self._rest else self.source.skip(rows)

    def _remember(self) -> None:
        if not self._rest:
            self._mark = self.source.snapshot()


class AheadCursor(MapCursor):
    def __init__(
        self, context: Context, source: Cursor, by_row: Apply, by_block: BlockFunction
    ) -> None:
        super().__init__(context, source, preferring(by_block, by_row, any_size=True))
        self._by_row, self._ahead = by_row, Ahead(context, source, by_block)

    def _produce(self, wanted: int) -> Block | None:
        ahead = self._ahead
        if not (rows := ahead.fill(wanted)):
            return None
        if ahead.results:
            return ahead.take(inherit(ahead.results, rows), wanted)
        start, first = ahead.start, self.position
        block = rows.slice(start, start + wanted if start + wanted < rows.rows else rows.rows)
        outcome = self._by_row(block, range(first, first + block.rows), self.context.stop)
        results = outcome if isinstance(outcome, Block) else outcome.results
        ahead.use(results.rows)
        return inherit(results, block)

    def pick(self, positions: Indices, gaps: Gaps) -> Block | None:
        if self._ahead.held:
            return Cursor.pick(self, positions, gaps)
        return super().pick(positions, gaps)

    def _skip(self, rows: int) -> int:
        if held := min(rows, self._ahead.held):
            self._ahead.use(held)
        return held or self.source.skip(rows)

    def _remember(self) -> None:
        self._mark = self._ahead.snapshot()


class ParallelCursor(OneToOne):
    def __init__(
        self,
        context: Context,
        source: Cursor,
        runner: Runner,
        length: int | None,
        *,
        early: bool = False,
    ) -> None:
        super().__init__(context, source)
        self._runner, self._length = runner, length
        self._early = early  # Chunks exceed the demand even where AUTOTUNE uses no thread.
        self._delivered: Snapshot | None = None

    def _read(self, rows: int) -> Chunk | None:
        start = self.source.position
        if self._length is not None and self._runner.is_ahead:  # So that the workers end together.
            share = (self._length - start) // (2 * max(1, self._runner.workers))
            rows = min(rows, max(share, rows // 16, 1))
        block = self.source.next(rows)
        if block is None:
            return None
        return Chunk(block, range(start, self.source.position), self.source.snapshot())

    def _produce(self, wanted: int) -> Block | None:
        rows = self._runner.filled_up(wanted) if self._early else wanted
        done = self._runner.next(self._read, rows)
        if done is None:
            return None
        self._delivered = done[1] or self._mark
        return done[0]

    def _skip(self, rows: int) -> int:
        if self._runner.is_ahead:
            return 0
        self._delivered = None
        return self.source.skip(rows)

    def _remember(self) -> None:
        self._mark = self._delivered or self.source.snapshot()

    def close(self) -> None:
        self._runner.close()
        super().close()
