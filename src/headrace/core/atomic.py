"""Writing files atomically."""

from __future__ import annotations

import contextlib
import glob
import os
import sys
from typing import Self


class AtomicFile:
    """A new file that appears under its name only once it is whole and on disk."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._draft = f"{path}.{os.urandom(6).hex()}.partial"
        _remove_abandoned_drafts(path)
        try:
            self.file = open(self._draft, "xb")  # noqa: SIM115
        except OSError as error:
            raise type(error)(error.errno, error.strerror, path) from None
        _try_lock(self.file.fileno())

    def commit(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        if sys.platform == "win32":  # Open files cannot be renamed there.
            self.file.close()
        os.replace(self._draft, self._path)
        self.file.close()

    def discard(self) -> None:
        with contextlib.suppress(OSError):  # Closing flushes, which fails on a full disk.
            self.file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._draft)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self.commit()
        finally:
            self.discard()


def _try_lock(descriptor: int) -> bool:
    """Lock a file until it is closed or its process dies. Windows does so for every open file."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _remove_abandoned_drafts(path: str) -> None:
    for draft in glob.glob(f"{glob.escape(path)}.{'[0-9a-f]' * 12}.partial"):
        with contextlib.suppress(OSError):
            with open(draft, "rb") as file:
                # An empty draft may be one whose writer is just about to lock it.
                abandoned = os.path.getsize(draft) > 0 and _try_lock(file.fileno())
            if abandoned:
                os.unlink(draft)
