"""Which columns of an Arrow table or a Parquet file are read, and as what."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace._core.data import checks, nest
from headrace._core.data.block import Block
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.data.python_rows import PythonRows
from headrace._core.data.spec import dtype_name
from headrace._core.sources.arrow_columns import NO_DEFAULT, Leaf, leaves_of
from headrace._core.sources.arrow_types import python_spec_of


@dataclass(frozen=True)
class ColumnChoice:
    """The user's `columns`, `column_defaults` and `as_python`."""

    names: list[str] | None
    defaults: dict[str, Any]
    as_python: bool = False

    @staticmethod
    def checked(columns: Any, defaults: Any, as_python: Any = False) -> "ColumnChoice":
        names = None
        if columns is not None:
            names = [checks.text("each of columns", n) for n in checks.sequence("columns", columns)]
            if not 0 < len(set(names)) == len(names):
                raise ValueError(f"columns must be distinct names, got {checks.brief(names)}")
        if not isinstance(defaults, Mapping | None):
            raise TypeError(f"column_defaults must be a dict by name, got {checks.brief(defaults)}")
        if (as_python := checks.flag("as_python", as_python)) and defaults:
            raise ValueError(
                "column_defaults does not go with as_python=True, which gives nulls as None; fill "
                "them with map"
            )
        return ColumnChoice(names, dict(defaults or {}), as_python)

    def converter(
        self, schema: Any, where: str, floats: Mapping[str, Any] | None = None
    ) -> "Converter":
        """`floats` has a dtype with a NaN, or None, for each column that is known to have nulls."""
        if self.as_python:
            return PythonConverter(schema, self, where)
        return Converter(schema, self, where, floats or {})

    def present(self, available: Sequence[str], where: str) -> list[str]:
        """The chosen columns that are there."""
        if not available:
            raise DataError(f"{where} has no columns")
        counts = Counter(available)
        names = [name for name in self.names or available if counts[name]]
        for name in names:
            if counts[name] > 1:
                raise DataError(
                    f"{where} has more than one column called {name!r}; rename them, or leave "
                    "them out with columns="
                )
        return names

    def among(
        self, available: Sequence[str], where: str, readable: Collection[str] | None = None
    ) -> list[str]:
        """The chosen columns, all of which must be there, and `readable` if that is given."""
        names = self.present(available, where)
        found = set(names if readable is None else readable)
        for name in self.names or ():
            if name not in found:
                raise checks.unknown_column("columns", name, available)
        for name in self.defaults.keys() - found:
            raise checks.unknown_column("column_defaults", name, names)
        return names

    def leaves(self, name: str, kind: Any) -> Any:
        return leaves_of(kind, (name,), self.defaults.get(name, NO_DEFAULT))

    def __str__(self) -> str:
        """What was given. Fingerprints contain this text."""
        parts = [f"columns={self.names}"] if self.names else []
        if self.defaults:
            parts.append(f"column_defaults={_in_words(self.defaults)}")
        if self.as_python:
            parts.append("as_python=True")
        return ", ".join(parts)


def _in_words(default: Any) -> str:
    if isinstance(default, Mapping):
        return "{" + ", ".join(sorted(f"{k!r}: {_in_words(v)}" for k, v in default.items())) + "}"
    if isinstance(default, type | np.dtype):
        return dtype_name(default)
    return f"{default.dtype}({default})" if isinstance(default, np.generic) else repr(default)


