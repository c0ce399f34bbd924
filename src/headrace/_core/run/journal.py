"""What cursors tell their iterator on the side, from whichever thread they run on."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

from headrace._core.data.checks import brief
from headrace._core.plan.kept import Identity
from headrace._core.run.meter import Meter
from headrace._core.run.stamps import FileRecord
from headrace._core.run.take_overs import TakeOvers


class Reach:
    """How many rows each mixture of a plan has given out. A new stage must begin after those."""

    def __init__(self, rows: Mapping[Identity, int]) -> None:
        # Replaced whole, so that the iterator can keep it. Mixtures that functions return, which
        # are in no fingerprint, are not among its keys.
        self.rows = rows
        self._lock = threading.Lock()

    def note(self, mixture: Identity, rows: int) -> None:
        with self._lock:
            if self.rows.get(mixture, rows) < rows:
                self.rows = {**self.rows, mixture: rows}


class Agreement:
    """Ends a finite pass on all ranks at once. Until then, one without rows makes masked steps."""

    def __init__(self, agree: Callable[[bool], bool]) -> None:
        self.agree = agree
        self.spent_at = math.inf  # This rank's first step without a row.

    def goes_on(self, step: int) -> bool:
        """Call it once for each step, after the step was made, on the consumer's thread."""
        has_rows = step < self.spent_at
        answer = self.agree(has_rows)
        if answer is None or (has_rows and not answer):
            raise ValueError(
                f"agree must return whether any rank has rows, but it returned {brief(answer)} "
                f"for {has_rows}; pass hr.torch.any_rank, or a function like it"
            )
        return bool(answer)


class Journal(NamedTuple):
    """All of that, for one run."""

    take_overs: TakeOvers
    reach: Reach
    files: FileRecord
    agreement: Agreement | None
    # Of the written plan's operators. Any other counts towards the one that opens it.
    meters: Mapping[Identity, Meter]
