"""Folders of Parquet files: which files hold rows, and the columns that folder names stand for."""

import errno
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np

from headrace._core.data import checks
from headrace._core.data.errors import DataError, TransferError
from headrace._core.sources.arrow_columns import as_indices
from headrace._core.storage import paths
from headrace._core.storage.patterns import expand_patterns, path_list
from headrace._core.storage.urls import address_of, as_url, with_suffix

_NULL = "__HIVE_DEFAULT_PARTITION__"
_SUFFIXES = (".parquet", ".pq", ".parq")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


@dataclass
class Lake:
    """What a reader's arguments name. Nothing is listed for a dataset of paths."""

    files: list[str] = field(default_factory=list)
    depths: dict[str, int] = field(default_factory=dict)  # How many folders above a file count.
    has_folder: bool = False

    @staticmethod
    def listed(filenames: Any, storage_options: Any) -> "Lake":
        lake, items = Lake(), path_list("filenames", filenames, storage_options)
        for item in items:
            matches = expand_patterns("filenames", item)
            if matches != [item]:
                lake._add_matches(item, matches)
            elif lake._is_folder(item):
                lake._add_folder(item, len(_parts(item)), is_alone=len(items) == 1)
            else:
                lake.files.append(item)
        if not lake.files:
            problem = "filenames holds no data file; names that begin with _ or . are passed over"
            raise FileNotFoundError(errno.ENOENT, problem, str(items[0]))
        return lake

    def _is_folder(self, path: str) -> bool:
        if not paths.is_remote(path):
            return os.path.isdir(path)
        if path.endswith("/") or as_url(path).listed_size is not None:
            return path.endswith("/")
        if self.files and not self.has_folder:  # Asking about each would cost a request.
            return False
        try:
            paths.opened(path).close()
        except IsADirectoryError:
            return True
        except FileNotFoundError:  # In an object store, a folder is only a prefix.
            try:
                return bool(_below(path))
            except FileNotFoundError:
                return False
        except TransferError:
            raise
        except (DataError, OSError):  # Reading reports it.
            pass
        return False

    def _add_matches(self, pattern: str, matches: list[str]) -> None:
        written = _parts(pattern)
        fixed = next((n for n, part in enumerate(written) if re.search(r"[*?[{]", part)), 0)
        asks_for_hidden = any(map(_is_hidden, written[fixed:]))
        for path in _leaves(matches):
            *folders, name = _parts(path)[fixed:] or [""]
            is_data = name.lower().endswith(_SUFFIXES)
            if not asks_for_hidden and any(map(_is_hidden, folders + [name] * (not is_data))):
                continue
            if self._is_folder(path):
                self._add_folder(path, fixed, is_alone=False)
            else:
                self._add(path, fixed, is_alone=False)

    def _add_folder(self, folder: str, fixed: int, is_alone: bool) -> None:
        self.has_folder, depth = True, len(_parts(folder))
        for path in _below(folder):
            inside = _parts(path)[depth:]
            if inside and inside[0] in _TABLE_LOGS:
                raise ValueError(
                    f"{folder} is a {_TABLE_LOGS[inside[0]]} table, whose files may include "
                    "deleted rows; read it with its own library, and pass that to from_arrow"
                )
            if inside and not any(map(_is_hidden, inside)):
                self._add(path, fixed, is_alone)

    def _add(self, path: str, fixed: int, is_alone: bool) -> None:
        """As in pyarrow, the name of a folder that is read alone is no column."""
        parts = _parts(path)
        self.files.append(path)
        self.depths[path] = len(parts) - 1 - fixed + (0 if is_alone else _keyed(parts[:fixed]))

    def values_of(self, path: str) -> dict[str, str | None]:
        """What the `key=value` folders above a file say."""
        folders = _parts(path)[:-1]
        depth = self.depths.get(path, _keyed(folders))
        pairs = (name.partition("=") for name in folders[len(folders) - depth :])
        return {
            unquote(k): None if v == _NULL else unquote(v) for k, mark, v in pairs if k and mark
        }


def _parts(path: str) -> list[str]:
    text = path.partition("?")[0] if path.startswith("http") else path
    return [part for part in text.replace(os.sep, "/").split("/") if part]


def _keyed(folders: list[str]) -> int:
    """How many of the last folders are `key=value`."""
    return len(list(itertools.takewhile(lambda name: "=" in name, reversed(folders))))


def _is_hidden(name: str) -> bool:
    """Markers, checksums and unfinished output. A key may begin with an underscore."""
    is_private = name.startswith("_") and "=" not in name
    return is_private or name.startswith(".") or name.endswith("_$folder$")


def _leaves(found: list[str]) -> list[str]:
    """Without the folders whose content is among them too."""
    parts = [tuple(_parts(path)) for path in found]
    parents = {own[:n] for own in parts for n in range(len(own))}
    return [path for path, own in zip(found, parts, strict=True) if own not in parents]


def _below(folder: str) -> list[str]:
    if not paths.is_remote(folder):
        return sorted(_walk(folder, frozenset()))
    pattern = with_suffix(folder, "/**", in_place_of="/")
    found = _leaves(expand_patterns("filenames", pattern))
    sized = [path for path in found if as_url(path).listed_size is not None]  # Not empty folders.
    return sorted((path for path in sized or found if not path.endswith("/")), key=address_of)


def _walk(folder: str, above: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # A link has led back up.
        return
    with os.scandir(folder) as found:
        entries = list(found)
    for entry in entries:
        if entry.is_dir() and not _is_hidden(entry.name):
            yield from _walk(entry.path, above | {real})
        else:
            yield entry.path


def type_of(values: Iterable[str | None]) -> Any:
    """As pyarrow has it: int32 if that holds every value, and otherwise text."""
    import pyarrow as pa

    return pa.int32() if all(v is None or _is_int32(v) for v in values) else pa.string()


def _is_int32(text: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,18}", text)) and -(2**31) <= int(text) < 2**31


def one_value(path: str, name: str, text: str | None, kind: Any) -> Any:
    """A folder's value as an array of one row."""
    import pyarrow as pa

    if text is None:
        return pa.nulls(1, kind)
    data = text.encode(errors="surrogateescape")
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data)]
    try:
        return pa.Array.from_buffers(pa.binary(), 1, buffers).cast(pa.string()).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise DataError(
            f"{path} lies in a folder whose {name!r} is {checks.brief(text)}, which is no {kind} "
            f"as in the first files; pass column_defaults={{{name!r}: str}} to read it as text"
        ) from None


def repeated(value: Any, first: int, rows: int) -> Any:
    import pyarrow as pa

    zeros = as_indices(np.zeros(rows, np.int64))
    if value.type == pa.string() and not value.null_count:  # One str then serves all rows.
        return pa.DictionaryArray.from_arrays(zeros, value)
    return value.take(zeros)