class Converter:
    """Turns record batches of one schema into blocks."""

    def __init__(
        self, schema: Any, choice: ColumnChoice, where: str, floats: Mapping[str, Any]
    ) -> None:
        self.names = choice.among(schema.names, where)
        self.columns = {name: choice.leaves(name, schema.field(name).type) for name in self.names}
        self._as_stored = dict(self.columns)
        for name, dtype in floats.items():
            if dtype is not None and name not in choice.defaults:
                self.columns[name] = replace(self.columns[name], dtype=dtype)
        self.leaves: list[Leaf]
        self.leaves, self.structure = nest.flatten(self.columns)

    def row_bytes(self, measure: Callable[[], int]) -> int:
        """About how large a converted row is. `measure` gives its size in Arrow, at some cost."""
        varies = any(leaf.shape or isinstance(leaf.dtype, type) for leaf in self.leaves)
        return max(8 * len(self.leaves), measure() if varies else 0)

    def spec(self) -> Any:
        return self.structure.unflatten([leaf.spec() for leaf in self.leaves])

    def stored_spec(self) -> Any:
        """`spec`, were no column made a float for its nulls. Fingerprints contain it."""
        return nest.map_leaves(Leaf.spec, self._as_stored)

    def may_fail(self, table: Any) -> bool:
        return any(leaf.may_fail(table.column(leaf.path[0])) for leaf in self.leaves)

    def block(
        self, batch: Any, place: Callable[[int], str], ready: Mapping[int, Array] | None = None
    ) -> Block:
        """`place` says where a row comes from. `ready` has leaves, by number, that need no work."""
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = []
        errors: dict[int, Exception] = {}
        for number, leaf in enumerate(self.leaves):
            if ready and number in ready:
                columns.append(ready[number])
                continue
            try:
                values, found = leaf.convert(arrays[leaf.path[0]])
            except UnicodeDecodeError as error:
                raise DataError(
                    f"column {leaf.name} holds {checks.brief(error.object)}, which is not valid "
                    "UTF-8; cast the column to binary"
                ) from None
            columns.append(values if type(values) is np.ndarray else values._as_column())
            for rows, problem in (found.refused, _null_problem), (found.rounded, _rounding_problem):
                for row in () if rows is None else np.flatnonzero(rows).tolist():
                    errors[row] = errors.get(row) or DataError(
                        f"{place(row)}, column {leaf.name}: {problem(leaf)}"
                    )
        return Block(self.structure, columns, len(columns[0]), errors)


def _null_problem(leaf: Leaf) -> str:
    example: Any = leaf.dtype() if isinstance(leaf.dtype, type) else -1
    example = False if leaf.dtype == np.bool_ else example
    for key in reversed(leaf.path):
        example = {key: example}
    return (
        "a value is null or absent, and the column has no default; give it one, as in "
        f"column_defaults={example}"
    )


def _rounding_problem(leaf: Leaf) -> str:
    wider = "" if leaf.dtype == np.float64 else ", or use np.float64"
    return (
        f"{leaf.dtype} cannot hold the whole part of a value; in column_defaults, give integers an "
        f"integer such as -1, and decimals str{wider}"
    )


class PythonConverter(Converter):
    """Gives rows as `to_pylist` does. It has no leaves, since nothing becomes an array."""

    def __init__(self, schema: Any, choice: ColumnChoice, where: str) -> None:
        self.names = choice.among(schema.names, where)
        self._spec = {name: python_spec_of(schema.field(name).type) for name in self.names}
        self.leaves = []

    def may_fail(self, table: Any) -> bool:
        return True

    def stored_spec(self) -> Any:
        return self.spec()

    def row_bytes(self, measure: Callable[[], int]) -> int:
        return 64 * len(self.names) + 8 * measure()  # A number of 4 bytes takes 36 in a list.

    def spec(self) -> Any:
        return nest.map_leaves(lambda spec: spec, self._spec)

    def block(
        self, batch: Any, place: Callable[[int], str], ready: Mapping[int, Array] | None = None
    ) -> Block:
        errors: dict[int, Exception] = {}
        columns = [_python_values(batch.column(name), name, place, errors) for name in self.names]
        rows = [dict(zip(self.names, row, strict=True)) for row in zip(*columns, strict=True)]
        return Block(nest.leaf(), [PythonRows(rows)], len(rows), errors)


def _python_values(
    array: Any, name: str, place: Callable[[int], str], errors: dict[int, Exception]
) -> list[Any]:
    """A value that Python cannot hold, such as the year 10000, adds its row to `errors`."""
    with contextlib.suppress(ValueError, OverflowError):
        return list(array.to_pylist())
    values: list[Any] = [None] * len(array)
    for row, value in enumerate(array):
        try:
            values[row] = value.as_py()
        except (ValueError, OverflowError) as error:
            errors[row] = errors.get(row) or DataError(
                f"{place(row)}, column {name!r}: Python cannot hold the value ({error}); cast the "
                "column, or leave it out with columns="
            )
    return values
