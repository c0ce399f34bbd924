"""Reading more files side by side than there is memory for their decoders.

A decoder, such as zstd's with its window or Parquet's with its pages, cannot be made smaller. So
it runs for a stretch, its output waits in a temporary file, and it is dropped. The next stretch
needs a new one, which starts again from the beginning. Stretches grow, so that all of this takes
at most a few times as long as decoding once.
"""

import itertools
import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import IO, TypeVar

from headrace._core.data.errors import DataError, MemoryBudgetError
from headrace._core.run.threads import Stop

T = TypeVar("T")

_PAGE_BYTES = _FIRST_STRETCH = 1 << 18
_LENGTH_BYTES = 8


class _Pages:
    """One temporary file, since a thousand would use up the descriptors. Pages are used again."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.free: deque[int] = deque()
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._file: IO[bytes] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def new(self) -> int:
        with self._lock:
            return self.free.pop() if self.free else next(self._numbers)

    def write(self, page: int, start: int, data: memoryview) -> int:
        with self._lock:
            self._file.seek(page * _PAGE_BYTES + start)
            return self._file.write(data)

    def read(self, page: int, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(page * _PAGE_BYTES + start)
            return self._file.read(size)


class SpillFile:
    """An iterator's temporary file. It is made on first use, and again after a fork."""

    def __init__(self) -> None:
        self._pages: _Pages | None = None

    def pages(self) -> _Pages:
        if self._pages is None or self._pages.pid != os.getpid():
            self._pages = _Pages()
        return self._pages


class _Queue:
    """Byte strings on disk, first in, first out. All are put before any is taken."""

    def __init__(self, file: SpillFile) -> None:
        self._file = file
        self._pages: _Pages | None = None
        self._numbers: list[int] = []
        self.written = self._taken = 0

    def put(self, data: bytes) -> None:
        left = memoryview(len(data).to_bytes(_LENGTH_BYTES) + data)
        try:
            pages = self._pages = self._pages or self._file.pages()
            while left:
                if not (start := self.written % _PAGE_BYTES):
                    self._numbers.append(pages.new())
                size = pages.write(self._numbers[-1], start, left[: _PAGE_BYTES - start])
                left, self.written = left[size:], self.written + size
        except OSError as error:  # No fault of the data, so it must not become a row.
            raise MemoryBudgetError(
                "too many files are open at once for the memory budget, and a temporary file "
                f"cannot take the rest ({error}); set TMPDIR to a folder with room, open fewer "
                "files, or raise the budget with with_options(hr.Options(memory_budget=...))"
            ) from None

    @property
    def is_inherited(self) -> bool:
        """Through a fork. The parent goes on using those pages."""
        return self._pages is not None and self._pages.pid != os.getpid()

    def take(self) -> bytes | None:
        if self._taken == self.written or self.is_inherited:
            return None
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES)))

    def _read(self, size: int) -> bytes:
        assert self._pages is not None
        parts, stop = [], self._taken + size
        while left := stop - self._taken:
            page, start = divmod(self._taken, _PAGE_BYTES)
            size = min(left, _PAGE_BYTES - start)
            parts.append(self._pages.read(self._numbers[page], start, size))
            self._taken += size
        return b"".join(parts)

    def close(self) -> None:
        if self._pages:
            self._pages.free.extend(self._numbers)


def in_stretches(
    file: SpillFile, stop: Stop, decode: Callable[[], Iterator[T]], dump: Callable[[T], bytes]
) -> Generator[bytes]:
    """`map(dump, decode())`, without keeping what `decode` returns. Damage comes in its turn."""
    items = size = 0
    while True:
        with closing(_Queue(file)) as queue:
            wanted = max(_FIRST_STRETCH, 3 * size)
            has_more, damage = _fill(queue, stop, decode(), dump, items, wanted)
            while (data := queue.take()) is not None:
                items, size = items + 1, size + len(data)
                yield data
            if queue.is_inherited:
                continue
        if damage:
            raise damage
        if not has_more:
            return


def _fill(
    queue: _Queue, stop: Stop, items: Iterator[T], dump: Callable[[T], bytes], done: int, size: int
) -> tuple[bool, Exception | None]:
    """Whether more items may follow, and the damage that ended them."""
    try:
        for number, item in enumerate(items):
            stop.check()
            if number >= done:
                queue.put(dump(item))
                if queue.written >= size:
                    return True, None
    except (DataError, OSError) as error:
        return False, error.with_traceback(None)  # Its frames would keep the decoder.
    return False, None
