"""What headrace needs from a framework's device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.data import nest
from headrace._core.data.arrays import is_tensor
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.data.ragged import Ragged
from headrace._core.data.sparse import Sparse


def is_numeric(value: Any) -> bool:
    """Text, dates and other objects have no place on a device."""
    if not isinstance(value, np.ndarray | np.generic):
        return False
    return value.dtype.kind in "biufc" or value.dtype.isbuiltin == 2  # Such as bfloat16.


def map_arrays(convert: Callable[[Any, bool], Any], element: Any) -> Any:
    """Replace each numeric array by `convert(array, is_part)`. Text stays as it is.

    `is_part` is true for the arrays inside a `Ragged` or `Sparse`, whose first axis is no batch.
    """

    def visit(leaf: Any, is_part: bool = False) -> Any:
        if isinstance(leaf, Ragged):
            values = visit(leaf.values, True)
            return leaf if values is leaf.values else Ragged._of(values, visit(leaf.offsets, True))
        if isinstance(leaf, Sparse) and is_numeric(leaf.values):
            return Sparse._of(visit(leaf.indices, True), visit(leaf.values, True), leaf.dense_shape)
        return convert(leaf, is_part) if is_numeric(leaf) or is_tensor(leaf) else leaf

    leaves, structure = nest.flatten(element)
    for index, leaf in enumerate(leaves):
        try:
            leaves[index] = visit(leaf)
        except DataError as error:
            raise DataError(f"{nest.leaf_name(structure, index)} {error}") from None
    return structure.unflatten(leaves)


class Target(ABC):
    """A device. Its methods raise DataError with a message that lacks only its subject."""

    joins_ranks = False  # It makes one array of what all processes send.

    def bound(self) -> "Target":
        """This target under the calling thread's settings, which the prefetch thread lacks."""
        return self

    @abstractmethod
    def send(self, element: Any) -> Any:
        """Start to copy an element, which the caller owns. This runs on the prefetch thread."""

    def receive(self, sent: Any) -> Any:
        """The element, safe to use on the calling thread."""
        return sent

    @abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...

    @abstractmethod
    def write(self, table: Any, start: int, rows: Array) -> Any:
        """`table` with `rows` from `start` on. The copy is done when this returns."""

    @abstractmethod
    def take(self, table: Any, positions: Array) -> Any:
        """A new device array of the rows at `positions`."""
