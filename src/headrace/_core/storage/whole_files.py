"""Reading and writing whole files, local or remote."""

import contextlib
import os
import shutil
import tempfile
import weakref

from headrace._core.data.machine import check_fits
from headrace._core.storage.atomic import AtomicFile
from headrace._core.storage.files import File, FileObject
from headrace._core.storage.local import LocalFile
from headrace._core.storage.outputs import create_file
from headrace._core.storage.pointers import refuse_pointer
from headrace._core.storage.urls import as_url, is_remote, without_file_scheme

_STEP_BYTES = 8 << 20


def read_whole(path: str, most: int | None = None) -> bytes:
    """The file's bytes, or the first `most` of them."""
    content = _read_whole(path, most)
    refuse_pointer(path, content)
    return content


def _read_whole(path: str, most: int | None) -> bytes:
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
    if not is_remote(path := without_file_scheme(path)):
        with AtomicFile(path) as draft:
            draft.file.write(content)
        return
    with contextlib.closing(create_file(path)) as output:
        output.file.write(content)
        output.publish()
