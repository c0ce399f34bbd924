"""Inferring column types from a sample of the files."""

import contextlib
import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.formats.csv.layout import Layout
from headrace._core.formats.csv.schema import ColumnType
from headrace._core.formats.csv.survey import FLOATS, MOSTLY, NUMBERS, Ambiguous, Cell
from headrace._core.run.context import BLOCK_BYTES

SAMPLE_BYTES = 32 << 20
SAMPLE_FILES = 128
# Such as C536379 or PC 17599 among plain numbers, but not "about 12".
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?:[\w./-]+|[A-Z\d./ -]+)")
_LARGE = [Cell.INT32, Cell.INT53, Cell.INT64, Cell.HUGE_INTEGER, Cell.LARGE_FLOAT, Cell.FLOAT64]


def _surveys(layout: Layout, max_rows: int, max_bytes: int) -> Generator[Any, None, None]:
    """For each piece of a file: counts, examples of text with their lines, rows and bytes."""
    data, lines = b"", layout.lines + 1
    with layout.open() as stream:
        stream.seek(layout.offset)
        while max_rows > 0 and max_bytes > 0 and len(data) <= _native.CSV_MAX_RECORD_BYTES:
            try:
                more = stream.read(max(min(BLOCK_BYTES, max_bytes), len(data)))
            except DataError:  # Reading will report it, after the records before it.
                return
            data += more
            counts, texts, rows, used, passed = _native.survey_csv(
                data, layout.dialect, not more, layout.width, min(max_rows, 2**62)
            )
            yield counts, {f: (text, lines + n) for f, (text, n) in texts.items()}, rows, used
            if not more:
                return
            data, lines = data[used:], lines + passed
            max_rows, max_bytes = max_rows - rows, max_bytes - used


class Sampled(NamedTuple):
    """What a sample holds of one column."""

    counts: Array  # For each kind of `Cell`.
    stray: tuple[str, str] | None  # Its first text, and where that is.

    @property
    def _is_text(self) -> bool:
        counts = self.counts
        too_long = counts[Cell.HUGE_INTEGER] and not counts[FLOATS].any()
        return bool(counts[Cell.TEXT] or counts[Cell.CODE] or too_long or not counts[NUMBERS].any())

    def inferred(self) -> ColumnType:
        counts = self.counts
        if self._is_text:
            return ColumnType(str, "", inferred=True)
        if counts[FLOATS].any():
            dtype = np.dtype(np.float64 if counts[_LARGE].any() else np.float32)
        elif counts[Cell.MISSING] and not counts[Cell.INT64]:
            dtype = np.dtype(np.float64)  # Also for small ones, as later rows may have larger.
        else:
            is_wide = counts[[Cell.INT53, Cell.INT64]].any()
            return ColumnType(np.dtype(np.int64 if is_wide else np.int32), inferred=True)
        return ColumnType(dtype, np.nan, inferred=True)

    def widened(self, declared: ColumnType) -> ColumnType:
        if not self.counts[_LARGE].any():
            return declared
        return replace(declared, dtype=np.dtype(np.float64), widened=True)

    def refuse_strays(self, name: str) -> None:
        """A few words among numbers are more likely gaps or slips than a column of text."""
        numbers, texts = self.counts[NUMBERS].sum(), self.counts[Cell.TEXT]
        mostly_numbers = numbers >= MOSTLY * (numbers + texts) or (texts == 1 and numbers > 1)
        if not self.stray or not mostly_numbers or self.counts[Cell.CODE]:
            return
        text, place = self.stray
        if not _CODE.fullmatch(text):
            raise Ambiguous(
                f"{place}: column {name!r} has {numbers:,} numbers, but also {texts:,} other "
                f"cells, such as {text!r}. If those are missing values, name them with na_value; "
                f"column_defaults={{{name!r}: 0.0}} makes them bad rows, and "
                f"column_defaults={{{name!r}: ''}} reads the column as text"
            )


def sample_columns(
    paths: Sequence[str],
    locate: Callable[[str], tuple[Layout, list[int]] | None],
    names: Sequence[str],
    rows: int | None,
) -> list[Sampled]:
    """What the files hold of each of `names`.

    `rows` is how many to read, from the first files; None takes a sample across all of them.
    `locate` gives a file's layout and its fields for `names`, or None to leave it out.
    """
    bytes_left = 2**62
    if rows is None:
        paths = paths[:: -(-len(paths) // SAMPLE_FILES)]
        rows, bytes_left = 2**62, SAMPLE_BYTES
    totals = np.zeros((len(names), len(Cell)), np.int64)
    strays: dict[int, tuple[str, str]] = {}
    for number, path in enumerate(paths):
        if rows <= 0 or not (found := locate(path)):
            continue
        layout, fields = found
        share = max(bytes_left // (len(paths) - number), 1)
        with contextlib.closing(_surveys(layout, rows, share)) as surveys:
            for counts, texts, rows_read, bytes_read in surveys:
                totals += counts[fields]
                rows, bytes_left = rows - rows_read, bytes_left - bytes_read
                for column, field in enumerate(fields if texts else ()):
                    if field in texts and column not in strays:
                        text, line = texts[field]
                        strays[column] = layout.dialect.decode(text), f"{path}, line {line}"
    return [Sampled(counts, strays.get(column)) for column, counts in enumerate(totals)]
