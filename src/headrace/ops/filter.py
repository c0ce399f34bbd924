"""filter."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.data.block import Block
from headrace.data.checks import brief
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, Following
from headrace.engine.facts import UNKNOWN_CARDINALITY, Facts
from headrace.engine.plan import Operator, frozen
from headrace.ops.mapping.row_function import RowFunction


def as_predicate(function: Callable[..., Any], operator: str) -> RowFunction:
    def decide(*arguments: Any) -> Any:
        answer = function(*arguments)
        if type(answer) is bool or type(answer) is np.bool_:
            return answer
        if getattr(answer, "shape", None) == () and np.asarray(answer).dtype == bool:
            return bool(answer)
        raise TypeError(
            f"predicate must return one boolean, got {brief(answer)}; compare it with "
            "something, or reduce an array with .any() or .all()"
        )

    return RowFunction(decide, operator)


@frozen
class Filter(Operator):
    predicate: Callable[..., Any]

    operator = "filter"

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code(keeps_spec=True).sized(UNKNOWN_CARDINALITY)

    def stream(self, context: Context) -> Cursor:
        predicate = as_predicate(self.predicate, self.title)
        return _FilterCursor(context, self.source.open(context), predicate)


class _FilterCursor(Following):
    def __init__(self, context: Context, source: Cursor, predicate: RowFunction) -> None:
        super().__init__(context, source)
        self._predicate, self._sizer = predicate, context.input_sizer()

    def _produce(self, wanted: int) -> Block | None:
        start = self.source.position
        block = self.source.next_sized(wanted, self._sizer)
        if block is None:
            return None
        answers = self._predicate.beside(block, start, self.context.stop)
        block.errors = answers.errors
        kept = [row for row, keep in enumerate(answers.elements()) if keep or keep is None]
        return block if len(kept) == block.rows else block.move(np.array(kept, np.int64))
