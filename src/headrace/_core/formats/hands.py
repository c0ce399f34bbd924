"""Dealing a list of files into one hand for each partition.

States depend on the result, which follows from the files and the number of partitions alone.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headrace._core.data.errors import warn
from headrace._core.formats.indexing import for_each_file
from headrace._core.formats.protocol import WHOLE, Format, Part
from headrace._core.plan.shares import Turns
from headrace._core.storage import paths as storage
from headrace._core.storage.files import Version

_UNITS_A_HAND = (0, 1, 2, 4, 8, 16, 32)  # Few are better: every cut costs each rank a read.
_SCATTERED_UNITS, _LEAST_SCATTERED_BYTES = 8, 64 << 10
_EVEN_ENOUGH, _SCATTERED_EVEN_ENOUGH = 1.05, 1.15  # The largest hand over the smallest.
_MOST_OVERFILL = 1.08  # The largest hand over the mean, beyond which units are shared.
_MOST_READ_OF_MANY_UNITS = 1.2  # Times the files' bytes.
_QUIET_BYTES = 64 << 20


class Unit(NamedTuple):
    """A stretch of a file, or a fraction of its rows where it cannot be cut any finer."""

    path: str
    part: Part
    size: float  # The stored bytes of the whole part.
    version: Version | None = None  # Of the file when it was cut.
    rows: tuple[float, float] = (0.0, 1.0)  # See `units.sieved`.


class Hand(NamedTuple):
    units: Sequence[Unit]
    turns: Turns | None = None  # Its rows of them, if other partitions have the same units.


def deal(format: Format, paths: list[str], total: int, *, scattered: bool) -> list[Hand]:
    sizes = _sizes(paths)
    if scattered:
        affordable = sum(sizes) / total / _LEAST_SCATTERED_BYTES * format.cuts_without_scan
        wanted = min(_SCATTERED_UNITS, affordable) * (len(paths) < _SCATTERED_UNITS * total)
        fewest = max(n for n in _UNITS_A_HAND if n <= wanted)
        counts = _unit_counts(sizes, total, fewest, _SCATTERED_EVEN_ENOUGH)
        hands = _sharing_units(_units(format.divide_roughly, paths, sizes, counts), total)
    else:
        counts = _unit_counts(sizes, total, 0, _EVEN_ENOUGH)
        hands = _sharing_hands(_units(format.divide, paths, sizes, counts), total)
    if (times := _bytes_read(hands) / (sum(sizes) or 1)) > 2 and sum(sizes) > _QUIET_BYTES:
        warn(
            f"{format.operator} has too few files or parts of files for {total} partitions, which "
            f"together read each byte {times:.1f} times; to read it once, use more files, smaller "
            "row groups, or uncompressed lines or records"
        )
    return hands


def _bytes_read(hands: Sequence[Hand]) -> float:
    return sum(unit.size for hand in hands for unit in hand.units)


def _sizes(paths: list[str]) -> list[float]:
    stated: list[int | None] = []
    for size_or_error in storage.file_sizes(paths):
        if isinstance(size_or_error, OSError):
            raise size_or_error
        stated.append(size_or_error)
    known = [size for size in stated if size is not None] or [1]
    mean = sum(known) / len(known)
    return [mean if size is None else size for size in stated]


def _unit_counts(sizes: list[float], hands: int, fewest: int, even_enough: float) -> list[int]:
    """How many units to cut each file into, so that they can be dealt evenly."""
    total = sum(sizes) or 1
    for fineness in _UNITS_A_HAND[_UNITS_A_HAND.index(fewest) :]:
        counts = [max(1, math.ceil(size * fineness * hands / total)) for size in sizes]
        units = [size / n for size, n in zip(sizes, counts, strict=True) for _ in range(n)]
        loads = [sum(units[n] for n in hand) for hand in _dealt(units, hands)]
        if max(loads) <= even_enough * min(loads):
            break
    return counts


def _units(
    divide: Callable[[str, int], list[Part]],
    paths: list[str],
    sizes: list[float],
    counts: list[int],
) -> list[Unit]:
    wanted = dict(zip(paths, counts, strict=True))

    def cut(path: str) -> tuple[list[Part], Version | None]:
        with storage.opening_once(), storage.opened(path) as file:
            return divide(path, wanted[path]), file.version

    to_cut = [path for path, count in wanted.items() if count > 1]
    divided = dict(zip(to_cut, for_each_file(cut, to_cut), strict=True))
    units = []
    for path, size in zip(paths, sizes, strict=True):
        parts, version = divided.get(path, ([WHOLE], None))
        # A format's own sizes may leave out headers and footers, and whole files have those.
        weights = [1 if part.size is None else max(part.size, 1) for part in parts]
        total = sum(weights)
        units += [
            Unit(path, part, size * weight / total, version)
            for part, weight in zip(parts, weights, strict=True)
        ]
    return units


def _largest_first(sizes: Sequence[float]) -> list[int]:
    return sorted(range(len(sizes)), key=lambda n: -sizes[n])


def _dealt(sizes: list[float], hands: int) -> list[list[int]]:
    """The numbers of each hand's units, in order. The largest go first, to the lightest hand."""
    loads = [(0.0, hand) for hand in range(hands)]
    dealt: list[list[int]] = [[] for _ in range(hands)]
    for number in _largest_first(sizes):
        load, hand = loads[0]
        heapq.heapreplace(loads, (load + sizes[number], hand))
        dealt[hand].append(number)
    return sorted(map(sorted, dealt))


