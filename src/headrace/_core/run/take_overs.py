"""Loading a state into a pipeline that was amended after the state was saved.

An added `ignore_errors` would renumber every row after an old error, so the saved positions would
lead to other rows. It therefore starts late: it lets errors through, as the saved pipeline did, up
to the place that the restore reaches. The iterator drops those that are still in a buffer.
"""

import math
from collections.abc import Callable


class TakeOver:
    """Where an added `ignore_errors` starts to drop rows: the enclosing passes, and a position."""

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
    vars(error)["_headrace_excused"] = True


def is_excused(error: Exception) -> bool:
    return "_headrace_excused" in vars(error)
