"""Sources over arrays that the user already has."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace import _native
from headrace.data import nest
from headrace.data.block import Block
from headrace.data.columns import Objects
from headrace.data.elements import Composite, Indices, borrow
from headrace.data.spec import describe, spec_of_leaf
from headrace.engine.context import Context
from headrace.engine.cursor import Indexed
from headrace.engine.facts import Cost, Facts
from headrace.engine.plan import Node, frozen


def _as_nest(value: Any, depth: int = 0) -> Any:
    """Mappings and data frames become dicts."""
    if depth > 64:
        raise ValueError("tensors is nested more than 64 levels deep")
    if isinstance(value, tuple):
        items = [_as_nest(item, depth + 1) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if type(value).__name__ == "DataFrame":
        names = list(value.columns)
        if len(set(names)) < len(names):
            raise ValueError(f"tensors has columns of the same name among {names}; rename them")
        return {name: value[name] for name in names}
    if isinstance(value, Mapping):
        return {key: _as_nest(item, depth + 1) for key, item in value.items()}
    return value


def borrowed_leaves(tensors: Any, name: str) -> tuple[list[Any], nest.Structure]:
    leaves, structure = nest.flatten(_as_nest(tensors))
    if not leaves:
        raise ValueError(f"{name} must hold at least one array, got {tensors!r}")
    return list(map(borrow, leaves, nest.leaf_names(structure, name))), structure


class _Table(Indexed):
    def __init__(self, structure: nest.Structure, columns: list[Any]) -> None:
        self._structure, self._columns, self.length = structure, columns, len(columns[0])
        self._strings = [
            index
            for index, column in enumerate(columns)
            if isinstance(column, np.ndarray) and column.dtype.kind in "UST"
        ]

    def gather(self, positions: Indices) -> Block:
        columns = _native.take(self._columns, positions)
        for index in self._strings:
            columns[index] = columns[index].astype(object)
        return Block(self._structure, columns, len(positions))


@frozen
class TensorSlices(Node):
    structure: nest.Structure
    leaves: list[Any]  # As the user gave them, for their shapes and dtypes.
    columns: list[Any]  # The same, as something that picks rows by position.

    operator = "from_tensor_slices"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        return Facts(len(self.columns[0]))

    def arguments(self) -> str:
        return f"{self.cardinality} of {describe(self.spec())}"

    def spec(self) -> Any:
        return self.structure.unflatten([spec_of_leaf(leaf)._unbatched() for leaf in self.leaves])

    def index(self, context: Context) -> Indexed:
        return _Table(self.structure, self.columns)


def tensor_slices(tensors: Any, argument: str = "tensors") -> TensorSlices:
    leaves, structure = borrowed_leaves(tensors, argument)
    name = functools.partial(nest.leaf_name, structure, root=argument)
    columns = [leaf._as_table() if isinstance(leaf, Composite) else leaf for leaf in leaves]
    for index, column in enumerate(columns):
        if getattr(column, "ndim", 1) == 0:
            raise ValueError(
                f"{name(index)} is a scalar, which has no rows; put it in a list, or use "
                "from_tensors"
            )
        if len(column) != len(columns[0]):
            raise ValueError(
                f"{name(0)} has {len(columns[0])} rows but {name(index)} has {len(column)}; every "
                "component needs the same number"
            )
    return TensorSlices(structure, leaves, columns)


class Tensors(TensorSlices):
    operator = "from_tensors"

    def arguments(self) -> str:
        return describe(self.spec())

    def spec(self) -> Any:
        return self.structure.unflatten(map(spec_of_leaf, self.leaves))


def one_element(tensors: Any) -> Tensors:
    leaves, structure = borrowed_leaves(tensors, "tensors")
    columns = [Objects([leaf]) if isinstance(leaf, Composite) else leaf[None] for leaf in leaves]
    return Tensors(structure, leaves, columns)
