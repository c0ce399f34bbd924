"""What the user says about a CSV file, and how its text is cut into cells."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace._core.data import checks
from headrace._core.storage import streams
from headrace._core.storage.encoding import encoding_name


class Dialect(NamedTuple):
    """native/csv/csv.cpp reads these fields by name."""

    delimiter: str = ","
    quoting: bool = True
    decimal: str = "."
    thousands: str = ""
    na_value: bytes = b""
    cell_encoding: str = "utf-8"

    def decode(self, cell: bytes) -> str:
        """For names and messages, which must be readable even if the bytes are not valid."""
        return cell.decode(self.cell_encoding, "backslashreplace")


@dataclass(frozen=True)
class CsvOptions:
    """None stands for "find out from each file"."""

    header: bool
    field_delim: str | None = None
    quoting: bool = True
    na_value: str = ""
    compression: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_rows: int | None = None

    @staticmethod
    def checked(
        *,
        header: Any,
        field_delim: Any,
        use_quote_delim: Any,
        na_value: Any,
        compression_type: Any,
        encoding: Any,
        decimal: Any,
        thousands: Any,
        skip_rows: Any,
    ) -> "CsvOptions":
        quoting = checks.flag("use_quote_delim", use_quote_delim)
        if field_delim is not None:
            forbidden = '\r\n"' if quoting else "\r\n"
            field_delim = checks.text("field_delim", field_delim)
            if len(field_delim) != 1 or not field_delim.isascii() or field_delim in forbidden:
                raise ValueError(
                    "field_delim must be one ASCII character, and no quote or line break; got "
                    f"{checks.brief(field_delim)}"
                )
        decimal = _one_of("decimal", decimal, [".", ","])
        thousands = _one_of("thousands", thousands, [",", ".", " ", "'", ""])
        if decimal is not None and decimal == thousands:
            raise ValueError(f"decimal and thousands must differ, but both are {decimal!r}")
        return CsvOptions(
            checks.flag("header", header),
            field_delim,
            quoting,
            checks.text("na_value", na_value),
            streams.compression_type(compression_type),
            encoding_name(encoding),
            decimal,
            thousands,
            None if skip_rows is None else checks.integer("skip_rows", skip_rows, 0, 100_000),
        )

    def __str__(self) -> str:
        """What was given, but for the compression. Fingerprints contain this text."""
        plain = vars(CsvOptions(not self.header, compression=self.compression))
        return ", ".join(f"{k}={v!r}" for k, v in vars(self).items() if v != plain[k])


def _one_of(name: str, value: Any, allowed: list[str]) -> str | None:
    if value is not None and checks.text(name, value) not in allowed:
        raise ValueError(f"{name} must be one of {allowed}, got {checks.brief(value)}")
    return None if value is None else str(value)
