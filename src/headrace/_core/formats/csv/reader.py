"""Reading CSV files."""

from typing import Any, Self

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.errors import DataError
from headrace._core.data.host import host
from headrace._core.data.spec import TensorSpec, dtype_name
from headrace._core.formats.csv.dialect import CsvOptions
from headrace._core.formats.csv.files import CsvFiles
from headrace._core.formats.csv.layout import sniff, too_long
from headrace._core.formats.csv.packed_text import PackedText
from headrace._core.formats.csv.schema import CsvColumn
from headrace._core.formats.csv.table import CsvTable
from headrace._core.formats.file_cursor import FileCursor
from headrace._core.formats.protocol import (
    WHOLE,
    Description,
    Flags,
    Format,
    Part,
)
from headrace._core.run.context import BLOCK_BYTES, Context
from headrace._core.run.cursor import Cursor
from headrace._core.storage import paths
from headrace._core.storage.streams import Stream


def _options_from(flags: Flags) -> CsvOptions:
    delimiter = flags.get("delimiter")
    return CsvOptions.checked(
        header="no_header" not in flags,
        field_delim="\t" if delimiter in ("tab", r"\t") else delimiter,
        use_quote_delim="no_quotes" not in flags,
        na_value=flags.get("na_value", ""),
        compression_type=flags.get("compression"),
        encoding=flags.get("encoding"),
        decimal=flags.get("decimal"),
        thousands=flags.get("thousands"),
        skip_rows=flags.get("skip_rows"),
    )


class Csv(Format):
    """Its files are neither indexed nor divided: a line end may lie inside a quoted cell."""

    operator = "read_csv"
    name = "csv"
    row_name = "data row"

    def __init__(self, files: CsvFiles, element: Any, packs_text: bool = False) -> None:
        """`element` is nested like the elements, with a CsvColumn at each leaf.

        `packs_text` is for rows that go on to an `UnpackingShuffle`.
        """
        self.columns: list[CsvColumn]
        self.columns, self.structure = nest.flatten(element)
        self.files = files
        # For each column that comes as `PackedText`: whether it is of str, and its missing value.
        self.packed = {
            index: (column.type.kind == "U", column.type.fill[0])
            for index, column in enumerate(self.columns)
            if packs_text and column.type.kind in "US"
        }

    def arguments(self) -> str:
        columns = map(str, self.columns)
        parts = [f"[{', '.join(columns)}]", str(self.files.options)]
        return ", ".join(filter(None, parts))

    def spec(self) -> Any:
        return self.structure.unflatten(TensorSpec((), c.type.dtype) for c in self.columns)

    def stream(self, context: Context, path: str, part: Part = WHOLE) -> Cursor:
        return _CsvCursor(context, path, self)

    @classmethod
    def recognises(cls, name: str, head: bytes, flags: Flags) -> bool:
        return True

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        _options_from(flags)

    @classmethod
    def from_flags(cls, path: str, flags: Flags) -> Self:
        options, names = _options_from(flags), None
        layout = sniff(path, options)
        if not layout.first_row:
            raise DataError(f"{path} is empty")
        if not options.header:
            names = [f"column_{number + 1}" for number in range(layout.columns)]
        table = CsvTable([path], options, names, flags.get("columns"))
        columns = table.columns(None, None, strays_are_text=True)
        return cls(table.files, columns)

    def describe(self, path: str) -> Description:
        layout = self.files.locate(path, [column.field for column in self.columns])[0]
        dialect = layout.dialect
        facts = {
            "format": "CSV",
            "compression": layout.compression.lower() or "none",
            "encoding": layout.encoding,
            "delimiter": repr(dialect.delimiter),
            "decimal mark": repr(dialect.decimal),
            "thousands mark": repr(dialect.thousands) if dialect.thousands else "none",
            "header": f"line {layout.lines}" if self.files.options.header else "none",
        }
        is_plain = not layout.compression and layout.encoding == dialect.cell_encoding
        return Description(facts, plain_bytes=paths.file_size(path) if is_plain else None)


