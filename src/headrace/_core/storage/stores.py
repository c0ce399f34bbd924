"""One request to each kind of store, through the clients that fsspec configures.

HTTP and S3 are asked directly, because fsspec's own reads hide the status, the ETag and the bytes
that came before a failure. Any other file system is read through its public methods.
"""

import asyncio
import contextlib
import io
import os
import re
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import fsspec
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.cached import CachingFileSystem

from headrace._core.storage.files import Version
from headrace._core.storage.transfers import MOST_REQUESTS, in_thread, status_of
from headrace._core.storage.urls import Url

T = TypeVar("T")

_TAGS = ("ETag", "etag", "generation", "blob_id", "CRC", "mtime", "modify", "created")
_SLOWEST_BYTES_A_SECOND = 20_000  # Where only whole answers can be seen, slower counts as silent.

_locks: weakref.WeakKeyDictionary[Any, threading.Lock] = weakref.WeakKeyDictionary()
_inherited: list[Any] = []


def _after_fork() -> None:
    # A client that is collected in a child takes its sockets out of the parent's event loop.
    _inherited.extend(_locks)
    _locks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def file_system(url: Url, **defaults: Any) -> tuple[Any, str]:
    """fsspec's file system for a URL, and the path within it."""
    system, path = fsspec.core.url_to_fs(url.address, **url.options | defaults)
    _locks.setdefault(system, threading.Lock())
    return system, path


def lock_of(system: Any) -> contextlib.AbstractContextManager[Any]:
    """Blocking file systems, such as FTP's, may have one connection for all their files."""
    is_shareable = issubclass(type(system), AsyncFileSystem)
    return contextlib.nullcontext() if is_shareable else _locks.setdefault(system, threading.Lock())


def version_in(info: Mapping[str, Any]) -> Version:
    """From what `info` or a listing says of a file."""
    if info.get("type") == "directory":
        raise IsADirectoryError
    size = None if info.get("contentEncoding") == "gzip" else info.get("size")
    return Version(size, next((str(info[key]) for key in _TAGS if info.get(key)), ""))


class Answer(NamedTuple):
    version: Version
    start: int | None  # None if the server sends the whole file, whatever was asked for.
    read: Callable[[int], Awaitable[bytes]]  # Up to that many bytes; none only at the end.
    close: Callable[[], Any] = lambda: None


def _whole_answer(version: Version, start: int | None, data: bytes = b"") -> Answer:
    body = io.BytesIO(data)

    async def read(size: int) -> bytes:
        return body.read(size)

    return Answer(version, start, read)


def _content_range(header: str | None) -> tuple[int, int | None]:
    """The first byte of an answer, and the size of the file."""
    found = re.fullmatch(r"bytes (?:(\d+)-\S+|\*)/(\d+)", header or "")
    return (int(found[1] or 0), int(found[2])) if found else (0, None)


class Store(ABC):
    """The way to one remote file."""

    is_concurrent = True  # Whether requests for one file may overlap.

    def __init__(self, url: Url) -> None:
        self._url = url
        self._found: tuple[Any, str] | None = None

    @abstractmethod
    async def get(self, start: int, stop: int, timeout: float) -> Answer: ...

    async def version(self, timeout: float) -> Version:
        answer = await self.get(0, 1, timeout)  # Not HEAD, which a signed URL does not allow.
        try:
            if answer.start is not None:  # A connection is used again only if it is drained.
                await asyncio.wait_for(answer.read(1), timeout)
        finally:
            answer.close()
        return answer.version

    def close(self) -> None:  # noqa: B027
        """Release what `get` has left open."""


class _Http(Store):
    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        response = await self._request({"Range": f"bytes={start}-{stop - 1}"}, timeout)
        first, size = _content_range(response.headers.get("Content-Range"))
        # A part of a compressed answer cannot be unpacked, and its size is not the content's.
        is_plain = response.headers.get("Content-Encoding", "") in ("", "identity")
        if response.status in (206, 416) and (size is None or not is_plain):
            response.close()
            response = await self._request({}, timeout)
        tag = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
        tag = tag.removeprefix("W/")
        if response.status == 416 and size is not None:
            response.release()
            return _whole_answer(Version(size, tag), start)
        response.raise_for_status()
        if response.status == 206:
            return Answer(Version(size, tag), first, response.content.read, response.release)
        version = Version(response.content_length if is_plain else None, tag)
        return Answer(version, None, response.content.read, response.release)

    async def _request(self, headers: dict[str, str], timeout: float) -> Any:
        import aiohttp

        system, path = self._found = self._found or file_system(self._url)
        settings = {"timeout": aiohttp.ClientTimeout(total=None), **system.kwargs}
        settings["headers"] = {
            "Accept-Encoding": "identity",
            **settings.get("headers", {}),
            **headers,
        }
        session = await system.set_session()
        async with asyncio.timeout(timeout):
            return await session.get(system.encode_url(path), **settings)


