"""Where a `TorchDataset` stands: in the training process, and in a worker of a DataLoader."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace._core.data.errors import CheckpointError
from headrace._core.data.origins import Origins
from headrace._core.plan import random
from headrace._core.plan.node import Node
from headrace._core.plan.shares import Turns
from headrace._core.planner.shares import exact_share
from headrace._core.run.epochs import Epoch
from headrace._core.stats.account import Account
from headrace.iterator import Iterator
from headrace.torch import accelerate_loaders
from headrace.torch import epochs as worker_epochs
from headrace.torch.lead import Lead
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


def epoch_of(place: Iterator | HeldPlace) -> int:
    """As the training loop counts: without the epochs that looks have used up."""
    return place.epoch - (place.looks if isinstance(place, HeldPlace) else place._epoch.looks)


class HeldPlace(NamedTuple):
    """The place of an iterator that has since read ahead."""

    state: dict[str, Any]
    epoch: int
    position: int
    looks: int

    @staticmethod
    def at(elements: Iterator) -> HeldPlace:
        state = elements.state_dict()
        return HeldPlace(state, elements.epoch, elements.position, elements._epoch.looks)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.state)


def _iterator(plan: Node, epochs: worker_epochs.SharedEpochs) -> Iterator:
    elements = Iterator(plan)
    if not plan.seeds:  # A share or a copy of such a plan would count its epochs from 0.
        elements._epoch.seeds = epochs.seeds
    return elements


class Reading:
    """What lasts from pass to pass in the training process. `lead.py` says what a look is."""

    def __init__(self, plan: Node, epochs: worker_epochs.SharedEpochs) -> None:
        self.plan, self._epochs = plan, epochs
        self.account, self.step_start = Account(plan), StepStart()
        self.loaded: Iterator | None = None  # For the next pass.
        self.lead = Lead()
        self.latest: Iterator | None = None  # That of the leading pass.
        self.place: Iterator | HeldPlace | None = None  # None between epochs.
        self.held_origins: Origins | None = None  # The consumer's, if that pass reads ahead.
        self.in_dataloader = False
        self.is_read_ahead = False  # By a DataLoader that Accelerate has prepared.
        self._looks = 0
        self._look: Epoch | None = None  # That of the latest pass, while it may be a look.
        self._resumed: dict[str, Any] | None = None  # A loaded state that a glance has left.

    def new_iterator(self) -> Iterator:
        elements, look = _iterator(self.plan, self._epochs), self._look
        elements._account, elements._epoch.looks = self.account, self._looks
        if look:
            elements._epoch.looks = look.looks + (look.is_started and not look.may_be_look)
        return elements

    def resuming(self) -> Iterator | None:
        """The next pass's iterator, if that goes on from a loaded place."""
        if self.loaded or not self._resumed:
            return self.loaded
        elements = self.new_iterator()
        elements.load_state_dict(self._resumed)
        return elements

    def current(self) -> Iterator | HeldPlace:
        return self.loaded or self.place or self.resuming() or self.new_iterator()

    def forget_passes(self, looks: int = 0) -> None:
        self.loaded = self.place = self._resumed = self._look = None
        self.lead, self._looks = Lead(), looks

    def state(self) -> dict[str, Any]:
        worker_epochs.synchronize()
        if self._epochs.in_workers:
            raise CheckpointError(_NO_STATE_IN_WORKERS)
        if self.is_read_ahead and self.place:
            raise CheckpointError(_NO_STATE_IN_ACCELERATE)
        return self.current().state_dict()

    def resume_with(self, elements: Iterator) -> None:
        self.forget_passes(elements._epoch.looks)
        # Between epochs, the seeds that were just rewound are the whole state.
        self.loaded = elements if elements._epoch.is_started else None
        self.step_start = StepStart()
        self._epochs.in_workers, self._epochs.resuming = False, self.loaded is not None
        worker_epochs.synchronize()

    def begin(self) -> tuple[Iterator, dict[str, Any] | None]:
        """The next pass's iterator, and the loaded state that it goes on from, if any."""
        worker_epochs.synchronize()
        resuming = self.resuming()
        elements = resuming or self.new_iterator()
        state = resuming.state_dict() if resuming else None
        if self.latest:
            elements._count_on_from(self.latest)
        # The place is set first, or after Ctrl-C the state would forget the loaded one.
        self.place, self.latest, self.held_origins = elements, elements, None
        self.loaded, self._resumed, self._look = None, None, elements._epoch
        self._epochs.in_workers = self._epochs.resuming = False
        return elements, state

    def count(self, elements: Iterator) -> None:
        """The pass over `elements` is no look."""
        if self._look is elements._epoch:
            self._looks, self._look = elements._epoch.looks, None

    def standing(self) -> tuple[Any, ...]:
        return self.place, self.lead.holder, self.latest, self.held_origins

    def take_back(self, glance: Iterator, standing: Any, resumed: dict[str, Any] | None) -> None:
        self.place, self.lead.holder, latest, self.held_origins = standing
        self.latest = latest or self.latest
        self._resumed, self._look = resumed, None if resumed else glance._epoch
        self._epochs.resuming = resumed is not None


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
