"""Files of which libsndfile would silently read only a part."""

import re
from typing import Any

from headrace._core.data.errors import DataError
from headrace.audio.joined import after_id3

_UNKNOWN_FRAMES = 2**63 - 1
# Programs that write to a pipe cannot know the size, and give a huge one: from this up.
_UNKNOWN_SIZE = 0x7FFF0000
_MOST_TAG_BYTES = 4096
_OGG_PAGE_BYTES, _OGG_LAST_PAGE = 27, 4


def check_header(file: Any, data: bytes) -> None:
    """Before the samples are read. Of some formats, libsndfile reports a cut only in its log."""
    log = file.extra_info
    cut = re.search(r"(?m)^ ?(?:data|SSND) : (\d+) \(should be (\d+)\)", log)
    if cut and int(cut[2]) < int(cut[1]) < _UNKNOWN_SIZE:
        raise DataError(f"contents is cut short: it has {cut[2]} of its {cut[1]} bytes of samples")
    if "does not match value from 'ds64'" in log or (file.format == "OGG" and _ogg_is_cut(data)):
        raise DataError("contents is cut short: its end is missing")
    if file.frames == _UNKNOWN_FRAMES or (
        file.format.startswith("WAV") and not file.frames and len(data) > _MOST_TAG_BYTES
    ):
        raise DataError("contents does not give its length; save it anew")


def check_read(file: Any, data: bytes, wanted: int, got: int, unread_bytes: int) -> None:
    if file.format == "MP3" and not _mp3_gives_length(data):
        # The length is then estimated from the first frame, and reading stops there.
        if got == file.frames and unread_bytes > _MOST_TAG_BYTES:
            raise DataError(
                "contents is an MP3 of varying bit rate without a Xing header, which cannot be "
                "read to its end; save it anew"
            )
    elif got < wanted:
        raise DataError(f"contents is cut short: it has {got:,} of its {file.frames:,} samples")


def _ogg_is_cut(data: bytes) -> bool:
    start = data.rfind(b"OggS\0")
    body = start + _OGG_PAGE_BYTES
    if start < 0 or body > len(data) or not data[start + 5] & _OGG_LAST_PAGE:
        return True
    segments = data[body - 1]
    return body + segments + sum(data[body : body + segments]) > len(data)


def _mp3_gives_length(data: bytes) -> bool:
    """Whether the first frame, after any ID3 tag, is a Xing header."""
    start = after_id3(data, 0)
    return bool(re.search(rb"Xing|Info", data[start : start + 48]))
