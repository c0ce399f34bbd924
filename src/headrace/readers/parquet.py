"""`ParquetDataset`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from headrace._core.data import checks
from headrace._core.formats.nodes import FileNames, ReadFiles, first_paths
from headrace._core.formats.parquet import Parquet
from headrace._core.sources.arrow_schema import ColumnChoice
from headrace.dataset import Dataset
from headrace.readers.arguments import file_names


class ParquetDataset(Dataset):
    """The rows of Parquet files, in the order given, each as a dict by column.

    Lists are arrays, which batch as `Ragged`, and structs are dicts. A null float is NaN and a
    null time is NaT; other nulls become 0, False, '' or an empty list, with a warning.
    `global_shuffle` works, and is quick if the decoded rows fit a quarter of the memory budget.

    Args:
        filenames: Paths, URLs or glob patterns, or a dataset of paths.
        columns: The names of the columns to read. By default, all.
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
        column_defaults: Mapping[str, Any] | None = None,
        as_python: bool = False,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        choice = ColumnChoice.checked(columns, column_defaults, as_python)
        reads = checks.parallelism("num_parallel_reads", num_parallel_reads)
        names = file_names(filenames, storage_options)
        spec_is_known = not (names.facts.runs_user_code or choice.as_python)  # Any may be None.
        format = Parquet(choice, partial(first_paths, names), spec_is_known=spec_is_known)
        if isinstance(names, FileNames):  # Report a wrong column now, not at the first row.
            format.model.converter()
        super().__init__(ReadFiles(names, format, reads), name)
