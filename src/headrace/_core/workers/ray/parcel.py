"""Values on their way through Ray's object store."""

import pickle
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.elements import Array
from headrace._core.workers.calls import Reply
from headrace._core.workers.pickling import Pickler


class Parcel(NamedTuple):
    """A pickle whose large arrays Ray moves as they are. Ray's own would arrive read-only."""

    body: bytes
    arrays: list[Array]

    @staticmethod
    def of(value: Any) -> "Parcel":
        body, arrays = Pickler().apart(value)
        return Parcel(body, [np.frombuffer(array, np.uint8) for array in arrays])

    @staticmethod
    def of_reply(reply: Reply) -> "Parcel":
        """With an error in place of each row that cannot be pickled."""
        try:
            return Parcel.of(reply)
        except Exception:
            return Parcel.of(reply.without_unpicklable())

    @property
    def nbytes(self) -> int:
        return len(self.body) + sum(array.nbytes for array in self.arrays)

    def open(self) -> Any:
        """The value, in memory of its own."""
        return pickle.loads(self.body, buffers=[array.copy().data for array in self.arrays])
