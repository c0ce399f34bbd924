"""Naming a row of a file; see `run.origins`."""

from headrace._core.formats.protocol import WHOLE, Format, Indexes, Part
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed


def _named(row_name: str, row: int) -> str:
    """Only lines have a numbering that everyone knows. An ordinal leaves no doubt for the rest."""
    number = row + 1
    if row_name == "line":
        return f"line {number}"
    ending = {1: "st", 2: "nd", 3: "rd"}.get(0 if 10 < number % 100 < 14 else number % 10, "th")
    return f"the {number}{ending} {row_name}"


def traced_stream(format: Format, context: Context, path: str, part: Part = WHOLE) -> Cursor:
    def origin(row: int) -> str:
        if part.first_row is None:
            return f"{_named(format.row_name, row)} after the first {part.start} bytes of {path}"
        return f"{_named(format.row_name, part.first_row + row)} of {path}"

    cursor = format.stream(context, path, part)
    cursor.origin = origin
    return cursor


def traced_rows(format: Format, context: Context, files: Indexes) -> Indexed:
    def origin(position: int) -> str:
        firsts = files.firsts
        number = int(firsts.searchsorted(position, "right")) - 1
        return f"{_named(format.row_name, position - int(firsts[number]))} of {files[number].path}"

    rows = format.open_rows(context, files)
    rows.origin = origin
    return rows
