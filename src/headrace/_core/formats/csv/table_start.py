"""Finding the delimiter and the header in the first records of a file."""

import re
from collections import Counter
from typing import NamedTuple

from headrace._core.data import _native
from headrace._core.formats.csv.dialect import Dialect

_DELIMITERS = ",;\t|"
_RECORDS_EXAMINED = 200
_LONGEST_PREAMBLE = 30
_NUMBER = re.compile(rb"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_MARKED_DIGITS = re.compile(rb"\s*[-+]?\d[\d., '\xa0\xc2\xe2\x80\xaf]*([eE][-+]?\d+\s*)?")


class Record(NamedTuple):
    cells: list[bytes]  # None at all if a quote is wrong.
    end: int
    lines: int  # Up to its end.

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells[:100])


class TableStart(NamedTuple):
    dialect: Dialect
    records: list[Record]  # From the header, if there is one, and without the empty ones.
    width: int  # The usual number of cells.
    agreement: float  # The share of all records that are that wide.
    doubtful_title: bytes  # A line passed over as a title, which may be the header of bad rows.


def _records(text: bytes, at_end: bool, dialect: Dialect) -> list[Record]:
    return [Record(*r) for r in _native.split_csv(text, dialect, at_end, _RECORDS_EXAMINED)]


def _is_title(record: Record, width: int) -> bool:
    if len(record.cells) >= width - 1 and record.filled > 2:
        return False
    return len(record.cells) < width or (record.filled == 1 and bool(record.cells[0].strip()))


def _header_index(records: list[Record], width: int) -> int:
    """How many title lines stand above the header. In doubt, none: a row must not become it."""
    candidates = enumerate(records[:_LONGEST_PREAMBLE])
    index = next((at for at, record in candidates if not _is_title(record, width)), 0)
    if width == 1 or not index:
        return 0
    record = records[index]
    above, names = records[index - 1], [cell for cell in record.cells if cell.strip()]
    if len(set(names)) < max(2, len(names)) or record.numbers == len(names):
        return 0
    titles = records[:index]
    set_apart = record.lines > above.lines + 1 or len(above.cells) >= width
    reads_as_title = all(re.search(rb"^#|\w \w", b" ".join(t.cells[:1])) for t in titles)
    if record.numbers:  # Such as years.
        return index if reads_as_title and (set_apart or above.filled == 1) else 0
    has_numbers_below = any(row.numbers for row in records[index + 1 :])
    is_lone = all(title.filled == 1 for title in titles)
    return index if is_lone or set_apart or reads_as_title or has_numbers_below else 0


def _examine(text: bytes, at_end: bool, dialect: Dialect, find_title: bool) -> TableStart:
    records = _records(text, at_end, dialect)
    # Counted from the end, so that in a tie the data wins over a title.
    widths = Counter(len(record.cells) for record in reversed(records) if record.cells)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    start = _header_index(records, width) if find_title else 0
    adjoins = start == 1 and records[1].lines == 2 and not text.startswith(b"#")
    doubtful = adjoins and not any(row.numbers for row in records)
    title = dialect.delimiter.encode().join(records[0].cells) if doubtful else b""
    return TableStart(dialect, records[start:], width, count / max(1, len(records)), title)


def find_table(
    text: bytes,
    at_end: bool,
    dialect: Dialect,
    delimiter: str | None,
    *,
    header: bool,
    find_title: bool,
    expected_width: int | None,
) -> TableStart:
    tried = [
        _examine(text, at_end, dialect._replace(delimiter=candidate), header and find_title)
        for candidate in delimiter or _DELIMITERS
        if candidate in (delimiter, ",") or candidate.encode() in text
    ]

    def rank(table: TableStart) -> tuple[bool, bool, float, bool, int]:
        first = len(table.records[0].cells) if table.records else 0
        splits = first > 1 and (table.width > 1 or table.dialect.delimiter == ",")
        with_commas = [c for row in table.records[header:20] for c in row.cells if b"," in c]
        explains_commas = (
            table is not tried[0]
            and bool(with_commas)
            and all(map(_MARKED_DIGITS.fullmatch, with_commas))
        )
        fits = expected_width in (first, table.width) and (splits or table is tried[0])
        return (
            fits,
            splits,
            table.agreement * splits,
            splits and explains_commas,
            first * splits * header,
        )

    best = max(tried, key=rank)  # In a tie, the comma.
    if delimiter or rank(best)[1] or not header:
        return best
    # One column. If its commas all lie within numbers, they are no delimiters.
    rows = [b",".join(record.cells) for record in tried[0].records[1:]]
    if tried[0].width > 1 and all(map(_NUMBER.fullmatch, rows)):
        return _examine(text, at_end, dialect._replace(delimiter=";"), False)
    return tried[0]
