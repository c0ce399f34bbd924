"""Messages between two processes: small parts through a pipe, large arrays through shared memory.

The shared memory is an anonymous file. It is no part of /dev/shm, and goes when its processes do.
It is written and read with system calls rather than mapped, so a shortage is an error that can be
handled, by using the pipe, and never a bus error.
"""

import contextlib
import os
import select
import struct
from typing import IO, Any

import numpy as np

from headrace._core.workers.calls import dumps_apart

# The pickle's length, the count of arrays, and whether they are in shared memory.
_HEADER = struct.Struct("<QQ?")
_MOST_KEPT_BYTES = 64 << 20


def create_shared_memory() -> int | None:
    if hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):
            return os.memfd_create("headrace")
    return None


class Channel:
    """One end. The two ends take turns, so they can use the same shared memory."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], shared: int | None) -> None:
        self._incoming, self._outgoing, self._shared = incoming, outgoing, shared

    def send(self, message: Any) -> None:
        """Nothing is written if `message` cannot be pickled."""
        body, arrays = dumps_apart(message)
        shared = bool(arrays) and self._share(arrays)
        sizes = struct.pack(f"<{len(arrays)}Q", *map(len, arrays))
        self._outgoing.writelines([_HEADER.pack(len(body), len(arrays), shared), sizes, body])
        self._outgoing.writelines(() if shared else arrays)
        self._outgoing.flush()

    def _share(self, arrays: list[memoryview]) -> bool:
        if self._shared is None:
            return False
        offset = 0
        try:
            for array in arrays:
                if os.pwrite(self._shared, array, offset) < len(array):
                    return False
                offset += len(array)
        except OSError:
            return False
        return True

    def wait(self, seconds: float) -> bool:
        """Whether a message has begun to arrive, or the other end has closed."""
        watcher = select.poll()
        watcher.register(self._incoming, select.POLLIN)
        return bool(watcher.poll(1000 * seconds))

    def receive(self) -> tuple[bytes, list[Any]]:
        """The arguments for `pickle.loads`. Raises EOFError if the other end has gone."""
        length, count, shared = _HEADER.unpack(self._read(_HEADER.size))
        sizes = struct.unpack(f"<{count}Q", self._read(8 * count))
        body, offset = self._read(length), 0
        arrays: list[Any] = [np.empty(size, np.uint8) for size in sizes]
        for array in arrays:
            if shared and self._shared is not None:
                found = os.preadv(self._shared, [array], offset)
            else:
                found = self._incoming.readinto(array)  # type: ignore[attr-defined]
            if found < len(array):
                raise EOFError
            offset += found
        if shared and self._shared is not None and offset > _MOST_KEPT_BYTES:
            os.ftruncate(self._shared, 0)
        return body, arrays

    def _read(self, size: int) -> bytes:
        data = self._incoming.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def close(self) -> None:
        for pipe in self._incoming, self._outgoing:
            with contextlib.suppress(OSError):
                pipe.close()
        shared, self._shared = self._shared, None
        if shared is not None:
            os.close(shared)
