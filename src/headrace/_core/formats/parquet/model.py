"""The columns that the Parquet files of a dataset have in common."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from headrace._core.data import nest
from headrace._core.data.errors import DataError, TransferError, warn
from headrace._core.data.spec import describe
from headrace._core.formats.indexing import for_each_file
from headrace._core.formats.parquet.file import ParquetFile
from headrace._core.formats.protocol import FirstPaths
from headrace._core.sources.arrow_columns import (
    Leaf,
    UnsupportedColumn,
    has_untyped_nulls,
    with_nulls_typed,
)
from headrace._core.sources.arrow_schema import ColumnChoice, Converter
from headrace._core.storage.files import Version

_MOST_FILES = 256  # Looked at for what the first leaves open.
_FILES_AT_ONCE = 16
_TIME_ROWS = 1 << 20  # Looked at for INT96 times that need microseconds.
_UNNAMED_INDEX = "__index_level_"
_REMEDY = "the files must have the same columns, or name those that they share in columns="


@dataclass
class _Columns:
    """What some files show of the chosen columns."""

    path: str  # Of the first.
    types: dict[str, Any]
    blank: set[str]  # Float64 with no value at all, which any other type may replace.
    indexes: set[str]  # Those that pandas made of a frame's index.
    int96: dict[str, Any]  # With their types in microseconds.
    far: set[str]  # Those that need microseconds.
    rows: int

    @property
    def is_open(self) -> bool:
        """Whether another file may change something."""
        times_are_open = self.int96.keys() > self.far and self.rows < _TIME_ROWS
        untyped = any(map(has_untyped_nulls, self.types.values()))
        return bool(self.blank or self.indexes or times_are_open or untyped)

    def add(self, other: "_Columns") -> None:
        for name in self.indexes - other.types.keys():
            self.indexes.remove(name)
            self.blank.discard(name)
            del self.types[name]
        for name in self.types.keys() & other.types.keys():
            own, theirs = self.types[name], other.types[name]
            if name in other.blank:
                if str(own) == "null":
                    self.types[name] = theirs
                    self.blank.add(name)
            elif name in self.blank and str(theirs) != "null":
                self.types[name] = theirs
                self.blank.remove(name)
            elif has_untyped_nulls(own):
                self.types[name] = with_nulls_typed(own, theirs)
            if name in other.int96 and self.types[name] == theirs:
                self.int96[name] = other.int96[name]
        self.far |= other.far & self.int96.keys()
        self.rows += other.rows


class Model:
    """The first readable file sets the columns, and later ones settle what it leaves open."""

    def __init__(self, choice: ColumnChoice, first_paths: FirstPaths) -> None:
        self.choice, self._first_paths = choice, first_paths
        self._found: tuple[_Columns, Converter] | None = None
        self._warnings: set[str] = set()

    def converter(self) -> Converter:
        return self._settled()[1]

    def open(self, path: str, version: Version | None = None) -> ParquetFile:
        """Open a file, and check that it has these columns."""
        file = ParquetFile(path, version)
        try:
            self._match(file)
        except BaseException:
            file.close()
            raise
        return file

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)

    def _settled(self) -> tuple[_Columns, Converter]:
        import pyarrow as pa

        if not self._found:
            columns = self._survey()
            for name in columns.far & columns.types.keys():
                columns.types[name] = columns.int96[name]
            schema = pa.schema(columns.types.items())
            self._found = columns, self.choice.converter(schema, columns.path)
        return self._found

    def _survey(self) -> _Columns:
        paths: Iterator[str] = iter(self._first_paths())
        start = list(itertools.islice(paths, 2))
        paths = itertools.chain(start, paths)
        columns = self._first_readable(paths, is_alone=len(start) == 1)
        others = itertools.islice(paths, _MOST_FILES - 1)
        while columns.is_open and (some := list(itertools.islice(others, _FILES_AT_ONCE))):
            untyped = columns.blank | {
                n for n, kind in columns.types.items() if str(kind) == "null"
            }
            for other in for_each_file(partial(self._examine_if_readable, untyped), some):
                if other:
                    columns.add(other)
                if not columns.is_open:
                    break
        return columns

    def _first_readable(self, paths: Iterator[str], is_alone: bool) -> _Columns:
        failure: Exception | None = None
        for path in paths:
            try:
                file = ParquetFile(path)
            except TransferError:
                raise
            except (DataError, OSError) as error:  # Reading reports it where its rows would come.
                failure = failure or error
                continue
            with contextlib.closing(file):
                return self._examine(file, set() if is_alone else set(file.names))
        raise failure or ValueError("filenames is empty; give at least one path or pattern")

    def _examine_if_readable(self, untyped: set[str], path: str) -> _Columns | None:
        try:
            with contextlib.closing(ParquetFile(path)) as file:
                return self._examine(file, untyped)
        except TransferError:
            raise
        except (ValueError, OSError):
            return None

    def _examine(self, file: ParquetFile, untyped: set[str]) -> _Columns:
        """`untyped` has the columns of which it matters whether they are blank."""
        names = self.choice.among(file.names, file.path)
        types = {name: file.schema.field(name).type for name in names}
        int96 = {name: kind for name, kind in file.int96.items() if name in types}
        far = {name for name in int96 if self._asks_for_microseconds(name)}
        blank: set[str] = set()
        with contextlib.suppress(DataError):  # Reading reports it.
            if unsure := [name for name in int96 if name not in far]:
                far |= file.far_times(unsure, _TIME_ROWS)
            if _pandas_metadata(file) and not self.choice.as_python:
                blank = file.blank_floats(untyped & types.keys())
        indexes = self._optional_indexes(file) & types.keys()
        return _Columns(file.path, types, blank, indexes, int96, far, file.metadata.num_rows)

    def _asks_for_microseconds(self, name: str) -> bool:
        default = self.choice.defaults.get(name)
        if isinstance(default, np.datetime64):
            return bool(default.dtype == "M8[us]" and np.isnat(default))
        return self.choice.as_python

    def _optional_indexes(self, file: ParquetFile) -> set[str]:
        """A frame's index is stored as a column unless it is a range, so shards may differ."""
        if self.choice.names:
            return set()
        stored = _pandas_metadata(file).get("index_columns")
        names = {n for n in stored if isinstance(n, str)} if isinstance(stored, list) else set()
        names.update(name for name in file.names if name.startswith(_UNNAMED_INDEX))
        return names - self.choice.defaults.keys()

    def _match(self, file: ParquetFile) -> None:
        columns, converter = self._settled()
        present = set(file.names)
        for name in converter.names:
            if name not in present:
                raise DataError(
                    f"{file.path} lacks the column {name!r} of {columns.path}; {_REMEDY}"
                )
        for name in self.choice.among(file.names, file.path):
            if name in columns.types:
                self._match_type(file, name)
            elif name not in self._optional_indexes(file):
                raise DataError(
                    f"{file.path} has the column {name!r}, unlike {columns.path}; {_REMEDY}"
                )
            elif not name.startswith(_UNNAMED_INDEX):
                self.warn_once(
                    f"only some files store the pandas index {name!r}, so it is left out; write "
                    "them after reset_index() to keep it, or name the other columns in columns="
                )

    def _match_type(self, file: ParquetFile, name: str) -> None:
        columns, converter = self._settled()
        kind = file.schema.field(name).type
        if self.choice.as_python:
            file.in_microseconds.add(name)
        elif kind == columns.types[name] or self._fits(name, kind):
            return
        elif name in file.int96 and self._fits(name, file.int96[name]):
            file.in_microseconds.add(name)
        elif file.blank_floats([name]):
            file.blank.add(name)
        else:
            expected = describe(nest.map_leaves(Leaf.spec, converter.columns[name]))
            raise DataError(
                f"{file.path} has the column {name!r} as {kind}, but {columns.path} has "
                f"{expected}; {_REMEDY}"
            )

    def _fits(self, name: str, kind: Any) -> bool:
        columns, converter = self._settled()
        try:
            found = self.choice.leaves(name, with_nulls_typed(kind, columns.types[name]))
        except (UnsupportedColumn, ValueError):
            return False
        return bool(_outline(found) == _outline(converter.columns[name]))


def _pandas_metadata(file: ParquetFile) -> dict[str, Any]:
    try:
        found = json.loads((file.schema.metadata or {}).get(b"pandas", b"{}"))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _outline(column: Any) -> Any:
    if isinstance(column, dict):
        return {name: _outline(child) for name, child in column.items()}
    return column.shape, str(column.dtype)
