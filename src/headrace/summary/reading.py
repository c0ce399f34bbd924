"""`read_events`: the events of a file or a log folder."""

import os
from collections.abc import Iterator
from typing import Any

from headrace.core import checks
from headrace.core.errors import DataError
from headrace.core.extras import require
from headrace.sources.tfrecord import HEADER_BYTES
from headrace.summary.scanning import Entry, list_logs, sound_records

_MOST_PROBLEMS = 10


def read_events(path: str | os.PathLike[str]) -> Iterator[Any]:
    """The `Event` messages of a local file, or of all event files under a folder, in name order.

    A cut tail or damage is passed over, and a `DataError` reports it after the last good event.
    """
    event_class = require("tensorboard.compat.proto.event_pb2", "tensorboard").Event
    problems: list[str] = []
    entries = list_logs(checks.path("path", path), problems)
    return _events([entry for entry in entries if entry.holds_events], event_class, problems)


def _events(entries: list[Entry], event_class: Any, problems: list[str]) -> Iterator[Any]:
    decode_error = require("google.protobuf.message", "tensorboard").DecodeError

    def report(problem: str) -> None:
        if len(problems) <= _MOST_PROBLEMS:
            problems.append(problem if len(problems) < _MOST_PROBLEMS else "and more")

    for entry in entries:
        with open(entry.path, "rb") as file:
            for data, starts, stops, offset in sound_records(entry, file, report):
                for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
                    try:
                        event = event_class.FromString(memoryview(data)[start:stop])
                    except decode_error:
                        where = f"{entry.path}, offset {offset + start - HEADER_BYTES}"
                        report(f"{where}: the record is not an Event")
                    else:
                        yield event
    if problems:
        raise DataError("; ".join([*problems, "every good event has been read"]))
