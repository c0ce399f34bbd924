"""From what users write to the files that they mean: lists, globs and braces."""

import errno
import glob
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

import bracex
import numpy as np

from headrace._core.data import checks
from headrace._core.storage import urls
from headrace._core.storage.urls import Url, address_of, as_url, checked_path, is_remote

INDEX_FOLDER = ".headrace-index"
_MOST_FILES = 10**7
# Our indexes, and the files in which macOS keeps another's attributes.
_CLUTTER = re.compile(rf"{re.escape(INDEX_FOLDER)}|(?:^|[/\\])\._[^/\\]*(?:$|::)")


def path_list(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """One path or several, as strings."""
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist()
    if isinstance(value, Iterator):  # Path.glob() has the disk's order, which differs by machine.
        value = sorted(checks.path(name, item) for item in itertools.islice(value, _MOST_FILES + 1))
        if len(value) > _MOST_FILES:
            raise _too_many(name)
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError(f"{name} is empty; give at least one path or pattern")
    options = urls.storage_options(storage_options)
    return [checked_path(name, item, options) for item in items]


def _too_many(name: str) -> ValueError:
    return ValueError(f"{name} must name at most {_MOST_FILES:,} files")


def _escaped(text: str, special: str) -> str:
    return re.sub(f"[{re.escape(special)}]", r"\\\g<0>", text)


def _without_braces(name: str, path: str) -> list[str]:
    """The paths that `{train,test}-{000..127}.tar` stands for."""
    if "{" not in (text := address_of(path)) or os.path.lexists(path):
        return [path]
    pattern = _escaped(text, "\\$")  # Both are plain characters in a path.
    if isinstance(path, Url):
        for link in path.links:  # A password or a query, which may be JSON, has no lists.
            for part in filter(None, (_escaped(p, "\\$") for p in (link.login, link.query))):
                pattern = pattern.replace(part, _escaped(part, ","))
    try:
        found = bracex.expand(pattern, limit=_MOST_FILES)
    except bracex.ExpansionLimitException:
        raise _too_many(name) from None
    if found == [text] or ("," in text and _is_meant_literally(path)):
        return [path]
    return [Url(address, path.options) for address in found] if isinstance(path, Url) else found


def _is_meant_literally(path: str) -> bool:
    if not isinstance(path, Url):
        return any(glob.iglob(path, recursive=True))
    return not path.links[-1].is_http and "*" not in path and _exists(path)


def _is_pattern(path: str) -> bool:
    if not is_remote(path):
        return bool(re.search(r"[*?[]", path)) and not os.path.exists(path)
    names = ""
    for link in as_url(path).links:
        if link.is_http:  # Only the star is special there.
            names += "*" * ("*" in link.path)
        else:  # What stands for the host in an archive is the start of a name.
            names += link.host * (":" not in link.host) + link.path
            names += link.query * (not link.names_a_version)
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
    is_whole = len(pattern.links) == 1 and not system._get_kwargs_from_urls(pattern.address)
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
    if not (found := _without_clutter(found)):
        hint = "; if [ or ? is part of a name, write [[] or [?]" * bool(re.search("[?[]", pattern))
        raise FileNotFoundError(errno.ENOENT, f"{name} matches no file{hint}", str(pattern))
    return sorted(found, key=address_of)


def _without_clutter(paths: list[str]) -> list[str]:
    """Unlike a shell's, fsspec's and pathlib's globs match names that begin with a dot."""
    return [path for path in paths if not _CLUTTER.search(path)]


def expand_patterns(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """The paths in the order given, with each pattern replaced by its sorted matches."""
    given = path_list(name, value, storage_options)
    paths = [p for item in _without_clutter(given) or given for p in _without_braces(name, item)]
    return [m for path in paths for m in (_matches(name, path) if _is_pattern(path) else [path])]


def matching_files(name: str, value: Any, storage_options: Any = None) -> list[str]:
    """The sorted files that match any of the paths or patterns, each of which must match."""
    paths = sorted(set(expand_patterns(name, value, storage_options)), key=address_of)
    for path in paths:
        if not is_remote(path) and not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, f"{name} matches no file", path)
    return paths
