"""Reading and writing whole files, local or remote."""

import contextlib
import io
import os
import shutil
import tempfile
import weakref
from typing import BinaryIO, cast

from headrace._core.data.machine import check_fits
from headrace._core.storage.atomic import AtomicFile
from headrace._core.storage.files import File, FileObject
from headrace._core.storage.local import LocalFile
from headrace._core.storage.urls import Url, as_url, is_remote, without_file_scheme

_STEP_BYTES = 8 << 20


def read_whole(path: str, most: int | None = None) -> bytes:
    """The file's bytes, or the first `most` of them."""
    if is_remote(path):
        from headrace._core.storage.remote import RemoteFile

        file: File = RemoteFile(as_url(path), first=_STEP_BYTES)  # Most need one request.
    else:
        file = LocalFile(path)
    with file:
        size = file.version.size or 0
        if most is not None:
            return file.read(0, min(size or most, most))
        check_fits(size, f"reading {path} whole", "read it as a dataset")
        if size:
            file.prefetch([(0, size)])
            return file.read(0, size)
        parts: list[bytes] = []  # A server may withhold the size, and /proc states none.
        while data := file.read(size, _STEP_BYTES):
            parts.append(data)
            size += len(data)
            check_fits(size, f"reading {path} whole", "read it as a dataset")
        return b"".join(parts)


def _remove_copy(path: str, pid: int) -> None:
    if os.getpid() == pid:  # Not in a forked child.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


class _Copy(LocalFile):
    def __init__(self, path: str) -> None:
        self._remove = weakref.finalize(self, _remove_copy, path, os.getpid())
        super().__init__(path)

    def close(self) -> None:
        super().close()
        self._remove()


def local_copy(file: File) -> File:
    """A copy in the temporary folder, which goes when it is closed. `file` is closed now."""
    descriptor, path = tempfile.mkstemp(prefix="headrace-")
    try:
        with file, open(descriptor, "wb") as target:
            shutil.copyfileobj(FileObject(file), target, _STEP_BYTES)
        return _Copy(path)
    except BaseException:
        os.unlink(path)
        raise


def write_whole(path: str, content: bytes) -> None:
    """Replace a file. If that is interrupted, a local one or one in an object store stays whole."""
    if is_remote(path := without_file_scheme(path)):
        with create_file(path) as file:
            file.write(content)
    else:
        with AtomicFile(path) as draft:
            draft.file.write(content)


class Upload(io.BufferedWriter):
    """Written to a temporary file, and sent on closing, so that the sending can be tried again."""

    def __init__(self, url: Url) -> None:
        descriptor, self._draft = tempfile.mkstemp(prefix="headrace-")
        super().__init__(io.FileIO(descriptor, "w"))
        self._url, self._pid = url, os.getpid()

    def close(self) -> None:
        from headrace._core.storage import stores, transfers

        def send() -> None:
            system, path = stores.file_system(self._url)
            with stores.lock_of(system):
                system.put_file(self._draft, path)

        if self.closed or os.getpid() != self._pid:
            return
        try:
            super().close()
            transfers.retried(self._url, send)
        finally:
            os.unlink(self._draft)


def create_file(path: str) -> BinaryIO:
    if not is_remote(path):
        return open(path, "wb")
    from headrace._core.storage import stores

    url = as_url(path)
    if url.lower().startswith(("http://", "https://")):
        raise ValueError(f"{url} cannot be written; use a local path, or an object store's URL")
    system, inner = stores.file_system(url)
    if url.startswith(("file://", "local://")):
        return cast(BinaryIO, system.open(inner, "wb"))
    return Upload(url)