class _CsvCursor(FileCursor):
    max_record_bytes = _native.CSV_MAX_RECORD_BYTES

    def __init__(self, context: Context, path: str, format: Csv) -> None:
        super().__init__(context, path)
        self._format = format
        # Each block costs some Python for each column, so wide tables are read in larger ones.
        self.step *= min(8, 1 + len(format.columns) // 100)
        self._threads = context.threads(host().cores)
        self._filled_row = 0  # Empty rows before this offset are known not to be the last ones.

    def _open(self) -> Stream:
        columns = self._format.columns
        layout, fields = self._format.files.locate(self.path, [column.field for column in columns])
        self._fields = fields
        described = [
            (field, kind.kind, kind.fill, kind.default is not None, kind.inferred, kind.rounds)
            for field, kind in zip(fields, (column.type for column in columns), strict=True)
        ]
        padding = range(layout.columns, layout.width)
        described += [(field, "e", np.zeros(1, bool), True, False, False) for field in padding]
        self._width = max(layout.width, max(fields) + 1)
        self._layout = layout
        packs = bool(self._format.packed)
        self._parser = _native.CsvParser(layout.dialect, self._width, described, packs)
        if not self.offset:
            self.offset, self.count = layout.offset, layout.lines
        return layout.open()

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        format, count = self._format, len(self._fields)
        filled_row = max(0, self._filled_row - self.offset)
        columns, rows, problems, used, lines = self._parser.parse(
            data, at_end, self.context.block_rows, filled_row, self._threads
        )
        if not used and len(data) >= BLOCK_BYTES and self._filled_row <= self.offset:
            self._look_past_empty_rows(data)
        errors = {problem[0]: self._error(*problem[1:]) for problem in reversed(problems)}
        self.count += lines
        for index, kind in format.packed.items():
            columns[index] = PackedText(columns[index], *kind)
        return Block(format.structure, columns[:count], rows, errors), used

    def _look_past_empty_rows(self, data: bytes) -> None:
        """Empty rows are records only if a filled one follows, and may be too many to hold."""
        dialect = self._layout.dialect
        found, used = _native.find_filled_csv_row(data, dialect, False)
        if not used:  # One long row.
            return
        offset, data = self.offset + used, data[used:]
        with self._layout.open() as stream:
            stream.seek(offset + len(data))
            while not found and len(data) <= self.max_record_bytes:
                more = stream.read(max(BLOCK_BYTES, len(data)))
                data += more
                found, used = _native.find_filled_csv_row(data, dialect, not more)
                offset, data = offset + used, data[used:]
                if not (found or more):
                    self.close()
                    return
        self._filled_row = offset

    def _too_long(self) -> DataError:
        return too_long(self.path, self.count + 1)

    def _error(self, line: int, cause: str, index: int, cell: bytes) -> DataError:
        where = f"{self.path}, line {self.count + line + 1}"
        delimiter = self._layout.dialect.delimiter
        if cause in _ROW_PROBLEMS:
            problem = _ROW_PROBLEMS[cause].format(found=index, width=self._width, mark=delimiter)
            return DataError(f"{where}: {problem}")
        name, kind = self._format.columns[index].name, self._format.columns[index].type
        declare = "in record_defaults" if name is None else "in column_defaults"
        field, header = self._fields[index], self._layout.header or ()
        name = header[field] if name is None and field < len(header) else name
        column = f"column {field + 1}" + ("" if name is None else f" ({name!r})")
        problem = _CELL_PROBLEMS[cause].format(
            dtype=("the inferred " if kind.inferred else "") + dtype_name(kind.dtype),
            declare=declare,
            wider="np.int64 or str" if kind.dtype == np.float64 else _WIDER_THAN_FLOAT32,
            encoding=self._layout.encoding,
        )
        if cause == "not a number" and not (header or self.count + line):
            problem += ". If this line holds the columns' names, pass header=True"
        return DataError(f"{where}, {column}: {brief(self._layout.dialect.decode(cell))} {problem}")


_WIDER_THAN_FLOAT32 = "np.float64, or np.float32 to allow that,"
_ROW_PROBLEMS = {
    "field count": "the row has {found} fields, not {width}; quote cells that hold {mark!r}, "
    "drop bad rows with ignore_errors, or lines above the table with skip_rows; CsvDataset needs "
    "one of record_defaults for each column",
    "not empty": "the row has a value beyond its last column; quote cells that hold {mark!r}",
    "unclosed quote": "a quote is not closed, by the end of the file or within the limit of 64 MiB "
    "for a row; close it, or pass use_quote_delim=False",
    "text after quote": "a quote is not closed, or text follows its closing quote; double the "
    "quotes inside a quoted cell, or pass use_quote_delim=False",
}
_CELL_PROBLEMS = {
    "not a number": "is not valid as {dtype}; name missing values with na_value, number marks with "
    "decimal and thousands, or another type {declare}",
    "not whole": "is not valid as {dtype}; give the column a float type {declare}",
    "out of range": "does not fit {dtype}; give the column a wider type {declare}",
    "rounded": "would be rounded to another whole number as {dtype}; give the column {wider} "
    "{declare}",
    "leading zero": "would lose its leading zero as {dtype}; give the column a type {declare}",
    "missing": "is a missing value, and the column has no default; give it one {declare}",
    "encoding": "is not valid {encoding}; pass the right encoding=",
}
