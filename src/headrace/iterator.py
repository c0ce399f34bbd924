"""The iterator: delivers a plan's elements, and saves and restores its place."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat, starmap
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from headrace._core.data import checks
from headrace._core.data._native import swap_charged
from headrace._core.data.block import Block
from headrace._core.data.errors import CheckpointError, warn
from headrace._core.data.origins import UNKNOWN, Origins
from headrace._core.data.origins import at as origins_at
from headrace._core.iteration.restarting import taking_over
from headrace._core.iteration.run import Run
from headrace._core.plan.facts import MAX_POSITION
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw
from headrace._core.planner.lowering import lower
from headrace._core.planner.skipping import sparing_functions
from headrace._core.run.context import Context
from headrace._core.run.epochs import Epoch
from headrace._core.run.skipping import assuming_no_failures
from headrace._core.run.snapshot import START, Snapshot
from headrace._core.run.stamps import Recorded
from headrace._core.run.take_overs import TakeOvers, is_excused
from headrace._core.run.threads import Stopped
from headrace._core.state import codec as state
from headrace._core.stats.account import Account
from headrace._core.storage.running import RUNNING, running

if TYPE_CHECKING:
    from headrace._core.stats.profile import Profile
    from headrace._core.stats.sources import Origin

_LARGEST_STATE_FILE = 64 << 20


class _Failure(NamedTuple):
    error: Exception


class _Place(NamedTuple):
    """It is replaced whole, so that a signal handler always finds a consistent state."""

    taking: Iterable[Any]  # Takes elements from `ready` without a call in Python.
    ready: deque[Any]  # The elements of the latest block that are not yet delivered.
    before: Snapshot  # That block.
    after: Snapshot
    reached: Mapping[Identity, int]
    files: Recorded
    origins: Origins = UNKNOWN  # Of that block.


def _place_at(snapshot: Snapshot, reached: Mapping[Identity, int], files: Recorded) -> _Place:
    return _Place((), deque(), snapshot, snapshot, reached, files)


class Iterator:
    """One epoch of a dataset. Get one from `iter(dataset)` or `dataset.iterator()`.

    An element that fails raises its exception from `next`, and iteration can go on after it.
    Threads and files are released at the end, by `close`, and when the iterator is dropped.
    """

    __module__ = "headrace"

    def __init__(self, plan: Node, epoch: int | None = None) -> None:
        if not isinstance(plan, Node):
            raise TypeError(
                f"plan must come from headrace itself, got {checks.brief(plan)}; make an Iterator "
                "with iter(dataset)"
            )
        self._plan = self._amended = plan
        self._lock = threading.RLock()
        self._codec: state.Codec | None = None
        self._epoch, self._account = Epoch(plan), Account(plan)
        if epoch is not None:
            self._epoch.choose(checks.integer("epoch", epoch, 0, checks.INT64_MAX))
        self._take_overs = TakeOvers()
        self._before_skip: tuple[int, Origins] | None = None  # With the position that it led to.
        self._passed_over = 0  # Elements before its position that it has not delivered itself.
        self._is_trial = False
        self._run: Run | None = None
        self._ended = self._closed = False
        self._place = _place_at(START, {}, {})

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        # Python raises KeyboardInterrupt after calls. So there is none, not even of `popleft` or
        # `type`, between taking an element and returning it: the element would be lost.
        while True:
            try:
                for element in self._place.taking:
                    if element.__class__ is not _Failure:
                        return element
                    break
                else:
                    element = None
            except IndexError:
                element = None
            if element is not None and is_excused(element.error):
                warn(f"ignore_errors dropped an element: {element.error!r:.500}")
                continue
            if element is not None:
                try:
                    raise element.error
                finally:  # The traceback keeps this frame, which must not keep the iterator.
                    del self, element
            self._refill()

    def _next_as(self, convert: Callable[[Any], Any]) -> Any:
        """For the bridges. An element whose conversion is interrupted has not been delivered."""
        element = Iterator.__next__(self)
        try:
            return convert(element)
        except (KeyboardInterrupt, SystemExit):
            self._place.ready.appendleft(element)
            raise

    def get_next(self) -> Any:
        """The same as `next(iterator)`."""
        return self.__next__()  # Ctrl-C can strike after the builtin, but not after a method.

    def _refill(self) -> None:
        with self._lock:
            while self._closed or not self._place.ready:
                if self._ended or self._closed:
                    raise StopIteration
                began = perf_counter()
                try:
                    self._read_block()
                except Stopped:  # Closed by another thread.
                    raise StopIteration from None
                except BaseException as error:
                    # Trying again cannot help after these, but may after Ctrl-C or a full disk.
                    self._ended = isinstance(error, ValueError | TypeError)
                    self._stop_run()
                    # Ctrl-C can break a wait in `threading`, which then blames its own lock.
                    interrupt = error.__context__
                    if isinstance(error, RuntimeError) and isinstance(interrupt, KeyboardInterrupt):
                        raise interrupt from None
                    raise
                account = self._account
                account.waited += perf_counter() - began
                if not account.began:
                    account.began, account.first_wait = began, account.waited

    def _next_block(self, most: int) -> Block | None:
        """For `save`: up to `most` rows as columns. None if they must be taken one by one."""
        with self._lock:
            return None if self._place.ready or self._ended else self._read_block(most)

    def _read_block(self, most_as_columns: int = 0) -> Block | None:
        run = self._run or self._start_run()
        before = self._place.after
        if self._closed:  # While the run was starting, when `close` could not yet reach it.
            raise Stopped
        rows = min(run.sizer.rows, most_as_columns or run.sizer.rows) if run.sizer else 1
        if self._epoch.may_be_look:
            rows = self._epoch.reading(rows, before.position)
        # A user's function may be iterating this, and then the time is that function's.
        outer, charged = RUNNING.get(), swap_charged(0)
        try:  # Were Ctrl-C to leave this run set, its stop would end the program's later transfers.
            RUNNING.set(run.context)
            block = run.cursor.next(rows)
        finally:
            RUNNING.set(outer)
            swap_charged(charged)
        run.context.stop.check()  # A signal handler may have closed the input under the read.
        if block is None or (run.agreement and not run.agreement.goes_on(before.position)):
            self._epoch.use()
            self._ended = True
            self._stop_run()
            return None
        if run.sizer:
            run.sizer.observe(block)
        is_columns = (
            most_as_columns and run.sizer and not (block.errors or block.structure.is_leaf())
        )
        elements = [] if is_columns else block.elements()
        if block.errors:
            for row, error in block.errors.items():
                elements[row] = _Failure(error)
        ready = deque(elements)
        taking = starmap(ready.popleft, repeat(()))
        after, files = run.cursor.snapshot(), run.files.recorded.copy()
        place = taking, ready, before, after, run.reach.rows, files, block.origins
        self._place = tuple.__new__(_Place, place)  # Twice as quick, and this runs for every row.
        return block if is_columns else None

    def _start_run(self) -> Run:
        self._epoch.begin()
        return self._open(lower(self._amended), self._state())

    def _count_on_from(self, earlier: Iterator) -> None:
        """For a loader's next pass, whose statistics include those of the earlier ones."""
        self._passed_over -= earlier.position - earlier._passed_over
        self._account = earlier._account

    def _open(self, lowered: Node, start: state.State) -> Run:
        run = Run(self._plan, lowered, start, self._account.meters, agrees=not self._is_trial)
        self._stop_run()
        self._run = run
        return run

    def _stop_run(self) -> None:
        if run := self._run:
            run.context.stop.request()  # First, so that threads end even if this is interrupted.
            self._run = None
            run.close()

    # At exit, this module's globals may be gone before the last iterator is.
    def __del__(self, is_exiting: Any = sys.is_finalizing) -> None:
        if getattr(self, "_run", None) and not is_exiting():
            self._stop_run()

    def _snapshot(self) -> Snapshot:
        _, ready, before, after, *_ = self._place
        waiting = len(ready)
        return before.at(after.position - waiting) if waiting else after

    def _state(self) -> state.State:
        draws = self._epoch.draws()
        epoch = max(draw.epoch for draw in draws.values())
        snapshot, reached = self._snapshot(), self._place.reached  # In this order: both only grow.
        started, files, looks = self._epoch.is_started, self._place.files, self._epoch.looks
        return state.State(draws, started, snapshot, epoch, self._take_overs, reached, files, looks)

    def _states(self) -> state.Codec:
        if self._codec is None:
            with running(Context.start(self._plan.options, {})):  # It measures the files.
                self._codec = state.Codec(self._plan)
        return self._codec

    @property
    def element_spec(self) -> Any:
        """The same as the dataset's `element_spec`."""
        return self._plan.spec_for_user()

    @property
    def position(self) -> int:
        """How many elements this pass has delivered, with errors and those before a restore."""
        return self._snapshot().position

    @property
    def epoch(self) -> int:
        """The number of this pass, from 0."""
        return self._state().epoch

    def stats(self) -> Profile:
        """The times and counts of each stage and source since this iterator was made."""
        from headrace._core.stats.report import report

        steps = self.position - self._passed_over
        return report(self._plan, lower(self._amended), self._account, steps)

    def origins(self) -> list[Origin]:
        """Where the element last delivered came from: the `source` and `row` of each row in it.

        A source is a file's path, or a name. Rows count from 0. After `pack`, each document is
        listed for each row that holds some of it. Before the first element, the list is empty.
        """
        return self._account.namer.of_element(self._latest_origins())

    def _latest_origins(self) -> Origins:
        if self._before_skip and self._before_skip[0] == self.position:
            return self._before_skip[1]
        place = self._place
        delivered = place.after.position - len(place.ready) - place.before.position
        return origins_at(place.origins, max(0, delivered - 1))

    def skip(self, count: int) -> int:
        """Pass over `count` elements, errors included, and return how many there were.

        Where the rows have positions, no function runs for them, so none of them counts as failed.
        """
        count = checks.integer("count", count, 0, MAX_POSITION)
        with self._lock:
            start, latest = self.position, self._latest_origins()
            while self.position < start + count and not (self._closed or self._ended):
                if not self._place.ready and not self._plan.facts.agree:
                    self._skip_unread(start + count)
                    break
                with suppress(StopIteration):  # Ranks that agree must do so for every step.
                    self._refill()
                    self._place.ready.popleft()
            self._before_skip = self.position, latest
            self._passed_over += self.position - start
            return self.position - start

    def _skip_unread(self, position: int) -> None:
        self._epoch.use()
        quick, outer = sparing_functions(lower(self._amended), may_index=False), RUNNING.get()
        try:
            run = self._open(quick, self._state()) if quick else self._run or self._start_run()
            RUNNING.set(run.context)
            with assuming_no_failures():
                run.cursor.skip(position - run.cursor.position)
            self._place = _place_at(
                run.cursor.snapshot(), run.reach.rows, run.files.recorded.copy()
            )
        except BaseException:
            self._stop_run()
            raise
        finally:
            RUNNING.set(outer)
        if quick:
            self._stop_run()

    def state_dict(self) -> dict[str, Any]:
        """The place after the last element delivered, as a small dict that JSON can hold."""
        if self._epoch.pinned is None:
            with self._lock:
                self._epoch.pinned = self._epoch.draws()
        return self._states().encode(self._state())

    def load_state_dict(
        self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, strict: bool = True
    ) -> None:
        """Go on from a saved place. Later iterators of the dataset follow with the next epochs.

        Args:
            state_dict: A saved state, or the list of all ranks' states. After
                `shard_batches(partitions=...)`, another number of ranks needs that list.
            strict: False also accepts another batch size, another `pack` length, files added after
                a source's last, an added `ignore_errors`, another count of a final `take`, and
                other values in arrays. No row is lost or repeated, and later states load strictly.

        Raises:
            CheckpointError: The state is damaged, or belongs to another pipeline or other files.
                The iterator is then unchanged.
        """
        strict = checks.flag("strict", strict)
        with self._lock:
            saved = self._states().decode(state_dict, lower(self._plan), strict=strict)
            if not saved.draws:
                saved.draws[self._epoch.seeds[0]] = Draw(0, saved.epoch)
            plan = self._plan
            if saved.take_overs.by_operator:
                plan, saved = taking_over(plan, saved)
            if saved.snapshot.position:
                self._open(lower(plan), saved)
            else:
                self._stop_run()
            self._epoch.restore(saved.draws, is_started=saved.started)
            self._epoch.looks = saved.looks
            self._amended, self._take_overs = plan, saved.take_overs
            self._before_skip = None
            self._passed_over += saved.snapshot.position - self.position
            self._place = _place_at(saved.snapshot, saved.reached, saved.files)
            self._ended = self._closed = False

    def save(
        self, path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Write `state_dict()` as JSON. If this is interrupted, the previous file stays whole."""
        from headrace._core.storage import urls, whole_files

        name = urls.checked_path("path", path, urls.storage_options(storage_options))
        whole_files.write_whole(name, json.dumps(self.state_dict()).encode())

    def restore(
        self,
        path: str | os.PathLike[str],
        *,
        strict: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """`load_state_dict` from a file that `save` wrote."""
        from headrace._core.storage import urls, whole_files

        name = urls.checked_path("path", path, urls.storage_options(storage_options))
        content = whole_files.read_whole(name, _LARGEST_STATE_FILE)
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise CheckpointError(
                f"{name} is cut short, damaged or not an iterator's state ({error}); use an "
                "earlier checkpoint"
            ) from None
        try:
            self.load_state_dict(fields, strict=strict)
        except CheckpointError as error:
            raise CheckpointError(f"{name}: {error}") from None

    def close(self) -> None:
        """Stop all work and release threads and files. The state can still be saved."""
        self._closed = True
        if run := self._run:
            run.context.stop.request()  # Frees the lock if another thread is waiting in next().
        with self._lock:
            self._stop_run()
            self._place = self._place._replace(taking=())  # So none goes while they are counted.
            place = _place_at(self._snapshot(), self._place.reached, self._place.files)
            self._place = place._replace(origins=self._latest_origins())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an iterator cannot be pickled or copied; use state_dict() instead")


def trial_iterator(plan: Node) -> Iterator:
    """One over the next epoch that does not use it up, and does not wait for other ranks."""
    iterator = Iterator(plan)
    iterator._epoch.pinned = iterator._epoch.draws()
    iterator._epoch.is_started = iterator._is_trial = True
    return iterator
