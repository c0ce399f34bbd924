"""`read_events`: the events of a file or a log folder."""

import os
from collections.abc import Iterator
from typing import Any

from headrace._core.data import checks
from headrace._core.data.errors import DataError
from headrace._core.data.extras import require
from headrace._core.formats.tfrecord import HEADER_BYTES
from headrace.summary.scanning import Entry, list_logs, sound_records

_MOST_PROBLEMS = 10


def read_events(path: str | os.PathLike[str]) -> Iterator[Any]:
    """The `Event` messages of a local file, or of all event files under a folder, in name order.

    A cut tail or damage is passed over, and a `DataError` reports it after the last good event.
    """
    event_class = require("tensorboard.compat.proto.event_pb2", "tensorboard").Event
    left_out: list[str] = []
    entries = list_logs(checks.path("path", path), left_out)
    return _events([entry for entry in entries if entry.holds_events], event_class, left_out)


def _events(entries: list[Entry], event_class: Any, left_out: list[str]) -> Iterator[Any]:
    decode_error = require("google.protobuf.message", "tensorboard").DecodeError
    problems: list[str] = []

    def report(problem: str) -> None:
        if len(problems) <= _MOST_PROBLEMS:
            problems.append(problem if len(problems) < _MOST_PROBLEMS else "and more")

    for problem in left_out:
        report(problem)
    for entry in entries:
        try:
            file = open(entry.path, "rb")  # noqa: SIM115
        except OSError as error:
            report(f"{entry.path}: left out: {error.strerror}")
            continue
        with file:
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
