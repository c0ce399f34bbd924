"""Paths, local or remote: matching patterns, measuring files and opening them."""

import errno
import glob
import os
import re
from typing import Any, BinaryIO

import numpy as np

from headrace.core import checks
from headrace.core.state import digest


def is_remote(path: str) -> bool:
    return "://" in path


def _file_system(path: str) -> tuple[Any, str]:
    import fsspec

    system, inner_path = fsspec.core.url_to_fs(path)
    return system, inner_path


def path_list(name: str, value: Any) -> list[str]:
    """One path or several, as strings."""
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist()
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError(f"{name} is empty; give at least one path or pattern")
    return [checks.path(name, item) for item in items]


def _is_pattern(path: str) -> bool:
    if path.startswith(("http://", "https://")):  # There, ? begins a query.
        return "*" in path.partition("?")[0]
    return bool(re.search(r"[*?[]", path)) and (is_remote(path) or not os.path.exists(path))


def _matches(name: str, pattern: str) -> list[str]:
    if is_remote(pattern):
        system, inner = _file_system(pattern)
        found = list(map(system.unstrip_protocol, system.glob(inner)))
    else:
        found = glob.glob(pattern, recursive=True)
    if not found:
        raise FileNotFoundError(errno.ENOENT, f"{name} matches no file", pattern)
    return sorted(found)


def expand_patterns(name: str, value: Any) -> list[str]:
    """The paths in the order given, with each pattern replaced by its sorted matches."""
    paths = path_list(name, value)
    return [m for path in paths for m in (_matches(name, path) if _is_pattern(path) else [path])]


def matching_files(name: str, value: Any) -> list[str]:
    """The sorted files that match any of the paths or patterns, each of which must match."""
    paths = sorted(set(expand_patterns(name, value)))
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


def open_file(path: str, **remote_options: Any) -> BinaryIO:
    if not is_remote(path):
        return open(path, "rb")
    system, inner = _file_system(path)
    file: BinaryIO = system.open(inner, "rb", **remote_options)
    return file


def open_for_seeking(path: str) -> BinaryIO:
    """For many small reads at scattered places, which a buffer would only slow down."""
    return open_file(path, cache_type="none") if is_remote(path) else open(path, "rb", buffering=0)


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
