"""The open cursors of an iterator."""

from __future__ import annotations

import atexit
import os
import weakref
from collections.abc import Mapping

from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.journal import Agreement, Journal, Reach
from headrace._core.run.meter import Meter
from headrace._core.run.opening import open_cursor
from headrace._core.run.stamps import FileRecord
from headrace._core.state import codec as state
from headrace._core.state.mixtures import timetable_of
from headrace._core.storage.running import RUNNING

_MOST_READY_ELEMENTS = 1024


class Run:
    """Nothing in here may refer to the iterator, or that would never be freed."""

    def __init__(
        self,
        plan: Node,
        lowered: Node,
        start: state.State,
        meters: Mapping[Identity, Meter],
        *,
        agrees: bool = True,
    ) -> None:
        context = Context.start(plan.options, start.draws)
        mixtures = [n.identity for n in plan.walk() if timetable_of(n)] if plan.facts.mixes else []
        self.reach = Reach({mixture: start.reached.get(mixture, 0) for mixture in mixtures})
        self.agreement = Agreement(plan.facts.agree) if plan.facts.agree and agrees else None
        self.files = FileRecord(start.files)
        journal = Journal(start.take_overs, self.reach, self.files, self.agreement, meters)
        self.context = context._replace(journal=journal)
        one_by_one = plan.facts.runs_user_code or self.agreement
        self.sizer = None if one_by_one else self.context.sizer(_MOST_READY_ELEMENTS)
        self.cursor: Cursor = open_cursor(lowered, self.context)
        self._pid = os.getpid()
        outer = RUNNING.get()  # Not through `running`, which Ctrl-C can keep from its end.
        try:
            if start.snapshot.position:
                RUNNING.set(self.context)
                self.cursor.restore(start.snapshot)
        except BaseException:
            self.close()
            raise
        finally:
            RUNNING.set(outer)
        self.files.restored()
        _open_runs.add(self)

    def close(self) -> None:
        _open_runs.discard(self)
        if os.getpid() == self._pid:  # A forked child must leave its parent's files alone.
            self.context.stop.request()
            self.cursor.close()

    def __del__(self) -> None:
        # Ctrl-C may have come between starting this run and handing it to its iterator.
        if hasattr(self, "context") and not self.context.stop.requested:
            self.context.stop.request()


_open_runs: weakref.WeakSet[Run] = weakref.WeakSet()


@atexit.register
def _close_open_runs() -> None:
    """A thread that is still inside a kernel when the interpreter goes would crash it."""
    runs = list(_open_runs)
    for run in runs:
        run.context.stop.request()
    for run in runs:
        run.close()
