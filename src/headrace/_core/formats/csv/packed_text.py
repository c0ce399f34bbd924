"""Text cells that become Python strings only when they leave a shuffle.

Strings that wait in a buffer end up all over memory, so making, reading and freeing each one misses
the processor's cache. Short cells are packed into 16 bytes instead, without the GIL, and move like
numbers. The strings of a block are then made together, just before they are used.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

from headrace._core.data import _native
from headrace._core.data.block import Block
from headrace._core.data.columns import Column, join
from headrace._core.data.elements import Array, Indices
from headrace._core.ops.shuffling.shuffle import Shuffle
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneToOne


class PackedText(Column):
    """A column whose rows are `str` or `bytes`.

    `cells` has two words a row, as in native/csv/packed_text.h. If any text is too long for that,
    or is a `str` beyond ASCII, it is a vector of the strings themselves.
    """

    __slots__ = ("cells", "fill", "is_str")

    def __init__(self, cells: Array, is_str: bool, fill: Any) -> None:
        self.cells, self.is_str, self.fill = cells, is_str, fill

    def _holding(self, cells: Array) -> Self:
        return type(self)(cells, self.is_str, self.fill)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.stacked())

    def __getitem__(self, rows: slice | Indices) -> Self:
        return self._holding(self.cells[rows] if type(rows) is slice else self.cells.take(rows, 0))

    @property
    def nbytes(self) -> int:
        return _native.measure(self.cells)

    def matches(self, other: object) -> bool:
        return type(other) is PackedText and (other.is_str, other.fill) == (self.is_str, self.fill)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        is_alike = len({part.cells.ndim for part in parts}) == 1
        cells: Any = join(tuple([part.cells if is_alike else part.stacked() for part in parts]))
        return parts[0]._holding(cells)

    def exchange(self, slots: Indices, arriving: PackedText) -> PackedText:
        if self.cells.ndim != arriving.cells.ndim:
            self.cells, arriving = self.stacked(), self._holding(arriving.stacked())
        _native.exchange([self.cells], [arriving.cells], slots)
        return arriving

    def stacked(self) -> Array:
        cells = self.cells
        return cells if cells.ndim == 1 else _native.unpack_text(cells, self.is_str, self.fill)


class UnpackingShuffle(Shuffle):
    """For an input with `PackedText`. Later operators are quicker on arrays."""

    def stream(self, context: Context) -> Cursor:
        return _UnpackingCursor(context, super().stream(context))


class _UnpackingCursor(OneToOne):
    def __init__(self, context: Context, source: Cursor) -> None:
        super().__init__(context, source)
        self._sizer = context.sizer()

    def _produce(self, wanted: int) -> Block | None:
        # Several small batches at once, so that they share their strings; and whole ones, since
        # joining strings would visit each.
        block = self.source.read(max(wanted, self._sizer.rows // wanted * wanted))
        if block is not None:
            self._sizer.observe(block)
            block.columns = [c.stacked() if type(c) is PackedText else c for c in block.columns]
        return block
