"""Which columns are read, and as what."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, from_python, object_array
from headrace._core.data.spec import DType, as_dtype, dtype_name, spec_of_leaf


@dataclass(frozen=True)
class ColumnType:
    dtype: DType
    default: Any = None  # None makes a missing value an error.
    inferred: bool = False

    @property
    def kind(self) -> str:
        """NumPy's letter for the dtype."""
        return "U" if self.dtype is str else np.dtype(self.dtype).kind

    @property
    def fill(self) -> Array:
        if isinstance(self.dtype, type):
            return object_array([self.dtype() if self.default is None else self.default])
        return np.array([0 if self.default is None else self.default], self.dtype)

    def __str__(self) -> str:
        return dtype_name(self.dtype) + ("" if self.default is None else f"={self.fill[0]}")


@dataclass(frozen=True)
class CsvColumn:
    name: str | None
    field: int
    type: ColumnType

    def __str__(self) -> str:
        """For fingerprints. An inferred type is left out: it follows from the files."""
        label = str(self.field) if self.name is None else repr(self.name)
        return label if self.type.inferred else f"{label}: {self.type}"


def declared_type(name: str, value: Any) -> ColumnType:
    """From a dtype (the column is required), a default, or a list or array of at most one."""
    if isinstance(value, type | np.dtype):
        python_types = {int: np.int32, float: np.float32}  # As for Python's numbers.
        found = ColumnType(as_dtype(name, python_types.get(value, value)))  # type: ignore[arg-type]
    else:
        given = isinstance(value, np.ndarray | np.generic)
        array = np.asarray(value) if given else from_python(value, name)
        if array.size > 1:
            raise ValueError(f"{name} must be one default or a dtype, got {checks.brief(value)}")
        default = array.astype(object).flat[0] if array.size else None
        found = ColumnType(spec_of_leaf(array).dtype, default)
    if found.kind not in "iufbUS" or found.dtype == np.float16:
        raise TypeError(
            f"{name} must be an integer, float32, float64, bool, str or bytes; got "
            f"{checks.brief(value)}"
        )
    if not isinstance(found.dtype, type) and not found.dtype.isnative:
        return ColumnType(found.dtype.newbyteorder("="), found.default)
    return found


def field_numbers(name: str, wanted: Any, names: Sequence[str] | None) -> list[int]:
    """The sorted positions of columns given by position or, if they have any, by name."""
    by_name = {column: field for field, column in enumerate(names or ())}
    fields = []
    for item in checks.sequence(name, wanted):
        if names is None or not isinstance(item, str):
            fields.append(checks.integer(name, item, 0, len(names) - 1 if names else 2**31))
        elif item in by_name:
            fields.append(by_name[item])
        else:
            raise checks.unknown_column(name, item, names)
    if len(set(fields)) < len(fields):
        raise ValueError(f"{name} has a column twice: {checks.brief(wanted)}")
    return sorted(fields)


def distinct_names(header: Sequence[str]) -> list[str]:
    """The header itself if no name comes twice; otherwise the names that pandas gives."""
    if len(set(header)) == len(header):
        return list(header)
    names = [name or f"Unnamed: {field}" for field, name in enumerate(header)]
    taken, uses = set(names), Counter[str]()
    for field in sorted(range(len(names)), key=lambda field: not header[field]):
        name = names[field]
        if uses[name]:
            while f"{name}.{uses[name]}" in taken:
                uses[name] += 1
            names[field] = f"{name}.{uses[name]}"
            taken.add(names[field])
        uses[name] += 1
    return names
