"""A job on its way to workers, who share its large arrays, memmaps and lists."""

import contextlib
import copy
import io
import mmap
import os
import pickle
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace._core.plan.random import Seed
from headrace._core.workers import shared_memory
from headrace._core.workers.pickling import Pickler
from headrace._core.workers.shared_lists import Packer

_SMALLEST_SHARED_ARRAY = 256 << 10
_COMPARED_BYTES = 1 << 20


class Hold:
    """A copy of a job's large arrays, in a file that is only in memory."""

    def __init__(self, arrays: Sequence[memoryview]) -> None:
        self.sizes = list(map(len, arrays))
        self.fd, self._memory = shared_memory.create(shared_memory.offsets(self.sizes)[-1])
        weakref.finalize(self, os.close, self.fd)
        shared_memory.write(self._memory, arrays)

    def has(self, arrays: Sequence[memoryview]) -> bool:
        if self.sizes != list(map(len, arrays)):
            return False
        return all(
            ours[at : at + _COMPARED_BYTES].tobytes() == theirs[at : at + _COMPARED_BYTES].tobytes()
            for ours, theirs in zip(
                shared_memory.cut(self._memory, self.sizes), arrays, strict=True
            )
            for at in range(0, len(ours), _COMPARED_BYTES)
        )


@dataclass
class Cargo:
    body: bytes
    arrays: Sequence[Any]  # Unless they are in the hold.
    hold: Hold | None
    # Its copy in the object store of each Ray that was joined.
    stored: dict[str, Any] = field(default_factory=dict, compare=False)
    lock: Any = field(default_factory=threading.Lock, compare=False)


def _remapped(path: str, mode: Any, at: int, span: int, start: int, *layout: Any) -> Any:
    shape, dtype, strides = layout
    file = np.memmap(path, np.uint8, mode, at, span)
    return np.ndarray(shape, dtype, file, start, strides)


def _as_file(array: Any) -> Any:
    """How to map the same part of the same file again, if `array` is a view of a memmap."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap) and array.size):
        return None
    if root.mode == "c" or not (root.filename and os.path.isfile(root.filename)):
        return None
    mode, start = "r" if root.mode == "r" else "r+", array.ctypes.data - root.ctypes.data
    place = str(root.filename), mode, root.offset, root.nbytes, start
    return _remapped, (*place, array.shape, array.dtype, array.strides)


class _JobPickler(Pickler):
    def __init__(self, packer: Packer | None, left_out: Any, is_local: bool) -> None:
        super().__init__(_SMALLEST_SHARED_ARRAY)
        self._packer, self._left_out, self._is_local = packer, left_out, is_local

    def persistent_id(self, value: Any) -> Any:
        """The only hook that sees lists. What it returns is pickled in the value's place."""
        if type(value) is list:
            return self._packer and self._packer.packed(value)
        return bool if value is self._left_out and value is not None else None

    def reducer_override(self, value: Any) -> Any:
        if self._is_local and isinstance(value, np.ndarray) and (file := _as_file(value)):
            return file
        if type(value) is Seed:  # Each run is told its epoch, so the job stays the same.
            value = copy.copy(value)
            value.next_epochs = {}
            return value.__reduce_ex__(5)
        return super().reducer_override(value)


class _JobUnpickler(pickle.Unpickler):
    def persistent_load(self, stand_in: Any) -> Any:
        return stand_in


def unpack(body: bytes, arrays: Sequence[Any]) -> Any:
    return _JobUnpickler(io.BytesIO(body), buffers=arrays).load()


@contextlib.contextmanager
def _explaining(executor: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise TypeError(
            f"executor={executor!r} must pickle the function and all that it refers to, but: "
            f"{error}. Open files, locks and connections inside the function, or use threads"
        ) from error


def check_picklable(function: Any, executor: str) -> None:
    with _explaining(executor):
        _JobPickler(None, None, True).apart(function)


class Loader:
    """Packs an operator's job for each run, so that a run sees what the job refers to then.

    While nothing has changed it gives the same `Cargo`, which workers that have it are spared.
    """

    def __init__(self, executor: str) -> None:
        self._executor, self._is_local, self._packer = executor, executor == "process", Packer()
        self._latest = Cargo(b"", (), None)

    def pack(self, job: Any, left_out: Any = None) -> Cargo:
        """`left_out` is a function that workers never call."""
        with _explaining(self._executor), self._packer.reusing():
            body, arrays = _JobPickler(self._packer, left_out, self._is_local).apart(job)
        latest, hold = self._latest, None
        if arrays and latest.hold and latest.hold.has(arrays):
            hold = latest.hold
        elif arrays and self._is_local:
            with contextlib.suppress(OSError):
                hold = Hold(arrays)
        apart = [] if hold else [bytearray(array) for array in arrays]
        if (cargo := Cargo(body, apart, hold)) != latest:
            self._latest = cargo
        return self._latest
