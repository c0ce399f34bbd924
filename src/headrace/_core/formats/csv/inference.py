"""Inferring column types from a sample of the files."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError, warn
from headrace._core.formats.csv.layout import Layout
from headrace._core.formats.csv.schema import ColumnType
from headrace._core.formats.csv.survey import FLOATS, MOSTLY, NUMBERS, Cell
from headrace._core.run.context import BLOCK_BYTES

SAMPLE_BYTES = 32 << 20
SAMPLE_FILES = 128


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


def _type_of(counts: Array) -> ColumnType:
    has_floats = counts[FLOATS].any()
    too_long = counts[Cell.HUGE_INTEGER] and not has_floats
    if counts[Cell.TEXT] or counts[Cell.CODE] or too_long or not counts[NUMBERS].any():
        return ColumnType(str, "", inferred=True)
    if has_floats:
        is_wide = counts[Cell.FLOAT64] or counts[Cell.HUGE_INTEGER]
        return ColumnType(np.dtype(np.float64 if is_wide else np.float32), 0, inferred=True)
    return ColumnType(np.dtype(np.int64 if counts[Cell.INT64] else np.int32), 0, inferred=True)


def infer_types(
    paths: Sequence[str],
    locate: Callable[[str], tuple[Layout, list[int]] | None],
    names: Sequence[str],
    rows: int | None,
) -> tuple[list[ColumnType], list[str]]:
    """The type of each of `names`, and the names of the numeric ones that have missing values.

    `rows` is how many to read, from the first files; None takes a sample across all of them.
    `locate` gives a file's layout and its fields for `names`, or None to leave it out.
    """
    bytes_left = 2**62
    if rows is None:
        paths = paths[:: -(-len(paths) // SAMPLE_FILES)]
        rows, bytes_left = 2**62, SAMPLE_BYTES
    totals = np.zeros((len(names), len(Cell)), np.int64)
    strays: dict[int, str] = {}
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
                        strays[column] = f"{layout.dialect.decode(text)!r} ({path}, line {line})"
    _warn_of_strays(names, totals, strays)
    types = list(map(_type_of, totals))
    columns = zip(names, types, totals[:, Cell.MISSING], strict=True)
    return types, [name for name, found, missing in columns if missing and found.dtype is not str]


def _warn_of_strays(names: Sequence[str], totals: Array, strays: dict[int, str]) -> None:
    numbers, texts = totals[:, NUMBERS].sum(axis=1), totals[:, Cell.TEXT]
    mostly_numbers = (numbers >= MOSTLY * (numbers + texts)) | ((texts == 1) & (numbers > 1))
    spoilt = [c for c in sorted(strays) if mostly_numbers[c] and not totals[c, Cell.CODE]]
    if spoilt:
        first, name = spoilt[0], names[spoilt[0]]
        others = f" (so are {[names[c] for c in spoilt[1:6]]})" if spoilt[1:] else ""
        warn(
            f"column {name!r} is read as text{others}: it has {numbers[first]:,} numbers, but also "
            f"{texts[first]:,} other cells, such as {strays[first]}. If those are missing values, "
            f"name them with na_value; column_defaults={{{name!r}: 0.0}} makes them errors, and "
            f"column_defaults={{{name!r}: ''}} confirms text"
        )
