"""Writing files atomically."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import sys
from collections.abc import Iterator
from typing import Self

from headrace._core.storage.urls import check_local

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class AtomicFile:
    """A new file that appears under its name only once it is whole and on disk."""

    def __init__(self, path: str) -> None:
        check_local("path", path)
        self._path = path
        _remove_abandoned_drafts(path)
        while True:
            self._draft = f"{path}.{os.urandom(6).hex()}.partial"
            try:
                self.file = open(self._draft, "xb")  # noqa: SIM115
            except OSError as error:
                raise self._explained(error) from None
            _lock(self.file.fileno(), wait=True)
            if os.path.exists(self._draft):
                return
            self.file.close()  # Before it was locked, another writer took it for abandoned.

    def _explained(self, error: OSError) -> OSError:
        reason = error.strerror
        if error.errno in _NO_ROOM:
            reason = f"{reason}; make room and try again. This file was not written or changed"
        return type(error)(error.errno, reason, self._path)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """If the code inside fails, drop the draft. A full disk's error gets the file's name."""
        try:
            yield
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise self._explained(error) from None
            raise

    def commit(self) -> None:
        with self.writing():
            self.file.flush()
            os.fsync(self.file.fileno())
        if sys.platform == "win32":  # Open files cannot be renamed there.
            self.file.close()
        try:
            os.replace(self._draft, self._path)
        except OSError as error:
            raise self._explained(error) from None
        self.file.close()

    def discard(self) -> None:
        with contextlib.suppress(OSError):  # Closing flushes, which fails on a full disk.
            self.file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._draft)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        try:
            if failure is None:
                self.commit()
            elif isinstance(failure, OSError) and failure.errno in _NO_ROOM:
                raise self._explained(failure) from None
        finally:
            self.discard()


def _lock(descriptor: int, *, wait: bool) -> bool:
    """Lock a file until it is closed or its process dies. Windows does so for every open file."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            return False
    return True


def _remove_abandoned_drafts(path: str) -> None:
    for draft in glob.glob(f"{glob.escape(path)}.{'[0-9a-f]' * 12}.partial"):
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                os.unlink(draft)  # This fails while its writer lives.
            else:
                with open(draft, "rb") as file:
                    if _lock(file.fileno(), wait=False):
                        os.unlink(draft)
