"""Where a `TorchDataset` stands: in the training process, and in a worker of a DataLoader."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace._core.data.errors import CheckpointError
from headrace._core.data.origins import Origins
from headrace._core.plan import random
from headrace._core.plan.node import Node
from headrace._core.plan.shares import Turns
from headrace._core.planner.shares import exact_share
from headrace._core.stats.account import Account
from headrace.iterator import Iterator
from headrace.torch import accelerate_loaders
from headrace.torch import epochs as worker_epochs
from headrace.torch.lightning_states import StepStart

_NO_STATE_IN_WORKERS = (
    "DataLoader workers read ahead of the training loop, so the dataset cannot know its place; "
    "for exact resume, iterate over to_torch() itself, with num_parallel_calls and prefetch in "
    "place of workers, or save the state of a StatefulDataLoader"
)
_NO_STATE_IN_ACCELERATE = (
    "a DataLoader that Accelerate has prepared reads a batch ahead, which this state would lose; "
    + accelerate_loaders.REMEDY
)


class HeldPlace(NamedTuple):
    """The place of an iterator that has since read ahead."""

    state: dict[str, Any]
    epoch: int
    position: int

    @staticmethod
    def at(elements: Iterator) -> HeldPlace:
        return HeldPlace(elements.state_dict(), elements.epoch, elements.position)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.state)


def _iterator(plan: Node, epochs: worker_epochs.SharedEpochs) -> Iterator:
    elements = Iterator(plan)
    if not plan.seeds:  # A share or a copy of such a plan would count its epochs from 0.
        elements._epoch.seeds = epochs.seeds
    return elements


class Reading:
    """What lasts from pass to pass in the training process."""

    def __init__(self, plan: Node, epochs: worker_epochs.SharedEpochs) -> None:
        self.plan, self._epochs = plan, epochs
        self.account, self.step_start = Account(plan), StepStart()
        self.loaded: Iterator | None = None  # For the next pass.
        self.latest: Iterator | None = None  # That of the pass that began last.
        self.latest_pass: object = None  # The token of the one pass that may set `place`.
        self.place: Iterator | HeldPlace | None = None  # None between epochs.
        self.held_origins: Origins | None = None  # The consumer's, if that pass reads ahead.
        self.in_dataloader = False
        self.is_read_ahead = False  # By a DataLoader that Accelerate has prepared.

    def new_iterator(self) -> Iterator:
        elements = _iterator(self.plan, self._epochs)
        elements._account = self.account
        return elements

    def current(self) -> Iterator | HeldPlace:
        return self.loaded or self.place or self.new_iterator()

    def state(self) -> dict[str, Any]:
        worker_epochs.synchronize()
        if self._epochs.in_workers:
            raise CheckpointError(_NO_STATE_IN_WORKERS)
        if self.is_read_ahead and self.place:
            raise CheckpointError(_NO_STATE_IN_ACCELERATE)
        return self.current().state_dict()

    def resume_with(self, elements: Iterator) -> None:
        # Between epochs, the seeds that were just rewound are the whole state.
        self.loaded = elements if elements._epoch.is_started else None
        self.place = self.latest_pass = None
        self.step_start = StepStart()
        self._epochs.in_workers, self._epochs.resuming = False, self.loaded is not None
        worker_epochs.synchronize()

    def begin(self, token: object) -> Iterator:
        worker_epochs.synchronize()
        elements = self.loaded or self.new_iterator()
        if self.latest:
            elements._count_on_from(self.latest)
        if self.latest_pass is token:  # Or after Ctrl-C, the state would forget the loaded place.
            self.place = elements
        self.latest, self.loaded, self.held_origins = elements, None, None
        self._epochs.in_workers = self._epochs.resuming = False
        return elements


class WorkerReading:
    """A worker's share of each pass. `worker` is what `get_worker_info` gives."""

    def __init__(self, plan: Node, epochs: worker_epochs.SharedEpochs) -> None:
        self._plan, self._epochs = plan, epochs
        self._latest: Iterator | None = None
        self._loaded: Iterator | None = None  # For the next pass.

    def _new_share(self, worker: Any) -> Iterator:
        if worker.num_workers == 1:
            return _iterator(self._plan, self._epochs)
        share = exact_share(self._plan, Turns(worker.num_workers, worker.id))
        return _iterator(share, self._epochs)

    def begin(self, worker: Any) -> Iterator:
        elements, self._loaded = self._loaded, None
        if elements is None:
            draws = self._epochs.claim(worker.id)
            elements = self._latest = self._new_share(worker)
            random.rewind_epochs(draws, elements._epoch.counter, used=False)
        return elements

    def state_dict(self, worker: Any) -> dict[str, Any]:
        return (self._latest or self._new_share(worker)).state_dict()

    def load(self, worker: Any, state: Any, *, strict: bool) -> None:
        elements = self._new_share(worker)
        try:
            # Each worker knows only its own batches, so with other sizes their rows would overlap.
            elements.load_state_dict(state, strict=strict or worker.num_workers > 1)
        except CheckpointError as error:
            if strict or worker.num_workers == 1:
                raise
            raise CheckpointError(f"{error}. Several DataLoader workers load strictly") from None
        self._epochs.claim(worker.id, restored=elements._epoch.pinned)
        self._latest = self._loaded = elements
