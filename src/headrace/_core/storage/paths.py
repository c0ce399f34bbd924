"""Paths, local or remote: opening files, and measuring them.

The modules for remote files import asyncio and fsspec, so they are imported on first use.
"""

import contextlib
import errno
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, BinaryIO, cast

from headrace._core.data import checks
from headrace._core.state.fingerprint import digest
from headrace._core.storage.files import File, FileObject, Version
from headrace._core.storage.local import LocalFile
from headrace._core.storage.patterns import expand_patterns as expand_patterns
from headrace._core.storage.patterns import matching_files as matching_files
from headrace._core.storage.pointers import POINTER_SIZES, refuse_pointer
from headrace._core.storage.urls import Url, as_url, check_local, without_file_scheme
from headrace._core.storage.urls import is_remote as is_remote

_openings: ContextVar[dict[str, Any] | None] = ContextVar("headrace_openings", default=None)


@contextlib.contextmanager
def opening_once() -> Iterator[None]:
    """Inside, a remote file that is opened or measured again costs no new request."""
    token = _openings.set({} if _openings.get() is None else _openings.get())
    try:
        yield
    finally:
        _openings.reset(token)


def opened(path: str, version: Version | None = None) -> File:
    """With a `version`, nothing is read yet, and reading any other version is an error."""
    file = _opened(without_file_scheme(path), version)
    if not version and (size := file.version.size or 0) in POINTER_SIZES:
        try:
            refuse_pointer(file.path, file.read(0, size))
        except BaseException:
            file.close()
            raise
    return file


def _opened(path: str, version: Version | None) -> File:
    if not is_remote(path):
        return LocalFile(path, version)
    from headrace._core.storage.remote import Opening, RemoteFile

    known = _openings.get()
    file = RemoteFile(as_url(path), Opening(version) if version else (known or {}).get(path))
    if known is not None and not version:
        known[path] = file.opening
    return file


def open_file(path: str) -> BinaryIO:
    """For seeking and reading. Reads of a remote file that follow each other become large."""
    return cast(BinaryIO, FileObject(opened(path)))


def serves_ranges(url: str) -> bool:
    with opened(url) as file:
        return file.serves_ranges


def file_size(path: str) -> int | None:
    """None if a server does not say."""
    if not is_remote(path):
        return os.path.getsize(path)
    if _openings.get() is not None:
        with opened(path) as file:
            return file.version.size
    (size,) = _sizes([as_url(path)])
    if isinstance(size, OSError):
        raise size
    return size


def _sizes(urls: Sequence[Url]) -> list[int | FileNotFoundError | IsADirectoryError | None]:
    from headrace._core.storage import remote, transfers

    sizes: list[int | FileNotFoundError | IsADirectoryError | None] = []
    for version in remote.versions(urls):
        try:
            sizes.append(transfers.wait(version).size)
        except (FileNotFoundError, IsADirectoryError) as error:
            sizes.append(error)
    return sizes


def file_sizes(paths: Sequence[str]) -> list[int | OSError | None]:
    """The size of each file, or why there is no such file. Many are asked for at once."""
    unknown = [as_url(p) for p in paths if is_remote(p) and as_url(p).listed_size is None]
    asked = iter(_sizes(unknown) if unknown else ())

    def size(path: str) -> int | OSError | None:
        if is_remote(path):
            listed = as_url(path).listed_size
            return next(asked) if listed is None else listed
        try:
            if os.path.isdir(path):
                return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
            return os.path.getsize(path)
        except (FileNotFoundError, NotADirectoryError) as error:
            return error

    return list(map(size, paths))


def local_folder(name: str, value: Any) -> str:
    """A folder to write to. A URL would silently become a local folder with an odd name."""
    folder = checks.path(name, value)
    check_local(name, folder, "folder")
    return folder


def describe_files(paths: list[str]) -> str:
    """Names and lengths, without folders, so that data may move between saving and restoring."""
    sizes = map(_in_words, file_sizes(paths))
    files = [f"{base_name(path)} ({size})" for path, size in zip(paths, sizes, strict=True)]
    if len(files) <= 2:
        return ", ".join(files)
    return f"{files[0]} and {len(files) - 1} more #{digest(str(files))}"


def base_name(path: str) -> str:
    return os.path.basename(as_url(path).partition("?")[0] if is_remote(path) else path)


def _in_words(size: int | OSError | None) -> str:
    if isinstance(size, OSError):
        return "folder" if isinstance(size, IsADirectoryError) else "missing"
    return f"{size} bytes"
