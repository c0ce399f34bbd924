"""window: runs of rows, each as a dataset of its own."""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from headrace._core.data import nest, origins
from headrace._core.data._native import own_clock
from headrace._core.data.block import Block
from headrace._core.data.errors import DataError
from headrace._core.data.spec import Shape, TensorSpec, spec_of
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.run.accumulator import Accumulator
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Computed, Cursor, Indexed, OneInput, input_changed
from headrace._core.run.opening import gathers, open_cursor
from headrace._core.run.snapshot import Snapshot

# Nodes cannot import Dataset, so those that deliver datasets are told how to make one.
Publish: TypeAlias = Callable[[Node], Any]
_ROWS_AHEAD = 64


@dataclass(frozen=True, init=False, repr=False)
class DatasetSpec(TensorSpec):
    """The spec of a component that is itself a dataset."""

    __module__ = "headrace"
    element_spec: Any

    def __init__(self, element_spec: Any) -> None:
        super().__init__((), object)
        object.__setattr__(self, "element_spec", element_spec)

    def __repr__(self) -> str:
        return f"DatasetSpec({self.element_spec})"

    def _with_shape(self, shape: Shape | None) -> Any:
        return TensorSpec(shape, object) if shape else self


@functools.lru_cache(64)
def _batched(spec: TensorSpec, size: int | None) -> Any:
    return spec._batched(size)


@frozen
class HeldRows(Node):
    """A source over rows that nobody changes."""

    rows: Block
    known_spec: Any  # None if it takes a look at the rows.

    operator = "window_rows"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        return Facts(self.rows.rows, spec_is_known=self.known_spec is not None)

    def arguments(self) -> str:
        return str(self.cardinality)

    def spec(self) -> Any:
        return self.known_spec or spec_of(self.rows.slice(0, 1).elements()[0])

    def index(self, context: Context) -> Indexed:
        return Computed(self.length, self.rows.take)

    def as_one_batch(self, size: int, drop_remainder: bool) -> Node | None:
        """What `batch` would give, for less, if that is a view of all the rows."""
        count = self.rows.rows
        is_array = self.rows.is_dense and self.rows.structure.is_leaf()
        if not is_array or count > size or (drop_remainder and count < size):
            return None
        columns = [column[None] for column in self.rows.columns]
        members = origins.grouped(self.rows.origins, count)
        spec = self.known_spec and _batched(self.known_spec, size if drop_remainder else None)
        return HeldRows(Block(self.rows.structure, columns, 1, origins=members), spec)


