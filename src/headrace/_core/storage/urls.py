"""URLs that carry what it takes to reach them, and never show it."""

import os
import re
from collections.abc import Mapping
from typing import Any, Self

from headrace._core.data import checks

_PASSWORD = re.compile(r"(?<=://)([^/@:]*):[^/]*@")
_HTTP_SECRETS = re.compile(r"(?i)(https?://)(?:[^/\s]*@)?([^\s?'\"]*)(\?[^\s'\"]*)?")
_SECRET_QUERY = re.compile(r"\?(?!versionId=[^&]*$)[^/=]*=.*")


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


def without_secrets(text: str) -> str:
    """A message without the passwords and the queries, which may be signatures, of its URLs."""
    text = _HTTP_SECRETS.sub(lambda url: url[1] + url[2] + "?..." * bool(url[3]), text)
    return _PASSWORD.sub(r"\1:...@", text)


class Url(str):
    """The path of a remote file. Its text is fit for messages; `address` is the whole URL.

    String operations give plain text that may not reach the file. Use `with_suffix` instead.
    """

    address: str
    options: StorageOptions
    listed_size: int | None = None  # If a listing gave it.

    def __new__(cls, address: str, options: StorageOptions) -> Self:
        url = super().__new__(cls, _SECRET_QUERY.sub("?...", without_secrets(address)))
        url.address, url.options = address, options
        return url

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
    url = as_url(path)
    name, mark, query = url.address.partition("?")
    return Url(name.removesuffix(in_place_of) + suffix + mark + query, url.options)
