"""Where each row of a block came from. These numbers move with the rows, and nobody logs them.

`Origins` is a pair: a source for all rows or an object array with one for each, and the rows'
numbers there, or just the first if they follow each other. A plain pair is used because one is made
for every block. An element made of many rows is a row of a `Groups`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array, Indices

Origins: TypeAlias = tuple[Any, Any]
UNKNOWN: Origins = (None, 0)


@dataclass(eq=False, slots=True)
class RowSource:
    """A file, a part of one, or rows in memory."""

    owner: Any  # The identity of the operator that it is counted under, if it is counted.
    path: str | None = None
    row_name: str = "row"  # Empty if the whole file is one row.
    first_row: int | None = 0  # None if only reading up to `start` would tell.
    start: int = 0
    texts: Any = field(default=None, kw_only=True)  # In memory: what may be each row's path.

    def __reduce__(self) -> Any:
        return RowSource, (self.owner, self.path, self.row_name, self.first_row, self.start)

    def rows_in(self, row: int) -> Iterator[tuple[RowSource, int]]:
        yield self, row

    def in_words(self, row: int) -> str | None:
        if self.path is None:
            text = None if self.texts is None else self.texts[row]
            return None if text is None else f"row {row}, {str(text)!r:.300}"
        if not self.row_name:
            return self.path
        if self.first_row is None:
            return f"{self._named(row)} after the first {self.start} bytes of {self.path}"
        return f"{self._named(self.first_row + row)} of {self.path}"

    def _named(self, row: int) -> str:
        """Only lines have a numbering that everyone knows. An ordinal leaves no doubt elsewhere."""
        number = row + 1
        if self.row_name == "line":
            return f"line {number}"
        ending = {1: "st", 2: "nd", 3: "rd"}.get(0 if 10 < number % 100 < 14 else number % 10, "th")
        return f"the {number}{ending} {self.row_name}"


@dataclass(eq=False, slots=True)
class Groups:
    """Row n stands for the rows of `members` from `bounds[n]` up to `bounds[n + 1]`."""

    members: Origins
    bounds: Sequence[int] | Indices

    @property
    def owner(self) -> Any:
        return owner_of(at(self.members, 0)[0])

    def rows_in(self, row: int) -> Iterator[tuple[RowSource, int]]:
        for member in range(self.bounds[row], self.bounds[row + 1]):
            yield from rows_in(self.members, member)

    def in_words(self, row: int) -> str | None:
        first = in_words(self.members, self.bounds[row])
        return first and f"a batch that begins at {first}"


@dataclass(eq=False, slots=True)
class Zipped:
    parts: Sequence[Origins]

    @property
    def owner(self) -> Any:
        return owner_of(at(self.parts[-1], 0)[0])

    def rows_in(self, row: int) -> Iterator[tuple[RowSource, int]]:
        """Parts that name the same rows, such as a dataset's features and labels, do so once."""
        each = (list(rows_in(part, row)) for part in self.parts)
        distinct = {tuple((s.path or s.owner, s.start, n) for s, n in rows): rows for rows in each}
        for rows in distinct.values():
            yield from rows

    def in_words(self, row: int) -> str | None:
        each = filter(None, (in_words(part, row) for part in self.parts))
        return " and ".join(dict.fromkeys(each)) or None


@dataclass(eq=False, slots=True)
class Within:
    """Every row was made of one element."""

    element: Origins

    @property
    def owner(self) -> Any:
        return owner_of(self.element[0])

    def rows_in(self, row: int) -> Iterator[tuple[RowSource, int]]:
        return rows_in(self.element, 0)

    def in_words(self, row: int) -> str | None:
        return in_words(self.element, 0)


def within(element: Origins, owner: Any) -> RowSource | Within | None:
    """The source of the rows that are made of one element. Those of a whole file are numbered."""
    source, number = at(element, 0)
    if type(source) is RowSource and source.path and not source.row_name:
        return RowSource(owner, source.path)
    return source and Within((source, number))


def owner_of(source: Any) -> Any:
    return source and source.owner


def at(origins: Origins, row: int) -> tuple[Any, int]:
    """The source and the number of one row, which are also the origins of that row alone."""
    sources, rows = origins
    source = sources[row] if type(sources) is np.ndarray else sources
    return source, int(rows + row if type(rows) is int else rows[row])


def rows_in(origins: Origins, row: int) -> Iterator[tuple[RowSource, int]]:
    source, number = at(origins, row)
    return source.rows_in(number) if source else iter(())


def in_words(origins: Origins, row: int) -> str | None:
    """Such as "line 3 of a.txt"."""
    source, number = at(origins, row)
    return source.in_words(number) if source else None


