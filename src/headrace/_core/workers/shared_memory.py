"""Anonymous files in memory. They are no part of /dev/shm, and go when their last user does."""

import ctypes
import errno
import functools
import mmap
import os
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from headrace._core.data.elements import Array

_ALIGNMENT = 64
_MAP_FIXED = 0x10


@functools.cache
def _system_mmap() -> Any:
    call = ctypes.CDLL(None, use_errno=True).mmap
    call.restype = ctypes.c_ssize_t
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return call


def mapped(fd: int, *, private: bool = False) -> mmap.mmap:
    """The whole file. What is written to a `private` map stays in this process.

    Python's own map of a file holds a descriptor, and a hundred workers have thousands of buffers.
    So the file is mapped over an anonymous map, which unmaps it when it is freed.
    """
    memory = mmap.mmap(-1, os.fstat(fd).st_size, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE)
    address = np.frombuffer(memory, np.uint8).ctypes.data
    flags = (mmap.MAP_PRIVATE if private else mmap.MAP_SHARED) | _MAP_FIXED
    if _system_mmap()(address, len(memory), mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, 0) == -1:
        raise OSError(ctypes.get_errno(), "cannot map shared memory")
    return memory


def create(size: int) -> tuple[int, mmap.mmap]:
    """The pages are claimed now, so that a shortage is an OSError, and never a bus error."""
    if not hasattr(os, "memfd_create"):
        raise OSError(errno.ENOSYS, "this system has no anonymous files")
    fd = os.memfd_create("headrace")
    try:
        os.posix_fallocate(fd, 0, size)
        return fd, mapped(fd)
    except BaseException:
        os.close(fd)
        raise


def offsets(sizes: Sequence[int]) -> list[int]:
    """Where parts of these sizes begin, and then where the last ends."""
    return [0, *accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]


def cut(memory: Any, sizes: Sequence[int]) -> list[Array]:
    whole = memory if isinstance(memory, np.ndarray) else np.frombuffer(memory, np.uint8)
    return [whole[at : at + size] for at, size in zip(offsets(sizes), sizes, strict=False)]


def write(memory: mmap.mmap, parts: Sequence[Any]) -> None:
    for target, part in zip(cut(memory, list(map(len, parts))), parts, strict=True):
        target[:] = np.frombuffer(part, np.uint8)  # Unlike a memoryview, NumPy releases the GIL.
