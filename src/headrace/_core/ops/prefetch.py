"""prefetch: a thread, or workers, run the input ahead of the consumer."""

from collections.abc import Callable
from dataclasses import field
from functools import cached_property, partial
from typing import NamedTuple

from headrace._core.data.checks import AUTOTUNE
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node, frozen
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import Transparent, open_cursor
from headrace._core.run.read_ahead import ReadAhead
from headrace._core.workers.choice import Workers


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
        return self._on_thread(self.source, context)

    def _on_thread(self, plan: Node, context: Context) -> Cursor:
        if self.buffer_size == 0 or not context.may_work_ahead:
            return open_cursor(plan, context)
        rows = None if self.buffer_size == AUTOTUNE else self.buffer_size
        return ReadAhead(context, partial(open_cursor, plan), rows=rows, facts=self.facts)


class Division(NamedTuple):
    plan: Node  # With the elements and states of the input.
    in_turns: bool  # Each worker opens it. Otherwise one does, and its exchanges have the workers.
    remark: str


@frozen
class WorkerPrefetch(Prefetch):
    workers: Workers = field(kw_only=True)
    # The planner's. It is asked late, since other passes may yet give this node another input.
    divide: Callable[[Node, Workers], Division] = field(kw_only=True)

    position_cost = Cost.READ_AHEAD

    @cached_property
    def division(self) -> Division:
        return self.divide(self.source, self.workers)

    def settings(self) -> str:
        return f"{super().settings()}, {self.workers}"

    def remark(self, options: Options) -> str:
        return self.division.remark

    def stream(self, context: Context) -> Cursor:
        if not context.may_work_ahead:
            return open_cursor(self.source, context)
        if self.workers.executor == "thread" and not self.division.in_turns:
            return self._on_thread(self.division.plan, context)
        from headrace._core.workers.crew import Crew
        from headrace._core.workers.remote import InTurns, InWorker, Pace, Staff

        (plan, in_turns, _), ahead = self.division, max(0, self.buffer_size)
        count = self.workers.most(context) if in_turns else 1
        staff = Staff(self.kept(Crew), self.workers.executor, [plan], count)
        if not in_turns:
            return InWorker(context, staff, rows_ahead=ahead)
        pace = self.kept(Pace) if self.workers.number == AUTOTUNE else None
        return InTurns(context, staff, count, pace, ahead)
