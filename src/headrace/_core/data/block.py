"""The block: a run of elements, held as columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data import columns as column_ops
from headrace._core.data.columns import AnyColumn, Column, Objects
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.origins import UNKNOWN, Origins, at, joined, sliced, taken, zipped
from headrace._core.data.tracebacks import drop_frames

NO_ERRORS: Mapping[int, Exception] = MappingProxyType({})
_DENSE = frozenset([np.ndarray])


class Block:
    """`rows` elements, as one column for each leaf of `structure`.

    An error is a row like any other, so operators that only move rows need no code for it:
    `errors` maps such a row to its exception, and the columns hold a filler there. `origins`
    says where each row came from.

    Whoever receives a block owns its memory, and may change it or hand it to the user. Arrays in
    a block are writable and C-contiguous.
    """

    __slots__ = ("columns", "errors", "origins", "rows", "structure")

    def __init__(
        self,
        structure: nest.Structure,
        columns: list[Any],
        rows: int,
        errors: Mapping[int, Exception] = NO_ERRORS,
        origins: Origins = UNKNOWN,
    ) -> None:
        self.structure = structure
        self.columns = columns
        self.rows = rows
        self.errors = errors
        self.origins = origins

    @staticmethod
    def of(
        elements: list[Any], errors: Mapping[int, Exception] = NO_ERRORS, origins: Origins = UNKNOWN
    ) -> Block:
        return Block(nest.leaf(), [Objects(elements)], len(elements), errors, origins)

    @staticmethod
    def of_column(column: AnyColumn) -> Block:
        return Block(nest.leaf(), [column], len(column))

    @staticmethod
    def of_error(error: Exception, origins: Origins = UNKNOWN) -> Block:
        return Block.of([None], {0: error}, origins)

    @property
    def nbytes(self) -> int:
        size = _native.measure(self.columns)
        return size + _native.measure(list(self.errors.values())) if self.errors else size

    @property
    def is_dense(self) -> bool:
        return _DENSE.issuperset(map(type, self.columns))

    def elements(self) -> list[Any]:
        """The rows as nested elements, which share the block's memory."""
        if self.structure.is_leaf():
            column = self.columns[0]
            return column.items.copy() if isinstance(column, Objects) else _native.items_of(column)
        rows = _native.transpose(self.columns, self.rows)
        if self.structure.type is tuple and self.structure.is_one_level():
            return rows
        return list(map(self.structure.unflatten, rows))

    def drain(self) -> list[Any]:
        """`elements`, leaving the block empty, so that the caller alone refers to them."""
        elements = self.elements()
        self.columns = []
        return elements

    def stacked(self) -> Any:
        """The rows as one batch."""
        if self.structure.is_leaf():
            column = self.columns[0]
            return column if type(column) is np.ndarray else column.stacked()
        try:
            leaves = [c if type(c) is np.ndarray else c.stacked() for c in self.columns]
        except DataError:
            if not self.structure.is_leaf():  # A column does not know its name, but whole rows do.
                Objects(self.elements()).stacked()
            raise
        return self.structure.unflatten(leaves)

    def slice(self, start: int, stop: int) -> Block:
        errors = self.errors
        if errors:
            rows = range(start, stop)
            candidates = rows if len(rows) < len(errors) else errors
            errors = {
                row - start: errors[row] for row in candidates if row in errors and row in rows
            }
        columns = _native.slice(self.columns, start, stop)
        source, first = self.origins  # Usual cases are spelt out, since this runs for every row.
        if type(first) is type(start) is int:
            origins: Origins = source, first + start
        elif type(first) is np.ndarray and type(source) is not np.ndarray:
            origins = source, first[start:stop]
        else:
            origins = sliced(self.origins, start, stop)
        return Block(self.structure, columns, stop - start, errors, origins)

    def hand_over(self, start: int, stop: int) -> Block:
        """A slice whose errors this block forgets: once raised, they refer to the user's frames."""
        part = self.slice(start, stop)
        if part.errors:
            self._forget(start + row for row in part.errors)
        return part

    def _forget(self, rows: Iterable[int]) -> None:
        if isinstance(self.errors, dict):
            for row in rows:
                self.errors.pop(row, None)

    def drop_frames(self) -> None:
        """For a block that is to wait among others: its errors let go of the user's variables."""
        for error in self.errors.values():
            drop_frames(error)

    def take(self, positions: Indices, most_threads: int = 1) -> Block:
        """Copies of the rows at `positions`."""
        return self._picked(_native.take(self.columns, positions, most_threads), positions)

    def move(self, positions: Indices) -> Block:
        """The rows at `positions`, for a caller that will not use them in this block again."""
        if self.is_dense:
            moved = self.take(positions)
        else:
            columns = [
                column.moved(positions) if isinstance(column, Column) else column[positions]
                for column in self.columns
            ]
            moved = self._picked(columns, positions)
        if moved.errors:
            self._forget(positions.tolist())
        return moved

    def copy(self) -> Block:
        columns = _native.take(self.columns, np.arange(self.rows))
        errors = dict(sorted(self.errors.items())) if self.errors else NO_ERRORS
        return Block(self.structure, columns, self.rows, errors, self.origins)

    def _picked(self, columns: list[Any], positions: Indices) -> Block:
        errors = pick_errors(self.errors, positions) if self.errors else NO_ERRORS
        return Block(
            self.structure, columns, len(positions), errors, taken(self.origins, positions)
        )

    def runs(self) -> Iterator[Block]:
        """The block cut into runs of good rows and single errors."""
        start = 0
        for row in sorted(self.errors):
            if start < row:
                yield self.slice(start, row)
            yield Block.of_error(self.errors[row], at(self.origins, row))
            start = row + 1
        if start < self.rows:
            yield self.slice(start, self.rows)

    def good_rows(self) -> Indices:
        return np.delete(np.arange(self.rows), list(self.errors))

    def by_leaf(self) -> Block:
        """The same good rows, with those held as objects taken apart into a column for each leaf.

        Raises DataError if they differ in structure.
        """
        if not any(type(column) is Objects for column in self.columns):
            return self
        parts = [c.by_leaf() if type(c) is Objects else ([c], nest.leaf()) for c in self.columns]
        structure = nest.compose(self.structure, [structure for _, structure in parts])
        columns = [column for columns, _ in parts for column in columns]
        return Block(structure, columns, self.rows, origins=self.origins)

    def compacted(self) -> Block:
        """`by_leaf` where that changes no element; otherwise this block."""
        for column in self.columns:
            if type(column) is Objects:
                first, *others = (nest.flatten(item)[1] for item in column)
                if self.errors or not all(nest.same(first, other) for other in others):
                    return self
        return self if self.errors else self.by_leaf()