class _S3(Store):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        given = {**fsspec.config.conf.get("s3", {}), **url.options}.get("config_kwargs") or {}
        # Retries and time-outs are ours; the client's own would multiply them.
        ours = {"retries": {"max_attempts": 0}, "read_timeout": None}
        config = {**ours, "max_pool_connections": MOST_REQUESTS, **given}
        self._system, self._path = file_system(url, config_kwargs=config)
        self._system.retries = 1

    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        system = self._system
        bucket, key, version_id = system.split_path(self._path)
        if not key or self._url.address.endswith("/"):
            raise IsADirectoryError
        name = {"Bucket": bucket, "Key": key, **system.req_kw}
        name |= {"VersionId": version_id} if version_id else {}
        await _connected(system)
        async with asyncio.timeout(timeout):
            try:
                found = await system._call_s3(
                    "get_object", Range=f"bytes={start}-{stop - 1}", **name
                )
            except FileNotFoundError:
                system.invalidate_cache(self._path)
                with contextlib.suppress(PermissionError):
                    version_in(await system._info(self._path))  # Raises for a folder.
                raise
            except OSError as error:
                if status_of(error) != 416:
                    raise
                found = await system._call_s3("head_object", **name)
                return _whole_answer(Version(found["ContentLength"], found["ETag"]), start)
        first, size = _content_range(found.get("ContentRange"))
        version = Version(found["ContentLength"] if size is None else size, found.get("ETag", ""))
        body = found["Body"]
        return Answer(version, None if size is None else first, body.read, body.close)


_connecting: weakref.WeakKeyDictionary[Any, asyncio.Lock] = weakref.WeakKeyDictionary()


async def _connected(system: Any) -> None:
    """Requests that begin together would each make a client."""
    async with _connecting.setdefault(system, asyncio.Lock()):
        await system.set_session()


class _Blocking(Store):
    """Its file system is made in a thread too, since that may connect or read an archive."""

    async def _call(self, work: Callable[[Any, str], T]) -> T:
        def run() -> T:
            system, path = self._found = self._found or file_system(self._url)
            with lock_of(system):
                return work(system, path)

        try:
            return await in_thread(run)
        except Exception:
            self._found = None
            raise

    async def version(self, timeout: float) -> Version:
        return await self._call(_current_version)


def _current_version(system: Any, path: str) -> Version:
    system.invalidate_cache(path)
    return version_in(system.info(path))


class _Ranged(_Blocking):
    """An object store, such as GCS or Azure. Its answers have no version, so that is asked for."""

    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        if self._found is None or not start:
            version = await asyncio.wait_for(self.version(timeout), timeout)
            if version.size is None:  # GCS unpacks such an object, and then ignores ranges.
                data = await self._call(lambda system, path: system.cat_file(path))
                return _whole_answer(version, None, data)
            if start >= version.size:
                return _whole_answer(version, start)
        async with asyncio.timeout(timeout + (stop - start) / _SLOWEST_BYTES_A_SECOND):
            data = await self._call(
                lambda system, path: system.cat_file(path, start=start, end=stop)
            )
            version = await self.version(timeout)
        return _whole_answer(version, None if version.size is None else start, data)


class _Opened(_Blocking):
    """Caches, archives, FTP and the rest, through a file that stays open between reads."""

    is_concurrent = False
    _file: Any = None

    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        def read(system: Any, path: str) -> Answer:
            try:
                if self._file is None:
                    self._open(system, path)
                self._file.seek(start)
                data = self._file.read(stop - start)
            except Exception:
                self.close()
                raise
            version = self._version
            if len(data) < stop - start and start + len(data) != version.size:
                self.close()  # Opening it again tells a shrunken file from a broken transfer.
            return _whole_answer(version, start, data)

        return await self._call(read)

    def _open(self, system: Any, path: str) -> None:
        # A local copy is read without asking the server, which may be out of reach.
        is_copy = issubclass(type(system), CachingFileSystem)
        tag = "" if is_copy else _current_version(system, path).tag
        self._file = system.open(path, "rb")
        self._file.seek(0, os.SEEK_END)
        self._version = Version(self._file.tell(), tag)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(Exception):
                file.close()


def store_of(url: Url) -> Store:
    protocol = url.address.partition("://")[0].lower()
    if "::" in re.sub(r"//\[[^]]*]", "", url.address.partition("?")[0]):  # Not in an IPv6 host.
        return _Opened(url)
    kind = fsspec.get_filesystem_class(protocol)
    if kind.__name__ == "HTTPFileSystem":
        return _Http(url)
    if kind.__name__ == "S3FileSystem":
        return _S3(url)
    return _Ranged(url) if issubclass(kind, AsyncFileSystem) else _Opened(url)
