"""Where the present plan took over from the one that a state was saved with.

An added `ignore_errors` would renumber every row after an old error, so the saved positions would
lead to other rows. So an operator that takes over acts as the saved pipeline did, up to the place
that the first restore reaches. Later states keep that place. `state.fitting` says which operators
may take over.
"""

import math
from collections.abc import Callable


class TakeOver:
    """Its place is the enclosing passes, and a position."""

    def __init__(self, place: tuple[tuple[int, ...], int] | None = None) -> None:
        self.place = place  # None until the first restore is over.
        self.reached: Callable[[], tuple[tuple[int, ...], int]] | None = None

    def settle(self) -> None:
        reached, self.reached = self.reached, None
        self.place = self.place or (reached() if reached else ((), 0))

    def first_position(self, passes: tuple[int, ...]) -> float:
        """Of the input, in the given pass."""
        if self.place is None or passes < self.place[0]:
            return math.inf
        return self.place[1] if passes == self.place[0] else 0


def excuse(error: Exception) -> None:
    """It dates from before the take-over. The iterator drops it, if a buffer still holds it."""
    vars(error)["_headrace_excused"] = True


def is_excused(error: Exception) -> bool:
    return "_headrace_excused" in vars(error)
