"""A run's context on its way to another process, and what is noted there on its way back."""

import contextvars
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.errors import holding_warnings, warn
from headrace._core.plan import random
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw, Seed
from headrace._core.run.context import Context
from headrace._core.run.journal import Agreement, Journal, Reach
from headrace._core.run.memory import Budget
from headrace._core.run.meter import Meter
from headrace._core.run.stamps import FileRecord, Stamp
from headrace._core.run.take_overs import TakeOvers
from headrace._core.run.threads import Stop
from headrace._core.workers.calls import float_errors

_STAYING = {"budget", "stop", "draws", "meter", "journal", "in_worker"}  # Fields of a context.


class Setting(NamedTuple):
    fields: Mapping[str, Any]
    budget: int
    own_draws: Sequence[Draw]  # Of the plan's seeds, in their order.
    other_draws: Sequence[Draw]
    has_journal: bool
    take_overs: TakeOvers
    mixtures: Sequence[Identity]
    agrees: bool
    metered: Sequence[Identity]
    float_errors: Mapping[str, Any]
    program_seed: int

    @staticmethod
    def of(context: Context, plan: Node, siblings: int) -> "Setting":
        """For one of `siblings` cursors that divide the budget."""
        journal = context.journal
        agreement = journal and journal.agreement
        return Setting(
            {name: value for name, value in context._asdict().items() if name not in _STAYING},
            max(1, context.budget.limit // siblings),
            [context.draws[seed] for seed in plan.seeds],
            [draw for seed, draw in context.draws.items() if seed not in plan.seeds],
            journal is not None,
            context.take_overs,
            list(journal.reach.rows) if journal else [],
            bool(agreement and agreement.agree is plan.facts.agree),
            list(journal.meters) if journal else [],
            float_errors(),
            random.program_seed,
        )


class Notes(NamedTuple):
    warnings: Sequence[str]
    stamps: Sequence[tuple[Stamp, int | None]]
    reached: Mapping[Identity, int]
    spent_at: float
    measured: Sequence[tuple[int, ...]]  # What `Meter.drained` gave, for each of the journal's.

    def apply(self, context: Context) -> None:
        """Raises CheckpointError for a file that differs from the one in a loaded state."""
        if journal := context.journal:
            for stamp, partition in self.stamps:
                journal.files.note(stamp, partition)
            for mixture, rows in self.reached.items():
                journal.reach.note(mixture, rows)
            if journal.agreement:
                journal.agreement.spent_at = min(journal.agreement.spent_at, self.spent_at)
            for meter, counts in zip(journal.meters.values(), self.measured, strict=False):
                meter.add(*counts)
        for message in self.warnings:
            warn(message)


class _Stamps(FileRecord):
    """It only collects. The record of the iterator knows what to expect."""

    def __init__(self) -> None:
        super().__init__({})
        self.new: list[tuple[Stamp, int | None]] = []

    def note(self, stamp: Stamp, partition: int | None) -> None:
        self.new.append((stamp, partition))


def _drained(items: list[Any]) -> list[Any]:
    """Other threads may be adding to them."""
    taken = items[:]
    del items[: len(taken)]
    return taken


class Notebook:
    """The context of one cursor in a worker process."""

    def __init__(self, plan: Node, setting: Setting) -> None:
        self._stamps = _Stamps()
        random.program_seed = setting.program_seed
        # Threads that the cursor starts go on warning between requests, so these hold for its life.
        with np.errstate(**setting.float_errors), holding_warnings() as self._warnings:
            self.variables = contextvars.copy_context()
        self._reach = Reach(dict.fromkeys(setting.mixtures, 0))
        self._reported = self._reach.rows
        agree = plan.facts.agree
        self._agreement = Agreement(agree) if agree and setting.agrees else None
        self._meters = {operator: Meter(operator) for operator in setting.metered}
        journal = Journal(
            setting.take_overs, self._reach, self._stamps, self._agreement, self._meters
        )
        draws = dict(zip(plan.seeds, setting.own_draws, strict=True))
        draws |= {Seed(0): draw for draw in setting.other_draws}
        self.context = Context.start(plan.options, draws)._replace(
            **setting.fields,
            budget=Budget(setting.budget),
            stop=Stop(),
            in_worker=True,
            journal=journal if setting.has_journal else None,
        )

    def news(self) -> Notes | None:
        """What was noted since the last call."""
        measured = [meter.drained() for meter in self._meters.values()]
        before, self._reported = self._reported, self._reach.rows
        reached = {} if self._reported is before else self._reported
        spent_at = self._agreement.spent_at if self._agreement else math.inf
        warnings, stamps = _drained(self._warnings), _drained(self._stamps.new)
        has_news = warnings or stamps or reached or measured or spent_at < math.inf
        return Notes(warnings, stamps, reached, spent_at, measured) if has_news else None
