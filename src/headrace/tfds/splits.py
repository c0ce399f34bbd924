"""Splits, and the rows that a string such as "train[:80%]+test" stands for."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace._core.data import checks

_EDGE = r"(?:(-?[\d_.]+)(%|shard)?)?"
_TERM = re.compile(rf"([\w-]+)(?:\[{_EDGE}(:)?(?(4){_EDGE})\])?")


class Piece(NamedTuple):
    """Some consecutive rows of one file."""

    path: str
    file_rows: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


def rows_between(pieces: Iterable[Piece], start: int, stop: int) -> list[Piece]:
    found, first = [], 0
    for piece in pieces:
        if kept := range(piece.start, piece.stop)[max(start - first, 0) : max(stop - first, 0)]:
            found.append(piece._replace(start=kept.start, stop=kept.stop))
        first += piece.rows
    return found


@dataclass(frozen=True)
class SplitInfo:
    name: str
    num_examples: int = field(init=False)
    _pieces: list[Piece] = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "num_examples", sum(self.shard_lengths))

    @property
    def shard_lengths(self) -> list[int]:
        return [piece.rows for piece in self._pieces]

    @property
    def num_shards(self) -> int:
        return len(self._pieces)


class SplitDict(dict[str, SplitInfo]):
    """The splits by name. It also looks up slices and sums of them."""

    @property
    def total_num_examples(self) -> int:
        return sum(split.num_examples for split in self.values())

    def __missing__(self, split: str) -> SplitInfo:
        terms = [term.strip() for term in checks.text("split", split).split("+")]
        return SplitInfo(split, [piece for term in terms for piece in self._pieces_of(term)])

    def _pieces_of(self, term: str) -> list[Piece]:
        if term == "all":
            return [piece for split in self.values() for piece in split._pieces]
        if not (parts := _TERM.fullmatch(term)):
            raise _unreadable(term)
        name, low, low_unit, colon, high, high_unit = parts.groups()
        if name not in self:
            raise ValueError(f"split names {checks.brief(name)}, but there are only {list(self)}")
        split, unit = self[name], low_unit or high_unit
        if name == term:
            return split._pieces
        if not (low or high) or not (colon or unit == "shard") or high_unit not in (None, unit):
            raise _unreadable(term)
        try:
            number: Any = float if unit == "%" else int
            edges = [number(text) if text else None for text in (low, high)]
        except ValueError:
            raise _unreadable(term) from None
        if unit == "shard":
            return split._pieces[edges[0] : edges[1] if colon else int(low) + 1 or None]
        count = split.num_examples
        if any(abs(edge or 0) > (100 if unit else count) for edge in edges):
            raise ValueError(f"split {checks.brief(term)} reaches past the {count} rows of {name}")
        if unit:
            edges = [None if edge is None else round(edge * count / 100) for edge in edges]
        rows = range(count)[edges[0] : edges[1]]
        return rows_between(split._pieces, rows.start, rows.stop)


def _unreadable(term: str) -> ValueError:
    return ValueError(
        f"split cannot be {checks.brief(term)}; write such as 'train', 'train[:80%]', "
        "'train[100:200]', 'train[:2shard]' or 'train+test'"
    )


def even_parts(pieces: list[Piece], count: int) -> list[list[Piece]]:
    rows = sum(piece.rows for piece in pieces)
    edges = [rows * number // count for number in range(count + 1)]
    return [rows_between(pieces, start, stop) for start, stop in itertools.pairwise(edges)]
