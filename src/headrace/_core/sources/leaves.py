"""What a source accepts besides arrays: paths and pandas objects."""

import itertools
import numbers
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace._core.data.arrays import is_pandas, is_scipy_sparse
from headrace._core.data.checks import brief
from headrace._core.data.elements import Array
from headrace._core.data.ragged import Ragged

_MOST_PATHS = 10_000_000


def with_paths_as_text(value: Any, name: str) -> Any:
    """A list of paths keeps its order. Those of `Path.glob()` are sorted: disks differ in order."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Iterator):
        return sorted(_paths_from(value, name))
    if isinstance(value, list) and value and isinstance(value[0], str | os.PathLike):
        kinds = set(map(type, value))
        if any(issubclass(kind, os.PathLike) for kind in kinds):
            return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    return value


def _paths_from(items: Iterator[Any], name: str) -> list[Any]:
    paths = []
    for item in itertools.islice(items, _MOST_PATHS + 1):
        if not isinstance(item, os.PathLike):
            raise TypeError(
                f"{name} is an iterator, {brief(items)}; make a list of it, or use from_generator"
            )
        paths.append(os.fspath(item))
    if not 0 < len(paths) <= _MOST_PATHS:
        raise ValueError(
            f"{name} must give from 1 to {_MOST_PATHS:,} paths, but {brief(items)} gave "
            f"{'more' if paths else 'none'}; check the folder and the pattern"
        )
    return paths


def refuse_records(value: Any, name: str) -> None:
    """For a value that could not become an array, if that is because its rows are records."""
    rows = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(rows, list) or not rows:
        return
    cells = rows[0] if isinstance(rows[0], list | tuple) else rows
    has_text = any(isinstance(cell, str | bytes) for cell in cells)
    if isinstance(rows[0], Mapping):
        problem = "is a list of dicts; pass a dict of columns"
    elif is_scipy_sparse(rows[0]):
        problem = "is a list of sparse rows; join them with scipy.sparse.vstack"
    elif has_text and any(isinstance(cell, numbers.Number) and cell == cell for cell in cells):
        problem = "has numbers beside text; pass a dict of columns, each of one type"
    else:
        return
    kind = ValueError if has_text else TypeError
    raise kind(f"{name} {problem}, or use from_indexable, which takes any rows") from None


def joined_cells(cells: Array, name: str) -> Array | Ragged:
    """A table's column of lists or arrays as one array, which is ragged if their lengths differ.

    A column that holds anything else, such as missing cells or lists of dicts, stays as it is.
    """
    if cells.ndim != 1 or not len(cells) or not isinstance(cells[0], list | np.ndarray):
        return cells
    arrays = [cell for cell in cells if isinstance(cell, np.ndarray)]
    if len({cell.shape[1:] for cell in arrays if cell.size}) > 1:  # Such as photos.
        return cells
    try:
        rows = Ragged._from_rows(cells.tolist(), None, name)
    except (TypeError, ValueError):
        return cells
    lengths = rows.row_lengths()
    if rows.ragged_rank > 1 or (lengths != lengths[0]).any():
        return rows
    dense: Array = rows.values.reshape(len(rows), lengths[0], *rows.values.shape[1:])
    return dense


class ByPosition:
    """The rows of a pandas object, whose own `[]` goes by label, or by column."""

    def __init__(self, source: Any) -> None:
        self._length = len(source)
        self._is_table = is_pandas(source, "DataFrame")
        # Column by column, since a row of a frame would turn its integers into floats.
        named = columns_of(source, "source") if self._is_table else {None: source}
        self._columns = {name: column.array for name, column in named.items()}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        row = {name: column[position] for name, column in self._columns.items()}
        return row if self._is_table else row[None]


def columns_of(frame: Any, name: str) -> dict[Any, Any]:
    names = list(frame.columns)
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has columns of the same name among {names}; rename them")
    return {column: frame[column] for column in names}
