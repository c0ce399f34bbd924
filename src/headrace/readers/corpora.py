"""Readers of the formats in which training corpora come."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from headrace._core.data import checks
from headrace._core.data.errors import DataError
from headrace._core.formats.array_record import ArrayRecord, library
from headrace._core.formats.json_lines import JsonLines
from headrace._core.formats.nodes import FileNames, ReadFiles, first_paths
from headrace._core.formats.tar.reader import Tar
from headrace._core.formats.tokens.layout import TokenFiles, token_dtype
from headrace._core.formats.tokens.reader import MAX_WINDOW_TOKENS, Tokens
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node, NotByPosition
from headrace._core.planner.positions import by_position
from headrace._core.storage import streams
from headrace._core.storage.encoding import encoding_name
from headrace.dataset import Dataset
from headrace.readers.arguments import file_names


class JsonLinesDataset(Dataset):
    """One record for each line of JSON Lines files, as `json.loads` gives it.

    A file may also be one JSON array of records. Blank lines are passed over. A bad line is a
    `DataError` in its place, and the lines after it still come. A line may be up to 256 MiB, and
    nested 60 levels deep. `global_shuffle` works on files that are not compressed. A key that some
    records lack is None in a batch.

    Args:
        filenames: Paths, URLs or glob patterns, or a dataset of paths.
        columns: The keys to keep. A record that lacks one is a `DataError`. By default, all.
        encoding: That of the files. A byte-order mark is dropped, and overrules the default.
        compression_type: GZIP, ZLIB, ZSTD, BZ2, XZ, LZ4, or '' for none. Detected by default.
        num_parallel_reads: Take records from this many files in turn, and read them on threads.
        storage_options: For URLs: the arguments of their fsspec file system.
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
        storage_options: Mapping[str, Any] | None = None,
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
        names = file_names(filenames, storage_options)
        format = JsonLines(compression, encoding_used, columns, partial(first_paths, names))
        super().__init__(ReadFiles(names, format, reads), name)


class WebDataset(Dataset):
    """The samples of tar files: a dict of `bytes` by field, with `__key__` and `__url__`.

    A member's key is its path up to the first dot of its base name, and the rest, in lower case, is
    its field. Neighbours with one key are a sample, of up to 1 GiB. Folders, hidden files and
    names without a dot are passed over. A sample with a bad member or a link is a `DataError` in
    its place. `global_shuffle` works on files that are not compressed.

    The arguments are those of `JsonLinesDataset`.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        *,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        compression = streams.compression_type(compression_type)
        reads = checks.parallelism("num_parallel_reads", num_parallel_reads)
        names = file_names(filenames, storage_options)
        format = Tar(compression, partial(first_paths, names), not names.facts.runs_user_code)
        super().__init__(ReadFiles(names, format, reads), name)


class TokenDataset(Dataset):
    """Windows over files of token ids: raw, `.npy`, llm.c's, or Megatron's `.bin` with a `.idx`.

    Unless a file is compressed or damaged, the length is known and rows are read by position.

    Args:
        length: The tokens in a window. A window stays within one file, so a shorter stretch at the
            end of each is left out. None gives Megatron's documents instead.
        dtype: That of raw files, which do not state it. Rows have the files' dtype.
        stride: The tokens from the start of one window to that of the next. By default `length`.

    The other arguments are those of `JsonLinesDataset`.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        length: int | None,
        *,
        dtype: Any = None,
        stride: int | None = None,
        compression_type: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        if length is not None:
            length = checks.integer("length", length, 1, MAX_WINDOW_TOKENS)
        if stride is not None:
            stride = checks.integer("stride", stride, 1, 2**58)
            if length is None:
                raise ValueError("stride needs a length; with length=None, rows are documents")
        compression = streams.compression_type(compression_type)
        names = file_names(filenames, storage_options)
        files = TokenFiles(token_dtype("dtype", dtype), compression, partial(first_paths, names))
        format = Tokens(files, length, stride, spec_is_known=not names.facts.runs_user_code)
        if isinstance(names, FileNames):  # Report a missing dtype now, not at the first row.
            format.check(names.paths[0])
        plan = _indexed_if_possible(ReadFiles(names, format, None))
        super().__init__(plan, name)
        if length and self.cardinality() == 0:
            raise ValueError(f"no file holds length={length} tokens; lower length")


class ArrayRecordDataset(Dataset):
    """The records of ArrayRecord files, as bytes. It needs the extra `array-record`.

    Local files have a known length and are read by position. The library reads only those, so a
    remote file is copied to a temporary folder while it is read. Each record of a damaged chunk is
    a `DataError` in its place.

    The arguments are those of `JsonLinesDataset`.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        *,
        num_parallel_reads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        reads = checks.parallelism("num_parallel_reads", num_parallel_reads)
        names = file_names(filenames, storage_options)
        library()
        super().__init__(_indexed_if_possible(ReadFiles(names, ArrayRecord(), reads)), name)


def _indexed_if_possible(reader: Node) -> Node:
    """For files that state their lengths. Streaming reports any damage in its place."""
    if reader.position_cost == Cost.INDEX:
        with contextlib.suppress(NotByPosition, DataError):
            return by_position(reader)
    return reader
