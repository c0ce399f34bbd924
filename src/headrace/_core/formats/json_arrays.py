"""A file that is one JSON array of records, as lines. Every byte keeps its offset."""

import codecs
import re
from collections.abc import Generator
from enum import Enum, auto
from functools import partial

import numpy as np

from headrace._core.data.errors import DataError
from headrace._core.run.context import Context
from headrace._core.storage.streams import Derived, Stream

_SPACE = b" \t\r\n"
_STEP_BYTES = 1 << 18
_MOST_FIRST_LINE_BYTES = 16 << 20
_OF_OBJECTS = re.compile(rb"\[\s*[{\]]")
_NOT_SPACE = re.compile(rb"\S")
_IS_MARK = bytes(byte in b'"[]{},' for byte in range(256))
_DEPTH_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
# A tab is white space between values, and as wrong inside a string as a line end is.
_ONE_LINE = bytes.maketrans(b"\r\n", b"\t\t")


class Form(Enum):
    LINES = auto()
    LINES_OF_ARRAYS = auto()
    ARRAY = auto()
    ARRAY_ON_ONE_LINE = auto()  # Which is also JSON Lines with one record.


def form_of(stream: Stream, is_named_json: bool) -> Form:
    """It reads up to the second line: the records of JSON Lines may be arrays too."""
    text = stream.read(256).removeprefix(codecs.BOM_UTF8).lstrip(_SPACE)
    if text[:1] not in b"[":
        return Form.LINES
    while not text.partition(b"\n")[2].strip(_SPACE) and len(text) < _MOST_FIRST_LINE_BYTES:
        if not (more := stream.read(max(_STEP_BYTES, len(text)))):
            break
        text = (text + more).lstrip(_SPACE)
    if not text.startswith(b"["):
        return Form.LINES
    first, _, rest = text.partition(b"\n")
    if not (rest := rest.lstrip(_SPACE)):
        holds_records = is_named_json or _OF_OBJECTS.match(first)
        return Form.ARRAY_ON_ONE_LINE if holds_records else Form.LINES
    # A first line that is damaged may leave its bracket open too.
    first, lines = first.rstrip(_SPACE), _Lines()
    lines.of(first)
    goes_on = first == b"[" or first.endswith((b",", b"{")) or rest.startswith((b",", b"]"))
    return Form.ARRAY if lines.depth > 0 and goes_on else Form.LINES_OF_ARRAYS


def as_lines(stream: Stream, path: str) -> Stream:
    return Derived(stream, partial(_pieces, stream, path), stream.compression)


def without_separator(record: bytes) -> bytes:
    """A record as the file holds it reaches to the next, over a comma or the array's end."""
    if (record := record.lstrip(_SPACE)).startswith(b"{"):
        return record.rstrip(_SPACE + b",[]")
    return _Lines().of(b"[" + record).split(b"\n")[1]


def _pieces(stream: Stream, path: str, context: Context | None) -> Generator[bytes]:
    step = min(_STEP_BYTES, context.read_bytes) if context else _STEP_BYTES
    lines, offset = _Lines(), 0
    while data := stream.read(step):
        if not offset and data.startswith(codecs.BOM_UTF8):
            yield data[:3]
            data, offset = data[3:], 3
        yield (piece := lines.of(data))
        offset += len(piece)
        if len(piece) < len(data):
            raise DataError(
                f"{path}, offset {offset}: text follows the end of its JSON array; correct the "
                "brackets before there, or remove that text"
            )
    if lines.depth:
        raise DataError(
            f"{path}, offset {offset}: the file ends before its JSON array does; copy it again, or "
            "look for an unclosed bracket or quote after the last record that was read"
        )


class _Lines:
    """Turns the array's own commas and brackets into line ends, a piece at a time."""

    depth = 0
    _in_string = _is_escaped = False

    def of(self, data: bytes) -> bytes:
        """It is shorter than `data` if there is text outside the array."""
        plain = b"_" + data[1:] if self._is_escaped else data
        if b"\\" in plain:
            plain = plain.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._is_escaped = plain.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(plain.translate(_IS_MARK), bool))
        marks = np.frombuffer(plain, np.uint8)[places]
        is_quote = marks == ord('"')
        in_string = np.logical_xor.accumulate(is_quote) ^ self._in_string
        self._in_string ^= bool(np.count_nonzero(is_quote) % 2)
        places, marks = places[~in_string], marks[~in_string]
        steps = _DEPTH_STEPS[marks]
        after = self.depth + np.cumsum(steps, dtype=np.int64)
        opens = places[(after == 1) & (marks == ord("["))]
        closes = places[(after == 0) & (steps < 0)]
        lines = np.frombuffer(bytearray(data.translate(_ONE_LINE)), np.uint8)
        lines[np.r_[opens, closes, places[(after == 1) & (marks == ord(","))]]] = ord("\n")
        outside = [0] * (not self.depth) + (closes + 1).tolist()
        self.depth += int(steps.sum())
        for start in outside:  # Another array may follow, as when files are joined with `cat`.
            if (found := _NOT_SPACE.search(data, start)) and found[0] != b"[":
                return lines[: found.start()].tobytes()
        return lines.tobytes()
