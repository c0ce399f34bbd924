"""CSV files as one table of named, typed columns."""

from collections.abc import Mapping
from typing import Any

from headrace._core.data import _native, checks
from headrace._core.data.errors import DataError
from headrace._core.formats.csv import inference, schema
from headrace._core.formats.csv.dialect import CsvOptions
from headrace._core.formats.csv.files import CsvFiles
from headrace._core.formats.csv.layout import Layout, sniff
from headrace._core.formats.csv.schema import ColumnType, CsvColumn
from headrace._core.formats.csv.survey import Ambiguous


class CsvTable:
    """The named columns of some files. If `tolerant`, files that cannot be read are passed over."""

    def __init__(
        self,
        paths: list[str],
        options: CsvOptions,
        column_names: Any = None,
        select_columns: Any = None,
        *,
        tolerant: bool = False,
    ) -> None:
        self._paths, self._tolerant = paths, tolerant
        given = None
        if column_names is not None:
            given = [
                checks.text("each of column_names", column)
                for column in checks.sequence("column_names", column_names)
            ]
            if not 0 < len(set(given)) == len(given) < _native.CSV_MAX_FIELDS:
                raise ValueError(f"column_names must be distinct names, got {checks.brief(given)}")
        elif not options.header:
            raise ValueError("header=False needs column_names, since the files do not name any")
        width = len(given) if given else None
        self.model = self._first_with_cells(options, width)
        names = given or (self.model and self.model.names)
        if not names:
            raise DataError(f"{paths[0]} is empty, so it names no columns; pass column_names")
        if (
            self.model
            and not options.header
            and self.model.first_row == given
            and options.skip_rows is None
        ):
            raise ValueError(
                f"the first row of {self.model.path} equals column_names, but header=False; pass "
                "header=True if it is a header, or skip_rows=0 to read it as data"
            )
        self._fields = list(range(len(names)))
        if select_columns is not None:
            self._fields = schema.field_numbers("select_columns", select_columns, names)
            if not self._fields:
                raise ValueError("select_columns must name at least one column")
        self.names = [names[field] for field in self._fields]
        self._options, self._width = options, width

    def _passes_over(self, error: DataError) -> bool:
        return self._tolerant and not isinstance(error, Ambiguous)

    def _first_with_cells(self, options: CsvOptions, width: int | None) -> Layout | None:
        for path in self._paths:
            try:
                layout = sniff(path, options, width)
            except DataError as error:
                if self._passes_over(error) and path != self._paths[-1]:
                    continue
                raise
            if layout.first_row:
                return layout
        return None

    def columns(
        self, defaults: Any, sample_rows: int | None, *, strays_are_text: bool = False
    ) -> dict[str, CsvColumn]:
        """The columns by name."""
        types = self._declared(defaults)
        fields = dict(zip(self.names, self._fields, strict=True))
        numeric = [
            f for name, f in fields.items() if name not in types or types[name].kind not in "US"
        ]
        self.files = CsvFiles(
            self._options,
            self.model,
            self._width,
            self._paths.__iter__,
            by_name=not self._width,
            number_fields=numeric,
        )
        unsettled = {
            n: at for at, n in enumerate(self.names) if n not in types or types[n].may_widen
        }

        def locate(path: str) -> tuple[Layout, list[int]] | None:
            try:
                layout, found = self.files.locate(path, self._fields)
            except DataError as error:
                if self._passes_over(error):
                    return None
                raise
            return (layout, [found[at] for at in unsettled.values()]) if layout.first_row else None

        for path in self._paths[: inference.SAMPLE_FILES]:  # To fail early if they differ.
            locate(path)
        names = list(unsettled)
        samples = inference.sample_columns(self._paths, locate, names, sample_rows) if names else []
        for name, sample in zip(names, samples, strict=True):
            if name in types:
                types[name] = sample.widened(types[name])
            else:
                if not strays_are_text:
                    sample.refuse_strays(name)
                types[name] = sample.inferred()
        return {name: CsvColumn(name, fields[name], types[name]) for name in self.names}

    def _declared(self, defaults: Any) -> dict[str, ColumnType]:
        if defaults is None:
            return {}
        if not isinstance(defaults, Mapping):
            values = checks.sequence("column_defaults", defaults)
            if len(values) != len(self.names):
                raise ValueError(
                    f"column_defaults has {len(values)} items for {len(self.names)} selected "
                    "columns; give one for each, or a dict by name"
                )
            defaults = dict(zip(self.names, values, strict=True))
        for column in defaults.keys() - set(self.names):
            raise checks.unknown_column("column_defaults", column, self.names)
        return {k: schema.declared_type(f"column_defaults[{k!r}]", v) for k, v in defaults.items()}
