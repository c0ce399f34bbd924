"""What takes the space in TensorBoard logs."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from headrace._core.formats.tfrecord import FOOTER_BYTES, HEADER_BYTES
from headrace.summary import wire
from headrace.summary.constants import Constant
from headrace.summary.event_parts import PartReader
from headrace.summary.progress import byte_progress
from headrace.summary.scanning import Records, list_logs, sound_records

# A time, a step, and the lengths of a short summary, its first value and that value's tag.
_SHORT_SUMMARY = re.compile(
    rb"\x09.{8}(?:\x10[\x80-\xff]*[\0-\x7f])?\x2a([\0-\x7f])\x0a([\0-\x7f])\x0a([\0-\x7f])",
    re.DOTALL,
)


@dataclass
class Tally:
    count: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.count += 1
        self.bytes += size


@dataclass
class Usage:
    """`parts` is by kind and tag, and sums to `events.bytes`. `constants` is by name and type."""

    events: Tally = field(default_factory=Tally)
    other_files: Tally = field(default_factory=Tally)
    parts: dict[tuple[str, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    constants: dict[tuple[str, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    problems: list[str] = field(default_factory=list)


def measure(path: str) -> Usage:
    usage = Usage()
    entries = list_logs(path, usage.problems)
    with byte_progress(sum(e.size for e in entries if e.holds_events), True) as advance:
        for entry in entries:
            if not entry.is_folder:
                (usage.events if entry.holds_events else usage.other_files).add(entry.size)
            if not entry.holds_events:
                continue
            counter, unread = _FileCounter(entry.path, usage), entry.size
            try:
                with open(entry.path, "rb") as file:
                    for records in sound_records(entry, file, usage.problems.append):
                        counter.count(records)
                        unread -= records.size
                        advance(records.size)
                        del records  # It may be huge, and the next is about to be read.
            except OSError as error:
                usage.problems.append(f"{entry.path}: {error.strerror}")
            if unread:
                usage.parts["unreadable", ""].add(unread)
                advance(unread)
    return usage


class _FileCounter:
    def __init__(self, path: str, usage: Usage) -> None:
        self._path, self._usage, self._reader = path, usage, PartReader()
        # By the bytes from the lengths to the key after the tag, which spares scalars the parsing.
        self._seen: dict[bytes, Tally] = {}

    def count(self, records: Records) -> None:
        data = records.data
        for start, stop in zip(records.starts.tolist(), records.stops.tolist(), strict=True):
            size, key = stop - start + HEADER_BYTES + FOOTER_BYTES, b""
            if match := _SHORT_SUMMARY.match(data, start, stop):
                end = match.end()
                if data[end - 5] == data[end - 3] + 2:  # It has one value.
                    key = data[end - 5 : end + data[end - 1] + 1]
                    if tally := self._seen.get(key):
                        tally.add(size)
                        continue
            try:
                tally = self._count_event(memoryview(data)[start:stop], size)
            except (wire.MalformedError, RecursionError) as error:
                self._usage.parts["unreadable", ""].add(size)
                self._usage.problems.append(
                    f"{self._path}, offset {records.offset + start - HEADER_BYTES}: "
                    f"the record is not a valid event ({error})"
                )
                continue
            if key:
                self._seen[key] = tally

    def _count_event(self, event: memoryview, size: int) -> Tally:
        """Returns the tally of its first part, which also gets the framing, time and step."""
        parts = self._reader.parts(event)
        found: list[Constant] = []
        for part in parts:
            part.edit_graphs(partial(part.strip, found=found))
        for constant in found:
            self._usage.constants[constant.name, constant.type].add(constant.bytes)
        for part in parts[1:]:
            self._usage.parts[part.kind, part.tag].add(len(part.content))
            size -= len(part.content)
        tally = self._usage.parts[(parts[0].kind, parts[0].tag) if parts else ("empty", "")]
        tally.add(size)
        return tally
