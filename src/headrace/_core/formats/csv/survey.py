"""Counting the kinds of cell in each column, and what that says about a file's numbers."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.formats.csv.dialect import CsvOptions, Dialect


class Cell(IntEnum):
    MISSING = 0
    INT24 = 1  # Float32 holds it.
    INT32 = 2
    INT53 = 3  # Float64 holds it.
    INT64 = 4
    HUGE_INTEGER = 5
    FLOAT32 = 6
    LARGE_FLOAT = 7  # Of the size of ids and times, which float32 would merge.
    FLOAT64 = 8
    CODE = 9  # Digits with a leading zero.
    TEXT = 10


NUMBERS = slice(Cell.INT24, Cell.CODE)
FLOATS = slice(Cell.FLOAT32, Cell.CODE)
MOSTLY = 0.8
_QUICK_BYTES = 1 << 13  # As a rule, enough to find a fraction that is not like 1.234.

# Decimal and thousands marks, the plainest first.
_STYLES = [(".", ""), (",", ""), (".", ","), (",", "."), (",", " "), (".", " "), (".", "'")]


class Ambiguous(DataError):
    """Only the user can say what a file means, so `ignore_errors` does not pass the file over."""


class Marks(NamedTuple):
    """The marks of one file's numbers."""

    decimal: str
    thousands: str
    is_proved: bool = True  # Otherwise its numbers also read with the two marks exchanged.
    ambiguity: str = ""  # The error, if neither reading is the usual one.

    def applied_to(self, dialect: Dialect) -> Dialect:
        return dialect._replace(decimal=self.decimal, thousands=self.thousands)


class Excerpt(NamedTuple):
    path: str
    text: bytes
    at_end: bool
    width: int
    fields: Sequence[int]  # Those that may hold numbers.

    def survey(self, dialect: Dialect) -> tuple[Array, dict[int, tuple[bytes, int]]]:
        counts, examples, *_ = _native.survey_csv(
            self.text, dialect, self.at_end, self.width, 2**62
        )
        return counts[list(self.fields)], examples


def number_style(sample: Excerpt, dialect: Dialect, options: CsvOptions) -> Marks | None:
    """The marks under which the most cells are numbers; None if those are all plain integers."""
    styles = [
        (decimal, thousands)
        for decimal, thousands in _STYLES
        if options.decimal in (None, decimal) and options.thousands in (None, thousands)
    ] or [(options.decimal or ".", options.thousands or "")]
    dialects = [dialect._replace(decimal=d, thousands=t) for d, t in styles]
    if len(dialects) == 1:
        return Marks(*styles[0])
    plain, examples = sample.survey(dialects[0])
    if not plain[:, Cell.TEXT].any():
        return _plain_marks(sample, dialects, plain[:, FLOATS].any(axis=1))

    counts = np.stack([plain, *(sample.survey(d)[0] for d in dialects[1:])])
    numbers = counts[:, :, NUMBERS].sum(axis=2)
    numeric = numbers.max(axis=0) >= np.maximum(MOSTLY * plain[:, 1:].sum(axis=1), 1)
    scores = numbers[:, numeric].sum(axis=1)
    has_floats = counts[:, numeric, FLOATS].sum(axis=(1, 2)) > 0
    for number, (decimal, thousands) in enumerate(styles[1:], 1):
        # Addresses, versions and lists of ids look like grouped digits, but have no fractions.
        unproven = thousands != "," and not has_floats[number]
        # A column such as 1.5 rules out decimal commas, whatever "1,2" in another may be.
        outvoted = decimal != styles[0][0] and (numbers[0] > numbers[number])[numeric].any()
        if unproven or (outvoted and (dialect.delimiter == "," or scores[number] <= scores[0])):
            scores[number] = -1
    best = [dialects[number] for number in np.flatnonzero(scores == scores.max())]
    if best[0] is dialects[0]:
        if options.decimal is None and {(",", ""), (",", ".")} <= set(styles):
            commas, grouped = (numbers[styles.index((",", mark))] for mark in ("", "."))
            # A column like 1.234,5 was outvoted, so one like 12.000 may mean either.
            has_grouped = numeric & (grouped > np.maximum(commas, numbers[0]))
            two_ways = numeric & plain[:, FLOATS].any(axis=1) & (grouped >= numbers[0])
            if has_grouped.any() and (two_ways & ~has_grouped).any():
                field = sample.fields[int(np.argmax(two_ways & ~has_grouped))]
                raise Ambiguous(
                    f"{sample.path} has both decimal points and decimal commas, so the points in "
                    f"column {field + 1} are ambiguous; pass decimal='.' or decimal=','"
                )
        return _plain_marks(sample, dialects, numeric & plain[:, FLOATS].any(axis=1))

    gained = int(np.argmax(numeric & (numbers[dialects.index(best[0])] > numbers[0])))
    field = sample.fields[gained]
    example = f"{dialect.decode(examples.get(field, (b'', 0))[0])!r} in column {field + 1}"
    if any(d.thousands == "," for d in best) and any(d.decimal == "," for d in best):
        ambiguity = (
            f"{sample.path}: {example} is ambiguous, as the comma may mark thousands or "
            "decimals; pass thousands=',' or decimal=','"
        )
        return Marks(",", "", False, ambiguity)
    if best[0].decimal == dialect.delimiter and options.decimal is None and not best[0].thousands:
        raise Ambiguous(
            f"{sample.path}: {example} may be a number with a decimal comma, or a list; pass "
            "decimal=',' to read it as a number, or decimal='.' to keep it as text"
        )
    return Marks(best[0].decimal, best[0].thousands)


def _plain_marks(sample: Excerpt, dialects: list[Dialect], has_fractions: Any) -> Marks | None:
    """The first of `dialects`. It is not proved if every fraction is like 1.234."""
    if not has_fractions.any():
        return None
    plain, is_proved = dialects[0], True
    rival = plain._replace(decimal=plain.thousands or ",", thousands=plain.decimal)
    if rival in dialects[1:]:
        start = sample._replace(text=sample.text[:_QUICK_BYTES], at_end=False)
        is_proved = any(
            (part.survey(rival)[0] > part.survey(plain)[0])[has_fractions, Cell.TEXT].any()
            for part in (start, sample)
        )
    return Marks(plain.decimal, plain.thousands, is_proved)
