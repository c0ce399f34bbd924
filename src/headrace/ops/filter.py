"""Operators that drop rows by what they hold: filter and ignore_errors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.data.block import Block
from headrace.data.checks import brief
from headrace.data.errors import warn
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, Following
from headrace.engine.plan import UNKNOWN_CARDINALITY, Node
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


class Filter(Node):
    operator = "filter"

    def __init__(self, source: Node, predicate: Callable[..., Any]) -> None:
        super().__init__(source)
        self.predicate = predicate
        self._calls_user_function(keeps_spec=True)
        self._set_cardinality(UNKNOWN_CARDINALITY)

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


class IgnoreErrors(Node):
    operator = "ignore_errors"

    def __init__(self, source: Node, log_warning: bool) -> None:
        super().__init__(source)
        self.log_warning = log_warning
        self.may_fail = False
        self._set_cardinality(UNKNOWN_CARDINALITY)

    def stream(self, context: Context) -> Cursor:
        return _IgnoreErrorsCursor(context, self.source.open(context), self.log_warning)


class _IgnoreErrorsCursor(Following):
    """Says what it dropped: when it ends or is closed, and at each tenfold of a growing loss."""

    _MOST_LOGGED = 10

    def __init__(self, context: Context, source: Cursor, log_warning: bool) -> None:
        super().__init__(context, source)
        self._left_to_log = self._MOST_LOGGED if log_warning else 0
        self._example: str | None = None
        self._next_report = 1000
        self._has_news = False

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(wanted)
        if block is None:
            self._report(self.source.position - self.position)
        if block is None or not block.errors:
            return block
        for row in sorted(block.errors)[: max(1, self._left_to_log)]:
            error = block.errors[row]
            text = f"{type(error).__name__}: {error}"[:500]
            self._example = self._example or text
            if self._left_to_log:
                self._left_to_log -= 1
                warn(f"ignore_errors dropped an element: {text}")
        good = block.move(block.good_rows())
        self._has_news = True
        dropped = self.source.position - self.position - good.rows
        if dropped >= self._next_report:
            self._next_report = 10 * dropped
            self._report(dropped)
        return good

    def close(self) -> None:
        super().close()
        if self._has_news:  # A take, or the consumer, stopped before the end.
            self._report(self.source.position - self.position)

    def _report(self, dropped: int) -> None:
        self._has_news = False
        if dropped and not self.context.peeking:
            message = f"ignore_errors dropped {dropped:,} of {self.source.position:,} elements"
            warn(message + (f", such as this one: {self._example}" if self._example else ""))
