"""The two protocols: `Indexed` for rows by position, `Cursor` for rows in turn."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import numpy as np

from headrace._core.data._native import own_clock
from headrace._core.data.block import Block, concat, merge
from headrace._core.data.elements import Indices
from headrace._core.data.errors import CheckpointError, DataError, ends_input, warn
from headrace._core.plan.facts import MAX_POSITION
from headrace._core.run.context import BlockSizer, Context
from headrace._core.run.memory import Reservation
from headrace._core.run.meter import Meter
from headrace._core.run.picking import Gaps
from headrace._core.run.snapshot import START, Snapshot, Tagged
from headrace._core.run.threads import Stopped


class Indexed(ABC):
    length: int | None  # None if there is no end.

    @abstractmethod
    def gather(self, positions: Indices) -> Block:
        """The rows at `positions`, of which there is at least one."""

    def pieces(self, positions: Indices) -> Iterator[Block]:
        """The same rows in turn: one block, unless that would exceed `Context.block_bytes`.

        A caller takes all of these rows, and no more pieces, before it asks for other rows.
        """
        yield self.gather(positions)

    def in_order(self, context: Context, *, read_ahead: bool) -> Gather:
        """A cursor over these rows from start to end."""
        return Gather(context, self, read_ahead=read_ahead)

    def close(self) -> None:  # noqa: B027
        """Release threads, files and memory."""


class Piecewise(Indexed):
    """An `Indexed` that can end a block early, or whose inputs can; see `run.pieces`."""

    @abstractmethod
    def pieces(self, positions: Indices) -> Iterator[Block]: ...

    def gather(self, positions: Indices) -> Block:
        pieces, parts, left = self.pieces(positions), [], len(positions)
        while left:
            parts.append(next(pieces))
            left -= parts[-1].rows
        return concat(parts)


class Computed(Indexed):
    """Rows that a function makes from their positions."""

    def __init__(self, length: int | None, compute: Callable[[Indices], Block]) -> None:
        self.length, self._compute = length, compute

    def gather(self, positions: Indices) -> Block:
        return self._compute(positions)


class Selection(Piecewise):
    """Rows of another `Indexed`, chosen by a function of their positions."""

    meter: Meter | None = None

    def __init__(
        self,
        source: Indexed,
        length: int | None,
        locate: Callable[[Indices], Indices],
        reservation: Reservation | None = None,
    ) -> None:
        self._source, self.length, self._locate = source, length, locate
        self._reservation = reservation

    def pieces(self, positions: Indices) -> Iterator[Block]:
        began = own_clock()
        located = self._locate(positions)
        if self.meter:
            self.meter.tally.charge(began, len(positions))
        return self._source.pieces(located)

    def close(self) -> None:
        if self._reservation:
            self._reservation.resize(0)
        self._source.close()


def gather_among(owners: Indices, positions: Indices, source_of: Callable[[int], Indexed]) -> Block:
    """Row i is row `positions[i]` of source number `owners[i]`."""
    if owners[0] == owners[-1] and (owners == owners[0]).all():
        return source_of(int(owners[0])).gather(positions)
    numbers = np.unique(owners).tolist()
    return merge([source_of(n).gather(positions[owners == n]) for n in numbers], owners)


_replay = threading.local()


@contextmanager
def replaying() -> Iterator[list[Exception]]:
    """Rows that are skipped in here were delivered before. It lists what ended an input."""
    outer, _replay.errors = getattr(_replay, "errors", None), []
    try:
        yield _replay.errors
    finally:
        _replay.errors = outer


def report_dropped(errors: Iterable[Exception], context: Context) -> None:
    """An error may be skipped like any row, unless more rows are lost with it.

    What a rank or a worker skips, another delivers.
    """
    for error in filter(ends_input, errors):
        if (seen := getattr(_replay, "errors", None)) is not None:
            seen[:] = [error]
        elif context.drops_rows and context.drops_errors:
            warn(f"ignore_errors dropped an element: {error!r:.500}")
        elif context.drops_rows:
            raise DataError(
                f"an input ended early, at an element that was skipped: {error!r:.500}; mend the "
                "input, or add ignore_errors to go on without the rest of it"
            ) from error


def close_all(closable: Iterable[Cursor | Indexed | None]) -> None:
    """Close each, even if one raises."""
    with ExitStack() as stack:
        for item in closable:
            if item is not None:
                stack.callback(item.close)


class Cursor(ABC):
    """One pass over a node's elements.

    A subclass needs only `_produce` to be exactly resumable, by replay. `_bookmark` with
    `_resume`, and `_skip`, make restoring cheap.

    Errors in the data are rows of a block. An exception from a cursor is fatal to it: the
    iterator drops the cursor, and opens another from its last snapshot.
    """

    # Names the layout of `_bookmark`. Only layouts that are as old as the state format have none.
    bookmark_tag: ClassVar[str | None] = None
    _reservations: tuple[Reservation, ...] = ()

    def __init__(self, context: Context, *inputs: Cursor) -> None:
        self.context = context
        self.inputs = inputs
        self.position = 0
        self._mark = START  # A snapshot with the latest bookmark.
        self._held: Block | None = None
        self._held_from = 0
        self._ended = False
        self.meter: Meter | None = None
        self.numbered: Any = None  # The source of rows that have no origins, by their position.

    @abstractmethod
    def _produce(self, wanted: int) -> Block | None:
        """The next rows, or None at the end. Any number will do, but user functions should run
        for no more than `wanted`. An empty block means "ask again".
        """

    def _bookmark(self) -> Any:
        """How to get back to just after the rows produced so far; None keeps the last bookmark."""
        return None

    def _resume(self, bookmark: Any) -> None:
        """Go to a bookmark. The cursor is new, and `position` is already the bookmark's anchor."""
        raise NotImplementedError

    def _skip(self, rows: int) -> int:
        """Pass over up to `rows` rows without producing them, and say how many, perhaps none."""
        return 0

    def next(self, max_rows: int) -> Block | None:
        """Between one and `max_rows` rows, or None at the end."""
        block = self._held
        while block is None:
            if self._ended:
                return None
            if self.context.stop.requested:
                raise Stopped
            began = own_clock()
            block = self._produce(max_rows)
            rows = 0 if block is None else block.rows
            if meter := self.meter:
                meter.tally.charge(began, rows)
            if block is None:
                self._ended = True
                if meter:
                    meter.ends += 1
            elif not rows:
                block = None
            else:
                if block.origins[0] is None and self.numbered:
                    block.origins = self.numbered, self.position
                if rows <= max_rows:
                    self.position += rows
                    self._remember()
                    return block
                self._held_from = 0
        start = self._held_from
        stop = start + max_rows
        if stop < block.rows:
            self._held, self._held_from = block, stop
            self.position += max_rows
            return block.hand_over(start, stop) if block.errors else block.slice(start, stop)
        self._held = None
        self.position += block.rows - start
        self._remember()
        return block.slice(start, block.rows) if start else block

    def next_sized(self, wanted: int, sizer: BlockSizer) -> Block | None:
        """`next`, for a caller whose own output says nothing about the size of these rows."""
        if wanted == 1:
            return self.next(1)
        block = self.next(min(wanted, sizer.rows))
        if block is not None:
            sizer.observe(block)
        return block

    def read(self, rows: int) -> Block | None:
        """Exactly `rows` rows, unless the end comes first."""
        parts = []
        while rows and (block := self.next(rows)):
            parts.append(block)
            rows -= block.rows
        return concat(parts) if parts else None

    def skip(self, rows: int) -> int:
        """Pass over `rows` rows, errors included, and return how many there were."""
        start, sizer = self.position, None
        while left := start + rows - self.position:
            self.context.stop.check()
            if self._held is None and not self._ended and (skipped := self._skip(left)):
                self.position += skipped
                self._remember()
                continue
            sizer = sizer or self.context.sizer()
            block = self.next(min(left, self._held.rows if self._held else sizer.rows))
            if block is None:
                break
            sizer.observe(block)
            report_dropped(block.errors.values(), self.context)
        return self.position - start

    def pick(self, positions: Indices, gaps: Gaps) -> Block | None:
        """While restoring: the rows at the first few of some rising positions. None at the end."""
        self.skip(int(positions[0]) - self.position)
        wanted = positions - self.position
        return None if wanted[0] else gaps.read(self.next, wanted)

    def _remember(self) -> None:
        bookmark = self._bookmark()
        if bookmark is not None:
            if self.bookmark_tag:
                bookmark = Tagged(self.bookmark_tag, bookmark)
            position = self.position
            self._mark = tuple.__new__(Snapshot, (position, position, bookmark))  # Twice as quick.

    def snapshot(self) -> Snapshot:
        mark, position = self._mark, self.position
        if position == mark[0]:  # `Snapshot.at`, spelt out, since this runs for every row.
            return mark
        return tuple.__new__(Snapshot, (position, mark[1], mark[2]))

    def restore(self, saved: tuple[int, int, Any]) -> None:
        """Bring a new cursor to where a snapshot was taken."""
        self._restore(Snapshot(*saved))

    def _restore(self, snapshot: Snapshot) -> None:
        bookmark = snapshot.bookmark
        tag, content = bookmark if isinstance(bookmark, Tagged) else (None, bookmark)
        makes_bookmarks = type(self)._resume is not Cursor._resume
        if bookmark is not None and tag == self.bookmark_tag and makes_bookmarks:
            self.position, self._mark = snapshot.anchor, snapshot
            self._resume(content)
        self.skip_to(snapshot.position)

    def skip_to(self, position: int) -> None:
        """Skip while restoring, over rows that were delivered before."""
        if position != self.position:
            with replaying() as met:
                self.skip(position - self.position)
            if self.position != position:
                raise input_changed(self.position, position) from next(iter(met), None)

    def _until_closed(self, reservation: Reservation) -> Reservation:
        """Have `close` give a reservation back, since one budget outlasts many cursors."""
        self._reservations += (reservation,)
        return reservation

    def close(self) -> None:
        for reservation in self._reservations:
            reservation.resize(0)
        if len(self.inputs) == 1:
            self.inputs[0].close()
        elif self.inputs:
            close_all(self.inputs)


