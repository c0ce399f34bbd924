"""Grouping the members of a tar file into WebDataset's samples."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from headrace._core.formats.tar.members import (
    HUGE_HEADER,
    MAX_MEMBER_BYTES,
    UNREADABLE,
    Bytes,
    Member,
    members,
)

# Hidden files have no key. macOS adds one for each member, which would split every sample.
_KEY_AND_FIELD = re.compile(rb"(?s)(?!__[^/]*__(?:/|$))((?:.*/)?[^./]+)\.([^/]*)")
TOO_LARGE = (
    f"a sample is larger than the limit of {MAX_MEMBER_BYTES >> 30} GiB; keep such files outside "
    "the archive, and read them with map"
)


@dataclass(slots=True)
class Sample:
    start: int
    key: bytes | None  # None after damage, until the next member gives one.
    fields: list[tuple[bytes, Member]]
    stop: int = 0
    damage: Member | None = None


class Samples:
    """The samples at the start of `data` that another follows. Then the fields below are set.

    A damaged header may have belonged to the sample before it or to the one after, so both go into
    one error. Otherwise a sample could lack a field unnoticed.
    """

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self.used = 0  # Where to go on. A last block of zeros stays, as proof of a proper end.
        self.last: Sample | None = None  # More of its members may follow.
        self.is_closed = False  # The data ends in a block of zeros, as an archive does.
        self.excess = ""  # Why nothing after `used` can be read.

    def __iter__(self) -> Iterator[Sample]:
        sample: Sample | None = None
        for member in members(self._data):
            start, name, _, size, problem = member
            is_sound = name is not None and (not problem or problem in UNREADABLE)
            key = field = None
            if name and is_sound and size >= 0 and (parts := _KEY_AND_FIELD.fullmatch(name)):
                key, field = parts.groups()
            if sample and is_sound and (self.is_closed or (key and sample.key not in (key, None))):
                sample.stop = start
                yield sample
                sample = None
            self.is_closed = name is None
            is_part = key or not (is_sound or self.is_closed)
            if not sample:
                self.used = start
                sample = Sample(start, key, []) if is_part else None
            if sample and is_part:
                sample.key = key
                if problem:
                    sample.damage = sample.damage or member
                elif field is not None:
                    sample.fields.append((field, member))
            self.last = sample
            if size > MAX_MEMBER_BYTES or problem == HUGE_HEADER:
                self.excess = HUGE_HEADER if problem == HUGE_HEADER else TOO_LARGE
                break
        if sample:
            sample.stop = len(self._data)

    def to_the_end(self) -> Iterator[Sample]:
        """For data that is a whole file."""
        yield from self
        if self.last and self.is_closed:
            yield self.last
