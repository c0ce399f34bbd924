"""from_indexable: anything with `__len__` and `__getitem__`."""

from collections.abc import Mapping
from typing import Any

from headrace import _native
from headrace.data.block import Block
from headrace.data.checks import brief
from headrace.data.elements import Indices, convert_other, duplicate
from headrace.data.errors import NOT_ROWS, located
from headrace.data.spec import spec_of
from headrace.engine.context import Context
from headrace.engine.cursor import Computed, Indexed
from headrace.engine.facts import Cost, Facts
from headrace.engine.plan import Node, first_good, frozen
from headrace.engine.threads import Stop


def indexable(source: Any) -> "Indexable":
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

    def spec(self) -> Any:
        return spec_of(first_good(self.peek(), self.operator))

    def index(self, context: Context) -> Indexed:
        def fetch(positions: Indices) -> Block:
            numbers = positions.tolist()
            return self._together(numbers) or self._one_by_one(numbers, context.stop)

        return Computed(self.length, fetch)

    def _together(self, positions: list[int]) -> Block | None:
        """Through `__getitems__`, as PyTorch's DataLoader would; None if that does not serve."""
        fetch = getattr(self.items, "__getitems__", None)
        if not callable(fetch):
            return None
        try:
            rows = fetch(list(positions))
            if isinstance(rows, list) and len(rows) == len(positions):  # Some give a batch instead.
                return Block.of(list(map(duplicate, rows)))
        except NOT_ROWS:
            raise
        except Exception:  # Fetching them singly finds the ones that fail.
            pass
        return None

    def _one_by_one(self, positions: list[int], stop: Stop) -> Block:
        elements: list[Any] = []
        errors = {}
        for position in positions:
            stop.check()
            try:
                elements.append(_native.own(self.items[position], convert_other))
            except NOT_ROWS:
                raise
            except Exception as error:
                errors[len(elements)] = located(error, self.title, position)
                elements.append(None)
        return Block.of(elements, errors)
