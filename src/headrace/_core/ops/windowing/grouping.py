"""Operators that sort rows into groups: group_by_window and bucket_by_sequence_length."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from headrace._core.data import _native, checks, nest, origins
from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import NOT_ROWS, DataError, located
from headrace._core.data.spec import TensorSpec
from headrace._core.ops.batching.padding import Padding
from headrace._core.ops.combining.nested import FlatMap
from headrace._core.ops.mapping.seeding import RowKeys
from headrace._core.ops.windowing.window import DatasetSpec, HeldRows, Publish
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneInput, input_changed
from headrace._core.run.opening import open_cursor
from headrace._core.run.snapshot import Snapshot
from headrace._core.workers.row_function import RowFunction

_MOST_BOOKMARKED_GROUPS = 64  # With more open, restoring replays from an earlier bookmark.
_BYTES_PER_GROUP = 1024


@frozen
class Grouping(Operator, ABC):
    """Delivers each group when it is full, and at the end the others by rising key."""

    function: Callable[..., Any]

    function_name: ClassVar[str]

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code(keeps_spec=True).sized(UNKNOWN_CARDINALITY)

    def keys(self, numbers: Indices) -> tuple[Indices, dict[int, Exception]]:
        """The group for each of the function's results, and errors for rows that have none."""
        return numbers, {}

    @abstractmethod
    def size(self, key: int) -> int: ...

    @abstractmethod
    def smallest_size(self) -> int:
        """No group is full with fewer rows."""

    @abstractmethod
    def element(self, key: int, rows: Block, context: Context) -> Any: ...

    def stream(self, context: Context) -> Cursor:
        return _GroupingCursor(context, self)


@dataclass
class _Group:
    size: int
    rows: Accumulator
    place: Snapshot  # Of the input, just before the group's first row.


def _rows_by_key(keys: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    if len(rows) == 1:
        yield int(keys[rows[0]]), rows
    elif len(rows):
        rows = rows[np.argsort(keys[rows], kind="stable")]
        for part in np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1):
            yield int(keys[part[0]]), part


class _GroupingCursor(OneInput):
    def __init__(self, context: Context, node: Grouping) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node, self._sizer = node, context.sizer(4096)
        self._row_keys = RowKeys.of(node, context)
        self._function = self._row_keys.given_to(RowFunction(node.function, node.title))
        self._groups: dict[int, _Group] = {}
        self._remedy = "use smaller or fewer groups"
        self._reservation = self._until_closed(context.reserve(node.operator, self._remedy))

    def _demand(self, wanted: int) -> int:
        """Behind user functions, no more rows than the next full group is sure to need."""
        node = self._node
        if not node.source.facts.runs_user_code:
            ample = max(16 * wanted * node.smallest_size(), self.source.position)
            return min(self._sizer.rows, ample)
        if len(self._groups) > _MOST_BOOKMARKED_GROUPS:
            return min(self._sizer.rows, wanted)
        missing = (group.size - group.rows.rows for group in self._groups.values())
        return min(self._sizer.rows, max(wanted, min(node.smallest_size(), *missing, 2**62)))

    def _produce(self, wanted: int) -> Block | None:
        outcomes = self._read(self._demand(wanted))
        if outcomes is None:
            if not self._groups or (isinstance(self._node, Bucket) and self._node.drop_remainder):
                return None
            groups, self._groups = self._groups, {}
            outcomes = [self._finish(key, groups[key].rows.join()) for key in sorted(groups)]
        errors = {row: x for row, (x, _) in enumerate(outcomes) if isinstance(x, Exception)}
        elements = [None if row in errors else x for row, (x, _) in enumerate(outcomes)]
        return Block.of(elements, errors, origins.of_single_rows([of for _, of in outcomes]))

    def _read(self, rows: int, firsts: dict[int, int] | None = None) -> list[Any] | None:
        """Add rows to their groups, and return the elements and errors that are now due, each
        with its origins.

        When restoring, `firsts` has the position of each open group's first row.
        """
        before = self.source.snapshot()
        block = self.source.next(rows)
        if block is None:
            return None
        self._sizer.observe(block)
        keys, errors = self._keys(block, before.position)
        due: dict[int, Any] = {n: (e, origins.at(block.origins, n)) for n, e in errors.items()}
        block.errors = {}
        for key, members in _rows_by_key(keys, np.delete(np.arange(block.rows), list(errors))):
            if firsts is not None:
                members = members[members >= firsts.get(key, 2**62) - before.position]
            while len(members):
                group = self._groups.get(key) or self._open(key, before, int(members[0]))
                if isinstance(group, Exception):
                    row, members = int(members[0]), members[1:]
                    due[row] = group, origins.at(block.origins, row)
                    continue
                joining = members[: min(len(members), group.size - group.rows.rows)]
                members, piece = members[len(joining) :], block.move(joining)
                if piece.rows < group.size:
                    group.rows.add(piece, piece.nbytes)
                if group.size in (piece.rows, group.rows.rows):
                    whole = group.rows.join() if group.rows.rows else piece
                    due[int(joining[-1])] = self._finish(key, whole)
                    del self._groups[key]
        self._reservation.resize(len(self._groups) * _BYTES_PER_GROUP)
        return [due[row] for row in sorted(due)]

    def _keys(self, block: Block, position: int) -> tuple[Indices, dict[int, Exception]]:
        node = self._node
        results = self._function.beside(block, position, self.context.stop)
        errors, values = dict(results.errors), results.elements()
        numbers = _native.stack(tuple(values))
        if numbers is None or numbers.ndim != 1 or numbers.dtype.kind != "i":
            numbers = np.zeros(block.rows, np.int64)
            for row in results.good_rows().tolist():
                try:
                    numbers[row] = checks.int64(f"the result of {node.function_name}", values[row])
                except (TypeError, ValueError) as error:
                    errors[row] = located(error, node.title, position + row)
        keys, refused = node.keys(numbers.astype(np.int64))
        for row in refused.keys() - errors.keys():
            errors[row] = located(refused[row], node.title, position + row)
        return keys, errors

    def _open(self, key: int, before: Snapshot, row: int) -> _Group | Exception:
        node = self._node
        try:
            # At a negative position, so that it does not draw what the key's function did.
            size = self._row_keys.call(~(before.position + row), node.size, key)
        except NOT_ROWS:
            raise
        except Exception as error:
            return located(error, node.title, before.position + row)
        reservation = self.context.reserve(f"{node.operator} with groups of {size}", self._remedy)
        rows = Accumulator(reservation, size if node.source.facts.endless else None)
        group = self._groups[key] = _Group(size, rows, before.at(before.position + row))
        return group

    def _finish(self, key: int, rows: Block) -> Any:
        members = origins.grouped(rows.origins, rows.rows)
        try:
            return self._node.element(key, rows, self.context), members
        except DataError as error:
            return error, members

    def _bookmark(self) -> Any:
        if len(self._groups) > _MOST_BOOKMARKED_GROUPS:
            return None
        places = [self.source.snapshot(), *(group.place for group in self._groups.values())]
        firsts = sorted((key, group.place.position) for key, group in self._groups.items())
        return min(places, key=lambda place: place.position), self.source.position, tuple(firsts)

    def _resume(self, bookmark: Any) -> None:
        place, read, firsts = bookmark
        self.source.restore(place)
        while left := read - self.source.position:
            if self._read(min(left, self._sizer.rows), dict(firsts)) is None:
                raise input_changed(self.source.position, read)

    def close(self) -> None:
        while self._groups:
            self._groups.popitem()[1].rows.discard()
        super().close()


