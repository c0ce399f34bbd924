"""Messages between two processes: small ones through a socket, large ones in shared buffers.

The receiver's arrays are views of the sender's buffer. Once nothing refers to them, the receiver's
next message says so, and the buffer is used again. Where there is no shared memory to be had, or
the receiver keeps very many buffers, everything goes through the socket.
"""

import array
import mmap
import os
import pickle
import select
import socket
import struct
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._core.workers import shared_memory

_LENGTH = struct.Struct("<Q")
_LARGEST_INLINE = 8 << 10
_MOST_BUFFERS = 256
# More and larger ones are dropped together only by a user who had collected them.
_MOST_KEPT_AT_ONCE, _ALWAYS_KEPT_BYTES = 4, 128 << 20

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class Message(NamedTuple):
    note: Any
    parts: list[Any]  # Each has the buffer protocol.
    file: int | None  # A descriptor, which the receiver must close.


class Channel:
    """One end. One thread may send while another receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._socket, self._lock = connection, threading.Lock()
        self._watcher = select.poll()
        self._watcher.register(connection, select.POLLIN)
        self._own: dict[int, mmap.mmap] = {}
        self._free: set[int] = set()  # Of its own.
        self._theirs: dict[int, mmap.mmap] = {}
        # Looked at when sending. A callback would run Python code, and so swallow a Ctrl-C.
        self._borrowed: dict[int, tuple[weakref.ref[Any], int]] = {}

    def send(self, note: Any, parts: Sequence[Any] = (), file: int | None = None) -> None:
        sizes = list(map(len, parts))
        if sum(sizes) > _LARGEST_INLINE:
            return self._send_large(note, parts, sizes, file)
        with self._lock:
            returned = self._dropped()
        self._send_head((note, sizes, list(map(bytes, parts)), None, False, returned), None, file)

    def _send_large(
        self, note: Any, parts: Sequence[Any], sizes: list[int], file: int | None
    ) -> None:
        with self._lock:
            returned = self._dropped()
            number, new = self._buffer_for(shared_memory.offsets(sizes)[-1])
        try:
            if number is not None:
                shared_memory.write(self._own[number], parts)
            self._send_head((note, sizes, None, number, new is not None, returned), new, file)
        finally:
            if new is not None:
                os.close(new)
        for part in parts if number is None else ():
            if len(part):
                self._socket.sendall(part)

    def _send_head(self, fields: tuple[Any, ...], new: int | None, file: int | None) -> None:
        head = pickle.dumps(fields)
        head = _LENGTH.pack(len(head)) + head
        if new is not None or file is not None:
            files = [fd for fd in (new, file) if fd is not None]
            head = head[socket.send_fds(self._socket, [head], files) :]
        if head:
            self._socket.sendall(head)

    def _dropped(self) -> list[tuple[int, bool]]:
        """The other end's buffers that are no longer in use, and whether to use each again."""
        dropped: list[tuple[int, bool]] = []
        size = 0
        for number, (view, forks) in list(self._borrowed.items()):
            if view() is None:
                size += len(self._theirs[number])
                is_usual = len(dropped) < _MOST_KEPT_AT_ONCE or size <= _ALWAYS_KEPT_BYTES
                is_kept = is_usual and forks == _forks  # A forked child may still have the arrays.
                dropped.append((number, is_kept))
                del self._borrowed[number]
                if not is_kept:
                    del self._theirs[number]
        return dropped

    def _buffer_for(self, size: int) -> tuple[int | None, int | None]:
        """Its number, and its descriptor if it is new. A new one replaces one that does not fit."""
        for number in self._free:
            if size <= len(self._own[number]) <= 4 * size:
                self._free.remove(number)
                return number, None
        unused = (number for number in range(_MOST_BUFFERS) if number not in self._own)
        if (chosen := next(iter(self._free or unused), None)) is None:
            return None, None
        try:
            fd, self._own[chosen] = shared_memory.create(size + size // 8)
        except OSError:
            return None, None
        self._free.discard(chosen)
        return chosen, fd

    def wait(self, seconds: float) -> bool:
        """Whether a message has begun to arrive, or the other end has closed."""
        return bool(self._watcher.poll(1000 * seconds))

    def receive(self) -> Message:
        """Raises EOFError if the other end has gone."""
        start, attached, *_ = self._socket.recvmsg(_LENGTH.size, socket.CMSG_SPACE(8))
        files = [fd for *_, data in attached for fd in array.array("i", data)]
        try:
            (length,) = _LENGTH.unpack(self._filled(start, _LENGTH.size))
            note, sizes, parts, number, is_new, returned = pickle.loads(self._filled(b"", length))
            with self._lock:
                for own, is_kept in returned:
                    self._free.add(own) if is_kept else self._own.pop(own)
                if is_new:
                    self._theirs[number] = shared_memory.mapped(files[0])
                if number is not None:
                    view = np.frombuffer(self._theirs[number], np.uint8)
                    self._borrowed[number] = weakref.ref(view), _forks
                    parts = shared_memory.cut(view, sizes)
            if parts is None:
                parts = list(map(self._read, sizes))
            return Message(note, parts, files.pop() if len(files) > is_new else None)
        finally:
            for fd in files:
                os.close(fd)

    def _filled(self, data: bytes, size: int) -> bytes:
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data

    def _read(self, size: int) -> Any:
        data, done = np.empty(size, np.uint8), 0
        while done < size:
            if not (count := self._socket.recv_into(data[done:].data)):
                raise EOFError
            done += count
        return data

    def close(self) -> None:
        """Arrays that were received stay valid."""
        self._socket.close()
        self._own, self._theirs = {}, {}
