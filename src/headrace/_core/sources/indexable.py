"""from_indexable: anything with `__len__` and `__getitem__`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from headrace._core.data import _native
from headrace._core.data.arrays import is_pandas, is_scipy_sparse
from headrace._core.data.block import Block, add_error
from headrace._core.data.checks import brief
from headrace._core.data.elements import Indices, convert_other
from headrace._core.data.errors import NOT_ROWS, located
from headrace._core.data.spec import spec_of
from headrace._core.data.stored_arrays import StoredArray, is_stored_array
from headrace._core.ops.mapping.seeding import RowKeys
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.plan.random import building
from headrace._core.run import global_generators
from headrace._core.run.context import Context
from headrace._core.run.cursor import Indexed, Piecewise
from headrace._core.run.opening import first_good, peek
from headrace._core.run.threads import Stopped
from headrace._core.sources.leaves import ByPosition
from headrace._core.state.contents import sample_of


def indexable(source: Any) -> "Indexable":
    if is_pandas(source, "Series", "DataFrame"):
        source = ByPosition(source)
    if is_stored_array(source) and source.shape:
        source = StoredArray(source)
    if is_scipy_sparse(source):
        raise TypeError("source is a SciPy sparse matrix; pass it to from_tensor_slices")
    if not (hasattr(type(source), "__len__") and hasattr(type(source), "__getitem__")):
        raise TypeError(
            f"source must have __len__ and __getitem__, got {brief(source)}; for an iterable, use "
            "from_generator"
        )
    if isinstance(source, Mapping) and source and 0 not in source:
        raise TypeError(
            f"source must have the keys 0, 1, 2 and so on, got {brief(source)}; for a dict of "
            "columns, use from_tensor_slices"
        )
    try:
        return Indexable(source, len(source))
    except (OverflowError, TypeError) as error:
        raise ValueError(f"source must have a length below 2**63: {error}") from None


@frozen
class Indexable(Node):
    items: Any
    count: int

    operator = "from_indexable"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        return Facts(self.count).calling_user_code()

    def arguments(self) -> str:
        return str(self.count)

    def settings(self) -> str:
        return type(self.items).__name__

    @cached_property
    def contents(self) -> str:
        return sample_of([self.items])

    def spec(self) -> Any:
        return spec_of(first_good(peek(self), self.operator))

    def index(self, context: Context) -> Indexed:
        return _Items(context, self)


class _Items(Piecewise):
    def __init__(self, context: Context, node: Indexable) -> None:
        self._context, self._node, self.length = context, node, node.length
        self._keys = RowKeys.of(node, context)

    def pieces(self, positions: Indices) -> Iterator[Block]:
        numbers = positions.tolist()
        kind = type(self._node.items)
        is_seeded = self._keys.generators is not None and global_generators.is_seeding(kind)
        if not is_seeded and (block := self._together(numbers)):
            yield block
            return
        done = 0
        while done < len(numbers):
            ready = [self._one_by_one(numbers[done:] if done else numbers)]
            done += ready[0].rows
            yield ready.pop()  # Nothing here may go on referring to rows that have a new owner.

    def _together(self, positions: list[int]) -> Block | None:
        """Through `__getitems__`, as PyTorch's DataLoader would; None if that does not serve."""
        fetch = getattr(self._node.items, "__getitems__", None)
        if not callable(fetch):
            return None
        seeds: dict[int, int] = {}
        outer, building.call = building.call, (self._keys.datasets, positions, (), seeds)
        try:
            rows = fetch(list(positions))
            if seeds:  # Its random datasets would depend on which rows are fetched together.
                return None
            if isinstance(rows, list) and len(rows) == len(positions):  # Some give a batch instead.
                return Block.of([_native.duplicate(row, convert_other) for row in rows])
        except NOT_ROWS:
            raise
        except Exception:  # Fetching them singly finds the ones that fail.
            pass
        finally:
            building.call = outer
        return None

    def _one_by_one(self, positions: list[int]) -> Block:
        """The first of these items, until they fill a block."""
        elements: list[Any] = []
        errors: dict[int, Exception] = {}
        items, convert, stop = self._node.items, convert_other, self._context.stop
        room = self._context.block_bytes
        read = self._keys.drawing(items.__getitem__, type(items), int)
        outer, building.call = building.call, (self._keys.datasets, positions, elements, {})
        try:
            for position in positions:
                if stop.requested:
                    raise Stopped
                try:
                    room -= _native.keep(_native.own(read(position), convert), elements)
                except NOT_ROWS:
                    raise
                except Exception as error:
                    add_error(errors, len(elements), located(error, self._node.title, position))
                    elements.append(None)
                if room <= 0:
                    break
        finally:
            building.call = outer
        return Block.of(elements, errors)
