"""`make_csv_dataset` and `CsvDataset`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from headrace._core.data import _native, checks
from headrace._core.formats.csv import schema
from headrace._core.formats.csv.dialect import CsvOptions
from headrace._core.formats.csv.files import CsvFiles
from headrace._core.formats.csv.packed_text import UnpackingShuffle
from headrace._core.formats.csv.reader import Csv
from headrace._core.formats.csv.schema import CsvColumn
from headrace._core.formats.csv.table import CsvTable
from headrace._core.formats.nodes import FileNames, ReadFiles, first_paths
from headrace._core.ops.shuffling.shuffle import Shuffle
from headrace._core.storage.paths import matching_files
from headrace.dataset import Dataset
from headrace.readers.arguments import check_buffer_size, file_names


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | Mapping[str, Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[str | int] | None = None,
    field_delim: str | None = None,
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | Literal["auto"] | None = "auto",
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str | None = None,
    *,
    decimal: str | None = None,
    thousands: str | None = None,
    skip_rows: int | None = None,
    name: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Batches of CSV rows: a dict of columns, or `(columns, labels)` if `label_name` is given.

    As in tf.data, it shuffles and repeats without end unless told otherwise. How each file is
    written is detected, except for what you pass. A bad row is a `DataError` in its place.

    Args:
        file_pattern: Paths, URLs or glob patterns. The files are read in sorted order.
        batch_size: Rows in a batch. Batches span files and epochs.
        column_names: Names for all columns, in place of the header's.
        column_defaults: For each selected column in file order, or for some by name: the value
            for missing cells, which also sets the type; or a dtype, to refuse missing cells.
            Other columns are inferred, and filled with NaN or ''.
        label_name: The column to deliver apart from the others.
        select_columns: The names or positions of the columns to read.
        field_delim: The delimiter. By default a comma, semicolon, tab or bar.
        use_quote_delim: Whether double quotes enclose cells.
        na_value: One more spelling of a missing value. In numeric columns, NA, N/A, #N/A and
            null are missing too.
        header: Whether the files name their columns.
        num_epochs: Passes over the files. With None there is no end, and no short batch.
        shuffle: Shuffle the order of the files, and the rows.
        shuffle_buffer_size: The rows to draw from. Memory is taken only as rows arrive.
        shuffle_seed: Fixes the order.
        prefetch_buffer_size: Batches to prepare on a thread. By default, and with `AUTOTUNE`,
            the files are parsed ahead instead.
        num_parallel_reads: Take rows from this many files in turn, and read them on threads.
        sloppy: Has no effect: the order is always deterministic.
        num_rows_for_inference: The rows that types are inferred from: a number, None for all,
            or by default 32 MiB from across the files.
        compression_type: GZIP, ZLIB, ZSTD, BZ2, XZ, LZ4, or '' for none.
        ignore_errors: Drop bad rows, and warn of how many there were.
        encoding: By default UTF-8, or what a byte-order mark says.
        decimal: The decimal mark, '.' or ','.
        thousands: The mark between groups of digits, or '' for none.
        skip_rows: The lines above the header. By default, titles are recognised.
    """
    options = CsvOptions.checked(
        header=header,
        field_delim=field_delim,
        use_quote_delim=use_quote_delim,
        na_value=na_value,
        compression_type=compression_type,
        encoding=encoding,
        decimal=decimal,
        thousands=thousands,
        skip_rows=skip_rows,
    )
    checks.size("batch_size", batch_size)
    checks.size("shuffle_buffer_size", shuffle_buffer_size)
    checks.seed("shuffle_seed", shuffle_seed)
    checks.flag("sloppy", sloppy)
    shuffle = checks.flag("shuffle", shuffle)
    ignore_errors = checks.flag("ignore_errors", ignore_errors)
    epochs = -1 if num_epochs is None else checks.size("num_epochs", num_epochs, -1)
    ahead = checks.AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size
    checks.size_or_autotune("prefetch_buffer_size", ahead, 0)
    reads = checks.parallelism("num_parallel_reads", num_parallel_reads)
    sample_rows = _sample_rows(num_rows_for_inference)

    paths = matching_files("file_pattern", file_pattern, storage_options)
    table = CsvTable(paths, options, column_names, select_columns, tolerant=ignore_errors)
    if label_name is not None and checks.text("label_name", label_name) not in table.names:
        raise checks.unknown_column("label_name", label_name, table.names)
    features = table.columns(column_defaults, sample_rows)
    label = None if label_name is None else features.pop(label_name)

    names = Dataset(FileNames(paths))
    if shuffle and len(paths) > 1:
        names = names.shuffle(len(paths), shuffle_seed)
    format = Csv(table.files, (features, label) if label else features, packs_text=shuffle)
    rows = Dataset(ReadFiles(names._plan, format, reads), name)
    if ahead == checks.AUTOTUNE:
        # Parsing is most of the work and needs no GIL, so it alone goes on the thread.
        rows, ahead = rows.prefetch(ahead), 0
    if ignore_errors:
        rows = rows.ignore_errors()
    if shuffle:
        rows = rows.shuffle(shuffle_buffer_size, shuffle_seed)
        if format.packed and isinstance(node := rows._plan, Shuffle):
            rows = Dataset(UnpackingShuffle(node.source, node.buffer_size, node.seed))
    if epochs != 1:
        rows = rows.repeat(epochs)
    batches = rows.batch(batch_size, drop_remainder=epochs == -1)
    return batches.prefetch(ahead) if ahead else batches


