"""A file as a stream of bytes: local or remote, plain or compressed."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

from headrace.data import checks
from headrace.data.errors import DataError
from headrace.storage import paths

# Fixed, so that how much is recovered before damage does not depend on how the stream is read.
_COMPRESSED_STEP = 1 << 16
_PLAIN_STEP = 1 << 18
_SUFFIXES = {".gz": "GZIP", ".gzip": "GZIP", ".zlib": "ZLIB", ".zst": "ZSTD", ".bz2": "BZ2"}
_SIGNATURES = {
    "GZIP": rb"\x1f\x8b\x08",
    "ZSTD": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18\x04\0\0\0",  # The second is how pzstd begins.
    "BZ2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "ZLIB": rb"\x78[\x01\x5e\x9c\xda]",
}


def compression_type(value: Any) -> str | None:
    """None to detect the compression, "" for none, or its name."""
    if value is None:
        return None
    name = checks.text("compression_type", value).upper().replace("BZIP2", "BZ2")
    if name and name not in _SIGNATURES:
        raise ValueError(
            f"compression_type must be one of {list(_SIGNATURES)}, '' for none, or None to "
            f"detect it; got {checks.brief(value)}"
        )
    return name


def _detect(path: str, head: bytes) -> str:
    for name, signature in _SIGNATURES.items():
        if re.match(signature, head) and (head[:2] != b"x^" or _inflates(head)):
            return name
    # A file cut or damaged inside its signature is known by its name alone.
    by_name = (name for suffix, name in _SUFFIXES.items() if path.lower().endswith(suffix))
    name = next(by_name, "")
    is_cut = len(head) < 10 and (head[:1] in b"\x1f\x28\x78" or b"BZh".startswith(head[:3]))
    if name and (is_cut or re.search(rb"[\x00-\x08]", head)):
        return name
    return "GZIP" if head == b"\x1f\x8b" else ""


def _inflates(head: bytes) -> bool:
    """Text, too, can start with x^."""
    try:
        inflater = zlib.decompressobj()
        inflater.decompress(head, _PLAIN_STEP)
    except zlib.error:
        return False
    return inflater.eof or not head.isascii()


class Stream(ABC):
    """Bytes in order. An error is raised only once the bytes before it are read."""

    compression = ""

    @abstractmethod
    def read(self, size: int) -> bytes:
        """About `size` bytes; none only at the end."""

    def read_after(self, latest: bytes, size: int) -> bytes:
        """`latest + read(size)`, where `latest` is the end of what has been read."""
        return latest + self.read(size)

    @abstractmethod
    def seek(self, offset: int) -> None:
        """Go forward to `offset`, before anything is read."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _File(Stream):
    def __init__(self, path: str) -> None:
        self._path, self._file, self._offset = path, paths.open_file(path), 0
        self.head = b""
        self._failure: OSError | None = None
        try:
            self.head = self._unread = self._read(4096)
        except BaseException:
            self.close()
            raise

    def _read(self, size: int) -> bytes:
        if self._failure:
            raise self._failure
        data = self._read_remote(size) if paths.is_remote(self._path) else self._file.read(size)
        self._offset += len(data)
        return data

    def _read_remote(self, size: int) -> bytes:
        try:
            try:
                return self._file.read(size)
            except ValueError:
                self._stream_from_start()
                return self._file.read(size)
        except Exception as error:  # Each protocol's client has exceptions of its own.
            raise paths.transfer_failure(self._path, error) from error

    def _stream_from_start(self) -> None:
        """For a server that does not serve parts of files."""
        self._file.close()
        self._file, left = paths.open_file(self._path, block_size=0), self._offset
        while left and (data := self._file.read(min(left, _PLAIN_STEP))):
            left -= len(data)

    def read(self, size: int) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        try:
            return data + self._read(size - len(data)) if len(data) < size else data
        except OSError as error:
            if not data:
                raise
            self._failure = error
            return data

    def read_after(self, latest: bytes, size: int) -> bytes:
        if self._unread or len(latest) > size // 8 or paths.is_remote(self._path):
            return super().read_after(latest, size)
        # Reading a little again is cheaper than copying everything once more.
        self._offset = self._file.seek(self._offset - len(latest))
        data = self._read(len(latest) + size)
        return data if len(data) >= len(latest) else latest

    def seek(self, offset: int) -> None:
        self._unread = self._unread[offset:]
        if offset > self._offset:
            self._offset = offset
            try:
                self._file.seek(offset)
            except ValueError:
                self._stream_from_start()

    def close(self) -> None:
        self._file.close()


