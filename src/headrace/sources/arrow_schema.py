"""Which columns of an Arrow table or a Parquet file are read, and as what."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.data import checks, nest
from headrace.data.block import Block
from headrace.data.elements import Array
from headrace.data.errors import DataError, warn
from headrace.data.spec import dtype_name
from headrace.sources.arrow_columns import NO_DEFAULT, Leaf, leaves_of


@dataclass(frozen=True)
class ColumnChoice:
    """The user's `columns` and `column_defaults`."""

    names: list[str] | None
    defaults: dict[str, Any]

    @staticmethod
    def checked(columns: Any, defaults: Any) -> "ColumnChoice":
        names = None
        if columns is not None:
            names = [checks.text("each of columns", n) for n in checks.sequence("columns", columns)]
            if not 0 < len(set(names)) == len(names):
                raise ValueError(f"columns must be distinct names, got {checks.brief(names)}")
        if not isinstance(defaults, Mapping | None):
            raise TypeError(f"column_defaults must be a dict by name, got {checks.brief(defaults)}")
        return ColumnChoice(names, dict(defaults or {}))

    def among(self, available: Sequence[str], where: str) -> list[str]:
        counts = Counter(available)
        names = self.names or list(available)
        if not names:
            raise DataError(f"{where} has no columns")
        for name in names:
            if not counts[name]:
                raise checks.unknown_column("columns", name, available)
            if counts[name] > 1:
                raise DataError(
                    f"{where} has more than one column called {name!r}; rename them, or leave "
                    "them out with columns="
                )
        for name in self.defaults.keys() - set(names):
            raise checks.unknown_column("column_defaults", name, names)
        return names

    def leaves(self, name: str, kind: Any) -> Any:
        return leaves_of(kind, (name,), self.defaults.get(name, NO_DEFAULT))

    def __str__(self) -> str:
        """What was given. Fingerprints contain this text."""
        parts = [f"columns={self.names}"] if self.names else []
        if self.defaults:
            parts.append(f"column_defaults={_in_words(self.defaults)}")
        return ", ".join(parts)


def _in_words(default: Any) -> str:
    if isinstance(default, Mapping):
        return "{" + ", ".join(sorted(f"{k!r}: {_in_words(v)}" for k, v in default.items())) + "}"
    if isinstance(default, type | np.dtype):
        return dtype_name(default)
    return f"{default.dtype}({default})" if isinstance(default, np.generic) else repr(default)


class Converter:
    """Turns record batches of one schema into blocks."""

    def __init__(self, schema: Any, choice: ColumnChoice, where: str) -> None:
        self.names = choice.among(schema.names, where)
        self.columns = {name: choice.leaves(name, schema.field(name).type) for name in self.names}
        self.leaves: list[Leaf]
        self.leaves, self.structure = nest.flatten(self.columns)
        self._warned_of: set[str] = set()

    def spec(self) -> Any:
        return self.structure.unflatten([leaf.spec() for leaf in self.leaves])

    def block(
        self, batch: Any, place: Callable[[int], str], ready: Mapping[int, Array] | None = None
    ) -> Block:
        """`place` says where a row comes from. `ready` has leaves, by number, that need no work."""
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns, filled = [], []
        errors: dict[int, Exception] = {}
        for number, leaf in enumerate(self.leaves):
            if ready and number in ready:
                columns.append(ready[number])
                continue
            try:
                values, nulls = leaf.convert(arrays[leaf.path[0]])
            except UnicodeDecodeError as error:
                raise DataError(
                    f"column {leaf.name} holds {checks.brief(error.object)}, which is not valid "
                    "UTF-8; cast the column to binary"
                ) from None
            columns.append(values if type(values) is np.ndarray else values._as_column())
            if nulls.filled and leaf.path[0] not in self._warned_of:
                filled.append(leaf)
            for row in () if nulls.refused is None else np.flatnonzero(nulls.refused).tolist():
                errors[row] = errors.get(row) or DataError(
                    f"{place(row)}, column {leaf.name}: a value is null, and the column has no "
                    "default; give it one in column_defaults"
                )
        if filled:
            self._warn(filled)
        return Block(self.structure, columns, len(columns[0]), errors)

    def _warn(self, leaves: list[Leaf]) -> None:
        self._warned_of.update(leaf.path[0] for leaf in leaves)
        first = leaves[0]
        example = first.fill if isinstance(first.dtype, type) else 0
        for key in reversed(first.path):
            example = {key: example}
        names = list(dict.fromkeys(leaf.path[0] for leaf in leaves))
        warn(
            f"nulls in {checks.brief(names)} are filled with 0, False, '' or an empty list; "
            f"confirm it with column_defaults={example}, or choose another value there, such as "
            "float('nan') for numbers"
        )
