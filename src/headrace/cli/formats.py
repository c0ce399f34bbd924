"""The file formats that the commands know. A new format is one entry of `FORMATS`."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import typer

from headrace.cli.options import Reading
from headrace.cli.output import complain, explained
from headrace.data.block import Block
from headrace.data.errors import DataError
from headrace.engine.context import Context
from headrace.engine.options import Options
from headrace.formats.csv.layout import sniff
from headrace.formats.csv.reader import ReadCsv
from headrace.formats.csv.table import CsvTable
from headrace.formats.file_names import FileNames
from headrace.formats.fixed_length import ReadFixedLength
from headrace.formats.parquet import ParquetFile, ReadParquet
from headrace.formats.reading import FileCursor, ReadFiles
from headrace.formats.record_index import RecordFiles
from headrace.formats.text_lines import ReadLines
from headrace.formats.tfrecord import ReadTFRecords, starts_with_record
from headrace.sources.arrow_schema import ColumnChoice
from headrace.storage import paths
from headrace.storage.encoding import encoding_name, is_bytewise
from headrace.storage.streams import open_stream

# What may follow a name's own suffix: a shard's number, and the compression.
_TAIL = r"([-_.]\d+(-of-\d+)?)?(\.(gz|gzip|zlib|zst|bz2))?$"


class Opened(NamedTuple):
    path: str
    facts: dict[str, str]  # How the file is written, for people.
    reader: ReadFiles
    rows: int | None = None  # If the file states it.
    plain_bytes: int | None = None  # What the cursor's offset runs up to, if that is known.
    may_hold_examples: bool = False

    def blocks(self, max_rows: int) -> Iterator[tuple[Block, float | None]]:
        """Each block, with the share of the file that is read by then, if that is known."""
        cursor = self.reader.open_file(Context.start(Options(), {}), self.path)
        with contextlib.closing(cursor):
            while block := cursor.next(max_rows):
                if self.plain_bytes and isinstance(cursor, FileCursor):
                    yield block, min(1, cursor.offset / self.plain_bytes)
                else:
                    yield block, cursor.position / self.rows if self.rows else None


class Format(NamedTuple):
    recognises: Callable[[str, bytes], bool]  # By its name and first bytes, unpacked.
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
    return Opened(path, facts, reader, plain_bytes=paths.file_size(path) if is_plain else None)


def _open_records(path: str, reader: RecordFiles, kind: str, facts: dict[str, str]) -> Opened:
    with reader.open_stream(path) as stream:
        compression = stream.compression.lower()
    facts = {"format": kind, "compression": compression or "none", **facts}
    return Opened(path, facts, reader, plain_bytes=None if compression else paths.file_size(path))


def _open_tfrecord(path: str, reading: Reading) -> Opened:
    reader = ReadTFRecords(FileNames([path]), reading.compression_type(), None)
    return _open_records(path, reader, "TFRecord", {})._replace(may_hold_examples=True)


def _open_text(path: str, reading: Reading) -> Opened:
    given = encoding_name(reading.encoding or "utf-8")
    reader = ReadLines(FileNames([path]), reading.compression_type(), given, None)
    encoding = reader.encoding_of(path) or "utf-8"
    opened = _open_records(path, reader, "text lines", {"encoding": encoding})
    return opened if is_bytewise(encoding) else opened._replace(plain_bytes=None)


def _open_fixed(path: str, reading: Reading) -> Opened:
    sizes = reading.sizes()
    reader = ReadFixedLength(FileNames([path]), sizes, reading.compression_type(), None)
    facts = {f"{part} bytes": f"{size:,}" for part, size in sizes._asdict().items()}
    return _open_records(path, reader, "fixed-length records", facts)


def _is_tfrecord(name: str, head: bytes) -> bool:
    return starts_with_record(head) or bool(re.search(r"\.tfr(ec(ords?)?)?" + _TAIL, name))


def _is_text(name: str, head: bytes) -> bool:
    if re.search(r"\.txt" + _TAIL, name):  # Spreadsheets export tables under this name too.
        lines = [line for line in head.splitlines() if line.strip(b"\0 ")]
        return all(sum(mark in line for line in lines) <= 0.8 * len(lines) for mark in b",;\t|")
    return bool(re.search(r"\.(log|jsonl|ndjson|md)" + _TAIL, name))


def _is_parquet(name: str, head: bytes) -> bool:
    return head.startswith((b"PAR1\x15", b"PAR1\x00")) or name.endswith((".parquet", ".pq"))


# The first that recognises a file reads it.
FORMATS = {
    "parquet": Format(_is_parquet, _open_parquet),
    "tfrecord": Format(_is_tfrecord, _open_tfrecord),
    "text": Format(_is_text, _open_text),
    "fixed": Format(lambda name, head: False, _open_fixed),
    "csv": Format(lambda name, head: True, _open_csv),
}


def checked(reading: Reading) -> Reading:
    """Refuse bad options before any file is blamed for them."""
    name = reading.format and reading.format.lower()
    try:
        if name is not None and name not in FORMATS:
            raise ValueError(f"--format must be one of {list(FORMATS)}, got {reading.format!r}")
        if reading.describes_fixed or name == "fixed":
            if name not in (None, "fixed"):
                raise ValueError(f"--format {name} has no fixed-length records; leave it out")
            reading.sizes()
            name = "fixed"
        if name in ("text", "fixed") and (reading.columns or reading.describes_csv):
            raise ValueError(f"the format {name} has no columns; leave out the options for them")
        reading.csv_options()
    except (TypeError, ValueError) as error:
        complain(explained(error))
        raise typer.Exit(2) from None
    return replace(reading, format=name)


def open_any(path: str, reading: Reading) -> Opened:
    if reading.format:
        return FORMATS[reading.format].open(path, reading)
    name, head = paths.base_name(path).lower(), _head(path, reading)
    found = next(key for key, format in FORMATS.items() if format.recognises(name, head))
    if found == "text" and (reading.describes_csv or reading.columns):
        found = "csv"
    return FORMATS[found].open(path, reading)


def _head(path: str, reading: Reading) -> bytes:
    with open_stream(path, reading.compression_type(), starts_with_record) as stream:
        try:
            return stream.read(4096)
        except DataError:  # The name decides, and its reader reports the damage.
            return b""
