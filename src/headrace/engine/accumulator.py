"""Collecting rows, under the memory budget, until there are enough to join."""

from headrace.data.block import Block, concat
from headrace.engine.memory import Reservation


class Accumulator:
    """Blocks on their way to becoming one.

    `expected` is the number of rows that are sure to come, if that is known. A pile that could
    never hold them fails at once, instead of after filling the budget.
    """

    def __init__(self, reservation: Reservation, expected: int | None = None) -> None:
        self._reservation, self._expected = reservation, expected
        self._blocks: list[Block] = []
        self.rows = self.bytes = 0

    def add(self, block: Block, size: int) -> None:
        self._blocks.append(block)
        self.rows += block.rows
        self.bytes += size
        if self._expected and (self.rows >= 256 or self.bytes >= 16 << 20):
            # A quarter of the estimate, because later rows may be smaller.
            self._reservation.check(self.bytes * self._expected // self.rows // 4)
        self._reservation.resize(2 * self.bytes)  # Joining needs a second copy for a moment.

    def join(self) -> Block:
        """All rows as one block. The pile is then empty."""
        blocks = self._blocks
        self.discard()
        return concat(blocks)

    def discard(self) -> None:
        self._blocks = []
        self.rows = self.bytes = 0
        self._reservation.resize(0)