def _sample_rows(value: Any) -> int | None:
    if isinstance(value, str) and value == "auto":
        return None
    return 2**62 if value is None else checks.size("num_rows_for_inference", value)


class CsvDataset(Dataset):
    """The rows of CSV files, in the order given, each as a tuple.

    Args:
        filenames: Paths, URLs or glob patterns, or a dataset of paths.
        record_defaults: For each selected column in file order, the value for missing cells,
            which also sets the type; or a dtype, to refuse missing cells.
        buffer_size: Has no effect.
        select_cols: The positions of the columns to read.
        exclude_cols: The positions of the columns to leave out.

    The other arguments are those of `make_csv_dataset`.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: str | None = None,
        buffer_size: int | None = None,
        header: bool = False,
        field_delim: str | None = None,
        use_quote_delim: bool = True,
        na_value: str = "",
        select_cols: Sequence[int] | None = None,
        exclude_cols: Sequence[int] | None = None,
        *,
        encoding: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        skip_rows: int | None = None,
        name: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        options = CsvOptions.checked(
            header=header,
            field_delim=field_delim,
            use_quote_delim=use_quote_delim,
            na_value=na_value,
            compression_type=compression_type,
            encoding=encoding,
            decimal=decimal,
            thousands=thousands,
            skip_rows=skip_rows,
        )
        check_buffer_size(buffer_size)
        defaults = enumerate(checks.sequence("record_defaults", record_defaults))
        types = [schema.declared_type(f"record_defaults[{i}]", value) for i, value in defaults]
        fields, width = _chosen_fields(len(types), select_cols, exclude_cols)
        columns = [CsvColumn(None, *column) for column in zip(fields, types, strict=True)]
        names = file_names(filenames, storage_options)
        files = CsvFiles(
            options,
            None,
            width,
            # Looking ahead at paths that user code makes could use them up.
            None if names.facts.runs_user_code else partial(first_paths, names),
            by_name=False,
            number_fields=[column.field for column in columns if column.type.kind not in "US"],
        )
        super().__init__(ReadFiles(names, Csv(files, tuple(columns)), None), name)


def _chosen_fields(count: int, select_cols: Any, exclude_cols: Any) -> tuple[list[int], int | None]:
    """The positions of `count` columns, and the width of the file if that follows."""
    if not 0 < count < _native.CSV_MAX_FIELDS:
        raise ValueError(f"record_defaults must have an item for each column, but has {count}")
    if select_cols is None:
        left_out = [] if exclude_cols is None else exclude_cols
        excluded = set(schema.field_numbers("exclude_cols", left_out, None))
        width = count + len(excluded)
        if max(excluded, default=0) >= width:
            raise ValueError(f"exclude_cols has {max(excluded)}, but there are {width} columns")
        return [field for field in range(width) if field not in excluded], width
    if exclude_cols is not None:
        raise ValueError("give select_cols or exclude_cols, not both")
    fields = schema.field_numbers("select_cols", select_cols, None)
    if len(fields) != count:
        raise ValueError(f"record_defaults has {count} items for {len(fields)} select_cols")
    return fields, None
