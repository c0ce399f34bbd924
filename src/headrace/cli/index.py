"""`headrace index`."""

from typing import Annotated

import typer

from headrace._core.formats.indexing import for_each_file
from headrace._core.formats.records import RecordFormat
from headrace._core.formats.registry import format_of
from headrace._core.storage.paths import expand_patterns, opening_once
from headrace.cli import output
from headrace.cli.opening import checked_flags
from headrace.cli.options import Reading, with_reading_options


@with_reading_options
def index(
    reading: Reading,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Paths, URLs or patterns.")],
) -> None:
    """Store where the rows of files begin, so that reading by position need not scan them."""
    flags = checked_flags(reading)
    paths = expand_patterns("FILE", files)

    def store(path: str) -> tuple[bool, str]:
        try:
            with opening_once():
                format = format_of(path, flags)
                found = format.store_index(path)
        except Exception as error:  # One bad file must not keep the others from being indexed.
            return False, output.explained(error)
        if found.damage:
            return False, found.damage
        is_stored = isinstance(format, RecordFormat) and format.stores_index
        rows = output.counted(found.rows, "row")
        return True, f"{rows} as {format.name}" if is_stored else f"{rows}; it needs no index"

    failed = 0
    for path, (is_good, remark) in zip(paths, for_each_file(store, paths), strict=True):
        label, style = ("ok     ", "green") if is_good else ("FAILED ", "bold red")
        output.say(f"{path}: {remark}", label=label, style=style)
        failed += not is_good
    if len(paths) > 1:
        output.console().print(f"{failed:,} of {len(paths):,} files failed")
    raise typer.Exit(1 if failed else 0)
