"""Files that are written bit by bit, and that replace an older one only when they are told to."""

import contextlib
import os
import shutil
import tempfile
from typing import BinaryIO

from headrace._core.data.errors import warn
from headrace._core.storage.atomic import AtomicFile
from headrace._core.storage.urls import Url, as_url, is_remote

_MANY_UPLOADS = 10


class Output:
    """A file that is written under its own name."""

    is_in_place = True

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def publish(self) -> None:
        """Make all that was written so far the file's content."""
        self.file.flush()

    def close(self) -> None:
        """What was not published may be dropped."""
        self.file.close()


class _Replacement(Output):
    """It is a draft beside a local file until it is first published."""

    is_in_place = False

    def __init__(self, path: str) -> None:
        self._path, self._draft = path, AtomicFile(path)
        super().__init__(self._draft.file)
        with contextlib.suppress(OSError):  # Not every file system has modes.
            shutil.copymode(path, self.file.name)

    def publish(self) -> None:
        if self.is_in_place:
            return super().publish()
        self._draft.commit()
        self.file, self.is_in_place = open(self._path, "ab"), True  # noqa: SIM115

    def close(self) -> None:
        return super().close() if self.is_in_place else self._draft.discard()


class _Upload(Output):
    """It is written to a temporary file, so that the sending can be tried again."""

    is_in_place = False

    def __init__(self, url: Url) -> None:
        descriptor, self._draft = tempfile.mkstemp(prefix="headrace-")
        super().__init__(open(descriptor, "wb"))  # noqa: SIM115
        self._url, self._pid = url, os.getpid()
        self._sizes_sent: list[int] = []

    def publish(self) -> None:
        from headrace._core.storage import stores, transfers

        def send() -> None:
            system, path = stores.file_system(self._url)
            with stores.lock_of(system):
                system.put_file(self._draft, path)

        if os.getpid() != self._pid or [self.file.tell()] == self._sizes_sent[-1:]:
            return
        self.file.flush()
        transfers.retried(self._url, send)
        self._sizes_sent.append(self.file.tell())
        if len(self._sizes_sent) == _MANY_UPLOADS:
            warn(f"each flush sends all of {self._url} again, which is slow; flush less often")

    def close(self) -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(OSError):  # Closing flushes, which fails on a full disk.
                self.file.close()
            os.unlink(self._draft)


def create_file(path: str) -> Output:
    if is_remote(path):
        from headrace._core.storage import stores

        url = as_url(path)
        if url.links[0].is_http:
            raise ValueError(f"{url} cannot be written; use a local path, or an object store's URL")
        _, path = stores.file_system(url)
        if url.links[0].protocol not in ("file", "local"):
            return _Upload(url)
    real = os.path.realpath(path)
    may_replace = os.access(real, os.W_OK) and os.access(os.path.dirname(real), os.W_OK)
    if os.path.isfile(real) and may_replace:
        return _Replacement(real)
    return Output(open(path, "wb"))
