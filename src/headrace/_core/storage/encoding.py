"""Text encodings of files."""

import codecs
import contextlib
import re
from collections.abc import Generator
from functools import partial
from typing import Any

from headrace._core.data import checks
from headrace._core.data.errors import DataError
from headrace._core.run.context import Context
from headrace._core.storage.streams import Derived, Stream

# In these, ASCII bytes always mean ASCII, so a file can be cut up first and decoded in pieces.
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|iso8859-\d+|koi8-[ru]|mac-roman|cp437|cp85\d")
_UNICODE = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
HEAD_BYTES = 1024
_WIDE_TEXT = re.compile(
    rb"""
      (?: [^\0] \0{1,3} ){3} | (?: \0{1,3} [^\0] ){3}  # ASCII, with zeros between.
    | [^\n]* \n \0 (?! \0 ) (?: [^\n]++ | \n \0 )*+ \n? \Z  # Little-endian line ends.
    | [\x01-\x1a] [^\n]* \0 \n  # Big-endian letters, and their line end.
    | (?: [^\0][^\0] )*+ \0 [ -~] (?: [^\0][^\0] | \0 [ -~\t\r] )*+ \0 \n  # Or ASCII among them.
    """,
    re.VERBOSE,
)
_TRANSCODED_BYTES = 1 << 16


def encoding_name(value: Any) -> str | None:
    if value is None:
        return None
    try:
        "a".encode(checks.text("encoding", value))
    except (LookupError, ValueError):
        raise ValueError(f"encoding must name a text encoding, got {checks.brief(value)}") from None
    return codecs.lookup(value).name.removesuffix("-sig")


def is_bytewise(encoding: str) -> bool:
    return bool(_BYTEWISE.fullmatch(encoding))


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark gives."""
    return next((name for name in _UNICODE if head.startswith("\ufeff".encode(name))), None)


def unicode_encoding(path: str, head: bytes) -> str:
    """UTF-8, unless a byte-order mark says otherwise.

    UTF-16 without a mark is refused here, because its zeros are valid as UTF-8 too.
    """
    if not (marked := marked_encoding(head)) and _WIDE_TEXT.match(head[:HEAD_BYTES]):
        raise DataError(
            f"{path}, line 1: the text has zero bytes, as UTF-16 has; pass the right encoding=, "
            "such as 'utf-16-le'"
        )
    return marked or "utf-8"


def as_bytewise(stream: Stream, path: str, encoding: str) -> Stream:
    """`stream` itself if its encoding is bytewise; otherwise its text as UTF-8."""
    if is_bytewise(encoding):
        return stream
    return Derived(stream, partial(_transcoded, stream, path, encoding), stream.compression)


def _transcoded(
    stream: Stream, path: str, encoding: str, context: Context | None
) -> Generator[bytes]:
    step = min(_TRANSCODED_BYTES, context.read_bytes) if context else _TRANSCODED_BYTES
    decoder, lines = codecs.getincrementaldecoder(encoding)(), 1
    while True:
        data, state = stream.read(step), decoder.getstate()
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            decoder.setstate(state)
            # The error's own bytes end where `data` does, but may begin earlier or later.
            bad = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else 0
            good = ""
            with contextlib.suppress(UnicodeError):  # As "utf-16" raises for want of a mark.
                good = decoder.decode(data[:-bad])
            yield good.encode("utf-8", "surrogatepass")
            line = lines + good.count("\n")
            raise DataError(
                f"{path}, line {line}: the text is not valid {encoding} "
                f"({getattr(error, 'reason', error)}); pass the right encoding="
            ) from None
        lines += text.count("\n")
        yield text.encode("utf-8", "surrogatepass")
        if not data:
            return
