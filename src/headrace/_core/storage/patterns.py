"""From what users write to the files that they mean: lists, globs and numbered ranges."""

import errno
import glob
import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.storage import urls
from headrace._core.storage.urls import Url, address_of, as_url, checked_path, is_remote

INDEX_FOLDER = ".headrace-index"
_MOST_FILES = 10**7
_NUMBERED = re.compile(r"\{(\d{1,18})\.\.(\d{1,18})\}")


def path_list(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """One path or several, as strings."""
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist()
    if isinstance(value, Iterator):  # Path.glob() has the disk's order, which differs by machine.
        value = sorted(checks.path(name, item) for item in itertools.islice(value, _MOST_FILES + 1))
        _check_count(name, len(value))
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError(f"{name} is empty; give at least one path or pattern")
    options = urls.storage_options(storage_options)
    return [checked_path(name, item, options) for item in items]


def _check_count(name: str, count: int) -> None:
    if count > _MOST_FILES:
        raise ValueError(f"{name} must name at most {_MOST_FILES:,} files")


def _numbered(name: str, path: str) -> list[str]:
    """The paths that `shard-{000..127}.tar` stands for."""
    parts = _NUMBERED.split(address_of(path))
    if len(parts) == 1 or os.path.lexists(path):
        return [path]
    ends = list(zip(parts[1::3], parts[2::3], strict=True))
    _check_count(name, math.prod(abs(int(last) - int(first)) + 1 for first, last in ends))
    found = parts[:1]
    for (first, last), text in zip(ends, parts[3::3], strict=True):
        width = max(len(first), len(last)) * any(n[0] == "0" and n != "0" for n in (first, last))
        step = 1 if int(first) <= int(last) else -1
        numbers = range(int(first), int(last) + step, step)
        found = [f"{start}{number:0{width}}{text}" for start in found for number in numbers]
    return [Url(address, path.options) for address in found] if isinstance(path, Url) else found


def _is_pattern(path: str) -> bool:
    if not is_remote(path):
        return bool(re.search(r"[*?[]", path)) and not os.path.exists(path)
    # Not in a password, a host, a query or a version; and in HTTP, only the star is special.
    names = re.sub(r"://[^/]*[@\]]|\?versionId=.*", "", address_of(path))
    names = re.sub(r"(?i)https?:([^?]*).*", lambda found: "*" * ("*" in found[1]), names)
    if address_of(path).lower().startswith(("http://", "https://")):
        return "*" in re.sub(r"://[^/]*", "", address_of(path)).partition("?")[0]
    return "*" in names or (bool(re.search(r"[?[]", names)) and not _exists(as_url(path)))


def _exists(url: Url) -> bool:
    from headrace._core.storage import remote, transfers

    try:
        for version in remote.versions([url]):
            transfers.wait(version)
    except (FileNotFoundError, IsADirectoryError, transfers.Refused):
        return False
    return True


def _remote_matches(pattern: Url) -> list[str]:
    from fsspec import AbstractFileSystem

    from headrace._core.storage import stores, transfers

    def listing() -> tuple[Any, str, dict[str, Any]]:
        system, inner = stores.file_system(pattern)
        # Where fsspec walks through folders, it leaves out those that it fails to list.
        walks = "http" in system.protocol or type(system).find is AbstractFileSystem.find
        is_store = system.async_impl and "http" not in system.protocol
        settings = {"on_error": "raise"} if walks and not is_store else {}
        with stores.lock_of(system):
            system.invalidate_cache()
            return system, inner, system.glob(inner, detail=True, **settings)

    try:
        system, inner, found = transfers.retried(pattern, listing)
    except FileNotFoundError:
        return []
    # A match has neither the host nor the chain, so it takes the place of the pattern's end.
    fixed = len(re.split(r"[*?[]", inner.lstrip("/"))[0])
    before, _, after = pattern.address.rpartition(inner.lstrip("/")[fixed:])
    is_whole = "::" not in pattern.address and not system._get_kwargs_from_urls(pattern.address)
    matches: list[str] = []
    for match, info in found.items():
        address = before + match.lstrip("/")[fixed:] + after
        url = Url(system.unstrip_protocol(match) if is_whole else address, pattern.options)
        if info.get("type") == "file":
            url.listed_size = stores.version_in(info).size
        matches.append(url)
    return matches


def _matches(name: str, pattern: str) -> list[str]:
    if is_remote(pattern):
        found = _remote_matches(as_url(pattern))
    else:
        found = glob.glob(pattern, recursive=True)
    if not (found := _without_indexes(found)):
        hint = "; if [ or ? is part of a name, write [[] or [?]" * bool(re.search("[?[]", pattern))
        raise FileNotFoundError(errno.ENOENT, f"{name} matches no file{hint}", str(pattern))
    return sorted(found, key=address_of)


def _without_indexes(paths: list[str]) -> list[str]:
    """Unlike a shell's, fsspec's and pathlib's globs match names that begin with a dot."""
    return [path for path in paths if INDEX_FOLDER not in path]


def expand_patterns(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """The paths in the order given, with each pattern replaced by its sorted matches."""
    given = path_list(name, value, storage_options)
    paths = [path for item in _without_indexes(given) or given for path in _numbered(name, item)]
    return [m for path in paths for m in (_matches(name, path) if _is_pattern(path) else [path])]


def matching_files(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """The sorted files that match any of the paths or patterns, each of which must match."""
    paths = sorted(set(expand_patterns(name, value, storage_options)), key=address_of)
    for path in paths:
        if not is_remote(path) and not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, f"{name} matches no file", path)
    return paths
