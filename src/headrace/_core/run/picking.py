"""Reading scattered rows of a stream, as a restored shuffle does."""

import time
from collections.abc import Callable

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.run.context import Context

_CALLS_TO_JUDGE_BY = 256
_QUICK_SECONDS = 300e-6


class Gaps:
    """Whether to skip the rows between the wanted ones, or to read them and drop them.

    Skipping spares the user's functions, but takes two calls for each wanted row. Where those calls
    prove quick, they are most of the cost, and whole blocks are many times quicker.
    """

    def __init__(self, context: Context) -> None:
        self._sizer = context.sizer()
        self._quick_calls = 0  # Less the slow ones.

    def read(self, next_rows: Callable[[int], Block | None], wanted: Indices) -> Block | None:
        """Some of the rows `wanted`, which count from the next row and begin with it."""
        rows = min(self._sizer.rows, int(wanted[-1]) + 1)
        if is_judging := self._quick_calls < _CALLS_TO_JUDGE_BY:
            rows = int(np.count_nonzero(wanted[:rows] == np.arange(min(rows, len(wanted)))))
        began = time.perf_counter()
        if (block := next_rows(rows)) is None:
            return None
        if is_judging:
            self._quick_calls += 1 if time.perf_counter() - began < _QUICK_SECONDS else -1
        self._sizer.observe(block)
        count = int(wanted.searchsorted(block.rows))
        return block if count == block.rows else block.move(wanted[:count])