def add_error(errors: dict[int, Exception], row: int, error: Exception) -> None:
    """Only a block's first error keeps its frames, for a debugger: they may hold any amount."""
    if errors:
        drop_frames(error)
    errors[row] = error


def pick_errors(errors: Mapping[int, Exception], keys: Indices) -> dict[int, Exception]:
    """The errors of a block whose row i was row `keys[i]` of what `errors` describes."""
    return {row: errors[key] for row, key in enumerate(keys.tolist()) if key in errors}


def align(blocks: Sequence[Block]) -> Sequence[Block]:
    """The same rows in blocks of one layout, so that they can be joined or exchanged."""
    model = blocks[0]
    if model.errors or not model.rows:
        model = next((block for block in blocks if len(block.errors) < block.rows), model)
    for block in blocks:
        if block is not model and not _has_layout(block, model):
            return _aligned_to(model, blocks)
    return blocks


def _aligned_to(model: Block, blocks: Sequence[Block]) -> Sequence[Block]:
    blocks = [
        _refilled(block, model) if len(block.errors) == block.rows else block for block in blocks
    ]
    if not all(nest.same(block.structure, model.structure) for block in blocks):
        return [Block.of(block.elements(), block.errors, block.origins) for block in blocks]
    agree = [
        all(column_ops.matches(column, block.columns[index]) for block in blocks)
        for index, column in enumerate(model.columns)
    ]
    return [
        Block(
            model.structure,
            [c if same else Objects(list(c)) for c, same in zip(b.columns, agree, strict=True)],
            b.rows,
            b.errors,
            b.origins,
        )
        for b in blocks
    ]


def _has_layout(block: Block, model: Block) -> bool:
    return nest.same(block.structure, model.structure) and (
        _native.same_arrays(block.columns, model.columns)
        or all(map(column_ops.matches, block.columns, model.columns))
    )


def _refilled(failed: Block, model: Block) -> Block:
    fillers = _native.take(model.columns, np.zeros(failed.rows, np.int64))
    return Block(model.structure, fillers, failed.rows, failed.errors, failed.origins)


def concat(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    blocks = align(blocks)
    errors: dict[int, Exception] = {}
    rows, columns, origins, counts = 0, [], [], []
    for block in blocks:
        columns.append(block.columns)
        origins.append(block.origins)
        counts.append(block.rows)
        if block.errors:
            if errors:
                block.drop_frames()
            errors.update((rows + row, error) for row, error in block.errors.items())
        rows += block.rows
    whole = list(map(column_ops.join, zip(*columns, strict=True)))
    return Block(blocks[0].structure, whole, rows, errors, joined(origins, counts))


def origins_of(blocks: Sequence[Block]) -> Origins:
    return joined([block.origins for block in blocks], [block.rows for block in blocks])


def merge(blocks: Sequence[Block], owners: Indices) -> Block:
    """Interleave blocks: the rows for which `owners` has its k-th lowest value are block k's."""
    if len(blocks) == 1:
        return blocks[0]
    sources = np.empty(len(owners), np.int64)
    sources[owners.argsort(kind="stable")] = np.arange(len(owners))
    return concat(blocks).move(sources)


def side_by_side(outer: nest.Structure, blocks: Sequence[Block]) -> Block:
    """Zip blocks of equal length. A row is an error if any part of it is; the first counts."""
    errors: dict[int, Exception] = {}
    structures, columns = [], []
    for block in blocks:
        if block.errors:
            errors = {**block.errors, **errors}
        structures.append(block.structure)
        columns += block.columns
    origins = zipped([block.origins for block in blocks])
    return Block(nest.compose(outer, structures), columns, blocks[0].rows, errors, origins)