def _sharing_hands(units: list[Unit], total: int) -> list[Hand]:
    """If there are too few units, several partitions take turns at the rows of one hand."""
    groups = min(total, max(1, sum(unit.size > 0 for unit in units)))
    dealt = [[units[n] for n in hand] for hand in _dealt([unit.size for unit in units], groups)]
    sizes, counts = [sum(unit.size for unit in hand) for hand in dealt], [1] * groups
    loads = sorted((-size, hand) for hand, size in enumerate(sizes))
    for _ in range(total - groups):
        hand = loads[0][1]
        counts[hand] += 1
        heapq.heapreplace(loads, (-sizes[hand] / counts[hand], hand))
    return [
        Hand(hand, Turns(count, number) if count > 1 else None)
        for hand, count in zip(dealt, counts, strict=True)
        for number in range(count)
    ]


def _sharing_units(units: list[Unit], total: int) -> list[Hand]:
    """A unit that would overfill a hand fills it with a fraction of its rows, and goes on."""
    sizes = [unit.size for unit in units]
    whole = [Hand([units[n] for n in hand]) for hand in _dealt(sizes, total)]
    mean = sum(sizes) / total
    if max(_bytes_read([hand]) for hand in whole) <= _MOST_OVERFILL * mean:
        return whole
    loads = [(0.0, hand) for hand in range(total)]
    dealt: list[list[tuple[int, float, float]]] = [[] for _ in range(total)]
    for number in _largest_first(sizes):
        start, size = 0.0, sizes[number]
        while start < 1:
            load, hand = loads[0]
            fits = load + (1 - start) * size <= _MOST_OVERFILL * mean
            stop = 1.0 if fits else start + (mean - load) / size
            heapq.heapreplace(loads, (load + (stop - start) * size, hand))
            dealt[hand].append((number, start, stop))
            start = stop
    shared = [
        Hand([units[n]._replace(rows=(start, stop)) for n, start, stop in sorted(hand)])
        for hand in dealt
    ]
    has_many = len(units) >= _SCATTERED_UNITS * total
    is_wasteful = has_many and _bytes_read(shared) > _MOST_READ_OF_MANY_UNITS * sum(sizes)
    return whole if is_wasteful else shared
