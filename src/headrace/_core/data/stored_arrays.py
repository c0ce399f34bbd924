"""HDF5 and Zarr arrays, whose rows stay in their files until they are asked for."""

import math
import sys
from typing import Any

import numpy as np

from headrace._core.data.elements import Array, Indices


def _is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_stored_array(value: Any) -> bool:
    return _is_instance(value, "h5py", "Dataset") or _is_instance(value, "zarr", "Array")


class StoredArray:
    """Rows by position, in any order."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.ndim = array, tuple(array.shape), len(array.shape)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, position: int) -> Any:
        return self.take(np.array([position]))[0]

    def __getitems__(self, positions: list[int]) -> list[Any]:
        return list(self.take(np.array(positions)))

    @property
    def row_bytes(self) -> int:
        return int(math.prod(self.shape[1:]) * self.array.dtype.itemsize)

    def stand_in(self) -> Array:
        """An array of its shape and dtype, which takes no room."""
        dtype = self.array.dtype
        if not (dtype.hasobject or dtype.kind in "UST"):
            return np.broadcast_to(np.zeros((), dtype), self.shape)
        sample = np.empty((), object)
        sample[()] = next(iter(self.take(np.arange(min(1, len(self)))).flat), "")
        return np.broadcast_to(sample, self.shape)

    def take(self, positions: Indices) -> Array:
        # HDF5 wants rising positions without repeats, and both read a slice fastest.
        wanted, places = np.unique(positions, return_inverse=True)
        if not len(wanted):
            rows = self.array[:0]
        elif wanted[-1] - wanted[0] < len(wanted):
            rows = self.array[int(wanted[0]) : int(wanted[-1]) + 1]
        else:
            rows = getattr(self.array, "oindex", self.array)[wanted]
        found: Array = np.asarray(rows)[places]
        return found.astype(object) if found.dtype.kind in "UST" else found

    def __reduce__(self) -> Any:
        """For worker processes. h5py's objects cannot be pickled, so they open the file again."""
        if _is_instance(self.array, "h5py", "Dataset") and self.array.file.mode == "r":
            return _reopened, (self.array.file.filename, self.array.name)
        return StoredArray, (self.array,)


def _reopened(path: str, name: str) -> StoredArray:
    import h5py  # type: ignore[import-untyped, import-not-found, unused-ignore]

    return StoredArray(h5py.File(path, "r")[name])
