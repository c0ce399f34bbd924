"""fsspec's file systems, and one request through their public methods.

Those methods hide the status, the version and the bytes that came before a failure. So the
well-known stores are asked directly, with the clients that fsspec configures: see web.py, s3.py
and azure.py.
"""

import asyncio
import contextlib
import io
import os
import re
import string
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote
from urllib.request import getproxies

import fsspec
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.cached import CachingFileSystem
from fsspec.utils import tokenize

from headrace._core.storage.files import Version
from headrace._core.storage.transfers import in_thread
from headrace._core.storage.urls import Url

T = TypeVar("T")

_TAGS = ("ETag", "etag", "generation", "blob_id", "CRC", "mtime", "modify", "created")
SLOWEST_BYTES_A_SECOND = 20_000  # Where only whole answers can be seen, slower counts as silent.

_locks: weakref.WeakKeyDictionary[Any, threading.Lock] = weakref.WeakKeyDictionary()
_hubs: dict[str, Any] = {}
_inherited: list[Any] = []


def _after_fork() -> None:
    # A client that is collected in a child takes its sockets out of the parent's event loop.
    _inherited.extend(_locks)
    _locks.clear()
    _hubs.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def as_written(url: str) -> str:
    """Escape only what cannot be sent. A signature covers the spelling of all the rest."""
    return re.sub(r"%(?![0-9a-fA-F]{2})", "%25", quote(url, safe=string.punctuation))


async def _sent_as_written(request: Any, send: Any) -> Any:
    request.url = type(request.url)(as_written(str(request.url)), encoded=True)
    return await send(request)


def _defaults(protocol: str) -> dict[str, Any]:
    """The arguments that a client needs in order to behave as the others do."""
    if protocol not in ("http", "https", "gs", "gcs"):
        return {}
    # With `trust_env`, aiohttp searches the environment on a thread before every request.
    session = {"trust_env": bool(getproxies().keys() - {"no"})}
    if protocol in ("gs", "gcs"):
        return {"session_kwargs": session}
    exact = {"requote_redirect_url": False, "middlewares": (_sent_as_written,)}
    return {"encoded": True, "client_kwargs": session | exact}


def _with_defaults(
    protocol: str, given: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    options, configured = dict(given), fsspec.config.conf.get(protocol, {})
    for key, default in {**_defaults(protocol), **defaults}.items():
        value = given.get(key, configured.get(key, default))
        options[key] = default | (value or {}) if isinstance(default, dict) else value
    return options


def file_system(url: Url, **defaults: Any) -> tuple[Any, str]:
    """fsspec's file system for a URL, and the path within it."""
    if any(set(link.login) & set("/?#") for link in url.links):
        raise ValueError("write /, ? and # in a password as %2F, %3F and %23")
    options = dict(url.options)
    if len(url.links) > 1:
        for link in url.links:
            if own := _with_defaults(link.protocol, options.get(link.protocol, {}), {}):
                options[link.protocol] = own
        system, path = fsspec.core.url_to_fs(url.address, **options)
    else:
        protocol = url.links[0].protocol
        kind = fsspec.get_filesystem_class(protocol)
        options = kind._get_kwargs_from_urls(url.address) | options.pop(protocol, {}) | options
        options = _with_defaults(protocol, options, defaults)
        system = _hub(kind, options) if protocol == "hf" else kind(**options)
        path = kind._strip_protocol(url.address)
    _locks.setdefault(system, threading.Lock())
    return system, path


def _hub(kind: Any, options: dict[str, Any]) -> Any:
    """The Hub's client has an instance for each thread, and each would look up every repository."""
    if (key := tokenize(options)) not in _hubs:
        _hubs.setdefault(key, kind(**options | {"skip_instance_cache": True}))
    return _hubs[key]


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


def whole_answer(version: Version, start: int | None, data: bytes = b"") -> Answer:
    body = io.BytesIO(data)

    async def read(size: int) -> bytes:
        return body.read(size)

    return Answer(version, start, read)


def content_range(header: str | None) -> tuple[int, int | None]:
    """The first byte of an answer, and the size of the file."""
    found = re.fullmatch(r"bytes (?:(\d+)-\S+|\*)/(\d+)", header or "")
    return (int(found[1] or 0), int(found[2])) if found else (0, None)


class Store(ABC):
    """The way to one remote file."""

    is_concurrent = True  # Whether requests for one file may overlap.
    tag = ""  # Of the version that was opened, which is the one to ask for.

    def __init__(self, url: Url) -> None:
        self._url = url
        self._found: tuple[Any, str] | None = None

    @abstractmethod
    async def get(self, start: int, stop: int, timeout: float) -> Answer: ...

    async def _client(self) -> tuple[Any, str]:
        """It is made on a thread, since that may look for credentials."""
        if self._found is None:
            self._found = await in_thread(lambda: file_system(self._url))
        return self._found

    async def _call(self, work: Callable[[Any, str], T]) -> T:
        """Use the client's blocking methods. Making it may connect, or read an archive."""

        def run() -> T:
            system, path = self._found = self._found or file_system(self._url)
            with lock_of(system):
                return work(system, path)

        try:
            return await in_thread(run)
        except Exception:
            self._found = None
            raise

    async def _refuse_folder(self) -> None:
        """For a name that is no object. One with a suffix, as an index has, is not looked up."""
        if "." not in self._url.links[0].path.rpartition("/")[2]:
            with contextlib.suppress(PermissionError, FileNotFoundError):
                await self._call(current_version)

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


class _Blocking(Store):
    async def version(self, timeout: float) -> Version:
        return await self._call(current_version)


def current_version(system: Any, path: str) -> Version:
    system.invalidate_cache(path)
    return version_in(system.info(path))


class Ranged(_Blocking):
    """Any other object store. Its answers have no version, so that is asked for."""

    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        if self._found is None or not start:
            version = await asyncio.wait_for(self.version(timeout), timeout)
            if version.size is None:  # GCS unpacks such an object, and then ignores ranges.
                data = await self._call(lambda system, path: system.cat_file(path))
                return whole_answer(version, None, data)
            if start >= version.size:
                return whole_answer(version, start)
        async with asyncio.timeout(timeout + (stop - start) / SLOWEST_BYTES_A_SECOND):
            data = await self._call(
                lambda system, path: system.cat_file(path, start=start, end=stop)
            )
            version = await self.version(timeout)
        return whole_answer(version, None if version.size is None else start, data)


class Opened(_Blocking):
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
            return whole_answer(version, start, data)

        return await self._call(read)

    def _open(self, system: Any, path: str) -> None:
        # A local copy is read without asking the server, which may be out of reach.
        is_copy = issubclass(type(system), CachingFileSystem)
        tag = "" if is_copy else current_version(system, path).tag
        self._file = system.open(path, "rb")
        self._file.seek(0, os.SEEK_END)
        self._version = Version(self._file.tell(), tag)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(Exception):
                file.close()
