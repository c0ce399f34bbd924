"""A JPEG file's segments, and the harmless faults in them that libjpeg warns about.

libjpeg reports only its first warning, so a harmless one would hide a later loss of pixels. The
faults are therefore mended, and the file is decoded as strictly as before.
"""

import re
from collections.abc import Iterator

SCAN = 0xDA

_JFIF, _END = 0xE0, 0xD9
_SEQUENTIAL_FRAMES = (0xC0, 0xC1, 0xC9)
_ALL_COEFFICIENTS = b"\x00\x3f\x00"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # Restart markers belong to their scan.
# A scan's last bytes may equal its padding. If it takes more of them, they stand for lost data.
_MOST_BYTES_LIKE_PADDING = 2
_MOST_SEGMENTS = 10_000


def segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each whole segment, with the end marker as the last."""
    end = 2
    while found := _MARKER.search(data, end):
        start = found.start()
        marker = data[start + 1]
        end = start + 2 + (0 if marker == _END else int.from_bytes(data[start + 2 : start + 4]))
        if end > len(data):
            return
        yield marker, start, end
        if marker == _END:
            return


def tidied(data: bytes) -> Iterator[bytes]:
    """Other forms of the file to try: without padding, and with standard headers."""
    parts, previous, previous_end, is_sequential = [(data[:2], b"")], 0, 2, False
    for marker, start, end in segments(data):
        if len(parts) > _MOST_SEGMENTS:
            return
        if previous == SCAN:
            parts.append(_split_padding(data[previous_end:start]))
        segment = data[start:end]
        is_sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _JFIF and segment.startswith(b"JFIF\0", 4):
            segment = segment[:9] + b"\1" + segment[10:]  # The major version.
        elif marker == SCAN and is_sequential:  # Samsung's phones write zeros here.
            segment = segment[: -len(_ALL_COEFFICIENTS)] + _ALL_COEFFICIENTS
        parts.append((segment, b""))
        previous, previous_end = marker, end
    tried = [data]
    for kept in range(_MOST_BYTES_LIKE_PADDING + 1) if previous == _END else ():
        form = b"".join(body + padding[:kept] for body, padding in parts)
        if form not in tried:
            tried.append(form)
            yield form


def _split_padding(coded: bytes) -> tuple[bytes, bytes]:
    """Padding is one byte repeated. Any other surplus may be the data of misread pixels."""
    coded = coded.rstrip(b"\xff")
    length = len(coded.rstrip(coded[-1:]))
    if coded.endswith(b"\0") or len(coded) - length > _MOST_BYTES_LIKE_PADDING:
        length += coded[:length].endswith(b"\xff")  # The byte after it completes it.
        return coded[:length], coded[length:]
    return coded, b""
