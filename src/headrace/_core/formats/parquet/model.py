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
from headrace._core.data.errors import DataError, TransferError
from headrace._core.data.spec import describe
from headrace._core.formats.indexing import for_each_file
from headrace._core.formats.parquet.file import ParquetFile
from headrace._core.formats.parquet.filters import Condition, Filters
from headrace._core.formats.parquet.lake import Lake, one_value, repeated, type_of
from headrace._core.formats.parquet.statistics import nulls_and_extents
from headrace._core.formats.protocol import FirstPaths
from headrace._core.sources.arrow_columns import Leaf, UnsupportedColumn, as_indices
from headrace._core.sources.arrow_schema import ColumnChoice, Converter
from headrace._core.sources.arrow_types import (
    float_for_nulls,
    has_untyped_nulls,
    lacks_nan,
    with_nulls_typed,
)
from headrace._core.storage.files import Version

_MOST_FILES = 256  # Looked at for what the first leaves open.
_FILES_AT_ONCE = 16
_TIME_ROWS = 1 << 20  # Looked at for INT96 times that need microseconds.
_UNNAMED_INDEX = "__index_level_"
_MOST_PATHS = 10_000  # Of a dataset of paths, looked at for the types of folders' values.
_REMEDY = "name the columns that the files share in columns="


