"""The list of formats, and the choice of one for a file."""

from headrace._core.data.errors import DataError
from headrace._core.formats.array_record import ArrayRecord
from headrace._core.formats.csv.reader import Csv
from headrace._core.formats.fixed_length import FixedLength
from headrace._core.formats.json_lines import JsonLines
from headrace._core.formats.parquet import Parquet
from headrace._core.formats.protocol import Flags, Format
from headrace._core.formats.tar.reader import Tar
from headrace._core.formats.text_lines import TextLines
from headrace._core.formats.tfrecord import TFRecord, starts_with_record
from headrace._core.formats.tokens.reader import Tokens
from headrace._core.storage.paths import base_name
from headrace._core.storage.streams import open_stream

# The first that recognises a file reads it.
_IN_ORDER: list[type[Format]] = [
    FixedLength,
    Parquet,
    ArrayRecord,
    TFRecord,
    Tar,
    Tokens,
    JsonLines,
    TextLines,
    Csv,
]
FORMATS = {format.name: format for format in _IN_ORDER}


def format_of(path: str, flags: Flags) -> Format:
    """The format that `flags` name, or else the one that recognises the file."""
    if "format" in flags:
        return FORMATS[flags["format"]].from_flags(path, flags)
    name, head = base_name(path).lower(), _head(path, flags.get("compression"))
    found = next(format for format in _IN_ORDER if format.recognises(name, head, flags))
    return found.from_flags(path, flags)


def _head(path: str, compression: str | None) -> bytes:
    try:
        with open_stream(path, compression, starts_with_record) as stream:
            return stream.read(4096)
    except DataError:  # The name decides, and its reader reports the damage.
        return b""
