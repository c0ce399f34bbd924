"""One pass over a `TorchDataset`: in a plain loop, in Lightning and in Accelerate."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

from headrace._core.devices.target import map_arrays
from headrace._core.devices.torch_target import as_tensor
from headrace.iterator import Iterator
from headrace.torch import accelerate_loaders, lightning_internals, process_group
from headrace.torch import epochs as worker_epochs
from headrace.torch.lead import call_in
from headrace.torch.reading import HeldPlace, Reading


def _rows_in_a_batch(caller: FrameType | None) -> int | None:
    """A DataLoader that collates takes a whole batch for one look. None for other callers."""
    if caller is None or "possibly_batched_index" not in caller.f_locals:
        return None
    indices = caller.f_locals["possibly_batched_index"]
    return len(indices) if isinstance(indices, list) else 1


class Tensors:
    """Not a generator, which could not go on after an element has failed."""

    def __init__(self, elements: Iterator | None) -> None:
        self._elements = elements

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        assert self._elements is not None
        return self._elements._next_as(self._convert)

    def _convert(self, element: Any) -> Any:
        return map_arrays(lambda array, _: as_tensor(array), element)


class Pass(Tensors):
    """A pass in the main process, which keeps its dataset's place up to date."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(None)
        self._reading, self._lead, self._token = reading, reading.lead, weakref.ref(self)
        self._has_synchronized = self._is_counted = False
        self._only_call: object = None  # While it has been advanced once, the call that did it.
        self._standing = reading.standing()  # What a glance gives back.
        reading.place, reading.lead.holder = None, self._token

    def __next__(self) -> Any:
        reading, self._only_call = self._reading, None
        if self._elements is None:  # A pass that is never advanced uses up nothing.
            self._lead, reading.lead.holder = reading.lead, self._token
            self._elements, self._resumed = reading.begin()
            rows = _rows_in_a_batch(sys._getframe().f_back)
            self._elements._epoch.look_size = rows or 1
            reading.in_dataloader = rows is not None
            self._start(self._elements)
            self._only_call = call_in(sys._getframe().f_back)
        elif not (self._is_counted and self._lead.holder is self._token):
            self._count(self._elements)
        try:
            return self._fetch(self._elements)
        except BaseException as error:
            if isinstance(error, StopIteration):
                self._count(self._elements)
                self._report(None)
            self._only_call = None
            self._synchronize_once()
            raise

    def _count(self, elements: Iterator) -> None:
        """This pass is no look, so the state follows it."""
        reading = self._reading
        if reading.lead is self._lead:
            if not self._is_counted:
                process_group.check_same_order(reading.plan)
                reading.count(elements)
            if reading.latest is not elements:
                reading.latest, reading.held_origins = elements, None
        self._lead.holder, self._is_counted = self._token, True

    def _convert(self, element: Any) -> Any:
        self._synchronize_once()  # Any later, and Ctrl-C during it would lose the element.
        return super()._convert(element)

    def _synchronize_once(self) -> None:
        if not self._has_synchronized:
            worker_epochs.synchronize()
            self._has_synchronized = True

    def _start(self, elements: Iterator) -> None:
        if self._resumed or self._reading.plan.length == 1:
            self._count(elements)

    def _fetch(self, elements: Iterator) -> Any:
        self._report(elements)
        return Tensors.__next__(self)

    def _report(self, place: Iterator | HeldPlace | None) -> None:
        if self._reading.lead.holder is self._token:
            self._reading.place = place

    def _hold_origins(self, elements: Iterator) -> None:
        """Before reading the element after the one that the consumer gets."""
        if self._reading.latest is elements:
            self._reading.held_origins = elements._latest_origins()

    # At exit, this module's globals may be gone before the last pass is.
    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_exiting():
            return
        is_glance = self._only_call and self._only_call == call_in(sys._getframe().f_back)
        if is_glance and self._elements and self._reading.lead.holder is self._token:
            self._reading.take_back(self._elements, self._standing, self._resumed)
        self._close()

    def _close(self) -> None:
        # The dataset keeps the iterator for its place, which must not keep its threads and files.
        if self._elements is not None:
            self._elements.close()


class LightningPass(Pass):
    def __init__(
        self,
        reading: Reading,
        fetcher: lightning_internals.Fetcher,
        progress: lightning_internals.Progress | None,
    ) -> None:
        super().__init__(reading)
        self._fetcher, self._progress = fetcher, progress

    def __next__(self) -> Any:
        reading, is_first = self._reading, self._elements is None
        reading.step_start.before_fetch(self._fetcher, self._progress, reading.state, is_first)
        return super().__next__()

    def _start(self, elements: Iterator) -> None:
        elements._epoch.use()  # This pass is no look, even if it is limited to one batch.
        self._count(elements)

    def _fetch(self, elements: Iterator) -> Any:
        """Lightning stops at its limit without meeting the end, and expects the next epoch when it
        resumes from there. Without a length, it holds one batch that it has not yet trained on.
        """
        if self._fetcher.holds_one:
            self._hold_origins(elements)
        if self._fetcher.ends_after_fetch:
            self._report(None)
        else:
            self._report(HeldPlace.at(elements) if self._fetcher.holds_one else elements)
        return Tensors.__next__(self)


class AcceleratePass(Pass):
    """Tells Accelerate which batch is an epoch's last, so that it steps the optimizer there."""

    def __init__(self, reading: Reading, accelerator: Any) -> None:
        super().__init__(reading)
        self._accelerator, self._loader = accelerator, _LoaderState()
        self._standing_in = contextlib.ExitStack()
        self._ahead: list[Any] = []  # Without a length: the next batch, or its exception.

    def _start(self, elements: Iterator) -> None:
        super()._start(elements)
        self._standing_in.enter_context(accelerate_loaders.active(self._loader))
        self._standing_in.enter_context(accelerate_loaders.single_steps(self._accelerator))

    def _fetch(self, elements: Iterator) -> Any:
        plan = self._reading.plan
        try:
            if plan.length is None and not plan.facts.endless:
                return self._fetch_and_look_ahead(elements)
            self._loader.end_of_dataloader = elements.position + 1 == plan.length
            return super()._fetch(elements)
        except StopIteration:
            self._standing_in.close()
            raise

    def _fetch_and_look_ahead(self, elements: Iterator) -> Any:
        if not self._ahead:
            self._report(HeldPlace.at(elements))
            self._ahead = [self._outcome()]
        (outcome,) = self._ahead
        is_raised = isinstance(outcome, Exception)
        if isinstance(outcome, StopIteration):
            self._ahead = []
        else:
            reading, after = self._reading, HeldPlace.at(elements)
            self._hold_origins(elements)
            # Ctrl-C strikes at calls. Until this last one has returned, the batch is still ours.
            self._ahead = [self._outcome()]
            self._loader.end_of_dataloader = self._ahead[0].__class__ is StopIteration
            reading.place = after if reading.lead.holder is self._token else reading.place
        if is_raised:
            try:
                raise outcome
            finally:  # The traceback keeps this frame.
                del outcome
        return outcome

    def _outcome(self) -> Any:
        try:
            return Tensors.__next__(self)
        except StopIteration:
            return StopIteration()
        except Exception as error:
            return error

    def _close(self) -> None:
        self._standing_in.close()
        super()._close()


class _LoaderState:
    """What Accelerate reads from the loader that is being looped over."""

    end_of_dataloader = False
    remainder = -1  # No row is a repeat.
