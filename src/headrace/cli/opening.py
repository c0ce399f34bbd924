"""Opening a file of any format, for `peek` and `verify`."""

import contextlib
from collections.abc import Iterator

import typer

from headrace.cli.options import Reading
from headrace.cli.output import complain, explained
from headrace.data.block import Block
from headrace.engine.context import Context
from headrace.engine.options import Options
from headrace.formats.file_cursor import FileCursor
from headrace.formats.protocol import Flags
from headrace.formats.registry import FORMATS, format_of


def checked_flags(reading: Reading) -> Flags:
    """The options that were given. Bad ones end the command before a file is blamed for them."""
    try:
        flags = reading.given()
        if "format" in flags and flags["format"] not in FORMATS:
            raise ValueError(f"--format must be one of {list(FORMATS)}, got {reading.format!r}")
        for format in FORMATS.values():
            format.check_flags(flags)
    except (TypeError, ValueError) as error:
        complain(explained(error))
        raise typer.Exit(2) from None
    return flags


class OpenedFile:
    def __init__(self, path: str, flags: Flags) -> None:
        self.path, self.format = path, format_of(path, flags)
        self.description = self.format.describe(path)

    def blocks(self, max_rows: int) -> Iterator[tuple[Block, float | None]]:
        """Each block, with the share of the file that is read by then, if that is known."""
        rows, plain_bytes = self.description.rows, self.description.plain_bytes
        cursor = self.format.stream(Context.start(Options(), {}), self.path)
        with contextlib.closing(cursor):
            while block := cursor.next(max_rows):
                if plain_bytes and isinstance(cursor, FileCursor):
                    yield block, min(1, cursor.offset / plain_bytes)
                else:
                    yield block, cursor.position / rows if rows else None
