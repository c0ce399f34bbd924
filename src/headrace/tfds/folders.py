"""The few things that are asked of a prepared folder, which may be local or remote."""

import os
from pathlib import Path
from typing import Any

from headrace._core.data.errors import DataError
from headrace._core.storage import urls
from headrace._core.storage.paths import expand_patterns, file_sizes
from headrace._core.storage.whole_files import read_whole


def checked_folder(name: str, value: Any, storage_options: Any) -> str:
    folder = urls.checked_path(name, value, urls.storage_options(storage_options))
    return urls.without_file_scheme(folder)


def child(folder: str, name: str) -> str:
    if urls.is_remote(folder):
        return urls.with_suffix(folder, f"/{name}", in_place_of="/")
    return os.path.join(folder, name)


def matching(folder: str, pattern: str) -> list[str]:
    """The paths that match, from `folder` on and with slashes."""
    if not urls.is_remote(folder):
        return [path.relative_to(folder).as_posix() for path in Path(folder).glob(pattern)]
    try:
        found = expand_patterns("data_dir", child(folder, pattern))
    except FileNotFoundError:
        return []
    return ["/".join(url.partition("?")[0].split("/")[-1 - pattern.count("/") :]) for url in found]


def missing(paths: list[str]) -> str | None:
    """The first that is no file."""
    sizes = zip(paths, file_sizes(paths), strict=True)
    return next((path for path, size in sizes if isinstance(size, OSError)), None)


def read_text(file: str) -> str:
    try:
        return read_whole(file).decode("utf-8-sig")
    except NotADirectoryError as error:
        raise FileNotFoundError(*error.args, file) from None
    except UnicodeDecodeError:
        raise DataError(f"{file} is not UTF-8, as TFDS writes it; save it as UTF-8") from None