class Derived(Stream):
    """Bytes computed from another stream, a piece at a time."""

    def __init__(self, source: Stream, pieces: Iterator[bytes], compression: str) -> None:
        self._source, self._pieces, self.compression = source, pieces, compression
        self._unread = b""
        self._damage: Exception | None = None

    def read(self, size: int) -> bytes:
        parts, length = [self._unread], len(self._unread)
        try:
            while length < size and (piece := next(self._pieces, None)) is not None:
                parts.append(piece)
                length += len(piece)
        except (DataError, OSError) as error:
            self._damage = error
        if not length and self._damage:
            raise self._damage
        last, extra = parts.pop(), max(0, length - size)
        self._unread = last[len(last) - extra :]
        return b"".join([*parts, last[: len(last) - extra]])

    def seek(self, offset: int) -> None:
        while offset and (data := self.read(min(offset, _PLAIN_STEP))):
            offset -= len(data)

    def close(self) -> None:
        self._source.close()


def _decompressor(compression: str) -> Any:
    if compression == "BZ2":
        import bz2

        return bz2.BZ2Decompressor()
    return zlib.decompressobj(31 if compression == "GZIP" else 15)


def _members(file: Stream, compression: str) -> Iterator[bytes]:
    """The contents of gzip, zlib or bz2 members, which may be followed by zeros."""
    data = file.read(_COMPRESSED_STEP)
    while True:
        member = _decompressor(compression)
        while not member.eof:
            try:
                piece = member.decompress(data, _PLAIN_STEP)
            except OSError as error:  # How bz2 reports damage.
                raise zlib.error(error) from None
            yield piece
            data = getattr(member, "unconsumed_tail", b"")
            if not (piece or data or member.eof) and not (data := file.read(_COMPRESSED_STEP)):
                raise EOFError("it is cut short")
        data = member.unused_data.lstrip(b"\0")
        while not data:
            if not (more := file.read(_COMPRESSED_STEP)):
                return
            data = more.lstrip(b"\0")


def _zstd_frames(file: _File) -> Iterator[bytes]:
    import pyarrow

    if not file.head:
        raise EOFError("it is cut short")

    class Readable:
        closed, read, close = False, file.read, staticmethod(lambda: None)

    stream = pyarrow.CompressedInputStream(pyarrow.PythonFile(Readable(), "r"), "zstd")
    try:
        while piece := stream.read(_COMPRESSED_STEP):
            yield piece
    except OSError as error:
        if type(error) is not OSError or error.errno:  # The file's own failure, not the codec's.
            raise
        raise zlib.error(error) from None


def _decompressed(path: str, file: _File, compression: str) -> Iterator[bytes]:
    offset = 0
    try:
        for piece in _zstd_frames(file) if compression == "ZSTD" else _members(file, compression):
            offset += len(piece)
            yield piece
    except (zlib.error, EOFError) as error:
        raise DataError(
            f"{path} is not whole {compression} data: {error}, at uncompressed offset {offset}; "
            "copy the file again, or check compression_type"
        ) from None


def open_stream(
    path: str, compression: str | None, is_plain: Callable[[bytes], bool] = lambda head: False
) -> Stream:
    """`is_plain` recognises the first bytes of a format that might pass for compressed data."""
    file = _File(path)
    if compression is None:
        compression = "" if is_plain(file.head) else _detect(path, file.head)
    if not compression:
        return file
    return Derived(file, _decompressed(path, file, compression), compression)
