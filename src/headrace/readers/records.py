"""`TFRecordDataset`, `TextLineDataset` and `FixedLengthRecordDataset`."""

from collections.abc import Mapping
from typing import Any

from headrace._core.data import checks
from headrace._core.formats.fixed_length import MAX_RECORD_BYTES, FixedLength, Sizes
from headrace._core.formats.nodes import ReadFiles
from headrace._core.formats.text_lines import TextLines
from headrace._core.formats.tfrecord import TFRecord
from headrace._core.storage import streams
from headrace._core.storage.encoding import encoding_name
from headrace.dataset import Dataset
from headrace.readers.arguments import check_buffer_size, file_names


class TFRecordDataset(Dataset):
    """The records of TFRecord files, as bytes. Both checksums of each are verified.

    Damage is a `DataError` after the good records, and ends that file. A record may be up to 1 GiB.
    `global_shuffle` works on files that are not compressed.

    Args:
        filenames: Paths, URLs or glob patterns, or a dataset of paths.
        compression_type: GZIP, ZLIB, ZSTD, BZ2, XZ, LZ4, or '' for none. Detected by default.
        buffer_size: Has no effect.
        num_parallel_reads: Take records from this many files in turn, and read them on threads.
            `AUTOTUNE` means 16, on any machine.
        storage_options: Arguments for the fsspec file system of the URLs, such as credentials.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        compression, reads = _shared(compression_type, buffer_size, num_parallel_reads)
        super().__init__(
            ReadFiles(file_names(filenames, storage_options), TFRecord(compression), reads), name
        )


class TextLineDataset(Dataset):
    """The lines of text files, without their \\n or \\r\\n. A line may be up to 256 MiB.

    Args:
        encoding: That of the files, or None to deliver bytes. A byte-order mark is dropped, and
            overrules the default. A line that is not valid is a `DataError` in its place.

    The other arguments are those of `TFRecordDataset`.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        encoding: str | None = "utf-8",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        compression, reads = _shared(compression_type, buffer_size, num_parallel_reads)
        format = TextLines(compression, encoding_name(encoding))
        super().__init__(ReadFiles(file_names(filenames, storage_options), format, reads), name)


class FixedLengthRecordDataset(Dataset):
    """The records, as bytes, of files in which all have one length.

    Args:
        record_bytes: The length of a record, up to 1 GiB.
        header_bytes: Bytes to ignore at the start of each file.
        footer_bytes: Bytes to ignore at its end, up to 1 GiB.

    The other arguments are those of `TFRecordDataset`.
    """

    __module__ = "headrace"

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: int | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        compression, reads = _shared(compression_type, buffer_size, num_parallel_reads)
        header, footer = (0 if size is None else size for size in (header_bytes, footer_bytes))
        sizes = Sizes(
            checks.integer("record_bytes", record_bytes, 1, MAX_RECORD_BYTES),
            checks.integer("header_bytes", header, 0, 2**62),
            checks.integer("footer_bytes", footer, 0, MAX_RECORD_BYTES),
        )
        format = FixedLength(sizes, compression)
        super().__init__(ReadFiles(file_names(filenames, storage_options), format, reads), name)


def _shared(compression: Any, buffer_size: Any, reads: Any) -> tuple[str | None, int | None]:
    check_buffer_size(buffer_size)
    return streams.compression_type(compression), checks.parallelism("num_parallel_reads", reads)
