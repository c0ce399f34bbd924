"""flat_map: a function turns each element into a dataset."""

from collections.abc import Callable, Iterator
from typing import Any

from headrace.core.block import Block
from headrace.core.context import Context
from headrace.core.cursor import START, Cursor, input_changed
from headrace.core.errors import located
from headrace.core.plan import UNKNOWN_CARDINALITY, Node, first_good
from headrace.core.random import Seed
from headrace.ops.row_function import call_with


class FlatMap(Node):
    operator = "flat_map"

    def __init__(self, source: Node, function: Callable[..., Node]) -> None:
        # The datasets that the function returns may be random, and then depend on this seed.
        self.seed = Seed(None)
        super().__init__(source, seed=self.seed)
        self.function = function
        self._calls_user_function()
        self._set_cardinality(UNKNOWN_CARDINALITY)

    def expand(self, row: Block, position: int) -> Node | Exception:
        """The plan that the function makes of a block of one row."""
        if row.errors:
            return row.errors[0]
        try:
            plan: Node = call_with(self.function, row.elements()[0])
        except Exception as error:
            return located(error, self.title, position)
        return plan

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        plan = self.expand(row, position)
        if isinstance(plan, Exception):
            return _OneError(context, plan)
        return plan.open(context.nested(self.seed, plan.seeds, position))

    def spec(self) -> Any:
        def plans() -> Iterator[Block]:
            for position, row in enumerate(self.source.peek()):
                plan = self.expand(row, position)
                yield Block.of_error(plan) if isinstance(plan, Exception) else Block.of([plan])

        return first_good(plans(), self.operator).spec()

    def stream(self, context: Context) -> Cursor:
        return _FlatMapCursor(context, self)


class _OneError(Cursor):
    def __init__(self, context: Context, error: Exception) -> None:
        super().__init__(context)
        self._error = error

    def _produce(self, wanted: int) -> Block | None:
        return None if self.position else Block.of_error(self._error)

    def restore(self, snapshot: Any) -> None:
        if snapshot[2] is not None or snapshot[0] > 1:  # The function worked when it was saved.
            raise self._error
        super().restore(snapshot)


class _FlatMapCursor(Cursor):
    def __init__(self, context: Context, node: FlatMap) -> None:
        self._source = node.source.open(context)
        super().__init__(context, self._source)
        self._node = node
        self._before_inner = START  # The input's snapshot before the element being expanded.
        self._inner: Cursor | None = None

    def _advance(self) -> Cursor | None:
        if self._inner:
            self._inner.close()
        before = self._source.snapshot()
        row = self._source.next(1)
        if row is None:
            return None
        self._before_inner = before
        self._inner = self._node.open_inner(self.context, row, before[0])
        return self._inner

    def _produce(self, wanted: int) -> Block | None:
        while not (block := self._inner and self._inner.next(wanted)):
            if not self._advance():
                return None
        return block

    def _skip(self, rows: int) -> int:
        return self._inner.skip(rows) if self._inner else 0

    def _bookmark(self) -> Any:
        return self._inner and (self._before_inner, self._inner.snapshot())

    def _resume(self, bookmark: Any) -> None:
        before, inner_snapshot = bookmark
        self._source.restore(before)
        inner = self._advance()
        if inner is None:
            raise input_changed(before[0], before[0] + 1)
        inner.restore(inner_snapshot)

    def close(self) -> None:
        if self._inner:
            self._inner.close()
        super().close()
