"""prefetch: a thread runs the input ahead of the consumer."""

from functools import partial

from headrace._core.data.checks import AUTOTUNE
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import Transparent, open_cursor
from headrace._core.run.read_ahead import ReadAhead


@frozen
class Prefetch(Transparent):
    buffer_size: int

    operator = "prefetch"

    @property
    def position_cost(self) -> Cost:
        return Cost.READ_AHEAD if self.buffer_size else Cost.FREE

    def check(self) -> None:
        self.check_size()

    def settings(self) -> str:
        return "AUTOTUNE" if self.buffer_size == AUTOTUNE else str(self.buffer_size)

    def stream(self, context: Context) -> Cursor:
        if self.buffer_size == 0 or context.peeking:
            return open_cursor(self.source, context)
        rows = None if self.buffer_size == AUTOTUNE else self.buffer_size
        return ReadAhead(context, partial(open_cursor, self.source), rows=rows, facts=self.facts)
