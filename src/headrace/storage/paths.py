"""Paths, local or remote: matching patterns, measuring files and opening them."""

import contextlib
import errno
import glob
import itertools
import os
import re
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from headrace.data import checks
from headrace.engine.state import digest
from headrace.storage import urls
from headrace.storage.urls import Url, address_of, as_url, checked_path
from headrace.storage.urls import is_remote as is_remote

_MOST_FILES = 10**7


def _file_system(path: str) -> tuple[Any, str]:
    import fsspec

    url = as_url(path)
    system, inner_path = fsspec.core.url_to_fs(url.address, **url.options)
    return system, inner_path


def path_list(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """One path or several, as strings."""
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist()
    if isinstance(value, Iterator):  # Path.glob() has the disk's order, which differs by machine.
        value = sorted(checks.path(name, item) for item in itertools.islice(value, _MOST_FILES + 1))
        if len(value) > _MOST_FILES:
            raise ValueError(f"{name} must name at most {_MOST_FILES:,} files")
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError(f"{name} is empty; give at least one path or pattern")
    options = urls.storage_options(storage_options)
    return [checked_path(name, item, options) for item in items]


def _is_pattern(path: str) -> bool:
    path = address_of(path)
    if path.startswith(("http://", "https://")):  # There, ? begins a query.
        return "*" in path.partition("?")[0]
    return bool(re.search(r"[*?[]", path)) and (is_remote(path) or not os.path.exists(path))


def _matches(name: str, pattern: str) -> list[str]:
    if is_remote(pattern):
        system, inner = _file_system(pattern)
        options = as_url(pattern).options
        found: list[str] = [Url(system.unstrip_protocol(m), options) for m in system.glob(inner)]
    else:
        found = glob.glob(pattern, recursive=True)
    if not found:
        raise FileNotFoundError(errno.ENOENT, f"{name} matches no file", pattern)
    return sorted(found)


def expand_patterns(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """The paths in the order given, with each pattern replaced by its sorted matches."""
    paths = path_list(name, value, storage_options)
    return [m for path in paths for m in (_matches(name, path) if _is_pattern(path) else [path])]


def matching_files(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """The sorted files that match any of the paths or patterns, each of which must match."""
    paths = sorted(set(expand_patterns(name, value, storage_options)), key=address_of)
    for path in paths:
        if not is_remote(path) and not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, f"{name} matches no file", path)
    return paths


def file_size(path: str) -> int | None:
    """None if a server does not say."""
    if not is_remote(path):
        return os.path.getsize(path)
    system, inner = _file_system(path)
    size: int | None = system.size(inner)
    return size


def local_folder(name: str, value: Any) -> str:
    """A folder to write to. A URL would silently become a local folder with an odd name."""
    folder = checks.path(name, value)
    if is_remote(folder):
        raise ValueError(
            f"{name} must be a local folder, got {checks.brief(folder)}; write locally and copy "
            "the files there, or mount the storage"
        )
    return folder


def open_file(path: str, **remote_options: Any) -> BinaryIO:
    if not is_remote(path):
        if stat.S_ISFIFO(os.stat(path).st_mode):  # Checked first, as opening waits for a writer.
            raise OSError(errno.ESPIPE, "a pipe cannot be read twice; save it to a file", path)
        return open(path, "rb")
    system, inner = _file_system(path)
    file: BinaryIO = system.open(inner, "rb", **remote_options)
    return file


def open_for_seeking(path: str) -> BinaryIO:
    """For many small reads at scattered places, which a buffer would only slow down."""
    return open_file(path, cache_type="none") if is_remote(path) else open(path, "rb", buffering=0)


def serves_ranges(url: str) -> bool:
    try:
        with open_for_seeking(url) as file:
            file.seek(1)
            file.read(1)
    except ValueError:  # How fsspec says that it can only read from the start.
        return False
    return True


def transfer_failure(url: str, error: Exception) -> OSError:
    """One error for all the clients of protocols. Their reprs may quote a request's credentials."""
    return OSError(errno.EIO, f"the transfer failed ({type(error).__name__}: {error})", url)


@contextlib.contextmanager
def transferring(path: str) -> Iterator[None]:
    """If `path` is remote, raise `transfer_failure` for what says nothing clearer."""
    try:
        yield
    except (ValueError, FileNotFoundError, PermissionError, ImportError, MemoryError):
        raise
    except Exception as error:
        if not is_remote(path):
            raise
        raise transfer_failure(path, error) from error


def create_file(path: str) -> BinaryIO:
    if not is_remote(path):
        return open(path, "wb")
    system, inner = _file_system(path)
    file: BinaryIO = system.open(inner, "wb")
    return file


def describe_files(paths: list[str]) -> str:
    """Names and lengths, without folders, so that data may move between saving and restoring."""
    files = [f"{base_name(path)} ({_size_in_words(path)})" for path in paths]
    if len(files) <= 2:
        return ", ".join(files)
    return f"{files[0]} and {len(files) - 1} more #{digest(str(files))}"


def base_name(path: str) -> str:
    return os.path.basename(path.partition("?")[0] if is_remote(path) else path)


def _size_in_words(path: str) -> str:
    try:
        return "folder" if os.path.isdir(path) else f"{file_size(path)} bytes"
    except (FileNotFoundError, NotADirectoryError):
        return "missing"
