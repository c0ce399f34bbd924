"""Noticing that the members of a sample are not neighbours, which would give half samples.

Only a walk over all headers can tell, so it takes a sign of that in the samples themselves.
"""

import contextlib
import sys
from collections.abc import Iterable

from headrace._core.data.checks import brief
from headrace._core.formats.tar.members import BLOCK, Bytes, text_of
from headrace._core.formats.tar.samples import Sample, Samples
from headrace._core.storage.streams import Stream

_SKIP_BYTES = 1 << 20


class StreamBytes:
    """Slices of a stream, in order. Its length is unknown, so its end is an `EOFError`."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._start, self._held = stream, 0, b""

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, part: slice) -> bytes:
        while (end := self._start + len(self._held)) < part.stop:
            if not (more := self._stream.read(min(max(part.stop - end, 8 * BLOCK), _SKIP_BYTES))):
                raise EOFError
            passed = min(part.start, end) - self._start
            self._start, self._held = self._start + passed, self._held[passed:] + more
        return self._held[part.start - self._start : part.stop - self._start]


def fields_of(sample: Sample) -> frozenset[str]:
    return frozenset(text_of(field).lower() for field, _ in sample.fields)


def sound_samples(data: Bytes) -> Iterable[Sample]:
    samples = Samples(data)
    with contextlib.suppress(EOFError):
        yield from (sample for sample in samples if not sample.damage)
    if samples.last and not samples.last.damage:
        yield samples.last


def find_scattered(path: str, data: Bytes) -> str | None:
    """The message for a key that comes again with other fields. With the same, it is a new row."""
    kinds: dict[frozenset[str], frozenset[str]] = {}
    seen: dict[bytes | None, frozenset[str]] = {}
    for sample in sound_samples(data):
        fields = fields_of(sample)
        before = seen.setdefault(sample.key, kinds.setdefault(fields, fields))
        if before.isdisjoint(fields):
            return (
                f"{path}, offset {sample.start}: the members of the sample "
                f"{brief(text_of(sample.key))} are not neighbours: {brief(sorted(fields))} is here "
                f"and {brief(sorted(before))} earlier; write the archive with `tar --sort=name`"
            )
    return None
