"""Opening a file of any format, for `peek` and `verify`."""

import contextlib
from collections.abc import Iterator

import typer

from headrace._core.data.block import Block
from headrace._core.formats.file_cursor import FileCursor
from headrace._core.formats.protocol import Flags
from headrace._core.formats.registry import FORMATS, format_of
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace.cli.options import Reading
from headrace.cli.output import complain, explained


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
