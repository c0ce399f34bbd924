"""Finding the event files of a log folder, and the sound records of an event file."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Indices
from headrace._core.formats.tfrecord import FOOTER_BYTES, HEADER_BYTES, starts_with_record

_CHUNK_BYTES = 1 << 19  # Stays in the processor's cache between the passes over it.
_MAX_EVENT_BYTES = 1 << 31  # The limit of protocol buffers.
# The high half of a length, its checksum, and the key of an event's time.
_LIKELY_HEADER = re.compile(rb"\0(?=\0\0\0....\x09)", re.DOTALL)


class Entry(NamedTuple):
    path: str
    relative: str
    is_folder: bool
    size: int
    holds_events: bool


class Records(NamedTuple):
    """Records that follow each other from the start of `data`."""

    data: bytes
    starts: Indices
    stops: Indices
    offset: int  # Of `data` in the file.

    @property
    def size(self) -> int:
        return int(self.stops[-1]) + FOOTER_BYTES


def list_logs(path: str, problems: list[str]) -> list[Entry]:
    """What is in a folder, parents first; or one file. Links are followed, as TensorBoard does."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        entries = list(_walk(path, "", (os.path.realpath(path),), problems))
        if not any(entry.holds_events for entry in entries):
            raise ValueError(f"{path} holds no event files; they have 'tfevents' in their names")
        return entries
    name = os.path.basename(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path} is neither a file nor a folder; save the events to a file first")
    if "tfevents" not in name:
        with open(path, "rb") as file:
            head = file.read(HEADER_BYTES + 1)
        if not (starts_with_record(head) and head[HEADER_BYTES:] == b"\x09"):
            raise ValueError(f"{path} is not an event file; name one, or a log folder")
    return [Entry(path, name, False, status.st_size, True)]


def _walk(folder: str, prefix: str, above: tuple[str, ...], problems: list[str]) -> Iterator[Entry]:
    for name in sorted(os.listdir(folder)):
        path, relative = os.path.join(folder, name), os.path.join(prefix, name)
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                yield Entry(path, relative, False, status.st_size, "tfevents" in name)
            elif not stat.S_ISDIR(status.st_mode):
                problems.append(f"{path}: left out, as it is neither a file nor a folder")
            elif (real := os.path.realpath(path)) in above:
                problems.append(f"{path}: left out, as it links to a folder above it")
            else:
                yield Entry(path, relative, True, 0, False)
                yield from _walk(path, relative, (*above, real), problems)
        except OSError as error:
            problems.append(f"{path}: left out: {error.strerror}")


def sound_records(entry: Entry, file: BinaryIO, report: Callable[[str], None]) -> Iterator[Records]:
    """The records whose checksums match, up to the size that the file had when it was listed."""
    offset, size, wanted = 0, entry.size, _CHUNK_BYTES
    while offset < size:
        file.seek(offset)
        data = file.read(min(wanted, size - offset))
        if len(data) < min(wanted, size - offset):
            report(f"{entry.path}: the file shrank while it was read")
            size = offset + len(data)
        starts, stops, used, damage = _native.find_tfrecords(data, 2**62, False)
        length = int.from_bytes(data[:8], "little")
        whole, wanted = HEADER_BYTES + length + FOOTER_BYTES, _CHUNK_BYTES
        if not used and damage == "size" and length < _MAX_EVENT_BYTES:
            # Graphs may be larger than the records that the kernel accepts.
            damage = ""
            if len(data) == whole:
                starts, stops = np.array([HEADER_BYTES]), np.array([whole - FOOTER_BYTES])
                is_sound = _native.frame_tfrecord(data[HEADER_BYTES:-FOOTER_BYTES]) == data
                used, damage = (whole, "") if is_sound else (0, "data")
        where = f"{entry.path}, offset {offset}"
        if used:
            yield Records(data, starts, stops, offset)
            offset += used
        elif damage:
            resume = offset + whole if damage == "data" else _next_header(file, offset + 1, size)
            report(f"{where}: {resume - offset:,} damaged bytes were passed over")
            offset = resume
        elif offset + whole > size:
            report(f"{where}: the file is cut inside its last record ({size - offset:,} bytes)")
            return
        else:
            wanted = whole
        del data  # So that two large records are not held at once.


def _next_header(file: BinaryIO, offset: int, size: int) -> int:
    while offset < size:
        file.seek(offset)
        data = file.read(min(_CHUNK_BYTES + HEADER_BYTES, size - offset))
        for match in _LIKELY_HEADER.finditer(data, 4):
            start = match.start() - 4
            if starts_with_record(data[start : start + HEADER_BYTES]):
                return offset + start
        offset += _CHUNK_BYTES
    return size
