"""Splits, and the rows that a string such as "train[:80%]+test" stands for."""

import enum
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace._core.data import checks

_EDGE = r"(?:(-?[\d_.]+)(%|shard)?)?"
_PART = re.compile(r"(.+)\[(\d{1,9})(//?)(\d{1,9})\]")  # What `even_splits` appends.
_TERM = re.compile(rf"([\w-]+)(?:\[{_EDGE}(:)?(?(4){_EDGE})\])?")


class Split(enum.StrEnum):
    """The usual names of splits."""

    TRAIN = "train"
    TEST = "test"
    VALIDATION = "validation"
    ALL = "all"


class Sum(str):
    """As in TFDS, `+` joins it with another split."""

    def __add__(self, other: str) -> str:
        return Sum(f"{self}+{other.removeprefix('+')}" if other != "+" else f"{self}+")

    def __radd__(self, other: str) -> str:
        return Sum(f"{other.removesuffix('+')}+{self}")


def even_splits(split: str, n: int, *, drop_remainder: bool = False) -> list[str]:
    """`n` splits that divide `split` as TFDS does: each term by itself, and the longer parts first.

    Args:
        drop_remainder: Make all parts equal, by leaving out the last rows of each term.
    """
    terms, count = checks.text("split", split).split("+"), checks.integer("n", n, 1, 10**6)
    mark = "//" if checks.flag("drop_remainder", drop_remainder) else "/"
    return [
        Sum("+".join(f"{term.strip()}[{number}{mark}{count}]" for term in terms))
        for number in range(count)
    ]


class FileSlice(NamedTuple):
    """Some consecutive rows of one file."""

    path: str
    file_rows: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


def rows_between(slices: Iterable[FileSlice], start: int, stop: int) -> list[FileSlice]:
    found, first = [], 0
    for file_slice in slices:
        if kept := range(file_slice.start, file_slice.stop)[
            max(start - first, 0) : max(stop - first, 0)
        ]:
            found.append(file_slice._replace(start=kept.start, stop=kept.stop))
        first += file_slice.rows
    return found


@dataclass(frozen=True)
class SplitInfo:
    name: str
    num_examples: int = field(init=False)
    _slices: list[FileSlice] = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "num_examples", sum(self.shard_lengths))

    @property
    def shard_lengths(self) -> list[int]:
        return [file_slice.rows for file_slice in self._slices]

    @property
    def num_shards(self) -> int:
        return len(self._slices)

    @property
    def filepaths(self) -> list[str]:
        return [file_slice.path for file_slice in self._slices]


class SplitDict(dict[str, SplitInfo]):
    """The splits by name. It also looks up slices and sums of them."""

    @property
    def total_num_examples(self) -> int:
        return sum(split.num_examples for split in self.values())

    def __missing__(self, split: str) -> SplitInfo:
        terms = [term.strip() for term in checks.text("split", split).split("+")]
        return SplitInfo(
            split, [file_slice for term in terms for file_slice in self._slices_of(term)]
        )

    def _slices_of(self, term: str) -> list[FileSlice]:
        if term == "all" or (term.startswith("all[") and _PART.fullmatch(term)):
            return [file_slice for name in self for file_slice in self._slices_of(name + term[3:])]
        if (part := _PART.fullmatch(term)) and (own := int(part[2])) < int(part[4]):
            slices = self._slices_of(part[1])
            each, longer = divmod(sum(file_slice.rows for file_slice in slices), int(part[4]))
            longer *= part[3] == "/"
            return rows_between(slices, *(each * n + min(n, longer) for n in (own, own + 1)))
        if not (parts := _TERM.fullmatch(term)):
            raise _unreadable(term)
        name, low, low_unit, colon, high, high_unit = parts.groups()
        if name not in self:
            raise ValueError(f"split names {checks.brief(name)}, but there are only {list(self)}")
        split, unit = self[name], low_unit or high_unit
        if name == term:
            return split._slices
        if not (low or high) or not (colon or unit == "shard") or high_unit not in (None, unit):
            raise _unreadable(term)
        try:
            number: Any = float if unit == "%" else int
            edges = [number(text) if text else None for text in (low, high)]
        except ValueError:
            raise _unreadable(term) from None
        if unit == "shard":
            return split._slices[edges[0] : edges[1] if colon else int(low) + 1 or None]
        count = split.num_examples
        if any(abs(edge or 0) > (100 if unit else count) for edge in edges):
            raise ValueError(f"split {checks.brief(term)} reaches past the {count} rows of {name}")
        if unit:
            edges = [None if edge is None else round(edge * count / 100) for edge in edges]
        rows = range(count)[edges[0] : edges[1]]
        return rows_between(split._slices, rows.start, rows.stop)


def _unreadable(term: str) -> ValueError:
    return ValueError(
        f"split cannot be {checks.brief(term)}; write such as 'train', 'train[:80%]', "
        "'train[100:200]', 'train[:2shard]' or 'train+test'"
    )


def even_parts(slices: list[FileSlice], count: int) -> list[list[FileSlice]]:
    rows = sum(file_slice.rows for file_slice in slices)
    edges = [rows * number // count for number in range(count + 1)]
    return [rows_between(slices, start, stop) for start, stop in itertools.pairwise(edges)]
