"""The offsets of records, as `headrace index` stores them. docs/formats.md has the format."""

import json
import os
import zlib
from collections.abc import Iterator

import numpy as np

from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError, warn
from headrace._core.storage import paths, whole_files
from headrace._core.storage.files import HEAD_BYTES, File, is_outage
from headrace._core.storage.patterns import INDEX_FOLDER
from headrace._core.storage.urls import as_url, is_remote

VERSION = 1
_START = b'{"format": "headrace-index"'


def index_path(path: str, kind: str) -> str:
    if not is_remote(path):
        folder, name = os.path.split(path)
        return os.path.join(folder, INDEX_FOLDER, f"{name}.{kind}.index")

    def beside(remote: str) -> str:
        folder, mark, name = remote.rpartition("/")
        return f"{folder}{mark}{INDEX_FOLDER}/{name}.{kind}.index"

    return as_url(path).with_path(beside)


def _header(file: File, tag: str) -> bytes:
    fields = {
        "format": "headrace-index",
        "version": VERSION,
        "size": file.version.size,
        "tag": tag.strip('"'),
        "head": zlib.crc32(file.read(0, HEAD_BYTES)),
    }
    return json.dumps(fields).encode()


def _tags(file: File) -> Iterator[str]:
    """Earlier releases wrote the tag that fsspec gives, which is another on GCS and the Hub."""
    yield file.version.tag
    if file.path.lower().startswith(("gs://", "gcs://", "hf://")):
        from headrace._core.storage import stores, transfers

        url = as_url(file.path)
        yield transfers.retried(url, lambda: stores.current_version(*stores.file_system(url))).tag


def store(file: File, kind: str, edges: Indices) -> None:
    path = index_path(file.path, kind)
    if not is_remote(path) or path.startswith("file://"):
        os.makedirs(os.path.dirname(path.removeprefix("file://")), exist_ok=True)
    steps = np.diff(edges, prepend=0).astype("<i8")
    content = _header(file, file.version.tag) + b"\n" + zlib.compress(steps.tobytes(), 1)
    whole_files.write_whole(path, content)


def load(file: File, kind: str) -> Indices | None:
    """None unless there is an index of this very version of the file."""
    path = index_path(file.path, kind)
    try:
        with paths.opened(path) as index:
            first_line = index.read(0, HEAD_BYTES).partition(b"\n")[0]
            if not first_line.startswith(_START):  # Some servers have a page for whatever is asked.
                return None
            fits = any(first_line == _header(file, tag) for tag in _tags(file))
            packed = index.read(len(first_line) + 1, index.version.size or 0) if fits else b""
    except (DataError, OSError) as error:
        # Only an outage counts: a store may refuse what is missing, and a signature fits one file.
        if is_outage(error):
            raise
        return None
    edges = _unpacked(packed, file.version.size or 0)
    if edges is None:
        warn(
            "a stored index does not fit its file, which is therefore scanned; run `headrace "
            "index` again on files that were changed or copied"
        )
    return edges


def _unpacked(packed: bytes, size: int) -> Indices | None:
    inflater = zlib.decompressobj()
    try:
        steps = np.frombuffer(inflater.decompress(packed, 8 * (size + 2)), "<i8")
    except (zlib.error, ValueError):
        return None
    if not (inflater.eof and len(steps) and steps.min() >= 0 and steps.sum(dtype=float) <= size):
        return None
    return np.cumsum(steps, dtype=np.int64)