def sliced(origins: Origins, start: int, stop: int) -> Origins:
    sources, rows = origins
    if type(rows) is int:
        return sources, rows + int(start)
    return sources[start:stop] if type(sources) is np.ndarray else sources, rows[start:stop]


def taken(origins: Origins, positions: Indices) -> Origins:
    sources, rows = origins
    if sources is None:
        return UNKNOWN
    if type(rows) is int:
        return sources, positions + rows
    return sources[positions] if type(sources) is np.ndarray else sources, rows[positions]


def grouped(origins: Origins, size: int, count: int = 1) -> Origins:
    """Of `count` elements, each made of `size` rows."""
    return UNKNOWN if origins[0] is None else (Groups(origins, range(0, size * count + 1, size)), 0)


def ungrouped(origins: Origins, row: int, count: int) -> Origins:
    """Of the `count` rows that one element is taken apart into."""
    source, number = at(origins, row)
    if type(source) is Groups:
        start, stop = source.bounds[number], source.bounds[number + 1]
        if stop - start == count:
            return sliced(source.members, start, stop)
    return source, np.full(count, number)


def zipped(parts: Sequence[Origins]) -> Origins:
    known = [part for part in parts if part[0] is not None]
    return (Zipped(known), 0) if len(known) > 1 else known[0] if known else UNKNOWN


def _each_source(sources: Any, count: int) -> Array:
    if type(sources) is np.ndarray:
        return sources
    each = np.empty(count, object)
    each.fill(sources)
    return each


def _each_row(rows: Any, count: int) -> Indices:
    return np.arange(rows, rows + count) if type(rows) is int else rows


def joined(parts: Sequence[Origins], counts: Sequence[int]) -> Origins:
    """Of blocks with so many rows, one after another."""
    source, first = parts[0]
    if type(first) is np.ndarray:  # A quick way for rows that were shuffled, which all have arrays.
        each, numbers = zip(*parts, strict=True)
        if set(map(type, numbers)) == {np.ndarray}:
            if set(map(type, each)) == {np.ndarray}:
                return np.concatenate(each), np.concatenate(numbers)
            if source is not None and len(set(map(id, each))) == 1:
                return source, np.concatenate(numbers)
    is_one = type(source) is not np.ndarray and all(part[0] is source for part in parts)
    if is_one and source is None:
        return UNKNOWN
    firsts = [rows for _, rows in parts if type(rows) is int]
    if len(firsts) < len(parts):
        rows = np.concatenate([_each_row(p[1], n) for p, n in zip(parts, counts, strict=True)])
    else:
        shifts, total = [], 0
        for start, count in zip(firsts, counts, strict=True):
            shifts.append(start - total)
            total += count
        if is_one and shifts.count(first) == len(shifts):
            return parts[0]
        is_single = counts.count(1) == len(counts)
        rows = np.array(firsts) if is_single else np.repeat(shifts, counts) + np.arange(total)
    if is_one:
        return source, rows
    sources = [part[0] for part in parts]
    if np.ndarray in map(type, sources):
        return np.concatenate(list(map(_each_source, sources, counts))), rows
    return np.fromiter(sources, object, len(sources)).repeat(counts), rows


def of_single_rows(each: Sequence[Origins]) -> Origins:
    return joined(each, [1] * len(each)) if len(each) > 1 else each[0] if each else UNKNOWN


class Slots:
    """The origins of a buffer's rows, which are exchanged in place."""

    def __init__(self, origins: Origins, count: int) -> None:
        self._sources, self._rows = origins[0], _each_row(origins[1], count).copy()
        if type(self._sources) is np.ndarray:
            self._sources = self._sources.copy()

    @property
    def origins(self) -> Origins:
        return self._sources, self._rows

    def exchange(self, slots: Indices, arriving: Origins) -> Origins:
        """Put each arriving row into its slot. Returns the origins of those displaced."""
        (source, first), held, rows, count = arriving, self._sources, self._rows, len(slots)
        if source is not held and type(held) is not np.ndarray:
            held = self._sources = _each_source(held, len(rows))
        if count == 1:
            slot = slots.item()
            number = rows.item(slot)
            source, rows[slot] = arriving if type(first) is int else at(arriving, 0)
            if type(held) is np.ndarray:
                held[slot], source = source, held[slot]
            return source, number
        numbers = np.arange(first, first + count) if type(first) is int else first.copy()
        if type(held) is not np.ndarray:
            _native.exchange([rows], [numbers], slots)
            return source, numbers
        sources = source.copy() if type(source) is np.ndarray else _each_source(source, count)
        _native.exchange([held, rows], [sources, numbers], slots)
        return sources, numbers
