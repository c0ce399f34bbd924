"""Reading whole files, and writing TFRecord files."""

import os
import threading
import zlib
from collections.abc import Mapping
from typing import Any, Self

from headrace._core.data import _native, checks
from headrace._core.data.errors import warn
from headrace._core.storage import urls, whole_files

_SUFFIXES = {".gz": "GZIP", ".gzip": "GZIP", ".zlib": "ZLIB"}
_SMALL_BYTES = 1 << 20  # Up to here, a second copy costs less than several waits for the GIL.


def read_file(
    filename: str | os.PathLike[str],
    name: str | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> bytes:
    """The bytes of a local or remote file, as they are stored."""
    options = urls.storage_options(storage_options)
    path = urls.checked_path("filename", filename, options)
    small = None if urls.is_remote(path) else _native.read_small_files([path], _SMALL_BYTES)[0]
    return whole_files.read_whole(path) if small is None else small


class TFRecordWriter:
    """Writes a TFRecord file that TensorFlow can read too. Use it as a context manager.

    Args:
        path: A local path or a URL. An existing file is replaced. A remote file is written
            to the temporary folder, and sent on closing.
        options: The compression: GZIP or ZLIB, or an object with a `compression_type`. By default
            there is none, unless the path ends in .gz or .zlib.
        storage_options: Arguments for the fsspec file system of a URL, such as credentials.
    """

    _is_open = False  # Our own, since not every file system's files know that they are closed.

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: Any = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        name = urls.checked_path("path", path, urls.storage_options(storage_options))
        given = getattr(options, "compression_type", options)
        if given is None:
            given = _SUFFIXES.get(os.path.splitext(name)[1].lower(), "")
        if not isinstance(given, str) or given.upper() not in ("", "GZIP", "ZLIB"):
            raise ValueError(f"options must be 'GZIP', 'ZLIB' or None, got {checks.brief(options)}")
        window = {"GZIP": 31, "ZLIB": 15}.get(given.upper())
        self._compressor = zlib.compressobj(wbits=window) if window else None
        self._lock = threading.Lock()
        self._file = whole_files.create_file(name)
        self._is_open = True

    def write(self, record: bytes) -> None:
        """Add one record, of up to 1 GiB."""
        if not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(
                f"record must be bytes, got {checks.brief(record)}; make them with "
                "hr.io.serialize_example, or encode()"
            )
        record = bytes(record)
        if len(record) > _native.TFRECORD_MAX_BYTES:
            raise ValueError(f"record has {len(record)} bytes, over the limit of 1 GiB; split it")
        framed = _native.frame_tfrecord(record)
        with self._lock:
            self._require_open()
            self._file.write(self._compressor.compress(framed) if self._compressor else framed)

    def flush(self) -> None:
        """Make all records so far readable, even if the process is then killed.

        A compressed file that was never closed gives them, and then a `DataError`.
        """
        with self._lock:
            self._require_open()
            if self._compressor:
                self._file.write(self._compressor.flush(zlib.Z_SYNC_FLUSH))
            self._file.flush()
        if isinstance(self._file, whole_files.Upload):
            warn("flush cannot make part of a remote file readable; it is stored on closing")

    def _require_open(self) -> None:
        if not self._is_open:
            raise ValueError("the TFRecordWriter is closed")

    def close(self) -> None:
        with self._lock:
            if self._is_open:
                self._is_open = False
                with self._file:
                    if self._compressor:
                        self._file.write(self._compressor.flush())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._is_open:  # A compressed file is not whole until it is closed.
            self.close()
