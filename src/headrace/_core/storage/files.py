"""What local and remote files share: reads by offset, and one check that they are unchanged."""

import errno
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from headrace._core.data.errors import DataError, TransferError
from headrace._core.run.context import Context

HEAD_BYTES = 4096


class Version(NamedTuple):
    """What changes when a file is written again. A server may withhold either part."""

    size: int | None
    tag: str = ""  # The time of the last change, or an ETag.

    def check(self, path: str, now: "Version") -> None:
        resized = None not in (self.size, now.size) and self.size != now.size
        if resized or (self.tag and now.tag and self.tag != now.tag):
            how = f"from {self.size:,} to {now.size:,} bytes" if resized else "it was written again"
            raise changed(path, how)


def changed(path: str, how: str = "it was written again") -> DataError:
    return DataError(
        f"{path} has changed while it was in use ({how}); leave files alone during a run, and "
        "build the dataset again"
    )


def is_outage(error: Exception) -> bool:
    """Unlike a refusal, it says nothing of whether there is such a file."""
    return isinstance(error, TransferError) and error.errno == errno.EIO


class File(ABC):
    """One version of a file. Reading raises a `DataError` rather than give another's bytes."""

    path: str
    version: Version
    serves_ranges = True  # If not, going back means reading from the start again.

    @abstractmethod
    def read(self, start: int, size: int) -> bytes:
        """Fewer than `size` bytes only at the end."""

    def read_on(self, start: int, size: int) -> bytes:
        """`read`, for a caller that is likely to want what follows."""
        return self.read(start, size)

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """The bytes between each start and stop."""
        return [self.read(start, stop - start) for start, stop in ranges]

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:  # noqa: B027
        """Begin to fetch what lies between each start and stop, and hold it until `release`."""

    def release(self, before: int | None = None) -> None:  # noqa: B027
        """Drop what was fetched: all of it, or what lies before an offset."""

    def read_ahead(self, context: Context, stop: int | None) -> None:  # noqa: B027
        """Say that `read_on` will go up to `stop`, and under which memory budget."""

    def room(self, wanted: int) -> int:
        """How many of `wanted` bytes it may hold under that budget. They are reserved."""
        return wanted

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class FileObject(io.RawIOBase):
    """A `File` for code that seeks and reads. A fork shares no position with its parent."""

    def __init__(self, file: File, *, reads_on: bool = True) -> None:
        self.file, self._position = file, 0
        self._read = file.read_on if reads_on else file.read
        self.failure: BaseException | None = None  # Libraries may wrap it in errors of their own.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        base = (0, self._position, self.file.version.size)[whence]
        if base is None:
            raise io.UnsupportedOperation(f"the server of {self.file.path} withholds its size")
        self._position = max(0, base + offset)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(8 << 20), b""))
        try:
            data = self._read(self._position, size)
        except BaseException as error:
            self.failure = error
            raise
        self._position += len(data)
        return data

    def readinto(self, space: Any) -> int:
        view = memoryview(space).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self.file.close()
        super().close()