def input_changed(found: int, expected: int) -> CheckpointError:
    return CheckpointError(
        f"the state was saved after {expected} elements of an input that now ends after {found}; "
        "resuming needs unchanged files and deterministic functions"
    )


class OneInput(Cursor):
    """A cursor over one other. Unless it makes bookmarks of its own, it is restored by replay."""

    def __init__(self, context: Context, source: Cursor) -> None:
        super().__init__(context, source)
        self.source = source


class OneToOne(OneInput):
    """A cursor whose element n comes from element n of its input. It adds nothing to the state."""

    def _skip(self, rows: int) -> int:
        return self.source.skip(rows)

    def _remember(self) -> None:
        self._mark = self.source.snapshot()

    def _restore(self, snapshot: Snapshot) -> None:
        self.source.restore(snapshot)
        self.position, self._mark = snapshot.position, snapshot


class Following(OneInput):
    """A cursor that carries nothing from one block to the next, neither rows nor counts, so that
    its input's snapshot is its bookmark.
    """

    _loss: DataError | None = None  # Raise it once the rows before it are delivered.

    def _before_loss(self, block: Block, kept: Indices) -> Indices:
        """The rows `kept`, up to any other that `report_dropped` refuses to drop."""
        for row in sorted(block.errors):
            try:
                if ends_input(block.errors[row]) and row not in kept:
                    report_dropped([block.errors[row]], self.source.context)
            except DataError as loss:
                self._loss = loss
                return kept[kept < row]
        return kept

    def _bookmark(self) -> Any:
        return None if self._loss else self.source.snapshot()

    def _resume(self, bookmark: Any) -> None:
        self.source.restore(bookmark)


