"""Local files. All of them together hold a bounded number of descriptors."""

import contextlib
import errno
import io
import os
import stat
import sys
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from functools import partial

from headrace._core.storage.files import File, Version

_MOST_OPEN_FILES = 256
_LONGEST_READ = 1 << 30  # Some systems refuse to read 2 GiB in one call.


class _Descriptor(io.FileIO):
    """It closes with its last reference, so none is taken from a thread that is reading.

    No Python code runs then, or when its owner goes: a Ctrl-C inside a finalizer is dropped.
    """

    owner: weakref.ref[File]
    __del__ = io.FileIO.close


_descriptors: OrderedDict[int, _Descriptor] = OrderedDict()  # By the id of a `LocalFile`.


def _most_open_files() -> int:
    if sys.platform == "win32":
        return _MOST_OPEN_FILES
    import resource

    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_OPEN_FILES if allowed < 0 else max(1, min(allowed // 4, _MOST_OPEN_FILES))


def _read(descriptor: _Descriptor, start: int, size: int) -> bytes:
    data = b""
    while (wanted := min(size - len(data), _LONGEST_READ)) > 0:
        if sys.platform == "win32":
            descriptor.seek(start + len(data))
            more = descriptor.read(wanted)
        else:  # Not seek and read: a forked child shares the descriptor's position.
            more = os.pread(descriptor.fileno(), wanted, start + len(data))
        if not more:
            break
        data += more
    return data


def version_of(status: os.stat_result) -> Version:
    return Version(status.st_size, str(status.st_mtime_ns) * stat.S_ISREG(status.st_mode))


class LocalFile(File):
    """With a `version`, it is opened on first use, and must be that version."""

    def __init__(self, path: str, version: Version | None = None) -> None:
        self.path = self._place = path
        if version is None:
            if stat.S_ISFIFO(os.stat(path).st_mode):  # Checked first: opening waits for a writer.
                raise OSError(errno.ESPIPE, "a pipe cannot be read twice; save it to a file", path)
            version = version_of(os.fstat(self._open().fileno()))
        self.version = version

    def _open(self) -> _Descriptor:
        most = _most_open_files()
        with contextlib.suppress(KeyError):  # Another thread has emptied it.
            while len(_descriptors) >= most:
                _descriptors.popitem(last=False)
        descriptor = _Descriptor(self._place)
        # The callback's argument becomes the default of `pop`, so a missing entry is no error.
        descriptor.owner = weakref.ref(self, partial(_descriptors.pop, id(self)))
        _descriptors[id(self)] = descriptor
        if not os.path.isabs(self._place):  # It may be opened again after a chdir.
            self._place = os.path.join(os.getcwd(), self._place)
        return descriptor

    def read(self, start: int, size: int) -> bytes:
        return self.read_ranges([(start, start + size)])[0]

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        descriptor = _descriptors.get(id(self)) or self._open()
        end = self.version.size or sys.maxsize  # Files in /proc state no size.
        pieces = [_read(descriptor, start, min(stop, end) - start) for start, stop in ranges]
        # Afterwards, so that a change during the reads is seen too.
        if (now := version_of(os.fstat(descriptor.fileno()))) != self.version:
            self.version.check(self.path, now)
        return pieces

    def close(self) -> None:
        _descriptors.pop(id(self), None)