@dataclass
class _Columns:
    """What some files show of the chosen columns."""

    path: str  # Of the first.
    types: dict[str, Any]
    all_types: dict[str, Any]  # Also of those that only filters may read.
    partial: set[str]  # Those that the first file lacks.
    with_nulls: set[str]
    extents: dict[str, int]  # The largest size that an integer column is known to reach.
    blank: set[str]  # Float64 with no value at all, which any other type may replace.
    indexes: set[str]  # Those that pandas made of a frame's unnamed index.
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
        self.with_nulls |= other.with_nulls | (self.types.keys() - other.all_types.keys())
        for name, kind in other.types.items():
            if name not in self.types and name not in other.indexes:
                self.types[name] = kind
                self.blank |= other.blank & {name}
                self.partial.add(name)
                self.with_nulls |= {name} - self.all_types.keys()
        for name, kind in other.all_types.items():
            self.all_types[name] = with_nulls_typed(self.all_types.get(name, kind), kind)
        for name, extent in other.extents.items():
            self.extents[name] = max(extent, self.extents.get(name, 0))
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
    """The first readable file and the last set the columns. Others settle what those leave open."""

    def __init__(
        self,
        choice: ColumnChoice,
        first_paths: FirstPaths,
        lake: Lake | None = None,
        filters: Filters | None = None,
    ) -> None:
        self.choice, self.filters, self.has_warned_of_waste = choice, filters, False
        self._first_paths, self._lake = first_paths, lake
        self._found: tuple[_Columns, Converter] | None = None
        self._keys: dict[str, Any] = {}  # The columns that folders stand for, with their types.
        self._condition: Condition | None = None

    def files_to_read(self, paths: list[str]) -> list[str]:
        """Without those that the filters rule out by their folders. One is always left."""
        self._settled()
        if not (self._condition and self._keys):
            return paths
        kept = self._condition.files([self._constants(path) for path in paths])
        return [paths[number] for number in kept] or paths[:1]

    def _constants(self, path: str) -> dict[str, Any]:
        found = self._lake.values_of(path) if self._lake else {}
        keys = self._keys.items()
        return {
            name: one_value(path, name, found[name], kind) for name, kind in keys if name in found
        }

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

    def _settled(self) -> tuple[_Columns, Converter]:
        import pyarrow as pa

        if not self._found:
            keys = self._folder_values()
            columns = self._survey(set(keys))
            for name in columns.far & columns.types.keys():
                columns.types[name] = columns.all_types[name] = columns.int96[name]
            self._add_keys(columns, keys)
            self.choice.among(list(columns.all_types | columns.types), columns.path, columns.types)
            floats = {
                name: float_for_nulls(columns.types[name], columns.extents.get(name, 0))
                for name in columns.with_nulls & columns.types.keys()
            }
            if self.filters:
                self._condition = Condition(self.filters, columns.all_types)
            schema = pa.schema(columns.types.items())
            self._found = columns, self.choice.converter(schema, columns.path, floats)
        return self._found

    def _folder_values(self) -> dict[str, set[str | None]]:
        """Each key's values. None is among them if some file has no value."""
        if not (lake := self._lake):
            return {}
        paths = iter(lake.files or itertools.islice(self._first_paths(), _MOST_PATHS))
        found = list(map(lake.values_of, itertools.islice(paths, 1)))
        if lake.files or any(found):  # A dataset of paths may be slow to go through.
            found += map(lake.values_of, paths)
        names = dict.fromkeys(itertools.chain(*found))
        return {name: {values.get(name) for values in found} for name in names}

    def _add_keys(self, columns: _Columns, keys: dict[str, set[str | None]]) -> None:
        import pyarrow as pa

        for name, values in keys.items():
            default = self.choice.defaults.get(name)
            kind = pa.string() if default is str or isinstance(default, str) else type_of(values)
            kind = self._keys[name] = columns.all_types.setdefault(name, kind)
            if name not in columns.types and name in (self.choice.names or [name]):
                columns.types[name] = kind
                columns.with_nulls |= {name} if None in values else set()

    def _survey(self, keys: set[str]) -> _Columns:
        paths: Iterator[str] = iter(self._first_paths())
        start = list(itertools.islice(paths, 2))
        paths = itertools.chain(start, paths)
        columns = self._first_readable(paths, is_alone=len(start) == 1)
        named = {*(self.choice.names or ()), *self.choice.defaults} - keys

        def is_open() -> bool:
            return columns.is_open or not named <= columns.all_types.keys()

        def untyped() -> set[str]:
            return columns.blank | {n for n, kind in columns.types.items() if str(kind) == "null"}

        others = itertools.islice(paths, _MOST_FILES - 1)
        while is_open() and (some := list(itertools.islice(others, _FILES_AT_ONCE))):
            for other in for_each_file(partial(self._examine_if_readable, untyped()), some):
                if other:
                    columns.add(other)
                if not is_open():
                    break
        last = self._lake.files[-1] if self._lake and self._lake.files else columns.path
        if last != columns.path and (other := self._examine_if_readable(untyped(), last)):
            columns.add(other)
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
        import pyarrow as pa

        names = self.choice.present(file.names, file.path)
        types = {name: file.schema.field(name).type for name in names}
        int96 = {name: kind for name, kind in file.int96.items() if name in types}
        far = {name for name in int96 if self._asks_for_microseconds(name)}
        blank: set[str] = set()
        with contextlib.suppress(DataError):  # Reading reports it.
            if unsure := [name for name in int96 if name not in far]:
                far |= file.far_times(unsure, _TIME_ROWS)
            if _pandas_metadata(file) and not self.choice.as_python:
                blank = file.blank_floats(untyped & types.keys())
        integers = {name for name in names if lacks_nan(types[name])} - self.choice.defaults.keys()
        if self.choice.as_python:
            integers.clear()
        with_nulls, extents = nulls_and_extents(file.metadata, integers)
        with_nulls |= blank | {name for name in names if str(types[name]) == "null"}
        ranges = dict.fromkeys(_named_ranges(file), pa.int64())
        return _Columns(
            file.path,
            types,
            ranges | dict(zip(file.names, file.schema.types, strict=True)),
            set(),
            with_nulls,
            extents,
            blank,
            self._optional_indexes(file) & types.keys(),
            int96,
            far,
            file.metadata.num_rows,
        )

    def _asks_for_microseconds(self, name: str) -> bool:
        default = self.choice.defaults.get(name)
        if isinstance(default, np.datetime64):
            return bool(default.dtype == "M8[us]" and np.isnat(default))
        return self.choice.as_python

    def _optional_indexes(self, file: ParquetFile) -> set[str]:
        """A frame's index is stored as a column unless it is a range, so shards may differ."""
        if self.choice.names:
            return set()
        names = {name for name in file.names if name.startswith(_UNNAMED_INDEX)}
        return names - self.choice.defaults.keys()

    def _match(self, file: ParquetFile) -> None:
        columns, converter = self._settled()
        present, ranges = set(file.names), _named_ranges(file)
        constants = {n: v for n, v in self._constants(file.path).items() if n not in present}
        tested = self._condition.types if self._condition else {}
        is_lake = bool(self._keys or (self._lake and self._lake.has_folder))
        for name in dict.fromkeys([*converter.names, *tested]):
            if name in present:
                continue
            if name in constants:
                file.supplied[name] = partial(repeated, constants[name])
            elif name in ranges:
                file.supplied[name] = partial(_counted, *ranges[name])
            elif is_lake or name in columns.partial or name in self.choice.defaults:
                file.supplied[name] = _nulls
            else:
                raise DataError(
                    f"{file.path} lacks the column {name!r} of {columns.path}; give it a value in "
                    f"column_defaults, or {_REMEDY}"
                )
        for name in self.choice.present(file.names, file.path):
            if name in columns.types:
                self._match_type(file, name)
            elif name not in self._optional_indexes(file):
                raise DataError(
                    f"{file.path} has the column {name!r}, unlike {columns.path}; give it a value "
                    f"in column_defaults, or {_REMEDY}"
                )
        if self._condition:
            groups = set(range(file.metadata.num_row_groups))
            if tested.keys() <= constants.keys():
                file.skipped = set() if len(self._condition.rows(constants, 1)) else groups
            elif not self._condition.files([constants]):
                file.skipped = groups
            else:
                file.condition = self._condition
                if file.has_sound_statistics():
                    file.skipped = groups - self._condition.groups(file.metadata, constants)

    def _match_type(self, file: ParquetFile, name: str) -> None:
        columns = self._settled()[0]
        kind = file.schema.field(name).type
        if self.choice.as_python:
            file.in_microseconds.add(name)
        elif kind == columns.types[name] or self._fits(name, kind):
            return
        elif name in file.int96 and self._fits(name, file.int96[name]):
            file.in_microseconds.add(name)
        elif file.blank_floats([name]):
            file.supplied[name] = _nulls
        else:
            own = self.choice.leaves(name, columns.types[name])
            expected = describe(nest.map_leaves(Leaf.spec, own))
            raise DataError(
                f"{file.path} has the column {name!r} as {kind}, but {columns.path} has "
                f"{expected}; write them with one type, or {_REMEDY}"
            )

    def _fits(self, name: str, kind: Any) -> bool:
        columns = self._settled()[0]
        try:
            found = self.choice.leaves(name, with_nulls_typed(kind, columns.types[name]))
            own = self.choice.leaves(name, columns.types[name])
        except (UnsupportedColumn, ValueError):
            return False
        return bool(_outline(found) == _outline(own))


def _pandas_metadata(file: ParquetFile) -> dict[str, Any]:
    try:
        found = json.loads((file.schema.metadata or {}).get(b"pandas", b"{}"))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _named_ranges(file: ParquetFile) -> dict[str, tuple[int, int]]:
    """A pandas index that is a range is stored as its start and step, and any other as a column."""
    stored = _pandas_metadata(file).get("index_columns")
    indexes = [one for one in stored if isinstance(one, dict)] if isinstance(stored, list) else []
    facts: list[Any] = [[index.get(key) for key in ("name", "start", "step")] for index in indexes]
    return {
        name: (start, step)
        for name, start, step in facts
        if isinstance(name, str) and all(type(n) is int and abs(n) < 2**62 for n in (start, step))
    }


def _counted(start: int, step: int, first: int, rows: int) -> Any:
    return as_indices(start + step * np.arange(first, first + rows))


def _nulls(first: int, rows: int) -> Any:
    import pyarrow as pa

    return pa.nulls(rows)


def _outline(column: Any) -> Any:
    if isinstance(column, dict):
        return {name: _outline(child) for name, child in column.items()}
    return column.shape, str(column.dtype)
