"""`ParquetDataset`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from headrace._core.data import checks
from headrace._core.formats.nodes import FileNames, ReadFiles, first_paths
from headrace._core.formats.parquet import Parquet
from headrace._core.formats.parquet.filters import Filters
from headrace._core.formats.parquet.lake import Lake
from headrace._core.sources.arrow_schema import ColumnChoice
from headrace._core.storage.paths import opening_once
from headrace.dataset import Dataset
from headrace.readers.arguments import file_names


class ParquetDataset(Dataset):
    """The rows of Parquet files, in the order given, each as a dict by column.

    Lists are arrays, which batch as `Ragged`, and structs are dicts. Folders named `key=value` are
    columns. A null number is NaN, a null time is NaT, and a null text or list is empty. Where the
    dtype is settled as an integer or bool, a null is an error unless the column has a default.
    A column that a file lacks is null there.
    `global_shuffle` works, and is quick if the decoded rows fit a quarter of the memory budget.

    Args:
        filenames: Paths, folders, URLs or glob patterns, or a dataset of paths.
        columns: The names of the columns to read. By default, all.
        filters: The rows to keep, as pyarrow takes them: `[("day", ">=", 3)]`, a list of such
            lists, or an expression. Files and row groups that have no such row are not read.
        column_defaults: For some columns by name: the value for nulls; or a dtype, to refuse
            nulls. A float makes an integer column float64, so that NaN can mark its nulls.
        as_python: Give rows as Arrow's `to_pylist` does: lists, dicts and None, with no arrays.
        num_parallel_reads: Take rows from this many files in turn, and read them on threads.
        storage_options: Arguments for the fsspec file system of the URLs, such as credentials.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        columns: Sequence[str] | None = None,
        *,
        filters: Any = None,
        column_defaults: Mapping[str, Any] | None = None,
        as_python: bool = False,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        choice = ColumnChoice.checked(columns, column_defaults, as_python)
        reads = checks.parallelism("num_parallel_reads", num_parallel_reads)
        chosen = None if filters is None else Filters(filters)
        if isinstance(filenames, Dataset):
            names = file_names(filenames, storage_options)
            is_known = not (names.facts.runs_user_code or choice.as_python)  # Any may be None.
            paths = partial(first_paths, names)
            format = Parquet(choice, paths, spec_is_known=is_known, lake=Lake(), filters=chosen)
        else:
            with opening_once():
                lake = Lake.listed(filenames, storage_options)
                paths, is_known = partial(iter, lake.files), not choice.as_python
                format = Parquet(choice, paths, spec_is_known=is_known, lake=lake, filters=chosen)
                # This also reports a wrong column now, not at the first row.
                names = FileNames(format.model.files_to_read(lake.files))
        super().__init__(ReadFiles(names, format, reads), name)
