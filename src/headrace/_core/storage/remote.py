"""Remote files: few large requests, several at once, each tried again from the byte reached."""

import asyncio
import bisect
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import fsspec
from fsspec.asyn import AsyncFileSystem

from headrace._core.run.context import Context
from headrace._core.run.memory import Allowance
from headrace._core.storage import transfers
from headrace._core.storage.azure import Azure
from headrace._core.storage.files import File, Version
from headrace._core.storage.s3 import S3
from headrace._core.storage.stores import Answer, Opened, Ranged, Store
from headrace._core.storage.transfers import Attempts
from headrace._core.storage.urls import Url
from headrace._core.storage.web import Gcs, Http, Hub

FIRST_BYTES = 16 << 10  # Asked for on opening, which also tells the size and the version.
LARGEST_REQUEST = 8 << 20
_LARGEST_GAP = 16 << 10  # Between ranges that are fetched as one.
_LONGEST_STEP = 1 << 20  # Forward, that still counts as reading on.
_FIRST_AHEAD, _MOST_AHEAD = 8 << 20, 64 << 20
_SIZES_AT_ONCE = 1024
_STORES: dict[str, Callable[[Url], Store]] = {
    "HTTPFileSystem": Http,
    "S3FileSystem": S3,
    "GCSFileSystem": Gcs,
    "ExtendedGcsFileSystem": Gcs,
    "AzureBlobFileSystem": Azure,
    "HfFileSystem": Hub,
}


def store_of(url: Url) -> Store:
    if len(url.links) > 1:
        return Opened(url)
    kind = fsspec.get_filesystem_class(url.links[0].protocol)
    return _STORES.get(kind.__name__, Ranged if issubclass(kind, AsyncFileSystem) else Opened)(url)


class Opening(NamedTuple):
    """What the first request told. With it, a file is opened again without one."""

    version: Version
    head: bytes = b""
    serves_ranges: bool = True


class _Range(NamedTuple):
    start: int
    stop: int
    data: Future[bytes]


def _start_of(held: _Range) -> int:
    return held.start


