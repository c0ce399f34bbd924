"""Printing text that may come from a file, and so must never act as markup or control codes."""

import contextlib
import re
import warnings
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from headrace._core.data.errors import HeadraceWarning
from headrace._core.storage.urls import without_secrets

# The library's messages name its arguments.
_OPTIONS = {
    r"\bfield_delim\b": "--delimiter",
    r"\buse_quote_delim=False": "--no-quotes",
    r"\bencoding=": "--encoding",
    r"\bdecimal(=| and)": "--decimal",
    r"\bthousands[=,]": "--thousands",
    r"\bskip_rows\b": "--skip-rows",
    r"\bna_value\b": "--na-value",
    r"\bcompression_type\b": "--compression",
    r"\brecord_bytes\b": "--record-bytes",
    r"\bheader_bytes\b": "--header-bytes",
    r"\bfooter_bytes\b": "--footer-bytes",
    r"\bcolumn_names\b": "--no-header",
    r"\b(columns=|select_columns\b)": "--column",
}


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def literal(text: str, style: str = "", limit: int | None = None) -> Text:
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)


def say(message: str, *, label: str = "", style: str = "", stderr: bool = False) -> None:
    """Print one line. The `style` is that of the label before it."""
    line = Text.assemble((label, style), literal(without_secrets(message)))
    console(stderr=stderr).print(line, soft_wrap=True)


def complain(message: str) -> None:
    say(message, label="error: ", style="bold red", stderr=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def explained(error: BaseException) -> str:
    """An error in one line, with the options that stand for the arguments it names."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    message = str(error) or type(error).__name__
    options = [option for pattern, option in _OPTIONS.items() if re.search(pattern, message)]
    return f"{message} (here: {', '.join(options)})" if options else message


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """The messages are in the list once the block has ended."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield messages
    messages += dict.fromkeys(
        explained(w.message) for w in caught if type(w.message) is HeadraceWarning
    )
