"""`filters`: which files, row groups and rows of Parquet files are read."""

import functools
import hashlib
import operator
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Indices
from headrace._core.formats.parquet.statistics import footer_of
from headrace._core.sources.arrow_columns import as_indices

_ROW = "__headrace_row__"


class Filters:
    """The user's argument. Its text goes into fingerprints."""

    def __init__(self, given: Any) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        try:
            self.expression = pq.filters_to_expression(given)
        except (pa.ArrowException, TypeError, ValueError, LookupError, OverflowError) as error:
            raise ValueError(
                "filters must be a pyarrow expression, a list such as [('day', '>=', 3)], or a "
                f"list of such lists; got {checks.brief(given)} ({checks.brief(str(error))})"
            ) from None
        is_expression = isinstance(given, pc.Expression)
        self._text = " ".join(str(given).split()) if is_expression else _in_words(given)
        if len(self._text) > 200 or "..." in self._text:  # Arrow abridges long sets.
            whole = pickle.dumps(given, 5) if is_expression else self._text.encode()
            self._text = f"{self._text[:60]}... #{hashlib.sha256(whole).hexdigest()[:16]}"

    def __str__(self) -> str:
        return f"filters={self._text}"


def _in_words(value: Any) -> str:
    """The same in every process, whatever the order of a set."""
    if isinstance(value, set | frozenset):
        return f"[{', '.join(sorted(map(_in_words, value)))}]"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_in_words, value))}]"
    if hasattr(value, "tolist") and (plain := value.tolist()) is not value:
        return _in_words(plain)
    return repr(value)


class Condition:
    """Filters over columns of known types. A row is kept if they are true, and not if null."""

    def __init__(self, filters: Filters, types: Mapping[str, Any]) -> None:
        self._expression, text = filters.expression, str(filters.expression)
        self.types = {name: kind for name, kind in types.items() if name in text}
        if problem := self._problem(self.types):
            raise ValueError(
                f"filters do not fit the columns {checks.brief(list(types))} ({problem}); compare "
                "each column with a value of its type"
            )
        for name in list(self.types):  # An expression does not tell which columns it reads.
            others = {other: kind for other, kind in self.types.items() if other != name}
            if not self._problem(others):
                self.types = others

    def _problem(self, types: Mapping[str, Any]) -> str:
        import pyarrow as pa

        try:
            pa.schema([*types.items(), (_ROW, pa.int64())]).empty_table().filter(self._expression)
        except (pa.ArrowException, TypeError) as error:
            return str(error).splitlines()[0].partition(" in ")[0][:200]
        return ""

    def rows(self, columns: Mapping[str, Any], count: int) -> Indices:
        import pyarrow as pa

        typed = {name: columns[name].cast(kind) for name, kind in self.types.items()}
        table = pa.table({**typed, _ROW: as_indices(np.arange(count))})
        return np.sort(table.filter(self._expression)[_ROW].to_numpy())

    def _known(self, constants: Mapping[str, Any]) -> Any:
        import pyarrow.compute as pc

        facts = [
            pc.field(name).is_null() if value.null_count else pc.field(name) == value[0]
            for name, value in constants.items()
            if name in self.types
        ]
        return functools.reduce(operator.and_, facts, pc.scalar(True))

    def files(self, constants: Sequence[Mapping[str, Any]]) -> list[int]:
        """Those that may have a row, given the columns that are constant in each."""
        import pyarrow as pa
        import pyarrow.dataset as ds
        from pyarrow.fs import LocalFileSystem

        unopened = ds.FileSystemDataset.from_paths(
            [f"/{number}" for number in range(len(constants))],
            pa.schema(self.types.items()),
            ds.ParquetFileFormat(),
            LocalFileSystem(),
            list(map(self._known, constants)),
        )
        return sorted(int(file.path[1:]) for file in unopened.get_fragments(self._expression))

    def groups(self, metadata: Any, constants: Mapping[str, Any]) -> set[int]:
        """The row groups that may have a row, by their statistics, which must be sound."""
        import pyarrow as pa
        import pyarrow.dataset as ds

        everything = set(range(metadata.num_row_groups))
        # Statistics leave NaN out, and yet it passes a negated test.
        is_negated = any(word in str(self._expression) for word in ("!=", "invert", "nan"))
        if is_negated and any(map(pa.types.is_floating, self.types.values())):
            return everything
        try:
            known = self._known(constants)
            file = ds.ParquetFileFormat().make_fragment(footer_of(metadata), None, known)
            chosen = file.subset(self._expression, pa.schema(self.types.items()))
            return {group.id for group in chosen.row_groups}
        except (pa.ArrowException, OSError):  # The rows are tested in any case.
            return everything
