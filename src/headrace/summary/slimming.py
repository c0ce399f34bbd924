"""Rewriting TensorBoard logs without their large constants and repeated graphs."""

import contextlib
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from headrace._core.data import _native, checks, extras
from headrace._core.formats.tfrecord import FOOTER_BYTES, HEADER_BYTES
from headrace._core.storage import paths
from headrace._core.storage.atomic import AtomicFile
from headrace.io.serializing import length_delimited
from headrace.summary import event_parts, wire
from headrace.summary.constants import Constant
from headrace.summary.event_parts import EventPart, PartReader
from headrace.summary.progress import byte_progress
from headrace.summary.scanning import Entry, Records, list_logs, sound_records
from headrace.summary.sifting import rows_to_inspect

_MODULES = {"GraphDef": "graph_pb2", "MetaGraphDef": "meta_graph_pb2", "RunMetadata": "config_pb2"}
_RUN_GRAPH_TAG = "__run_graph__"
_WRITE_BACK_BYTES = 8 << 20
_MAX_RECENT_BYTES = 32 << 20
_SESSION_START = b"\x01"


@dataclass
class SlimReport:
    """What `slim` did. The sizes are those of the event files."""

    event_files: int = 0
    other_files: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    constants_stripped: int = 0
    graphs_dropped: int = 0
    problems: list[str] = field(default_factory=list)


