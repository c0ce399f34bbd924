"""Collecting rows, under the memory budget, until there are enough to join."""

from collections.abc import Callable

from headrace._core.data.block import Block, concat
from headrace._core.run.context import BlockSizer
from headrace._core.run.memory import Reservation


class Accumulator:
    """Blocks on their way to becoming one.

    `expected` is the number of rows that are sure to come, if that is known. If the budget could
    never hold them it fails at once, instead of after filling the budget.
    Joining needs a second copy for a moment, which counts unless `copies` is 1.
    """

    def __init__(
        self, reservation: Reservation, expected: int | None = None, *, copies: int = 2
    ) -> None:
        self._reservation, self.expected, self._copies = reservation, expected, copies
        self._blocks: list[Block] = []
        self.rows = self.bytes = 0

    def add(self, block: Block, size: int) -> None:
        if block.errors:
            block.drop_frames()
            size = min(size, block.nbytes)  # It was measured with the frames' variables.
        self._blocks.append(block)
        self.rows += block.rows
        self.bytes += size
        if self.expected and (self.rows >= 256 or self.bytes >= 16 << 20):
            # A quarter of the estimate, because later rows may be smaller.
            self._reservation.check(self.bytes * self.expected // self.rows // 4)
        self._reservation.resize(self._copies * self.bytes)

    def fill(self, rows: int, read: Callable[[int], Block | None], sizer: BlockSizer) -> None:
        """Add what `read` gives for a number of rows, until there are `rows` or it ends."""
        while self.rows < rows and (block := read(min(sizer.rows, rows - self.rows))):
            self.add(block, sizer.observe(block))

    def join(self) -> Block:
        """All rows as one block. None are held afterwards."""
        blocks = self._blocks
        self.discard()
        return concat(blocks)

    def discard(self) -> None:
        self._blocks = []
        self.rows = self.bytes = 0
        self._reservation.resize(0)
