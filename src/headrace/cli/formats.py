"""The file formats that the commands know. A new format is one entry of `FORMATS`."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import typer

from headrace.cli.options import Reading
from headrace.cli.output import complain, explained
from headrace.core.block import Block
from headrace.core.context import Context
from headrace.core.errors import DataError
from headrace.core.options import Options
from headrace.sources import paths
from headrace.sources.arrow_schema import ColumnChoice
from headrace.sources.csv.layout import sniff
from headrace.sources.csv.reader import ReadCsv
from headrace.sources.csv.table import CsvTable
from headrace.sources.file_names import FileNames
from headrace.sources.parquet import ParquetFile, ReadParquet
from headrace.sources.reading import FileCursor, ReadFiles
from headrace.sources.streams import open_stream


class Opened(NamedTuple):
    path: str
    facts: dict[str, str]  # How the file is written, for people.
    reader: ReadFiles
    rows: int | None = None  # If the file states it.
    text_bytes: int | None = None  # What the cursor's offset runs up to, if that is known.

    def blocks(self, max_rows: int) -> Iterator[tuple[Block, float | None]]:
        """Each block, with the share of the file that is read by then, if that is known."""
        cursor = self.reader.open_file(Context.start(Options(), {}), self.path)
        with contextlib.closing(cursor):
            while block := cursor.next(max_rows):
                if self.text_bytes and isinstance(cursor, FileCursor):
                    yield block, min(1, cursor.offset / self.text_bytes)
                else:
                    yield block, cursor.position / self.rows if self.rows else None


class Format(NamedTuple):
    recognises: Callable[[str, bytes], bool]  # By the file's name and its first bytes.
    open: Callable[[str, Reading], Opened]


def _open_parquet(path: str, reading: Reading) -> Opened:
    with contextlib.closing(ParquetFile(path)) as file:
        metadata = file.metadata
    chunks = range(metadata.num_columns if metadata.num_row_groups else 0)
    codecs = sorted({metadata.row_group(0).column(chunk).compression.lower() for chunk in chunks})
    facts = {
        "format": "Parquet",
        "compression": ", ".join(codecs) or "none",
        "rows": f"{metadata.num_rows:,}",
        "row groups": f"{metadata.num_row_groups:,}",
        "written by": metadata.created_by or "unknown",
    }
    reader = ReadParquet(FileNames([path]), ColumnChoice.checked(reading.columns, None), None)
    return Opened(path, facts, reader, rows=metadata.num_rows)


def _open_csv(path: str, reading: Reading) -> Opened:
    options, names = reading.csv_options(), None
    layout = sniff(path, options)
    if not layout.first_row:
        raise DataError(f"{path} is empty")
    if not options.header:
        names = [f"column_{number + 1}" for number in range(layout.columns)]
    table = CsvTable([path], options, names, reading.columns)
    columns, with_gaps = table.columns(None, None)
    layout = table.files.locate(path, [column.field for column in columns.values()])[0]
    reader = ReadCsv(FileNames([path]), table.files, columns, None)
    reader.warn_of_zeros(with_gaps)
    dialect, fallback = layout.dialect, layout.dialect.fallback_encoding
    facts = {
        "format": "CSV",
        "compression": layout.compression.lower() or "none",
        "encoding": layout.encoding + (f", or else {fallback}" if fallback else ""),
        "delimiter": repr(dialect.delimiter),
        "decimal mark": repr(dialect.decimal),
        "thousands mark": repr(dialect.thousands) if dialect.thousands else "none",
        "header": f"line {layout.lines}" if options.header else "none",
    }
    is_plain = not layout.compression and layout.encoding == dialect.cell_encoding
    return Opened(path, facts, reader, text_bytes=paths.file_size(path) if is_plain else None)


def _is_parquet(name: str, head: bytes) -> bool:
    return head.startswith((b"PAR1\x15", b"PAR1\x00")) or name.endswith((".parquet", ".pq"))


# The first that recognises a file reads it.
FORMATS = {
    "parquet": Format(_is_parquet, _open_parquet),
    "csv": Format(lambda name, head: True, _open_csv),
}


def checked(reading: Reading) -> Reading:
    """Refuse bad options before any file is blamed for them."""
    try:
        if reading.format is not None and reading.format.lower() not in FORMATS:
            raise ValueError(f"--format must be one of {list(FORMATS)}, got {reading.format!r}")
        reading.csv_options()
    except (TypeError, ValueError) as error:
        complain(explained(error))
        raise typer.Exit(2) from None
    return replace(reading, format=reading.format and reading.format.lower())


def open_any(path: str, reading: Reading) -> Opened:
    if reading.format:
        return FORMATS[reading.format].open(path, reading)
    with open_stream(path, "") as stream:
        head = stream.read(4096)
    name = paths.base_name(path).lower()
    return next(f for f in FORMATS.values() if f.recognises(name, head)).open(path, reading)