def slim(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> SlimReport:
    """Copy an event file or a log folder without its large constants and repeated graphs.

    Constants keep their type and shape. Every other record and file is copied byte for byte.
    Damage does not stop it: the sound records are kept, and the report lists the `problems`.

    Args:
        path: An event file or a log folder. It is only read.
        out: The folder to write to, outside `path`.
        overwrite: Whether files that are already in `out` may be replaced.
        progress: Whether to show a progress bar, if standard error is a terminal.
    """
    source, folder = checks.path("path", path), paths.local_folder("out", out)
    overwrite, progress = checks.flag("overwrite", overwrite), checks.flag("progress", progress)
    messages = {
        name: getattr(extras.require(f"tensorboard.compat.proto.{module}", "tensorboard"), name)
        for name, module in _MODULES.items()
    }
    report = SlimReport()
    entries = list_logs(source, report.problems)
    _check_targets(source, entries, folder, overwrite)
    os.makedirs(folder, exist_ok=True)
    with byte_progress(sum(entry.size for entry in entries), progress) as advance:
        for entry in entries:
            target = os.path.join(folder, entry.relative)
            if entry.is_folder:
                os.makedirs(target, exist_ok=True)
                continue
            try:
                file = open(entry.path, "rb")  # noqa: SIM115
            except OSError as error:
                report.problems.append(f"{entry.path}: left out: {error.strerror}")
                continue
            with file, AtomicFile(target) as draft:
                if entry.holds_events:
                    _FileSlimmer(entry, messages, report).write(file, draft.file, advance)
                else:
                    shutil.copyfileobj(file, draft.file, 1 << 20)
                    report.other_files += 1
                    advance(entry.size)
    return report


def _check_targets(source: str, entries: list[Entry], folder: str, overwrite: bool) -> None:
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise ValueError(f"the output {folder} is not a folder; choose another name")
    # By identity, since links, mounts and letter case give one place many names.
    inputs = {_identity(path) for path in (source, *(entry.path for entry in entries))} - {None}
    targets = {os.path.join(folder, entry.relative): entry for entry in entries}
    for target in (folder, *targets):
        if any(_identity(place) in inputs for place in _with_parents(target)):
            raise ValueError(
                f"writing {target} would change the input {source}; choose a folder outside it"
            )
    for target, entry in targets.items():
        if not os.path.lexists(target):
            continue
        if entry.is_folder != os.path.isdir(target):
            raise FileExistsError(f"{target} is in the way; remove it, or choose another folder")
        if not (entry.is_folder or overwrite):
            raise FileExistsError(
                f"{target} already exists; choose another folder, "
                "or replace it with overwrite=True (--overwrite)"
            )


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _with_parents(path: str) -> Iterator[str]:
    yield (path := os.path.realpath(path))
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


class _Outcome(NamedTuple):
    slim: bytes | None
    constants: list[Constant]
    digest: bytes


class _FileSlimmer:
    def __init__(self, entry: Entry, messages: dict[str, Any], report: SlimReport) -> None:
        self._entry, self._messages, self._report = entry, messages, report
        self._reader = PartReader()
        self._previous: dict[str, bytes] = {}  # A digest of the last graph of each tag.
        self._recent: dict[str | None, tuple[bytes, _Outcome]] = {}  # By the type of message.

    def write(self, file: BinaryIO, out: BinaryIO, advance: Callable[[int], None]) -> None:
        entry, report, done = self._entry, self._report, 0
        unsynced = 0
        for records in sound_records(entry, file, report.problems.append):
            self._write_records(records, out)
            advance(records.offset + records.size - done)
            done = records.offset + records.size
            if out.tell() - unsynced > _WRITE_BACK_BYTES:
                unsynced = _start_writing_back(out, unsynced)
            del records  # It may be huge, and the next is about to be read.
        if entry.size and not done:  # Such as an archive that is named after its event file.
            report.problems.append(f"{entry.path}: copied unchanged, as it has no sound record")
            file.seek(0)
            shutil.copyfileobj(file, out, 1 << 20)
        advance(entry.size - done)
        report.event_files += 1
        report.bytes_before += entry.size
        report.bytes_after += out.tell()

    def _write_records(self, records: Records, out: BinaryIO) -> None:
        data, written = memoryview(records.data), 0
        for row in rows_to_inspect(records, self._reader.graph_tags):
            start, stop = int(records.starts[row]), int(records.stops[row])
            try:
                event = self._slimmed(data[start:stop])
            except (wire.MalformedError, RecursionError) as error:
                self._previous.clear()
                self._report.problems.append(
                    f"{self._entry.path}, offset {records.offset + start - HEADER_BYTES}: "
                    f"copied unchanged, as the record is not a valid event ({error})"
                )
                continue
            if event is not None:
                out.write(data[written : start - HEADER_BYTES])
                out.write(_native.frame_tfrecord(event) if event else b"")
                written = stop + FOOTER_BYTES
        out.write(data[written : records.size])

    def _slimmed(self, event: memoryview) -> bytes | None:
        """The new event, which is empty if it is to be dropped; or None if it stays as it is."""
        parts = self._reader.parts(event)
        if any(
            p.kind == "session_log" and wire.first(p.content, 1) == _SESSION_START for p in parts
        ):
            self._previous.clear()  # TensorBoard may discard what came before a restart.
        if not any(part.graph_type for part in parts):
            return None
        found: list[Constant] = []
        contents = [self._slimmed_part(part, found) for part in parts]
        dropped = contents.count(None)
        self._report.constants_stripped += len(found)
        self._report.graphs_dropped += dropped
        if dropped == len(parts):
            return b""
        return _rebuilt(event, iter(contents)) if found or dropped else None

    def _slimmed_part(self, part: EventPart, found: list[Constant]) -> bytes | memoryview | None:
        if not part.graph_type:
            return part.content
        digest = hashlib.sha256(part.kind.encode())
        of_nothing = digest.digest()

        def strip(graph: memoryview) -> bytes | None:
            outcome = self._outcome(part, graph)
            found.extend(outcome.constants)
            digest.update(outcome.digest)
            return outcome.slim

        content = part.edit_graphs(strip)
        # TensorBoard shows the last value of a tag, whatever its kind.
        key = _RUN_GRAPH_TAG if part.kind == "graph_def" else part.tag or part.kind
        if self._previous.get(key) == digest.digest() != of_nothing:
            return None
        self._previous[key] = digest.digest()
        return part.content if content is None else content

    def _outcome(self, part: EventPart, graph: memoryview) -> _Outcome:
        if part.graph_type in self._recent:
            original, outcome = self._recent[part.graph_type]
            if len(original) == len(graph) and original.startswith(graph):  # Faster than ==.
                return outcome
        found: list[Constant] = []
        slim = part.strip(graph, found)
        canonical = self._canonical(part, graph if slim is None else slim)
        outcome = _Outcome(slim, found, hashlib.sha256(canonical).digest())
        # A graph of many nodes is slow to walk. One that is mostly constants is slow to keep.
        if len(graph) <= min(8 * len(canonical), _MAX_RECENT_BYTES):
            self._recent[part.graph_type] = bytes(graph), outcome
        return outcome

    def _canonical(self, part: EventPart, graph: bytes | memoryview) -> bytes | memoryview:
        """TensorFlow writes a node's attributes in a different order each time."""
        if part.graph_type not in self._messages:
            return graph
        try:
            parsed = self._messages[part.graph_type].FromString(bytes(graph))
        except extras.require("google.protobuf.message", "tensorboard").DecodeError as error:
            raise wire.MalformedError(error) from None
        return bytes(parsed.SerializeToString(deterministic=True))


def _rebuilt(
    message: memoryview, contents: Iterator[bytes | memoryview | None], is_summary: bool = False
) -> bytes:
    """An event, or its summary, with these as the contents of its parts. None removes a part."""
    pieces: list[bytes | memoryview] = []
    for number, held, start, end in wire.fields(message):
        if not is_summary and number == event_parts.SUMMARY:
            pieces.append(length_delimited(number, _rebuilt(held, contents, True)))
        elif not (number == 1 if is_summary else number in event_parts.KINDS):
            pieces.append(message[start:end])
        elif (content := next(contents)) is not None:
            pieces.append(length_delimited(number, bytes(content)))
    return b"".join(pieces)


def _start_writing_back(out: BinaryIO, start: int) -> int:
    """Let the disk work while we read on, so that the final sync has little to wait for."""
    end = out.tell()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.posix_fadvise(out.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)
    return end
