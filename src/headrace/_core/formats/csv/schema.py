"""Which columns are read, and as what."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.arrays import first_item
from headrace._core.data.elements import Array, from_python, object_array
from headrace._core.data.spec import DType, as_dtype, dtype_name, spec_of_leaf


@dataclass(frozen=True)
class ColumnType:
    dtype: DType
    default: Any = None  # None makes a missing value an error.
    inferred: bool = False
    rounds: bool = False  # Float32 was asked for by name, so it may change a number's whole part.
    widened: bool = False  # Declared with a Python float, and float64 since its numbers are large.

    @property
    def may_widen(self) -> bool:
        return self.dtype == np.float32 and not self.rounds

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
        if self.widened:  # As declared, since the rest follows from the files.
            return str(ColumnType(np.dtype(np.float32), self.default))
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
        given = value is not float
    else:
        given = isinstance(value, np.ndarray | np.generic)
        array = np.asarray(value) if given else from_python(value, name)
        if array.size > 1:
            raise ValueError(f"{name} must be one default or a dtype, got {checks.brief(value)}")
        default = array.astype(object).flat[0] if array.size else None
        found = ColumnType(spec_of_leaf(array).dtype, default)
        if not given and array.size and array.dtype.kind == "f":
            exact = np.asarray(value)  # NumPy's own numbers in a list keep their dtype.
            given = isinstance(first_item(value)[0], np.ndarray | np.generic)
            found = replace(found, default=exact.item())
            if not given and array.dtype == np.float64 and abs(exact.item()) < 2**64:
                found = replace(found, widened=True)
    if found.kind not in "iufbUS" or found.dtype == np.float16:
        raise TypeError(
            f"{name} must be an integer, float32, float64, bool, str or bytes; got "
            f"{checks.brief(value)}"
        )
    if not isinstance(found.dtype, type) and not found.dtype.isnative:
        found = ColumnType(found.dtype.newbyteorder("="), found.default)
    return replace(found, rounds=given and found.dtype == np.float32)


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
