"""filter."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.elements import Indices
from headrace._core.ops.mapping.block_function import (
    Ahead,
    block_function,
    described,
    may_run_ahead,
)
from headrace._core.ops.mapping.seeding import RowKeys
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Following
from headrace._core.run.opening import open_cursor
from headrace._core.vectorise import BlockFunction
from headrace._core.workers.row_function import RowFunction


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
    may_vectorise = True

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code(keeps_spec=True).sized(UNKNOWN_CARDINALITY)

    def remark(self, options: Options) -> str:
        return described(self, self.predicate, options.optimize) if self.may_vectorise else ""

    def stream(self, context: Context) -> Cursor:
        by_row = RowKeys.of(self, context).given_to(as_predicate(self.predicate, self.title))
        source = open_cursor(self.source, context)
        by_block = block_function(self, self.predicate, context) if self.may_vectorise else None
        if by_block and may_run_ahead(self, by_block):
            return _AheadCursor(context, source, by_row, by_block)
        return FilterCursor(context, source, by_row, by_block)


def _kept_rows(answers: Block | None) -> Indices | None:
    """None unless each answer is one boolean: the row path has the error for any other."""
    if not (answers and answers.structure.is_leaf()):
        return None
    column = answers.columns[0]
    return np.flatnonzero(column) if column.dtype == bool and column.ndim == 1 else None


class _Filtering(Following):
    def __init__(self, context: Context, source: Cursor, by_row: RowFunction) -> None:
        super().__init__(context, source)
        self._by_row = by_row

    def _filtered(self, block: Block, start: int) -> Block:
        answers = self._by_row.beside(block, start, self.context.stop)
        block.errors = answers.errors
        kept = [row for row, keep in enumerate(answers.elements()) if keep or keep is None]
        return block if len(kept) == block.rows else block.move(np.array(kept, np.int64))


class FilterCursor(_Filtering):
    def __init__(
        self, context: Context, source: Cursor, by_row: RowFunction, by_block: BlockFunction | None
    ) -> None:
        super().__init__(context, source, by_row)
        self._by_block, self._sizer = by_block, context.input_sizer()

    def _produce(self, wanted: int) -> Block | None:
        start = self.source.position
        block = self.source.next_sized(wanted, self._sizer)
        if block is None:
            return None
        answers = self._by_block(block) if self._by_block else None
        if answers is None or (kept := _kept_rows(answers)) is None:
            return self._filtered(block, start)
        return block if len(kept) == block.rows else block.move(kept)


class _AheadCursor(_Filtering):
    def __init__(
        self, context: Context, source: Cursor, by_row: RowFunction, by_block: BlockFunction
    ) -> None:
        super().__init__(context, source, by_row)
        self._ahead = Ahead(context, source, by_block)
        self._kept: Indices | None = None  # Of the rows that are held and not yet used.

    def _produce(self, wanted: int) -> Block | None:
        ahead = self._ahead
        if not (rows := ahead.fill(wanted)):
            return None
        if not (ahead.start and ahead.results):
            self._kept = _kept_rows(ahead.results)
        if self._kept is None:
            start = ahead.position
            return self._filtered(ahead.take(rows, wanted), start)
        kept, self._kept = self._kept[:wanted], self._kept[wanted:]
        # Like the row path, this stops at the last row that was asked for.
        ahead.use(int(kept[-1]) + 1 - ahead.start if len(kept) == wanted else ahead.held)
        return rows.take(kept)

    def _bookmark(self) -> Any:
        return self._ahead.snapshot()
