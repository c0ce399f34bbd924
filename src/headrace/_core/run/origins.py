"""Where an element came from, for the note on the error of a user's function.

An operator that runs such a function calls `trace` on its input when it opens, and gets an `Origin`
to ask after a failure. Most are arithmetic. Where rows decide the positions, a cursor that has been
traced keeps a bounded log. An origin refers to no cursor and no rows, so it may outlast them, and
any thread may ask it.
"""

import bisect
import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import add_note
from headrace._core.run.context import Context

# From a position to words such as "line 3 of a.txt". None if unknown, or forgotten.
Origin: TypeAlias = Callable[[int], str | None]

REMEMBERED_ROWS = 1 << 18
_MOST_TRACED_DROPS = 100  # ignore_errors shows only a few, and behind a shuffle each costs a scan.
_NOTE = "its input came from "


class Tracer:
    """Adds origins to the errors of one operator's function."""

    __slots__ = ("_left", "_origin")

    def __init__(self, context: Context, origin: Origin | None) -> None:
        self._origin, self._left = origin, _MOST_TRACED_DROPS if context.drops_errors else math.inf

    def note(self, error: Exception, position: int) -> None:
        self._left -= 1
        if self._origin and self._left >= 0 and (place := self._origin(position)):
            add_note(error, _NOTE + place)

    def note_new(self, results: Block, given: Block, positions: Sequence[int] | Indices) -> None:
        """For the errors among a function's `results` that were not among the rows `given` it."""
        for row in sorted(results.errors.keys() - given.errors.keys()):
            self.note(results.errors[row], int(positions[row]))


def noted_origin(error: Exception) -> str:
    """The note that a `Tracer` added, in brackets, to follow the error's message."""
    notes = map(str, vars(error).get("__notes__") or ())
    return next((f" ({note})" for note in notes if note.startswith(_NOTE)), "")


def moved(origin: Origin | None, locate: Callable[[int], int | None]) -> Origin | None:
    """For an operator whose element n is element `locate(n)` of its input."""
    if origin is None:
        return None
    return lambda position: None if (at := locate(position)) is None else origin(at)


def shifted(origin: Origin | None, offset: int) -> Origin | None:
    return moved(origin, offset.__add__) if offset else origin


def selected(origin: Origin | None, locate: Callable[[Indices], Indices]) -> Origin | None:
    return moved(origin, lambda position: int(locate(np.array([position]))[0]))


def batched(origin: Origin | None, first_row: Callable[[int], int | None]) -> Origin | None:
    if (first := moved(origin, first_row)) is None:
        return None
    return lambda position: (place := first(position)) and f"a batch that begins at {place}"


def zipped(origins: Iterable[Origin | None]) -> Origin | None:
    if not (known := list(filter(None, origins))):
        return None
    return lambda at: " and ".join(dict.fromkeys(filter(None, (o(at) for o in known)))) or None


def among(origins: Sequence[Origin | None], locate: Callable[[Indices], Any]) -> Origin | None:
    """`locate` gives the numbers of the inputs that rows come from, and the positions in those."""

    def origin(position: int) -> str | None:
        numbers, within = locate(np.array([position]))
        chosen = origins[numbers[0]]
        return chosen(int(within[0])) if chosen else None

    return origin if any(origins) else None


class Jumps:
    """The input positions of an operator's latest elements. Between two entries they rise by
    `step`, so nothing is added while no row is dropped.
    """

    def __init__(self, step: int = 1) -> None:
        self._step, self._offset = step, math.inf
        self._entries = array("q"), array("q")  # Positions, and those in the input.

    def add(self, position: int, source: int) -> None:
        if (offset := source - position * self._step) != self._offset:
            self._offset, (positions, sources) = offset, self._with_room()
            sources.append(source)  # First, since another thread may be looking.
            positions.append(position)

    def add_kept(self, position: int, start: int, kept: Indices) -> None:
        """The elements from `position` on are the rows `kept` of a block that began at `start`."""
        if not (count := len(kept)):
            return
        if count == 1:
            return self.add(position, start + int(kept[0]))
        self._offset, (positions, sources) = math.inf, self._with_room()
        sources.frombytes((kept + start).tobytes())
        positions.frombytes(np.arange(position, position + count).tobytes())

    def _with_room(self) -> "tuple[array[int], array[int]]":
        positions, sources = self._entries
        if len(positions) >= 2 * REMEMBERED_ROWS:
            self._entries = positions[-REMEMBERED_ROWS:], sources[-REMEMBERED_ROWS:]
        return self._entries

    def __call__(self, position: int) -> int | None:
        positions, sources = self._entries
        if (entry := bisect.bisect(positions, position) - 1) < 0:
            return None
        return sources[entry] + (position - positions[entry]) * self._step


class Stretches:
    """The origin of an operator that goes from one input, or set of inputs, to the next."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: list[tuple[int, Origin | None]] = []

    def add(self, position: int, origin: Origin | None) -> None:
        """`origin` holds from `position` on."""
        entries = self._entries
        if origin is None and not (entries and entries[-1][1]):
            return
        entries.append((position, origin))
        stale = max(self._entry(entries, position - REMEMBERED_ROWS), len(entries) - self._most)
        if stale > len(entries) // 8:
            self._entries = entries[stale:]

    @staticmethod
    def _entry(entries: Sequence[tuple[int, Any]], position: int) -> int:
        return bisect.bisect(entries, position, key=itemgetter(0)) - 1

    def __call__(self, position: int) -> str | None:
        entries = self._entries
        entry = self._entry(entries, position)
        return origin(position) if entry >= 0 and (origin := entries[entry][1]) else None