class Gather(Cursor):
    """Reads an `Indexed` from start to end."""

    _SMALL_DEMAND = 64
    _TRUSTED_BLOCKS = 15  # Once the sizer has settled, this many go unmeasured.

    def __init__(self, context: Context, source: Indexed, *, read_ahead: bool) -> None:
        super().__init__(context)
        self.source = source
        self._end = MAX_POSITION if source.length is None else source.length
        read_ahead = read_ahead and self._end > 1
        self._sizer = context.sizer(4 * self._SMALL_DEMAND) if read_ahead else None
        self._pieces: Iterator[Block] | None = None  # Of the rows up to `_stop`.
        self._stop = self._trusted = 0

    def _produce(self, wanted: int) -> Block | None:
        sizer = self._sizer if wanted < self._SMALL_DEMAND else None
        if self._pieces is None:
            rows = max(wanted, sizer.rows // wanted * wanted) if sizer else wanted
            self._stop = min(self.position + min(rows, self.context.block_rows), self._end)
            if self._stop <= self.position:
                return None
            self._pieces = self.source.pieces(np.arange(self.position, self._stop))
        block = next(self._pieces)
        if self.position + block.rows == self._stop:
            self._pieces = None
        self._trusted -= 1
        if sizer and self._trusted < 0:
            rows = sizer.rows
            sizer.observe(block)
            self._trusted = self._TRUSTED_BLOCKS * (sizer.rows == rows)
        return block

    def _skip(self, rows: int) -> int:
        return min(rows, self._end - self.position) if self._pieces is None else 0

    def close(self) -> None:
        self.source.close()
