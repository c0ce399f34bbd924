"""Working out how one CSV file is laid out, from its first bytes."""

import codecs
import contextlib
import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from headrace._core.data import _native
from headrace._core.data.checks import brief
from headrace._core.data.errors import DataError
from headrace._core.formats.csv.dialect import CsvOptions, Dialect
from headrace._core.formats.csv.schema import distinct_names
from headrace._core.formats.csv.survey import Ambiguous, Excerpt, Marks, number_style
from headrace._core.formats.csv.table_start import TableStart, find_table
from headrace._core.storage.encoding import (
    as_bytewise,
    is_bytewise,
    unicode_encoding,
)
from headrace._core.storage.streams import Stream, open_stream

_HEAD_BYTES = 1 << 18
_MOST_BYTES_FOR_NUMBERS = 1 << 24
_LINE = re.compile(rb"[^\r\n]+(\r\n|\r|\n)?|\r\n|\r|\n")
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(\r\n|\r|\n|\Z)', re.IGNORECASE)
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    rb"PAR1[\x00\x15]": "a Parquet file; read it with ParquetDataset",
    rb"\xfd7zXZ\x00": "compressed with xz; leave compression_type out to have that detected",
    rb"\x1f\x8b\x08": "compressed with gzip; leave compression_type out to have that detected",
}


@dataclass(frozen=True)
class Layout:
    path: str
    compression: str
    encoding: str
    dialect: Dialect
    header: list[str] | None
    first_row: list[str]  # The header, if there is one. Empty if the file has no cells at all.
    columns: int
    width: int  # The columns, and the empty cells that a trailing delimiter adds.
    offset: int  # Of the first record after the header.
    lines: int  # Before that record.
    marks: Marks | None = None  # What its numbers show, unless they are all plain integers.

    @cached_property
    def names(self) -> list[str] | None:
        return self.header and distinct_names(self.header)

    def open(self) -> Stream:
        return as_bytewise(open_stream(self.path, self.compression), self.path, self.encoding)


class _Head:
    """The first bytes of a file's text, of which more can be read."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.data, self.at_end = b"", False
        self.damage: DataError | None = None
        self.extend()

    def extend(self, limit: int = _native.CSV_MAX_RECORD_BYTES + 1) -> bool:
        before = len(self.data)
        size = min(max(_HEAD_BYTES, 8 * before), limit)
        try:
            while len(self.data) < size and not (self.at_end or self.damage):
                more = self._stream.read(size - len(self.data))
                self.data, self.at_end = self.data + more, not more
        except DataError as error:  # Reading will report it, after the records before it.
            self.damage = error
        return len(self.data) > before


def too_long(path: str, line: int) -> DataError:
    return DataError(
        f"{path}, line {line}: a row is longer than the limit of "
        f"{_native.CSV_MAX_RECORD_BYTES >> 20} MiB, so the rest of the file cannot be read; check "
        "that it is CSV, and look for an unclosed quote"
    )


def sniff(
    path: str,
    options: CsvOptions,
    expected_width: int | None = None,
    number_fields: Callable[[Layout], Sequence[int]] | None = None,
) -> Layout:
    """The number marks are found from the fields that `number_fields` picks, if it is given."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice; save it first")
    with contextlib.ExitStack() as streams:
        stream = streams.enter_context(open_stream(path, options.compression))
        head = _Head(stream)
        for signature, description in _OTHER_FORMATS.items():
            if re.match(signature, head.data):
                raise DataError(f"{path} is not CSV but {description}")
        encoding = options.encoding or unicode_encoding(path, head.data)
        if not is_bytewise(encoding):
            again = streams.enter_context(open_stream(path, stream.compression))
            head = _Head(as_bytewise(again, path, encoding))
        layout = _find_layout(path, options, head, stream.compression, encoding, expected_width)
        fields = number_fields(layout) if number_fields else ()
        return _with_number_style(layout, head, options, fields)


