"""A file as a stream of bytes: local or remote, plain or compressed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

from headrace.data import checks
from headrace.data.errors import DataError
from headrace.storage import paths
from headrace.storage.compression import ERRORS, READERS, detect

_SKIP_STEP = 1 << 18


def compression_type(value: Any) -> str | None:
    """None to detect the compression, "" for none, or its name."""
    if value is None:
        return None
    name = checks.text("compression_type", value).upper().replace("BZIP2", "BZ2")
    if name and name not in READERS:
        raise ValueError(
            f"compression_type must be one of {list(READERS)}, '' for none, or None to "
            f"detect it; got {checks.brief(value)}"
        )
    return name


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
        self._is_remote = paths.is_remote(path)
        self.head = b""
        self.failure: OSError | None = None
        try:
            self.head = self._unread = self._read(4096)
        except BaseException:
            self.close()
            raise

    def _read(self, size: int) -> bytes:
        if self.failure:
            raise self.failure
        data = self._read_remote(size) if self._is_remote else self._file.read(size)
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
        while left and (data := self._file.read(min(left, _SKIP_STEP))):
            left -= len(data)

    def read(self, size: int) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        try:
            return data + self._read(size - len(data)) if len(data) < size else data
        except OSError as error:
            self.failure = error
            if not data:
                raise
            return data

    def read_after(self, latest: bytes, size: int) -> bytes:
        if self._unread or len(latest) > size // 8 or self._is_remote:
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
        while offset and (data := self.read(min(offset, _SKIP_STEP))):
            offset -= len(data)

    def close(self) -> None:
        self._source.close()


def _decompressed(path: str, file: _File, compression: str) -> Iterator[bytes]:
    offset = 0
    try:
        if not file.head:
            raise EOFError
        for piece in READERS[compression](file.read):
            offset += len(piece)
            yield piece
    except ERRORS as error:
        if isinstance(error, OSError) and file.failure:  # The file's own, not the codec's.
            raise
        problem = "it is cut short" if isinstance(error, EOFError) else error
        raise DataError(
            f"{path} is not whole {compression} data: {problem}, at uncompressed offset {offset}; "
            "copy the file again, or check compression_type"
        ) from None


def open_stream(
    path: str, compression: str | None, is_plain: Callable[[bytes], bool] = lambda head: False
) -> Stream:
    """`is_plain` recognises the first bytes of a format that might pass for compressed data."""
    file = _File(path)
    if compression is None:
        compression = "" if is_plain(file.head) else detect(path, file.head)
    if not compression:
        return file
    return Derived(file, _decompressed(path, file, compression), compression)
