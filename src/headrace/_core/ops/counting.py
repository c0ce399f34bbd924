"""assert_cardinality."""

from headrace._core.data.block import Block
from headrace._core.data.errors import DataError
from headrace._core.plan.facts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Cost, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, OneToOne
from headrace._core.run.opening import open_cursor, open_indexed


@frozen
class AssertCardinality(Operator):
    count: int

    operator = "assert_cardinality"
    needs_whole_input = True
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        if facts.cardinality not in (UNKNOWN_CARDINALITY, self.count):
            raise self.mismatch("no end" if facts.cardinality < 0 else facts.cardinality)
        return facts.sized(self.count)

    def mismatch(self, found: int | str) -> DataError:
        expected = "infinite" if self.count == INFINITE_CARDINALITY else self.count
        return DataError(
            f"the expected_cardinality of {self.title} is {expected}, but its input has "
            f"{found}{' elements' * (found != 'no end')}; correct the number, or look for "
            "missing or added files"
        )

    def arguments(self) -> str:
        return str(self.count)

    def index(self, context: Context) -> Indexed:
        return open_indexed(self.source, context)

    def stream(self, context: Context) -> Cursor:
        return _CountingCursor(context, self)


class _CountingCursor(OneToOne):
    """A wrong count is raised, not delivered, so that ignore_errors cannot hide it."""

    def __init__(self, context: Context, node: AssertCardinality) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node = node

    def _allowed(self, rows: int) -> int:
        length = self._node.length
        return rows if length is None else min(rows, length - self.position)

    def _produce(self, wanted: int) -> Block | None:
        rows = self._allowed(wanted)
        block = self.source.next(rows or 1)
        if (block is None) == bool(rows):
            raise self._node.mismatch(self.position if rows else f"more than {self.position}")
        return block

    def _skip(self, rows: int) -> int:
        return self.source.skip(self._allowed(rows))
