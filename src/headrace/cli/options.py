"""The options that say how to read a file, which `peek` and `verify` share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated, Any

import typer

from headrace._core.formats.registry import FORMATS
from headrace._core.storage import streams

_FIXED = "Fixed-length records"
_TOKENS = "Token files"


def _option(flag: str, meaning: str, panel: str = "CSV (detected unless given)") -> Any:
    return typer.Option(flag, help=meaning, rich_help_panel=panel, show_default=False)


@dataclass(frozen=True)
class Reading:
    format: Annotated[
        str | None, _option("--format", "One of: " + ", ".join(FORMATS) + ".", "Reading")
    ] = None
    columns: Annotated[
        list[str] | None, _option("--column", "Read only this column; may repeat.", "Reading")
    ] = None
    compression: Annotated[
        str | None, _option("--compression", "gzip, zlib, zstd, bz2, xz, lz4 or none.", "Reading")
    ] = None
    encoding: Annotated[str | None, _option("--encoding", "The text encoding.", "Reading")] = None
    delimiter: Annotated[str | None, _option("--delimiter", "One character, or 'tab'.")] = None
    decimal: Annotated[str | None, _option("--decimal", "The decimal mark.")] = None
    thousands: Annotated[str | None, _option("--thousands", "The mark between digits.")] = None
    skip_rows: Annotated[int | None, _option("--skip-rows", "Lines above the header.")] = None
    na_value: Annotated[str, _option("--na-value", "One more spelling of a missing value.")] = ""
    no_header: Annotated[bool, _option("--no-header", "The first row is data.")] = False
    no_quotes: Annotated[bool, _option("--no-quotes", "Quotes are ordinary text.")] = False
    record_bytes: Annotated[int | None, _option("--record-bytes", "A record's length.", _FIXED)] = (
        None
    )
    header_bytes: Annotated[
        int | None, _option("--header-bytes", "Bytes to ignore at the start.", _FIXED)
    ] = None
    footer_bytes: Annotated[
        int | None, _option("--footer-bytes", "Bytes to ignore at the end.", _FIXED)
    ] = None
    length: Annotated[int | None, _option("--length", "Tokens in a window.", _TOKENS)] = None
    dtype: Annotated[str | None, _option("--dtype", "Of raw tokens, as uint16.", _TOKENS)] = None

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, with names in their standard spelling."""
        values = vars(self)
        flags = {f.name: values[f.name] for f in fields(self) if values[f.name] != f.default}
        if self.format is not None:
            flags["format"] = self.format.lower()
        if self.compression is not None:
            is_none = self.compression.lower() == "none"
            flags["compression"] = streams.compression_type("" if is_none else self.compression)
        return flags


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `Reading` in place of the command's first parameter."""
    shared = inspect.signature(Reading).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(Reading(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
