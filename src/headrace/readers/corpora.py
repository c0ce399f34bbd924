"""Readers of the formats in which training corpora come."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from headrace.data import checks
from headrace.dataset import Dataset
from headrace.formats.json_lines import JsonLines
from headrace.formats.nodes import ReadFiles, first_paths
from headrace.readers.arguments import file_names
from headrace.storage import streams
from headrace.storage.encoding import encoding_name


class JsonLinesDataset(Dataset):
    """One record for each line of JSON Lines files, as `json.loads` gives it.

    Blank lines are passed over. A bad line is a `DataError` in its place, and the lines after it
    still come. A line may be up to 256 MiB, and nested 60 levels deep. `global_shuffle` works on
    files that are not compressed.

    Args:
        filenames: Paths, URLs or glob patterns, or a dataset of paths.
        columns: The keys to keep. A record that lacks one is a `DataError`. By default, all.
        encoding: That of the files. A byte-order mark is dropped, and overrules the default.
        compression_type: GZIP, ZLIB, ZSTD, BZ2, or '' for none. By default it is detected.
        num_parallel_reads: Take records from this many files in turn, and read them on threads.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        columns: Sequence[str] | None = None,
        *,
        encoding: str = "utf-8",
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        if columns is not None:
            columns = [
                checks.text("each of columns", c) for c in checks.sequence("columns", columns)
            ]
            if not columns:
                raise ValueError("columns must name at least one key, or be None for all")
        encoding_used = encoding_name(checks.text("encoding", encoding))
        compression = streams.compression_type(compression_type)
        reads = checks.parallelism("num_parallel_reads", num_parallel_reads)
        names = file_names(filenames)
        format = JsonLines(compression, encoding_used, columns, partial(first_paths, names))
        super().__init__(ReadFiles(names, format, reads), name)