@frozen
class GroupByWindow(Grouping):
    """Its elements are pairs of a key and a dataset, for `reduce_func` to turn into others."""

    window_size: int | Callable[..., Any]
    publish: Publish

    operator = "group_by_window"
    function_name = "key_func"

    @cached_property
    def _known(self) -> Any:
        return self.source.spec() if self.facts.spec_is_known else None

    def arguments(self) -> str:
        return str(self.window_size) if isinstance(self.window_size, int) else "window_size_func"

    def spec(self) -> Any:
        return TensorSpec((), np.int64), DatasetSpec(self.source.spec())

    def size(self, key: int) -> int:
        if isinstance(self.window_size, int):
            return self.window_size
        return checks.size("the result of window_size_func", self.window_size(np.int64(key)))

    def smallest_size(self) -> int:
        return self.window_size if isinstance(self.window_size, int) else 1

    def element(self, key: int, rows: Block, context: Context) -> Any:
        return np.int64(key), self.publish(HeldRows(rows, self._known))


class ReduceGroups(FlatMap):
    """The second half of group_by_window, which fingerprints know as a flat_map."""

    @property
    def title(self) -> str:
        return super().title.replace(self.operator, self.source.operator, 1)


@frozen
class Bucket(Grouping):
    boundaries: list[int]
    sizes: list[int]
    padding: Padding | None
    pad_to_boundary: bool
    drop_remainder: bool

    operator = "bucket_by_sequence_length"
    function_name = "element_length_func"

    def check(self) -> None:
        if len(self.sizes) != len(self.boundaries) + 1:
            raise ValueError(
                f"bucket_batch_sizes must have one item more than bucket_boundaries, "
                f"{len(self.boundaries) + 1}; got {len(self.sizes)}"
            )
        if self.boundaries != sorted(set(self.boundaries)):
            raise ValueError(f"bucket_boundaries must rise, got {checks.brief(self.boundaries)}")
        self.known_leaves()

    def arguments(self) -> str:
        flags = f"to_boundary={self.pad_to_boundary}, drop_remainder={self.drop_remainder}"
        return f"{self.boundaries}, {self.sizes}, {self.padding}, {flags}"

    def spec(self) -> Any:
        if self.padding is None:
            return nest.map_leaves(lambda leaf: leaf._batched(None), self.source.general_spec())
        return self.padding.spec(self.source.general_spec(), None)

    def keys(self, numbers: Indices) -> tuple[Indices, dict[int, Exception]]:
        buckets = np.searchsorted(self.boundaries, numbers, side="right")
        if not self.pad_to_boundary:
            return buckets, {}
        return buckets, {
            row: DataError(
                f"with pad_to_bucket_boundary, lengths must be below the last of "
                f"bucket_boundaries, but one is {numbers[row]}; add a boundary, or filter such rows"
            )
            for row in np.flatnonzero(buckets == len(self.boundaries)).tolist()
        }

    def size(self, key: int) -> int:
        return self.sizes[key]

    def smallest_size(self) -> int:
        return min(self.sizes)

    def element(self, key: int, rows: Block, context: Context) -> Any:
        if self.padding is None:
            return rows.stacked()
        length = int(self.boundaries[key]) - 1 if self.pad_to_boundary else None
        return self.padding.collate(rows, context, self.input_leaves, length)
