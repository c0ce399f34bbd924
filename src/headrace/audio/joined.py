"""Sound files that were joined end to end, of which libsndfile would read only the first."""

import re
from collections.abc import Iterator

_FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_OGG_FIRST_PAGE, _OGG_LATER_PAGE = b"OggS\0\2" + bytes(8), re.compile(rb"OggS\0[\0\4]")
_MP3_FRAME = re.compile(rb"\xff[\xe2-\xff]")
# A first frame with the numbers of frames and bytes.
_XING_FRAME = re.compile(
    rb"(?s)\xff[\xe2-\xff].{2,4}\0{7,34}(?:Xing|Info)\0{3}[\3\7\13\17].{4}(.{4})"
)
_MOST_FRAME_BYTES = 4096  # Encoders differ in whether that number counts the first frame.


def parts_of(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < (stop := _next_file(data, start)) < len(data):
        yield data[start:stop]
        start = stop
    yield data[start:]


def after_id3(data: bytes, start: int) -> int:
    if not data.startswith(b"ID3", start):
        return start
    size = reversed(data[start + 6 : start + 10])
    return start + 10 + sum(byte << 7 * place for place, byte in enumerate(size))


def _next_file(data: bytes, start: int) -> int:
    """Negative if the file at `start` is the last."""
    if data.startswith(b"RIFF", start):
        end = start + 8 + int.from_bytes(data[start + 4 : start + 8], "little")
        return data.find(b"RIFF", end, end + 5)  # A byte may pad it to an even size.
    if data.startswith(b"OggS", start):  # Streams that play together all begin at the start.
        page = _OGG_LATER_PAGE.search(data, start)
        return data.find(_OGG_FIRST_PAGE, page.end()) if page else -1
    start = after_id3(data, start)
    if found := _FLAC_START.match(data, start):
        found = _FLAC_START.search(data, found.end())
    elif found := _XING_FRAME.match(data, start):
        end = max(found.end(), start + int.from_bytes(found[1], "big"))
        after_tags = after_id3(data, end + 128 * data.startswith(b"TAG", end))
        if _MP3_FRAME.match(data, after_tags) and len(data) - after_tags > _MOST_FRAME_BYTES:
            return after_tags
        found = _XING_FRAME.search(data, end)
    return found.start() if found else -1
