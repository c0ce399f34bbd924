"""ignore_errors."""

from headrace._core.data.block import Block
from headrace._core.data.errors import warn
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Following
from headrace._core.run.opening import open_cursor
from headrace._core.run.origins import noted_origin
from headrace._core.run.snapshot import Snapshot, Tagged
from headrace._core.run.survey import surveyed
from headrace._core.run.take_overs import excuse

_MAY_DROP = "_headrace_may_drop"


def mark_droppable(error: Exception, may_drop: bool) -> None:
    """Say whether an error is the data's or the program's. The first to say so decides."""
    vars(error).setdefault(_MAY_DROP, may_drop)


@frozen
class IgnoreErrors(Operator):
    log_warning: bool

    operator = "ignore_errors"

    def declare(self, facts: Facts) -> Facts:
        return facts._replace(may_fail=False).sized(UNKNOWN_CARDINALITY)

    def stream(self, context: Context) -> Cursor:
        source = open_cursor(self.source, context._replace(drops_errors=True))
        if self.identity in context.take_overs.by_operator:
            return surveyed(_LateCursor(context, source, self), self)
        return _IgnoreErrorsCursor(context, source, self.log_warning)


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
            return None
        if not block.errors:
            return block
        for error in block.errors.values():
            if not vars(error).get(_MAY_DROP, True):
                raise error
        for row in sorted(block.errors)[: max(1, self._left_to_log)]:
            error = block.errors[row]
            text = f"{type(error).__name__}: {error}"[:500] + noted_origin(error)
            self._example = self._example or text
            if self._left_to_log:
                self._left_to_log -= 1
                warn(f"ignore_errors dropped an element: {text}")
        block.drop_frames()  # They refer to this block, so only the collector would free them.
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


class _LateCursor(_IgnoreErrorsCursor):
    """For an operator that was added after the state was saved; see `run.take_overs`."""

    bookmark_tag = "late"

    def __init__(self, context: Context, source: Cursor, node: IgnoreErrors) -> None:
        super().__init__(context, source, node.log_warning)
        self._first_position = max((stop for stop, _ in context.periods(node).all[:-1]), default=0)

    def _rows_to_pass(self, most: int) -> int:
        """How many more rows go through as they are."""
        return int(max(0, min(self._first_position - self.source.position, most)))

    def _produce(self, wanted: int) -> Block | None:
        if not (rows := self._rows_to_pass(wanted)):
            return super()._produce(wanted)
        block = self.source.next(rows)
        for error in block.errors.values() if block else ():
            excuse(error)
        return block

    def _skip(self, rows: int) -> int:
        return self.source.skip(self._rows_to_pass(rows))

    def _restore(self, snapshot: Snapshot) -> None:
        if isinstance(snapshot.bookmark, Tagged) and snapshot.bookmark.tag == self.bookmark_tag:
            return super()._restore(snapshot)
        # It dates from before this operator was there, so it is the input's own.
        self.source.restore(snapshot.at(self._rows_to_pass(snapshot.position)))
        self.position = self.source.position
        self._remember()
        self.skip_to(snapshot.position)
