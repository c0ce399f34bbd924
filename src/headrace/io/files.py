"""Reading whole files, and writing TFRecord files."""

import contextlib
import errno
import os
import threading
import zlib
from collections.abc import Mapping
from typing import Any, Self

from headrace._core.data import _native, checks
from headrace._core.storage import outputs, pointers, urls, whole_files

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
    if small is None:
        return whole_files.read_whole(path)
    pointers.refuse_pointer(path, small)
    return small


class TFRecordWriter:
    """Writes a TFRecord file that TensorFlow can read too. Use it as a context manager.

    Args:
        path: A local path or a URL. An existing file is replaced by `flush` or `close`, and
            stays if the `with` block or a write fails before. A remote file is written to the
            temporary folder, and sent then.
        options: The compression: GZIP or ZLIB, or an object with a `compression_type`. By default
            there is none, unless the path ends in .gz or .zlib.
        storage_options: Arguments for the fsspec file system of a URL, such as credentials.
    """

    _is_open = False
    _has_failed = False  # A write did, so a record may be cut.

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
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._name, self._output = name, outputs.create_file(name)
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
            self._add(self._compressor.compress(framed) if self._compressor else framed)

    def _add(self, data: bytes) -> None:
        self._has_failed = True
        self._output.file.write(data)
        self._has_failed = False

    def flush(self) -> None:
        """Make all records so far readable, even if the process is then killed.

        A compressed file that was never closed gives them, and then a `DataError`. A remote file
        is sent whole each time.
        """
        with self._lock:
            self._require_open()
            if self._compressor:
                self._add(self._compressor.flush(zlib.Z_SYNC_FLUSH))
            self._output.publish()

    def _require_open(self) -> None:
        if not self._is_open:
            raise ValueError("the TFRecordWriter is closed")
        self._require_whole()

    def _require_whole(self) -> None:
        if self._has_failed:
            raise OSError(errno.EIO, "an earlier write failed; write the file again", self._name)

    def close(self) -> None:
        self._end(is_whole=True)

    def _end(self, *, is_whole: bool) -> None:
        with self._lock:
            if not self._is_open:
                return
            self._is_open = False
            with contextlib.closing(self._output):
                if is_whole or (self._output.is_in_place and not self._has_failed):
                    self._require_whole()
                    if self._compressor:
                        self._add(self._compressor.flush())
                    self._output.publish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        self._end(is_whole=failure is None)

    def __del__(self) -> None:
        if self._is_open and self._pid == os.getpid():  # A file is not whole until it is closed.
            self._end(is_whole=not self._has_failed)
