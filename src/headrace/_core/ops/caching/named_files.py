"""The files that the strings of a pipeline name, and which version of each is there."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from headrace._core.storage.patterns import expand_patterns
from headrace._core.storage.urls import (
    StorageOptions,
    Url,
    address_of,
    is_remote,
    without_file_scheme,
)

_LONGEST_PATH = 1024
_LIKE_A_PATH = re.compile(r"[/\\]|\.\w{1,12}$")
_SIGNATURES = {"sig", "signature", "x-amz-signature", "x-goog-signature"}
_SIGNING = re.compile(
    r"x-amz-.*|x-goog-.*|sig|signature|expires|policy|key-pair-id|(awsaccesskey|googleaccess)id"
    r"|s[eptvr]|spr|sk[a-z]+"
)


def unsigned(text: str) -> str:
    """A URL that is signed anew still names the same file. The rest of its query counts."""
    text = address_of(text)
    if "?" not in text or "://" not in text[:32]:
        return str(text)
    try:
        query = parse_qsl(urlsplit(text).query, keep_blank_values=True)
    except ValueError:
        return text
    if _SIGNATURES.isdisjoint(key.lower() for key, _ in query):
        return text
    kept = [pair for pair in query if not _SIGNING.fullmatch(pair[0].lower())]
    return f"{text.partition('?')[0]}?{kept}"


def local_version(path: str) -> tuple[str, int, int] | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(found.st_mode)
    return (os.path.abspath(path), found.st_size, found.st_mtime_ns) if is_file else None


def as_texts(names: Iterable[bytes]) -> list[str]:
    """Those that may be paths. TensorFlow's strings are bytes."""
    return [os.fsdecode(name) for name in names if len(name) <= _LONGEST_PATH]


def expanded(texts: Iterable[str]) -> Iterator[str]:
    """The local files that a reader would find in these folders, or by these patterns."""
    for text in texts:
        if len(text) > _LONGEST_PATH or is_remote(path := without_file_scheme(text)):
            continue
        with contextlib.suppress(OSError, ValueError):
            for match in expand_patterns("it", path):
                yield from [match] * (match != path)
                for folder, _, names in sorted(os.walk(match)):
                    yield from (os.path.join(folder, name) for name in sorted(names))


def versions(texts: Iterable[str], reading: StorageOptions | None) -> Iterator[Any]:
    """With `reading`, a reader opens these. Otherwise they are any text, and no server is asked."""
    urls = []
    for text in texts:
        if reading is None and (len(text) > _LONGEST_PATH or not _LIKE_A_PATH.search(text)):
            continue
        if not is_remote(path := without_file_scheme(text)):
            if version := local_version(path):
                yield version
        elif reading is not None:
            urls.append(path if isinstance(path, Url) else Url(path, reading))
    if urls:
        from headrace._core.storage import remote, transfers

        for asked in remote.versions(urls):
            try:
                yield tuple(transfers.wait(asked))
            except (FileNotFoundError, IsADirectoryError):
                yield None
