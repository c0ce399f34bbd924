"""URLs that carry what it takes to reach them, and never show it."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from headrace._core.data import checks

_URL_IN_TEXT = re.compile(r"""(?<![\w+.-])[\w+.-]+://(?:[^\s'"]|'(?=[\w%]))*""")
_NEXT_LINK = re.compile(r"::(?![^[/]*\])")  # Not inside an IPv6 host.


class StorageOptions(dict[str, Any]):
    """The arguments of an fsspec file system. They may hold keys, so the repr shows no value."""

    def __repr__(self) -> str:
        return f"<storage_options: {', '.join(self)}>"


def storage_options(value: Any) -> StorageOptions:
    if value is None:
        return StorageOptions()
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        # The value is not quoted, since it may be a credential.
        raise TypeError(
            f"storage_options must be a dict with names as keys, got {type(value).__name__}"
        )
    return StorageOptions(value)


def is_remote(path: str) -> bool:
    return "://" in path


class Link(NamedTuple):
    """A URL in parts, or one link of a chain such as `zip://a.txt::s3://bucket/b.zip`."""

    scheme: str = ""  # As written. A link that is a local path or a bare protocol has none.
    login: str = ""  # With its "@".
    host: str = ""
    path: str = ""
    query: str = ""  # With its "?".

    @classmethod
    def of(cls, text: str) -> "Link":
        scheme, mark, rest = text.partition("://")
        if not mark:
            return cls(path=text)
        link = cls(scheme)
        try:
            parts = urlsplit(text, allow_fragments=False)
            end, _ = len(parts.netloc), parts.port
        except ValueError:  # No port follows the colon, so a password with a slash may.
            at = rest.find("@") if ":" in rest.partition("/")[0] else -1
            end = len(rest[: at + 1] + rest[at + 1 :].partition("/")[0].partition("?")[0])
        login, mark, host = rest[:end].rpartition("@")
        # Outside HTTP, a question mark is part of a name or a pattern unless `key=` follows it.
        query = re.search(r"\?.*" if link.is_http else r"\?[^/=?]*=.*", rest[end:], re.DOTALL)
        stop = end + query.start() if query else len(rest)
        return cls(scheme, login + mark, host, rest[end:stop], rest[stop:])

    @property
    def protocol(self) -> str:
        return self.scheme.lower()

    @property
    def is_http(self) -> bool:
        return self.protocol in ("http", "https")

    @property
    def names_a_version(self) -> bool:
        key = self.query.partition("=")[0].lower()
        return key in ("?versionid", "?generation") and "&" not in self.query

    def __str__(self) -> str:
        return f"{self.scheme}://" * bool(self.scheme) + "".join(self[1:])

    def shown(self) -> str:
        """Without the password, and without the query, which may be a signature."""
        user, mark, _ = self.login.partition(":")
        login = "" if self.is_http else f"{user}:...@" if mark else self.login
        is_open = not self.query or (self.names_a_version and not self.is_http)
        return str(self._replace(login=login, query=self.query if is_open else "?..."))


def _links(address: str) -> tuple[Link, ...]:
    if "::" not in address or Link.of(address).is_http:  # Nothing can lie beneath HTTP.
        return (Link.of(address),)
    first, *rest = _NEXT_LINK.split(address, maxsplit=1)
    return (Link.of(first), *(_links(rest[0]) if rest else ()))


def _shown(address: str) -> str:
    return "::".join(link.shown() for link in _links(address))


def without_secrets(text: str) -> str:
    """A message without the passwords and the queries, which may be signatures, of its URLs."""
    return _URL_IN_TEXT.sub(lambda url: _shown(url[0]), text)


class Url(str):
    """The path of a remote file. Its text is fit for messages; `address` is the whole URL.

    String operations give plain text that may not reach the file. Use `with_path` instead.
    """

    address: str
    options: StorageOptions
    listed_size: int | None = None  # If a listing gave it.

    def __new__(cls, address: str, options: StorageOptions) -> Self:
        may_hold_secrets = "@" in address or "?" in address
        url = super().__new__(cls, _shown(address) if may_hold_secrets else address)
        url.address, url.options = address, options
        return url

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """The first names the file, and each other one what the link before it lies in."""
        return _links(self.address)

    def with_path(self, change: Callable[[str], str]) -> "Url":
        """Another file that is reached in the same way: `change` gets and gives the path."""
        links = list(self.links)
        at = next(n for n, link in enumerate(links) if link.scheme)
        link = links[at]
        query = "" if link.names_a_version else link.query  # A version is one object's.
        links[at] = link._replace(host="", path=change(link.host + link.path), query=query)
        return Url("::".join(map(str, links)), self.options)

    def __reduce__(self) -> Any:
        return Url, (self.address, self.options)

    def __eq__(self, other: object) -> bool:
        return self.address == (other.address if isinstance(other, Url) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.address)


def as_url(path: str) -> Url:
    return path if isinstance(path, Url) else Url(path, StorageOptions())


def address_of(path: str) -> str:
    """The path as its user wrote it."""
    return path.address if isinstance(path, Url) else path


def checked_path(name: str, value: Any, options: StorageOptions | None = None) -> str:
    """A user's path as the storage layer takes it: a `Url` if it is remote."""
    if isinstance(value, Url):
        return value
    path = checks.path(name, value)
    if is_remote(path):
        return Url(path, options or StorageOptions())
    return os.path.expanduser(path) if path[0] == "~" and not os.path.lexists(path) else path


def without_file_scheme(path: str) -> str:
    """A file:// URL as a local path, which can be locked and replaced atomically."""
    is_file_url = path.startswith("file:///") and os.sep == "/"
    return address_of(path).removeprefix("file://") if is_file_url else path


def check_local(name: str, path: str, kind: str = "path") -> None:
    if is_remote(path):
        raise ValueError(
            f"{name} must be a local {kind}, got {checks.brief(str(as_url(path)))}; write locally "
            "and copy the files there, or mount the storage"
        )


def with_suffix(path: str, suffix: str, *, in_place_of: str = "") -> str:
    """The path of a file beside another, which is reached in the same way."""
    if not is_remote(path):
        return path.removesuffix(in_place_of) + suffix
    return as_url(path).with_path(lambda name: name.removesuffix(in_place_of) + suffix)
