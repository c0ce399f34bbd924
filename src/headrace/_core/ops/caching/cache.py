"""cache: the first whole pass is kept, in memory or in a file, and later passes read it."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from headrace._core.data.block import Block, align, concat, origins_of
from headrace._core.data.columns import join
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError, warn
from headrace._core.ops.split import check_inner_order
from headrace._core.plan.facts import MAX_POSITION, Cost, Facts
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node, Operator, Splitter
from headrace._core.plan.shares import Share
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Cursor, Gather, Indexed, OneInput, Piecewise
from headrace._core.run.memory import Reservation
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.pieces import Table, largest_row


class Draft(Protocol):
    """A pass being stored. Nobody sees it before `commit`."""

    def add(self, block: Block) -> None: ...
    def commit(self) -> None: ...
    def discard(self) -> None: ...


class Cache(Operator, ABC):
    operator = "cache"
    position_cost = Cost.LOAD

    def declare(self, facts: Facts) -> Facts:
        if facts.endless:
            raise ValueError(
                "cache needs an input that ends, or it would grow forever; put cache before "
                "repeat, or take a part first"
            )
        return facts._replace(reshuffles=False)

    def input_rows(self, rows: int) -> int:
        return MAX_POSITION  # A later pass never opens the input.

    @abstractmethod
    def reread(self, context: Context) -> Cursor | None:
        """A cursor over an earlier pass, if there was a whole one."""

    @abstractmethod
    def draft(self, context: Context) -> Draft: ...

    def index(self, context: Context) -> Indexed:
        if context.peeking:
            return open_indexed(self.source, context)
        return self.stored(context) or _Loaded(context, self)

    def stream(self, context: Context) -> Cursor:
        # The rows of a cache keep their order, whatever the functions before it return.
        watchers = tuple(w for w in context.watchers if w is not check_inner_order)
        context = context.frozen()._replace(watchers=watchers)
        if cursor := self.reread(context):
            return cursor
        return open_cursor(self.source, context) if context.peeking else _Filling(context, self)


class _Contents:
    # The rows, the size of the largest, and their seeds, since loading a state can change those.
    whole: tuple[Block, int, list[int]] | None = None


class MemoryCache(Cache):
    def split(self, share: Share, of: Splitter) -> Node | None:
        own = super().split(share, of)
        return own and own.over(identity=Identity())  # Each share keeps its own rows.

    def _seed_values(self, context: Context) -> list[int]:
        return [context.draws[seed].value for seed in self.seeds]

    def stored(self, context: Context) -> Indexed | None:
        rows, largest, seed_values = self.kept(_Contents).whole or (None, 0, None)
        if rows is None or seed_values != self._seed_values(context):
            return None
        return Table(rows, largest, context)

    def reread(self, context: Context) -> Cursor | None:
        rows = self.stored(context)
        return Gather(context, rows, read_ahead=True) if rows else None

    def draft(self, context: Context) -> Draft:
        reservation = context.reserve("cache()", "give cache a filename")
        return _MemoryDraft(reservation, self.kept(_Contents), self._seed_values(context))


class _MemoryDraft:
    def __init__(self, reservation: Reservation, contents: _Contents, seeds: list[int]) -> None:
        self._reservation, self._contents, self._seeds = reservation, contents, seeds
        self._blocks: list[Block] = []

    def add(self, block: Block) -> None:
        self._reservation.grow(block.nbytes)
        self._blocks.append(block)

    def commit(self) -> None:
        rows = _joined(self._blocks)
        self._contents.whole = rows, largest_row(rows), self._seeds

    def discard(self) -> None:
        self._blocks = []
        self._reservation.resize(0)


def _joined(blocks: list[Block]) -> Block:
    """One block, so that a shuffled batch is one copy. This empties `blocks`.

    Arrays are copied and freed a block at a time, since a second cache may not fit into memory.
    """
    blocks[:] = align(blocks or [Block.of([])])
    structure, model, rows = blocks[0].structure, blocks[0].columns, sum(b.rows for b in blocks)
    columns = [
        np.empty((rows, *column.shape[1:]), column.dtype)
        if isinstance(column, np.ndarray)
        else join(tuple(block.columns[index] for block in blocks))
        for index, column in enumerate(model)
    ]
    stop, origins = rows, origins_of(blocks)
    while blocks:
        block = blocks.pop()
        for whole, part in zip(columns, block.columns, strict=True):
            if isinstance(whole, np.ndarray):
                whole[stop - block.rows : stop] = part
        stop -= block.rows
    return Block(structure, columns, rows, origins=origins)


class _Filling(OneInput):
    """It has no bookmark: a restored cursor replays its pass, and so completes the cache."""

    def __init__(self, context: Context, node: Cache) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node = node
        self._draft: Draft | None = None
        self._keeping, self._pid = True, os.getpid()
        self._small: list[Block] = []  # Joined before they are stored, for speed when read.
        self._small_bytes = 0

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(wanted)
        if self._keeping and os.getpid() == self._pid:  # A forked child leaves the draft alone.
            self._keep(block)
        return block

    def _keep(self, block: Block | None) -> None:
        draft = self._draft = self._draft or self._node.draft(self.context)
        if block is not None and block.errors:
            warn(
                "cache keeps nothing from a pass that has errors, so its input will run again; "
                "put ignore_errors before cache"
            )
            self._stop_keeping()
            return
        if block is not None:
            self._small.append(block.copy())
            self._small_bytes += block.nbytes
        # With an exact length, a consumer that stops at the last row has still read a whole pass.
        whole = block is None or (
            self._node.facts.indexed and self.source.position == self._node.length
        )
        if self._small and (
            whole or self._small_bytes >= min(BLOCK_BYTES, self.context.block_bytes)
        ):
            self._store(draft, concat(self._small))
            self._small, self._small_bytes = [], 0
        if whole:
            draft.commit()
            self._stop_keeping()

    def _store(self, draft: Draft, rows: Block) -> None:
        """In parts: rows that share one long string take far more room in a file than here."""
        step = max(1, 2 * rows.rows * self.context.block_bytes // self._small_bytes)
        for start in range(0, rows.rows, step):
            draft.add(rows.slice(start, min(start + step, rows.rows)).compacted())

    def _stop_keeping(self) -> None:
        if self._draft is not None:
            self._draft.discard()
        self._keeping, self._draft, self._small = False, None, []

    def close(self) -> None:
        self._stop_keeping()
        super().close()


class _Loaded(Piecewise):
    """The whole cache as one block, for a consumer that reads by position."""

    def __init__(self, context: Context, node: Cache) -> None:
        self._context, self._node, self.length = context, node, node.length
        self._reservation = context.reserve(
            "global_shuffle or shard_batches after cache", "use shuffle or shard in its place"
        )
        self._table: Table | None = None

    def _load(self) -> Table:
        rows = Accumulator(self._reservation, self.length)
        with contextlib.closing(self._node.stream(self._context)) as cursor:
            rows.fill(MAX_POSITION, cursor.next, self._context.sizer())
        if rows.rows != self.length:
            raise DataError(f"the cache has {rows.rows} elements, not {self.length}; delete it")
        block = rows.join()
        self._reservation.resize(block.nbytes)
        return Table(block, largest_row(block), self._context)

    def pieces(self, positions: Indices) -> Iterator[Block]:
        self._table = self._table or self._load()
        return self._table.pieces(positions)

    def close(self) -> None:
        self._table = None
        self._reservation.resize(0)
