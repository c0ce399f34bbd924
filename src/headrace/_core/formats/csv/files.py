"""Finding the chosen columns in each of several CSV files."""

import itertools
import os
from collections.abc import Iterator, Sequence

from headrace._core.data.errors import DataError, TransferError
from headrace._core.formats.csv.dialect import CsvOptions
from headrace._core.formats.csv.inference import SAMPLE_FILES
from headrace._core.formats.csv.layout import Layout, sniff
from headrace._core.formats.csv.marks import SharedMarks
from headrace._core.formats.protocol import FirstPaths
from headrace._core.storage.paths import is_remote, opened

_MOST_REMEMBERED_LAYOUTS = 256


class CsvFiles:
    """Files that may each be laid out differently.

    Args:
        model: The file whose header gives the order of the columns. Without one, the first
            of `first_paths` with a header does.
        width: The number of columns that the arguments declare, if they do.
        first_paths: Gives the dataset's first paths, if they can be known ahead.
        by_name: Whether the columns are known by their names in the header.
        number_fields: The model's fields that may hold numbers.
    """

    def __init__(
        self,
        options: CsvOptions,
        model: Layout | None,
        width: int | None,
        first_paths: FirstPaths | None,
        *,
        by_name: bool,
        number_fields: Sequence[int],
    ) -> None:
        self.options, self._width, self._first_paths = options, width, first_paths
        self._model: Layout | FirstPaths | None = model or first_paths
        self._marks = SharedMarks(
            self._first_layouts if first_paths else None, are_at_hand=bool(model)
        )
        self._by_name, self._number_fields = by_name, number_fields
        self._layouts: dict[str, tuple[object, Layout]] = {}

    def _layout(self, path: str) -> Layout:
        version, remembered = _version(path), self._layouts.get(path)
        if remembered and remembered[0] == version:
            return remembered[1]
        layout = sniff(path, self.options, self._width, self._numeric)
        if remembered or len(self._layouts) < _MOST_REMEMBERED_LAYOUTS:
            self._layouts[path] = version, layout
        return layout

    def _numeric(self, layout: Layout) -> list[int]:
        fields = self._fields_in(layout, self._number_fields, strictly=False)
        return [field for field in fields if field < layout.width]

    def _first_layouts(self, known: Layout) -> Iterator[Layout]:
        for path in itertools.islice(
            self._first_paths() if self._first_paths else (), SAMPLE_FILES
        ):
            try:
                yield known if path == known.path else self._layout(path)
            except TransferError:
                raise
            except (DataError, OSError):  # It is reported where its own rows would come.
                continue

    def _model_for(self, layout: Layout) -> Layout:
        model = self._model
        if layout.header and callable(model):
            model = self._model = self._first_with_header(model)
        return model if isinstance(model, Layout) else layout

    def _first_with_header(self, first_paths: FirstPaths) -> Layout | None:
        for path in first_paths():
            # If it cannot be read, that is reported where its own rows would come.
            try:
                if (layout := sniff(path, self.options, self._width)).header:
                    return layout
            except (DataError, OSError) as error:
                if isinstance(error, TransferError):
                    raise
        return None

    def locate(self, path: str, fields: Sequence[int]) -> tuple[Layout, list[int]]:
        """A file's layout, and where it keeps what the model has in `fields`."""
        layout = self._layout(path)
        found = self._fields_in(layout, fields, strictly=self._by_name)
        needed = self._width or max(found) + 1
        if layout.first_row and (
            layout.columns < needed or self._width not in (None, layout.columns)
        ):
            raise DataError(
                f"{path} has {layout.columns} columns, separated by {layout.dialect.delimiter!r}, "
                f"but the arguments describe {needed}; check record_defaults or column_names, "
                "and field_delim"
            )
        return self._marks.applied_to(layout), found

    def _fields_in(self, layout: Layout, fields: Sequence[int], *, strictly: bool) -> list[int]:
        """Where `layout`'s file keeps what the model's has in `fields`.

        A header with the same names in another order is followed. One with other names is an error
        if they are matched `strictly`; otherwise their positions count.
        """
        model = self._model_for(layout)
        ours, theirs = (
            (layout.names, model.names) if self._by_name else (layout.header, model.header)
        )
        if ours is None or theirs is None or ours == theirs:
            return list(fields)
        places = {name: field for field, name in enumerate(ours)}
        wanted = [theirs[field] for field in fields if field < len(theirs)]
        absent = [name for name in wanted if name not in places]
        extra = [name for name in ours if name not in theirs] if len(fields) == len(theirs) else []
        if not (absent or extra) and len(places) == len(ours) and len(wanted) == len(fields):
            return [places[name] for name in wanted]
        if not strictly:
            return list(fields)
        problem = f"lacks the column {absent[0]!r} of" if absent else f"has {extra[0]!r}, unlike"
        raise DataError(
            f"{layout.path} {problem} {model.path}; the files must have the same columns, or name "
            "those that they share in select_columns"
        )


def _version(path: str) -> object:
    """What changes when a file is written again, as far as that is cheap to learn."""
    if is_remote(path):
        with opened(path) as file:
            return file.version
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ino