@frozen
class Window(Operator):
    size: int
    shift: int
    stride: int
    drop_remainder: bool
    publish: Publish

    operator = "window"
    needs_whole_input = True

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 1

    def declare(self, facts: Facts) -> Facts:
        if facts.cardinality < 0:
            return facts.fallible()
        starts = facts.cardinality - (self.span - 1) * self.drop_remainder
        return facts.fallible().sized(max(0, -(-starts // self.shift)))

    def arguments(self) -> str:
        return f"{self.size}, {self.shift}, {self.stride}, drop_remainder={self.drop_remainder}"

    def spec(self) -> Any:
        return nest.map_leaves(DatasetSpec, self.source.spec())

    def element(self, rows: Block) -> Any:
        rows = rows.by_leaf()
        specs = self.input_leaves or [None] * len(rows.columns)
        each = (Block(nest.leaf(), [c], rows.rows, origins=rows.origins) for c in rows.columns)
        leaves = map(HeldRows, each, specs)
        return rows.structure.unflatten(map(self.publish, leaves))

    def stream(self, context: Context) -> Cursor:
        return WindowCursor(context, self)


class WindowCursor(OneInput):
    """As in `batch`, an error is raised at once, and takes no place in a window."""

    def __init__(self, context: Context, node: Window) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node, self._sizer = node, context.sizer()
        reservation = context.reserve(f"window(size={node.size})", "use a smaller size or stride")
        # From the start of the next window on.
        self._rows = Accumulator(self._until_closed(reservation), node.source.sure_rows(node.span))
        self._pieces: deque[tuple[Block, Snapshot]] = deque()  # Read, but not yet looked at.
        # Good rows are numbered: `_start` is the next window's first, `_seen` the next to come.
        self._start = self._seen = 0
        self._places: deque[tuple[int, Snapshot]] = deque()  # Where each run of them began.
        # Overlapping windows lack few rows each. If reading has no effects, one read serves many.
        facts = node.source.facts
        is_quiet = gathers(node.source, context.options) and not facts.runs_user_code
        reads_ahead = is_quiet and not facts.may_fail and node.shift < node.span
        self._least_read = _ROWS_AHEAD if reads_ahead else 1

    def _has_piece(self, rows: int) -> bool:
        if not self._pieces:
            before = self.source.snapshot()
            block = self.source.next(min(rows, self._sizer.rows))
            if block is None:
                return False
            self._sizer.observe(block)
            position = before.position
            for piece in block.runs():
                self._pieces.append((piece, before.at(position)))
                position += piece.rows
        return True

    def _next_piece(self, rows: int) -> Block | None:
        """An error, which is returned; or good rows, which are stored."""
        if not self._has_piece(rows):
            return None
        piece, place = self._pieces.popleft()
        if piece.errors:
            return piece
        first, self._seen = self._seen, self._seen + piece.rows
        if self._seen > self._start:
            self._places.append((first, place))
            kept = piece.slice(max(0, self._start - first), piece.rows)
            self._rows.add(kept, kept.nbytes)
        return Block.of([])

    def _produce(self, wanted: int) -> Block | None:
        node = self._node
        if self._start > self._seen and not self.context.may_fail(node.source.facts):
            self._seen += self.source.skip(self._start - self._seen)
        while (missing := self._start + node.span - self._seen) > 0:
            piece = self._next_piece(max(missing, self._least_read))
            if piece is None:
                break
            if piece.errors:
                return piece
        if not self._rows.rows or (missing > 0 and node.drop_remainder):
            return None
        rows = self._advance(node.shift)
        window = rows.slice(0, min(node.span, rows.rows))
        if node.stride > 1:
            window = window.take(np.arange(0, window.rows, min(node.stride, window.rows)))
        members = origins.grouped(window.origins, window.rows)
        try:
            return Block.of([node.element(window)], origins=members)
        except DataError as error:
            return Block.of_error(error, members)

    def _advance(self, shift: int) -> Block:
        """Returns all that was held before."""
        rows = self._rows.join()
        if shift < rows.rows:
            rest = rows.slice(shift, rows.rows)
            self._rows.add(rest, rest.nbytes)
        self._start += shift
        while len(self._places) > 1 and self._places[1][0] <= self._start:
            self._places.popleft()
        if not self._rows.rows:
            self._places.clear()
        return rows

    def whole_rows(self, windows: int) -> Block | None:
        """A look at the rows of up to so many windows, if a whole one comes next."""
        node = self._node
        while (missing := self._start + node.span - self._seen) > 0:
            if not self._has_piece(missing + (windows - 1) * node.shift):
                return None
            if self._pieces[0][0].errors:
                return None
            self._next_piece(missing)
        return self._advance(0)

    def stacked(self, rows: Block, most: int) -> Block:
        """In place of `next`: windows as batches, from dense columns of `whole_rows`."""
        node, began = self._node, own_clock()
        room = min(BLOCK_BYTES, self.context.block_bytes) * rows.rows // (rows.nbytes * node.size)
        count = min(most, max(room, 1), (rows.rows - node.span) // node.shift + 1)
        starts = np.arange(count)[:, None] * node.shift
        members = rows.take((starts + np.arange(0, node.span, min(node.stride, node.span))).ravel())
        self._advance(count * node.shift)
        self.position += count
        self._remember()
        if self.meter:
            self.meter.tally.charge(began, count)
        columns = [c.reshape(count, node.size, *c.shape[1:]) for c in members.columns]
        groups = origins.grouped(members.origins, node.size, count)
        return Block(rows.structure, columns, count, origins=groups)

    def _bookmark(self) -> Any:
        if self._pieces:
            return None
        if not self._places:
            return self.source.snapshot(), self.source.position, self._start - self._seen
        first, place = self._places[0]
        return place.at(place.position + max(0, self._start - first)), self.source.position, 0

    def _resume(self, bookmark: Any) -> None:
        place, read, self._start = bookmark
        self.source.restore(place)
        while self._pieces or self.source.position < read:
            if self._next_piece(read - self.source.position) is None:
                raise input_changed(self.source.position, read)
