"""Where the present plan took over from the one that a state was saved with.

Another batch size, or an added `ignore_errors`, would renumber the elements, so the saved positions
would lead to other rows. So an operator that takes over acts as the saved pipeline did, up to the
place where the state has left it. A survey finds that place, by restoring the state once with every
operator still as it was. Later states keep the place. `state.fitting` says what may change.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from headrace._core.plan.kept import Identity

Place: TypeAlias = tuple[tuple[int, ...], int]  # The enclosing passes, and a position.
_BEFORE_ALL: Place = ((), 0)
BETWEEN_EPOCHS = (
    "make the change between two epochs, with the state of an iterator that has not begun"
)


class TakeOver(NamedTuple):
    earlier: int = 0  # The operator's size until then, if it has one; see `fitting.Resizable`.
    # By the partition that the operator runs in. None until the survey is over.
    places: Mapping[int | None, Place] | None = None


class Period(NamedTuple):
    """The positions over which an operator has one size, such as a batch size."""

    stop: float  # The position at which it ends.
    size: int


class Periods:
    """The sizes that an operator has in turn, within one pass."""

    def __init__(self, earlier: Sequence[Period], present: int) -> None:
        self.all = [*earlier, Period(math.inf, present)]

    def ahead(self, position: int, most: int = 1) -> tuple[int, int]:
        """The size at `position`, and how many of the `most` elements from there on have it."""
        stop, size = next(period for period in self.all if position < period.stop)
        return size, int(min(most, stop - position))

    def total_before(self, position: int) -> int:
        """The sum of the sizes at all earlier positions."""
        total = start = 0
        for stop, size in self.all:
            end = int(max(start, min(stop, position)))
            total, start = total + (end - start) * size, end
        return total


class TakeOvers(NamedTuple):
    """Those of a run, as the operators of one partition see them."""

    by_operator: Mapping[Identity, Sequence[TakeOver]] = {}  # The oldest first.
    partition: int | None = None
    # During a survey: the latest cursor of each operator that is still to take over.
    surveyed: dict[tuple[Identity, int | None], Any] | None = None
    # The saved `shard_batches` did, as before version 3. So the state may stand just before one
    # that has fewer rows than there are ranks, which can no longer join the step before.
    dropped_short_batches: bool = False
    # How far the saved run had read its mixtures; see `Mix.earlier_passes`.
    reached: Mapping[Identity, int] = {}

    def places(self, operator: Identity) -> list[Place | None]:
        return [
            None if each.places is None else each.places.get(self.partition, _BEFORE_ALL)
            for each in self.by_operator.get(operator, ())
        ]

    def periods(self, operator: Identity, passes: tuple[int, ...], present: int = 0) -> Periods:
        earlier = []
        for each, place in zip(
            self.by_operator.get(operator, ()), self.places(operator), strict=True
        ):
            if place is None or passes <= place[0]:
                ends_here = place is not None and passes == place[0]
                earlier.append(Period(place[1] if place and ends_here else math.inf, each.earlier))
        return Periods(earlier, present)

    def is_surveying(self, operator: Identity) -> bool:
        return self.surveyed is not None and None in self.places(operator)

    def settled(self) -> TakeOvers:
        """After a survey: with the places that its cursors have reached."""
        found: dict[Identity, dict[int | None, Place]] = {}
        for (operator, partition), cursor in (self.surveyed or {}).items():
            found.setdefault(operator, {})[partition] = cursor.context.passes, cursor.position
        return self._replace(
            surveyed=None,
            by_operator={
                operator: [
                    each._replace(places=found.get(operator, {})) if each.places is None else each
                    for each in all_of_it
                ]
                for operator, all_of_it in self.by_operator.items()
            },
        )

    @property
    def are_settled(self) -> bool:
        return all(t.places is not None for each in self.by_operator.values() for t in each)


def excuse(error: Exception) -> None:
    """It dates from before the take-over. The iterator drops it, if a buffer still holds it."""
    vars(error)["_headrace_excused"] = True


def is_excused(error: Exception) -> bool:
    return "_headrace_excused" in vars(error)