def merged(ranges: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The requests for some ranges: neighbours are joined, and what is long is cut up."""
    joined: list[list[int]] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1] + _LARGEST_GAP:
            joined[-1][1] = max(joined[-1][1], stop)
        else:
            joined.append([start, stop])
    for start, stop in joined:
        for first in range(start, stop, LARGEST_REQUEST):
            yield first, min(first + LARGEST_REQUEST, stop)


class RemoteFile(File):
    def __init__(self, url: Url, opening: Opening | None = None, first: int = FIRST_BYTES) -> None:
        self.path = self._url = url
        self._allowance: Allowance | None = None
        self._context: Context | None = None
        self._run_start = self._run_end = 0  # Of the latest reads that followed each other.
        self._stop: int | None = None
        self._connect()
        self._is_new = opening is None
        self.version, self._head, self.serves_ranges = opening or Opening(Version(None))
        if opening is None:
            try:
                self._head = transfers.wait(self._request(0, first))
            except BaseException:
                self.close()
                raise

    def _connect(self) -> None:
        self._pid, self._store = os.getpid(), store_of(self._url)
        self._fetched: list[_Range] = []  # In order, and none overlaps another.
        # From a server without ranges: the answer that is being read, and the offset reached.
        self._whole: tuple[Answer, int] | None = None

    def _follow_fork(self) -> None:
        if self._pid != os.getpid():  # Kept, since collecting them would close the parent's.
            self._inherited = dict(vars(self))
            self._connect()

    @property
    def opening(self) -> Opening:
        return Opening(self.version, self._head, self.serves_ranges)

    def _request(self, start: int, stop: int) -> Future[bytes]:
        return transfers.start(self._fetch(start, stop))

    async def _fetch(self, start: int, stop: int) -> bytes:
        attempts, parts = Attempts(self._url), []

        async def attempt() -> None:
            nonlocal start, stop
            while start < stop:
                answer, offset = await self._answer(start, stop, attempts.timeout)
                size, before = self.version.size, start
                stop = stop if size is None else min(stop, size)
                try:
                    while offset < stop:
                        async with asyncio.timeout(attempts.timeout):
                            data = await answer.read(stop - offset)
                        if not data:
                            break
                        offset += len(data)
                        if offset > start:
                            parts.append(data[start - offset :])
                            start, attempts.failures = offset, 0
                except BaseException:
                    answer.close()
                    raise
                if answer.start is None and (size is None or start >= stop):
                    self._whole = answer, offset
                    return
                answer.close()
                if before == start < stop:
                    raise ConnectionError("the answer ends early")

        await attempts.run(attempt)
        return b"".join(parts)

    async def _answer(self, start: int, stop: int, timeout: float) -> tuple[Answer, int]:
        """An answer that holds the byte at `start`, and the offset of its next byte."""
        whole, self._whole = self._whole, None
        if whole and whole[1] <= start:
            return whole
        if whole:
            whole[0].close()
        self._store.tag = self.version.tag
        answer = await self._store.get(start, stop, timeout)
        try:
            if self._is_new:
                self.version, self.serves_ranges = answer.version, answer.start is not None
                self._is_new = False
            self.version.check(self.path, answer.version)
            if (answer.start or 0) > start:
                raise ConnectionError("the server sent another range than was asked for")
        except BaseException:
            answer.close()
            raise
        return answer, answer.start or 0

    def _within_file(self, stop: int) -> int:
        return stop if self.version.size is None else min(stop, self.version.size)

    def read(self, start: int, size: int) -> bytes:
        self._follow_fork()
        stop, fetched = self._within_file(start + size), self._fetched
        parts = [self._head[start:stop]] if start < len(self._head) else []
        start = max(start, len(self._head))
        while start < stop:
            after = bisect.bisect_right(fetched, start, key=_start_of)
            if after and start < (held := fetched[after - 1]).stop:
                end = min(stop, held.stop)
                parts.append(self._data_of(after - 1)[start - held.start : end - held.start])
            else:
                end = min(stop, fetched[after].start) if after < len(fetched) else stop
                parts.append(transfers.wait(self._request(start, end)))
            start = end
        return b"".join(parts)

    def _data_of(self, number: int) -> bytes:
        start, stop, data = self._fetched[number]
        # It may have been given up long ago, in an outage that is over.
        if data.done() and (data.cancelled() or isinstance(data.exception(), OSError)):
            data = self._request(start, stop)
            self._fetched[number] = _Range(start, stop, data)
        return transfers.wait(data)

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._follow_fork()
        if not (self.serves_ranges and self._store.is_concurrent):
            return
        for start, stop in merged(ranges):
            self._fetch_missing(start, stop)

    def _fetch_missing(self, start: int, stop: int) -> None:
        """Ask for what is not yet held between two offsets."""
        start, stop, fetched = max(start, len(self._head)), self._within_file(stop), self._fetched
        while start < stop:
            after = bisect.bisect_right(fetched, start, key=_start_of)
            if after and start < fetched[after - 1].stop:
                start = fetched[after - 1].stop
                continue
            end = min(stop, fetched[after].start) if after < len(fetched) else stop
            fetched.insert(after, _Range(start, end, self._request(start, end)))
            start = end

    def release(self, before: int | None = None) -> None:
        self._follow_fork()
        while self._fetched and (before is None or self._fetched[0].stop <= before):
            self._fetched.pop(0).data.cancel()

    def read_ahead(self, context: Context, stop: int | None) -> None:
        self._context, self._stop = context, stop
        self._allowance = context.allowance()

    def room(self, wanted: int) -> int:
        if not self._allowance:
            return wanted
        self._allowance.resize(min(wanted, self._allowance.room))
        return self._allowance.bytes

    def read_on(self, start: int, size: int) -> bytes:
        if not self._run_start <= start <= self._run_end + _LONGEST_STEP:
            self._run_start = start
            self.release()
        self.release(start)
        self._run_end = stop = start + size
        if self.serves_ranges and (self._context or stop > len(self._head)):
            # It grows with what was read, so that a glance at a file costs few bytes.
            wanted = 4 * (start - self._run_start) + (_FIRST_AHEAD if self._context else 0)
            ahead = self.room(min(wanted, _MOST_AHEAD if self._context else _MOST_AHEAD // 4))
            self._fetch_ahead(start, stop, ahead)
        return self.read(start, size)

    def _fetch_ahead(self, start: int, stop: int, ahead: int) -> None:
        request = max(FIRST_BYTES, min(ahead // 4, LARGEST_REQUEST))
        limit = stop + (ahead if self._store.is_concurrent else 0)
        end = self._within_file(2**63 if self._stop is None else max(stop, self._stop))
        at = max(start, len(self._head), self._fetched[-1].stop if self._fetched else 0)
        while at < end and (at < stop or at + request <= limit):
            length = max(request, min(stop - at, LARGEST_REQUEST))
            self._fetch_missing(at, min(at + length, end))
            at += length
            if not self._store.is_concurrent:
                break

    def close(self) -> None:
        if self._allowance:
            self._allowance.resize(0)
        if self._pid != os.getpid():
            return
        self.release()
        self._store.close()
        if whole := self._whole:
            self._whole = None
            transfers.start(_closing(whole[0]))


async def _closing(answer: Answer) -> None:
    """A connection belongs to the event loop's thread."""
    answer.close()


def versions(urls: Sequence[Url]) -> Iterator[Future[Version]]:
    """The version of each file, asked for many at a time."""

    def request(url: Url) -> Future[Version]:
        store, attempts = store_of(url), Attempts(url)
        return transfers.start(attempts.run(lambda: store.version(attempts.timeout)))

    for first in range(0, len(urls), _SIZES_AT_ONCE):
        futures = list(map(request, urls[first : first + _SIZES_AT_ONCE]))
        try:
            yield from futures
        finally:
            for future in futures:
                future.cancel()
