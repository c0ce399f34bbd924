"""Counting the kinds of cell in each column, and what that says about a file's numbers."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from headrace import _native
from headrace.data.elements import Array
from headrace.data.errors import DataError, warn
from headrace.formats.csv.dialect import CsvOptions, Dialect


class Cell(IntEnum):
    MISSING = 0
    INT32 = 1
    INT64 = 2
    HUGE_INTEGER = 3
    FLOAT32 = 4
    FLOAT64 = 5
    CODE = 6  # Digits with a leading zero.
    TEXT = 7


NUMBERS = slice(Cell.INT32, Cell.CODE)
FLOATS = slice(Cell.FLOAT32, Cell.CODE)
MOSTLY = 0.8

# Decimal and thousands marks, the plainest first.
_STYLES = [(".", ""), (",", ""), (".", ","), (",", "."), (",", " "), (".", " "), (".", "'")]


class AmbiguousNumbers(DataError):
    """More of the file may yet settle it."""


class Sample(NamedTuple):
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


def number_style(sample: Sample, dialect: Dialect, options: CsvOptions) -> Dialect | None:
    """The dialect under which the most cells are numbers; None if those are all plain integers."""
    styles = [
        (decimal, thousands)
        for decimal, thousands in _STYLES
        if options.decimal in (None, decimal) and options.thousands in (None, thousands)
    ] or [(options.decimal or ".", options.thousands or "")]
    dialects = [dialect._replace(decimal=d, thousands=t) for d, t in styles]
    if len(dialects) == 1:
        return dialects[0]
    plain, examples = sample.survey(dialects[0])
    if not plain[:, Cell.TEXT].any():
        return dialects[0] if plain[:, FLOATS].any() else None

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
        return best[0] if has_floats[0] else None

    gained = int(np.argmax(numeric & (numbers[dialects.index(best[0])] > numbers[0])))
    field = sample.fields[gained]
    example = f"{dialect.decode(examples.get(field, (b'', 0))[0])!r} in column {field + 1}"
    if any(d.thousands == "," for d in best) and any(d.decimal == "," for d in best):
        raise AmbiguousNumbers(
            f"{sample.path}: {example} is ambiguous, as the comma may mark thousands or "
            "decimals; pass thousands=',' or decimal=','"
        )
    if best[0].decimal == dialect.delimiter and options.decimal is None:
        warn(
            f"{sample.path}: {example} is read as a number with a decimal comma; pass "
            "decimal=',' to confirm that, or decimal='.' to keep it as text"
        )
    return best[0]
