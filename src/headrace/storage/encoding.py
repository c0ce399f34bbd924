"""Text encodings of files."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

from headrace.data import checks
from headrace.data.errors import DataError
from headrace.storage.streams import Derived, Stream

# In these, ASCII bytes always mean ASCII, so a file can be cut up first and decoded in pieces.
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|iso8859-\d+|koi8-[ru]|mac-roman|cp437|cp85\d")
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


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
    return next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)


def detect_encoding(path: str, head: bytes) -> str | None:
    """None if the first bytes are ASCII, and so fit both UTF-8 and Windows-1252."""
    if marked := marked_encoding(head):
        return marked
    even, odd = head[0:2000:2].count(0), head[1:2000:2].count(0)
    has_narrow_lines = b"\n" in head and not re.search(rb"\0[\r\n]|[\r\n]\0", head)
    if not has_narrow_lines and max(even, odd) > max(1, len(head[:2000]) // 8, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    if head.isascii():
        return None
    text = codecs.utf_8_decode(head, "surrogateescape", False)[0]
    invalid = len(re.findall("[\udc80-\udcff]", text))
    if invalid <= len(text) - len(text.encode("ascii", "ignore")) - invalid:
        return "utf-8"
    # Western text has accents here and there; other scripts have whole words of high bytes.
    if sum(map(len, re.findall(rb"[\x80-\xff]{4,}", head))) > invalid / 2:
        raise DataError(
            f"{path} is neither UTF-8 nor Windows-1252 text; name its encoding, as in "
            "encoding='cp1251' or encoding='shift_jis'"
        )
    return "cp1252"


def as_bytewise(stream: Stream, path: str, encoding: str) -> Stream:
    """`stream` itself if its encoding is bytewise; otherwise its text as UTF-8."""
    if is_bytewise(encoding):
        return stream
    return Derived(stream, _transcoded(stream, path, encoding), stream.compression)


def _transcoded(stream: Stream, path: str, encoding: str) -> Iterator[bytes]:
    decoder, lines = codecs.getincrementaldecoder(encoding)(), 1
    while True:
        data, state = stream.read(1 << 16), decoder.getstate()
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            decoder.setstate(state)
            good = "".join(_decodable(decoder, data))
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


def _decodable(decoder: codecs.IncrementalDecoder, data: bytes) -> Iterator[str]:
    try:
        for at in range(len(data)):
            yield decoder.decode(data[at : at + 1])
    except UnicodeError:
        return
