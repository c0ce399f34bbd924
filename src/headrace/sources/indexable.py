"""from_indexable: anything with `__len__` and `__getitem__`."""

from collections.abc import Mapping
from typing import Any

from headrace import _native
from headrace.data.block import Block
from headrace.data.checks import brief
from headrace.data.elements import Indices, convert_other
from headrace.data.errors import MemoryBudgetError, located
from headrace.data.spec import spec_of
from headrace.engine.context import Context
from headrace.engine.cursor import Computed, Indexed
from headrace.engine.plan import Node, first_good


class Indexable(Node):
    operator = "from_indexable"
    keeps_its_thread = True

    def __init__(self, source: Any) -> None:
        super().__init__()
        if not (hasattr(type(source), "__len__") and hasattr(type(source), "__getitem__")):
            raise TypeError(
                f"source must have __len__ and __getitem__, got {brief(source)}; for an "
                "iterable, use from_generator"
            )
        if isinstance(source, Mapping) and source and 0 not in source:
            raise TypeError(
                f"source must have the keys 0, 1, 2 and so on, got {brief(source)}; for a dict of "
                "columns, use from_tensor_slices"
            )
        self._items = source
        self._calls_user_function()
        try:
            self._set_cardinality(len(source))
        except (OverflowError, TypeError) as error:
            raise ValueError(f"source must have a length below 2**63: {error}") from None

    def arguments(self) -> str:
        return str(self.cardinality)

    def settings(self) -> str:
        return type(self._items).__name__

    def spec(self) -> Any:
        return spec_of(first_good(self.peek(), self.operator))

    def index(self, context: Context) -> Indexed:
        def fetch(positions: Indices) -> Block:
            elements: list[Any] = []
            errors = {}
            for position in positions.tolist():
                context.stop.check()
                try:
                    elements.append(_native.own(self._items[position], convert_other))
                except MemoryBudgetError:
                    raise
                except Exception as error:
                    errors[len(elements)] = located(error, self.title, position)
                    elements.append(None)
            return Block.of(elements, errors)

        return Computed(self.length, fetch)
