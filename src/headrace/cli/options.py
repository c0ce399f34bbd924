"""The options that say how to read a file, which every command takes."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from headrace.sources.csv.dialect import CsvOptions


def _option(flag: str, meaning: str, panel: str = "CSV (detected unless given)") -> Any:
    return typer.Option(flag, help=meaning, rich_help_panel=panel, show_default=False)


@dataclass(frozen=True)
class Reading:
    format: Annotated[
        str | None, _option("--format", "The format, such as csv or parquet.", "Reading")
    ] = None
    columns: Annotated[
        list[str] | None, _option("--column", "Read only this column; may repeat.", "Reading")
    ] = None
    compression: Annotated[
        str | None, _option("--compression", "gzip, zlib, zstd, bz2 or none.")
    ] = None
    encoding: Annotated[str | None, _option("--encoding", "The text encoding.")] = None
    delimiter: Annotated[str | None, _option("--delimiter", "One character, or 'tab'.")] = None
    decimal: Annotated[str | None, _option("--decimal", "The decimal mark.")] = None
    thousands: Annotated[str | None, _option("--thousands", "The mark between digits.")] = None
    skip_rows: Annotated[int | None, _option("--skip-rows", "Lines above the header.")] = None
    na_value: Annotated[str, _option("--na-value", "One more spelling of a missing value.")] = ""
    no_header: Annotated[bool, _option("--no-header", "The first row is data.")] = False
    no_quotes: Annotated[bool, _option("--no-quotes", "Quotes are ordinary text.")] = False

    def csv_options(self) -> CsvOptions:
        return CsvOptions.checked(
            header=not self.no_header,
            field_delim="\t" if self.delimiter in ("tab", r"\t") else self.delimiter,
            use_quote_delim=not self.no_quotes,
            na_value=self.na_value,
            compression_type="" if self.compression == "none" else self.compression,
            encoding=self.encoding,
            decimal=self.decimal,
            thousands=self.thousands,
            skip_rows=self.skip_rows,
        )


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
