"""The options that say how to read a file, which `peek` and `verify` share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from headrace.data import checks
from headrace.formats.csv.dialect import CsvOptions
from headrace.formats.fixed_length import MAX_RECORD_BYTES, Sizes
from headrace.storage import streams

_FIXED = "Fixed-length records"


def _option(flag: str, meaning: str, panel: str = "CSV (detected unless given)") -> Any:
    return typer.Option(flag, help=meaning, rich_help_panel=panel, show_default=False)


@dataclass(frozen=True)
class Reading:
    format: Annotated[
        str | None, _option("--format", "csv, parquet, tfrecord, text or fixed.", "Reading")
    ] = None
    columns: Annotated[
        list[str] | None, _option("--column", "Read only this column; may repeat.", "Reading")
    ] = None
    compression: Annotated[
        str | None, _option("--compression", "gzip, zlib, zstd, bz2 or none.", "Reading")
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

    @property
    def describes_csv(self) -> bool:
        given = (self.delimiter, self.decimal, self.thousands, self.skip_rows)
        return given != (None,) * 4 or bool(self.na_value) or self.no_header or self.no_quotes

    @property
    def describes_fixed(self) -> bool:
        return (self.record_bytes, self.header_bytes, self.footer_bytes) != (None,) * 3

    def compression_type(self) -> str | None:
        name = self.compression and self.compression.lower()
        return streams.compression_type("" if name == "none" else self.compression)

    def sizes(self) -> Sizes:
        if self.record_bytes is None:
            raise ValueError("fixed-length records need --record-bytes")
        return Sizes(
            checks.integer("--record-bytes", self.record_bytes, 1, MAX_RECORD_BYTES),
            checks.integer("--header-bytes", self.header_bytes or 0, 0, 2**62),
            checks.integer("--footer-bytes", self.footer_bytes or 0, 0, MAX_RECORD_BYTES),
        )

    def csv_options(self) -> CsvOptions:
        return CsvOptions.checked(
            header=not self.no_header,
            field_delim="\t" if self.delimiter in ("tab", r"\t") else self.delimiter,
            use_quote_delim=not self.no_quotes,
            na_value=self.na_value,
            compression_type=self.compression_type(),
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
