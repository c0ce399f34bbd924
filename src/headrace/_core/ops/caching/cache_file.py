"""The cache file; docs/formats.md describes its format."""

import errno
import functools
import os
import struct
import sys
import zlib
from collections.abc import Callable, Generator, Sequence
from typing import Any, BinaryIO, NamedTuple

from headrace._core.data import serialize
from headrace._core.data.block import Block
from headrace._core.data.errors import DataError, warn
from headrace._core.data.origins import RowSource
from headrace._core.ops.caching.cache import Cache, Draft
from headrace._core.ops.caching.provenance import provenance
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.state.fingerprint import Fingerprint, digest
from headrace._core.storage.atomic import AtomicFile
from headrace._core.storage.urls import check_local

_MAGIC = b"headrace-cache\r\n"
_VERSION = 2  # The header of version 1 has only the fingerprint of the operators.
_HEADER = struct.Struct("<16sI16s")  # Magic, version, the digest of what the rows were made from.
_FIELDS = struct.Struct("<QQI")  # Rows, payload bytes, the payload's CRC-32.
_FRAME_HEADER_BYTES = _FIELDS.size + 4  # And the CRC-32 of those fields.


def _frame_header(rows: int, size: int, checksum: int) -> bytes:
    fields = _FIELDS.pack(rows, size, checksum)
    return fields + zlib.crc32(fields).to_bytes(4, "little")


def _end_marker(offset: int) -> bytes:
    return _frame_header(0, offset, 0)


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """Without the file's own position, which a forked child shares."""
    if sys.platform == "win32":
        file.seek(offset)
        return file.read(size)
    data = os.pread(file.fileno(), size, offset)
    while len(data) < size and (
        more := os.pread(file.fileno(), size - len(data), offset + len(data))
    ):
        data += more  # One call reads at most 2 GiB.
    return data


class Frame(NamedTuple):
    """A stored block, which need not be loaded to be skipped."""

    rows: int
    load: Callable[[], Block]


def checked_path(filename: str) -> str:
    check_local("filename", filename)
    path = os.path.abspath(filename)
    if os.path.isdir(path):
        raise ValueError(f"filename must name a file, but {filename} is a folder")
    if not os.path.isdir(folder := os.path.dirname(path)):
        raise FileNotFoundError(errno.ENOENT, "the folder of filename does not exist", folder)
    return path


class _Known:
    """Found once for each `cache` call: arrays may be large, and functions may keep counts."""

    header: tuple[list[int], bytes] | None = None  # For these seeds, which a state may change.


@frozen
class FileCache(Cache):
    path: str
    version: str | None = None
    written: Node | None = None  # The input as the user wrote it, which the file is known by.

    needs_whole_input = True  # The file holds all rows.

    def fields_for(self, inputs: Sequence[Node]) -> dict[str, Any]:
        return {"source": inputs[0], "written": self.written or self.source}

    def settings(self) -> str:
        return repr(os.path.basename(self.path))

    def _header(self) -> bytes:
        known, seeds = self.kept(_Known), [seed.value for seed in self.seeds]
        if known.header is None or known.header[0] != seeds:
            made_from = provenance(self.written or self.source, self.version)
            known.header = seeds, _HEADER.pack(_MAGIC, _VERSION, bytes.fromhex(made_from))
        return known.header[1]

    def _released_headers(self) -> list[bytes]:
        if self.version is not None:
            return []
        source = self.written or self.source
        plain = Fingerprint.of(source).digest
        ranks = [node.settings() for node in source.walk() if node.operator == "shard_batches"]
        digests = [digest(f"{plain} {ranks}"), plain] if ranks else [plain]
        return [_HEADER.pack(_MAGIC, 1, text.encode()) for text in digests]

    def reread(self, context: Context) -> Cursor | None:
        self._header()  # Before any function has run.
        frames = self._frames()
        try:
            next(frames)
        except (FileNotFoundError, StopIteration):
            return None
        return _Reading(context, self.path, frames)

    def _frames(self) -> Generator[Frame, None, None]:
        """Nothing if the file is not whole. Otherwise an empty frame, then the real ones."""
        with open(self.path, "rb") as file:
            end = os.fstat(file.fileno()).st_size - _FRAME_HEADER_BYTES
            if not self._is_whole(file, end):
                return
            yield Frame(0, lambda: Block.of([]))
            offset = _HEADER.size
            while offset < end:
                header = _read_at(file, offset, _FRAME_HEADER_BYTES).ljust(_FRAME_HEADER_BYTES)
                rows, size, checksum = _FIELDS.unpack_from(header)
                offset += _FRAME_HEADER_BYTES
                if header != _frame_header(rows, size, checksum) or offset + size > end:
                    raise self._damaged(offset)
                yield Frame(rows, functools.partial(self._load, file, offset, size, checksum, rows))
                offset += size

    def _is_whole(self, file: BinaryIO, end: int) -> bool:
        header = file.read(_HEADER.size)
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise DataError(
                f"{self.path} is not a headrace cache; give cache another filename, or delete it"
            )
        if len(header) == _HEADER.size and (version := _HEADER.unpack(header)[1]) not in (
            1,
            _VERSION,
        ):
            raise DataError(
                f"{self.path} has cache format {version}, and this headrace reads {_VERSION}; "
                "upgrade headrace, or delete the file"
            )
        file.seek(max(end, 0))
        if end < _HEADER.size or file.read() != _end_marker(end):
            if header:
                warn(f"the cache {self.path} is cut short, so it is being rebuilt")
            return False
        return header == self._header() or header in self._released_headers()

    def _load(self, file: BinaryIO, offset: int, size: int, checksum: int, rows: int) -> Block:
        payload = _read_at(file, offset, size)
        if zlib.crc32(payload) != checksum:
            raise self._damaged(offset)
        return serialize.load_block(payload, rows)

    def _damaged(self, offset: int) -> DataError:
        return DataError(f"the cache {self.path} is damaged at byte {offset}; delete it")

    def draft(self, context: Context) -> Draft:
        return _FileDraft(self.path, self._header())


class _Reading(Cursor):
    def __init__(self, context: Context, path: str, frames: Generator[Frame, None, None]) -> None:
        super().__init__(context)
        self._frames, self.numbered = frames, RowSource(context.owner, path)
        self._upcoming: Frame | None = None

    def _produce(self, wanted: int) -> Block | None:
        frame, self._upcoming = self._upcoming or next(self._frames, None), None
        return None if frame is None else frame.load()

    def _skip(self, rows: int) -> int:
        frame = self._upcoming = self._upcoming or next(self._frames, None)
        if frame is None or frame.rows > rows:
            return 0
        self._upcoming = None
        return frame.rows

    def close(self) -> None:
        self._frames.close()


class _FileDraft(AtomicFile):
    def __init__(self, path: str, header: bytes) -> None:
        super().__init__(path)
        self._append(header)

    def _append(self, *parts: bytes) -> None:
        with self.writing():
            self.file.writelines(parts)
            self.file.flush()  # A forked child would write what is buffered a second time.

    def add(self, block: Block) -> None:
        payload = serialize.dump_block(block)
        self._append(_frame_header(block.rows, len(payload), zlib.crc32(payload)), payload)

    def commit(self) -> None:
        self._append(_end_marker(self.file.tell()))
        super().commit()
