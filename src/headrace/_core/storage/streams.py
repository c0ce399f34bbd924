"""A file as a stream of bytes: local or remote, plain or compressed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, Self

from headrace._core.data import checks
from headrace._core.data.errors import DataError
from headrace._core.run.context import Context
from headrace._core.run.spill import in_stretches
from headrace._core.storage import paths
from headrace._core.storage.compression import DECODER_BYTES, ERRORS, READERS, detect
from headrace._core.storage.files import HEAD_BYTES, File
from headrace._core.storage.pointers import refuse_pointer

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
    file: File  # That the bytes come from.

    @abstractmethod
    def read(self, size: int) -> bytes:
        """About `size` bytes; none only at the end."""

    def read_after(self, latest: bytes, size: int) -> bytes:
        """`latest + read(size)`, where `latest` is the end of what has been read."""
        return latest + self.read(size)

    @abstractmethod
    def read_ahead(self, context: Context, stop: int | None) -> None:
        """Say that reading will go on up to the offset `stop`, or the end, under which budget."""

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
        self.file, self._offset = paths.opened(path), 0
        self._is_remote = paths.is_remote(path)
        self.failure: BaseException | None = None
        try:
            self.head = self.file.read(0, HEAD_BYTES)
            refuse_pointer(path, self.head)  # Its server may have withheld the size.
        except BaseException:
            self.close()
            raise

    def read(self, size: int) -> bytes:
        if self.failure:
            raise self.failure
        try:
            data = self.file.read_on(self._offset, size)
        except BaseException as error:
            self.failure = error
            raise
        self._offset += len(data)
        return data

    def read_after(self, latest: bytes, size: int) -> bytes:
        if len(latest) > size // 8 or self._is_remote:
            return super().read_after(latest, size)
        # Reading a little again is cheaper than copying everything once more.
        self._offset -= len(latest)
        return self.read(len(latest) + size)

    def read_ahead(self, context: Context, stop: int | None) -> None:
        self.file.read_ahead(context, stop)

    def seek(self, offset: int) -> None:
        self._offset = offset

    def close(self) -> None:
        self.file.close()


class Derived(Stream):
    """Bytes computed from another stream, a piece at a time.

    `compute` is called at the first read, with the context of `read_ahead` if there has been one.
    """

    def __init__(
        self,
        source: Stream,
        compute: Callable[[Context | None], Generator[bytes]],
        compression: str,
    ) -> None:
        self._source, self._compute, self.compression = source, compute, compression
        self.file = source.file
        self._context: Context | None = None
        self._pieces: Generator[bytes] | None = None
        self._unread = b""
        self._damage: Exception | None = None

    def read(self, size: int) -> bytes:
        self._pieces = self._pieces or self._compute(self._context)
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

    def read_ahead(self, context: Context, stop: int | None) -> None:
        self._context = context
        self._source.read_ahead(context, None)

    def seek(self, offset: int) -> None:
        while offset and (data := self.read(min(offset, _SKIP_STEP))):
            offset -= len(data)

    def close(self) -> None:
        self._unread = b""
        if self._pieces and not getattr(self._pieces, "gi_running", False):  # On another thread.
            self._pieces.close()
        self._source.close()


def _within_budget(
    path: str, file: _File, compression: str, context: Context | None
) -> Generator[bytes]:
    decode = partial(_decompressed, path, file, compression)
    if context is None:
        yield from decode()
    elif context.has_room_for(DECODER_BYTES[compression]):
        with context.holding(DECODER_BYTES[compression]):
            yield from decode()
    else:
        step = context.read_bytes

        def small_pieces() -> Iterator[bytes]:
            for piece in decode():
                for start in range(0, len(piece), step):
                    yield piece[start : start + step]

        yield from in_stretches(context.budget.spill, context.stop, small_pieces, bytes)


def _decompressed(path: str, file: _File, compression: str) -> Iterator[bytes]:
    offset = 0
    file.seek(0)
    try:
        if not file.head:
            raise EOFError
        for piece in READERS[compression](file.read):
            offset += len(piece)
            yield piece
    except ERRORS as error:
        if file.failure:  # The file's own, not the codec's.
            raise file.failure from None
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
        try:
            compression = "" if is_plain(file.head) else detect(path, file.head)
        except DataError:
            file.close()
            raise
    if not compression:
        return file
    return Derived(file, partial(_within_budget, path, file, compression), compression)
