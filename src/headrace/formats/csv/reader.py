"""The node and cursor that read CSV files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace import _native
from headrace.data import nest
from headrace.data.block import Block
from headrace.data.checks import brief
from headrace.data.errors import DataError, warn
from headrace.data.spec import TensorSpec, dtype_name
from headrace.engine.context import BLOCK_BYTES, Context
from headrace.engine.cursor import Cursor
from headrace.engine.plan import Node
from headrace.engine.threads import cpu_count
from headrace.formats.csv.files import CsvFiles
from headrace.formats.csv.layout import too_long
from headrace.formats.csv.schema import CsvColumn
from headrace.formats.reading import FileCursor, ReadFiles
from headrace.storage.streams import Stream


class ReadCsv(ReadFiles):
    operator = "read_csv"

    def __init__(
        self, names: Node, files: CsvFiles, element: Any, parallel_reads: int | None
    ) -> None:
        """`element` is nested like the elements, with a CsvColumn at each leaf."""
        super().__init__(names, parallel_reads)
        self.columns: list[CsvColumn]
        self.columns, self.structure = nest.flatten(element)
        self.files = files
        self._warned_of_zeros = False

    def arguments(self) -> str:
        columns = map(str, self.columns)
        parts = [f"[{', '.join(columns)}]", str(self.files.options), super().arguments()]
        return ", ".join(filter(None, parts))

    def spec(self) -> Any:
        return self.structure.unflatten(TensorSpec((), c.type.dtype) for c in self.columns)

    def open_file(self, context: Context, path: str) -> Cursor:
        return _CsvCursor(context, path, self)

    def warn_of_zeros(self, names: Sequence[str | None]) -> None:
        if names and not self._warned_of_zeros:
            self._warned_of_zeros = True
            warn(
                f"missing numbers in {brief(list(names))} are filled with 0; choose the value "
                f"yourself with column_defaults={{{names[0]!r}: float('nan')}}, or with 0 to "
                "confirm it"
            )


class _CsvCursor(FileCursor):
    max_record_bytes = _native.CSV_MAX_RECORD_BYTES

    def __init__(self, context: Context, path: str, node: ReadCsv) -> None:
        super().__init__(context, path)
        self._node = node
        # Each block costs some Python for each column, so wide tables are read in larger ones.
        self.step *= min(8, 1 + len(node.columns) // 100)
        self._filled_row = 0  # Empty rows before this offset are known not to be the last ones.
        self._guessed = np.array([column.type.inferred for column in node.columns])

    def _open(self) -> Stream:
        columns = self._node.columns
        layout, fields = self._node.files.locate(self.path, [column.field for column in columns])
        self._layout, self._fields = layout, fields
        described = [
            (field, kind.kind, kind.fill, kind.default is not None, kind.inferred)
            for field, kind in zip(fields, (column.type for column in columns), strict=True)
        ]
        padding = range(layout.columns, layout.width)
        described += [(field, "e", np.zeros(1, bool), True, False) for field in padding]
        self._width = max(layout.width, max(fields) + 1)
        self._parser = _native.CsvParser(layout.dialect, self._width, described)
        if not self.offset:
            self.offset, self.count = layout.offset, layout.lines
        return layout.open()

    def _parse(self, data: bytes, at_end: bool) -> tuple[Block, int]:
        node, count = self._node, len(self._fields)
        filled_row = max(0, self._filled_row - self.offset)
        columns, rows, problems, filled, used, lines = self._parser.parse(
            data, at_end, self.context.block_rows, filled_row, self.context.threads(cpu_count())
        )
        if not used and len(data) >= BLOCK_BYTES and self._filled_row <= self.offset:
            self._look_past_empty_rows(data)
        errors = {problem[0]: self._error(*problem[1:]) for problem in reversed(problems)}
        self.count += lines
        zeroed = np.flatnonzero(self._guessed & (filled[:count] > 0))
        node.warn_of_zeros([node.columns[index].name for index in zeroed])
        return Block(node.structure, columns[:count], rows, errors), used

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
        name, kind = self._node.columns[index].name, self._node.columns[index].type
        declare = "in record_defaults" if name is None else "in column_defaults"
        field, header = self._fields[index], self._layout.header or ()
        name = header[field] if name is None and field < len(header) else name
        column = f"column {field + 1}" + ("" if name is None else f" ({name!r})")
        problem = _CELL_PROBLEMS[cause].format(
            dtype=("the inferred " if kind.inferred else "") + dtype_name(kind.dtype),
            declare=declare,
            encoding=self._layout.encoding,
        )
        return DataError(f"{where}, {column}: {brief(self._layout.dialect.decode(cell))} {problem}")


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
    "leading zero": "would lose its leading zero as {dtype}; give the column a type {declare}",
    "missing": "is a missing value, and the column has no default; give it one {declare}",
    "encoding": "is not valid {encoding}; pass the right encoding=",
}
