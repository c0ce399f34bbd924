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
_SAMPLE_BYTES = 1 << 18
_TRANSCODED_BYTES = 1 << 16
_NOT_TEXT = re.compile(r"[\x01-\x09\x0b\x0c\x0e-\x1f\ufffd]")  # Devanagari's high byte is a tab.
_SYMBOLS = bytes([0x80, *range(0xA0, 0xC0)])  # In Windows-1252: the euro, degrees and the like.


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


def detect_encoding(path: str, head: bytes) -> str | None:
    """None if the first bytes are ASCII, and so fit both UTF-8 and Windows-1252."""
    if marked := marked_encoding(head):
        return marked
    if wide := _unmarked_utf_16(head):
        return wide
    narrow = _narrow_encoding(head)
    # Western text has accents here and there; other scripts have whole words of high bytes.
    runs = re.findall(rb"[\x80-\xff]{4,}", head) if narrow == "cp1252" else []
    words = [run for run in runs if run.strip(_SYMBOLS)]
    if words and 2 * sum(map(len, words)) > head.decode(errors="replace").count("\ufffd"):
        raise DataError(
            f"{path} is neither UTF-8 nor Windows-1252 text; name its encoding, as in "
            "encoding='cp1251' or encoding='shift_jis'"
        )
    return narrow


def _unmarked_utf_16(head: bytes) -> str | None:
    """Half of each ASCII character is zero there, and always the same half."""
    start = head[:2000]
    if b"\0" not in start or (b"\n" in head and not re.search(rb"\0[\r\n]|[\r\n]\0", head)):
        return None
    even, odd = start[::2].count(0), start[1::2].count(0)
    # A table in another script has few zeros, but as UTF-8 it is full of what no text holds.
    unreadable = len(_NOT_TEXT.findall(start.decode(errors="replace")))
    is_garbled = unreadable >= max(8, len(start) / 4)
    is_padded = start.isascii() and not re.search(rb"\0[^\0\r\n]|[\r\n]\0|[\1-\10]", start)
    if is_padded and not is_garbled:  # Zeros that only end the lines are no sign of it.
        return None
    least, ratio = (0, 3) if is_garbled else (len(start) // 8, 4)
    if max(even, odd) <= max(1, least, ratio * min(even, odd)):
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def encoding_after_ascii(stream: Stream) -> str:
    """The encoding of a file that begins in ASCII, from the first text that is not."""
    sample = b""
    with contextlib.suppress(DataError):  # Reading will report it, after the records before it.
        while len(sample) < _SAMPLE_BYTES and (data := stream.read(_SAMPLE_BYTES)):
            if sample or not data.isascii():
                sample += data
    return _narrow_encoding(sample + b"\n") or "utf-8"


def _narrow_encoding(sample: bytes) -> str | None:
    """None for ASCII. A few bad bytes do not rule UTF-8 out."""
    if sample.isascii():
        return None
    text = codecs.utf_8_decode(sample, "replace", False)[0]
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    if not beyond_ascii:
        return None
    invalid = text.count("\ufffd") - sample.count("\ufffd".encode())
    return "cp1252" if 2 * invalid > beyond_ascii else "utf-8"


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