def _find_layout(
    path: str,
    options: CsvOptions,
    head: _Head,
    compression: str,
    encoding: str,
    expected_width: int | None,
) -> Layout:
    cell_encoding = encoding if is_bytewise(encoding) else "utf-8"
    dialect = Dialect(
        quoting=options.quoting,
        na_value=options.na_value.encode(cell_encoding, "backslashreplace"),
        cell_encoding=cell_encoding,
    )
    while True:
        offset, lines, delimiter = _preamble(head.data, options)
        table = find_table(
            head.data[offset:],
            head.at_end,
            dialect,
            delimiter,
            header=options.header,
            find_title=options.skip_rows is None,
            expected_width=expected_width,
        )
        if len(table.records) > 2 or not head.extend():
            break
    dialect = table.dialect
    if table.doubtful_title:
        raise Ambiguous(
            f"{path}: the line {brief(dialect.decode(table.doubtful_title))} may be a title, or "
            "the header of rows with too many cells; pass skip_rows=1 for a title, or skip_rows=0"
        )
    first = table.records[0] if table.records else None
    if options.header and not (first and first.cells):
        _refuse_without_header(path, head, table, lines)
    first_row = [dialect.decode(cell).strip() for cell in first.cells] if first else []
    if len(first_row) >= _native.CSV_MAX_FIELDS:
        raise DataError(f"{path} has more than the limit of {_native.CSV_MAX_FIELDS - 1:,} columns")
    if options.header and first:
        offset, lines = offset + first.end, lines + first.lines
        _check_names(path, lines, first.cells, cell_encoding)
    columns, width = _widths(table, options.header, expected_width)
    header = first_row[:columns] if options.header and first else None
    return Layout(
        path, compression, encoding, dialect, header, first_row, columns, width, offset, lines
    )


def _check_names(path: str, line: int, names: list[bytes], encoding: str) -> None:
    for name in names:
        try:
            name.decode(encoding)
        except UnicodeDecodeError:
            raise DataError(
                f"{path}, line {line}: the name {brief(name)} is not valid {encoding}; pass the "
                "right encoding="
            ) from None


def _preamble(text: bytes, options: CsvOptions) -> tuple[int, int, str | None]:
    """The bytes and lines before the table for certain, and the delimiter if it is known."""
    offset, lines = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8), 0
    if options.skip_rows is not None:
        for line in itertools.islice(_LINE.finditer(text, offset), options.skip_rows):
            offset, lines = line.end(), lines + 1
        return offset, lines, options.field_delim
    if hint := _SEP_LINE.match(text, offset):
        return hint.end(), 1, options.field_delim or hint[1].decode()
    return offset, 0, options.field_delim


def _refuse_without_header(path: str, head: _Head, table: TableStart, lines: int) -> None:
    """Raise, unless the file is simply empty."""
    if table.records:
        raise DataError(
            f"{path}, line {lines + table.records[0].lines}: the header has a quote that is not "
            "closed, or text after a closing quote; fix it, or pass use_quote_delim=False"
        )
    if head.damage:
        raise head.damage
    if not head.at_end:
        raise too_long(path, lines + 1)


def _widths(table: TableStart, has_header: bool, expected: int | None) -> tuple[int, int]:
    """The number of columns, and of cells in a row."""
    if not table.records:
        return expected or 1, expected or 1
    rows = [record.cells for record in table.records[has_header:]]
    columns = len(table.records[0].cells) if has_header else expected or table.width
    header = table.records[0].cells if has_header else []

    def is_unused(field: int) -> bool:
        cells = [row[field] for row in (header, *rows) if field < len(row)]
        return not any(map(bytes.strip, cells))

    while has_header and columns > (expected or 1) and is_unused(columns - 1):
        columns -= 1
    widths = {len(row) for row in rows} or {len(header)}
    usual = table.width if table.width in widths else min(widths)
    padded = usual > columns and all(map(is_unused, range(columns, usual)))
    return columns, usual if padded else columns


def _with_number_style(
    layout: Layout, head: _Head, options: CsvOptions, fields: Sequence[int]
) -> Layout:
    dialect = layout.dialect._replace(
        decimal=options.decimal or ("," if options.thousands == "." else "."),
        thousands=options.thousands or "",
    )
    marks = None
    while fields:
        sample = Excerpt(layout.path, head.data[layout.offset :], head.at_end, layout.width, fields)
        marks = number_style(sample, dialect, options)
        # After whole numbers, decimal commas may yet come, unless the comma is the delimiter.
        is_open = bool(marks.ambiguity) if marks else dialect.delimiter != ","
        if not (is_open and head.extend(_MOST_BYTES_FOR_NUMBERS)):
            break
    return replace(layout, dialect=marks.applied_to(dialect) if marks else dialect, marks=marks)
