"""`TorchDataset`."""

from __future__ import annotations

import math
import pickle
import sys
import weakref
from collections.abc import Generator, Mapping
from types import FrameType
from typing import Any, Self

from torch.utils.data import IterableDataset, get_worker_info

from headrace.data import checks
from headrace.data.errors import CheckpointError
from headrace.devices.target import map_arrays
from headrace.devices.torch_target import as_tensor
from headrace.engine import random
from headrace.engine.plan import Node
from headrace.engine.turns import Turns
from headrace.executors.calls import dumps
from headrace.iterator import Iterator
from headrace.planner.shares import share
from headrace.torch import epochs as worker_epochs

_NO_STATE_IN_WORKERS = (
    "DataLoader workers read ahead of the training loop, so the dataset cannot know its place; "
    "for exact resume, iterate over to_torch() itself, with num_parallel_calls and prefetch in "
    "place of workers"
)


def torch_dataset(plan: Node) -> TorchDataset:
    """What `dataset.to_torch()` returns."""
    has_length = plan.length is not None and plan.length <= sys.maxsize
    return _SizedTorchDataset(plan) if has_length else TorchDataset(plan)


class TorchDataset(IterableDataset[Any]):
    """Elements as tensors. Each pass is a new epoch, unless it follows `load_state_dict`."""

    def __init__(self, plan: Node) -> None:
        if not isinstance(plan, Node):
            raise TypeError(
                f"plan must come from headrace itself, got {checks.brief(plan)}; make a "
                "TorchDataset with dataset.to_torch()"
            )
        self._plan = plan
        self._epochs = worker_epochs.SharedEpochs(plan.seeds)
        self._loaded: Iterator | None = None  # For the next pass.
        # The place in the latest pass, or None between epochs.
        self._place: Iterator | dict[str, Any] | None = None
        self._latest_pass: object = None

    def __iter__(self) -> _Tensors | Generator[Any, None, None]:
        worker = get_worker_info()
        if worker is None:
            callers = _lightning_callers(sys._getframe().f_back)
            # Without a fetcher, Lightning is only checking that this is iterable.
            fit_loop = callers.get("fit_loop") if "fetchers" in callers else None
            if dropped := _state_dropped_by(fit_loop, self):
                self.load_state_dict(dropped)
                self._begin().close()  # Lightning starts a new epoch, whatever was left of this.
            self._place, self._latest_pass = None, object()
            return _Pass(self, callers.get("fetchers"))
        try:
            random.rewind_epochs(self._epochs.claim(worker.id), used=False)
        except RuntimeError as refusal:  # Raised here, it would kill a persistent worker.
            return _failing(refusal)
        if worker.num_workers == 1:
            return _Tensors(Iterator(self._plan))
        return _Tensors(Iterator(share(self._plan, Turns(worker.num_workers, worker.id))))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last element consumed; after a loop has ended, the next epoch.

        Raises:
            CheckpointError: The latest pass ran in DataLoader workers.
        """
        if get_worker_info() is None:
            worker_epochs.synchronize()
        if get_worker_info() is not None or self._epochs.in_workers:
            raise CheckpointError(_NO_STATE_IN_WORKERS)
        place = self._loaded or self._place or Iterator(self._plan)
        return dict(place) if isinstance(place, dict) else place.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved place, and later ones with the following epochs."""
        if get_worker_info() is not None:
            raise CheckpointError(_NO_STATE_IN_WORKERS)
        worker_epochs.synchronize()
        elements = Iterator(self._plan)
        elements.load_state_dict(state_dict)
        # Between epochs, the seeds that were just rewound are the whole state.
        self._loaded = elements if state_dict["started"] else None
        self._place = self._latest_pass = None
        self._epochs.in_workers, self._epochs.resuming = False, self._loaded is not None
        worker_epochs.synchronize()

    def _begin(self) -> Iterator:
        worker_epochs.synchronize()
        elements, self._loaded = self._loaded or Iterator(self._plan), None
        self._epochs.in_workers = self._epochs.resuming = False
        return elements

    def __getstate__(self) -> dict[str, Any]:
        ledger = self._epochs.for_child()
        loaded = self._loaded and self._loaded.state_dict()
        # Plain pickle refuses lambdas and closures.
        content = dumps((self._plan, self._epochs))
        return {"ledger": ledger, "content": content, "loaded": loaded}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self._plan, self._epochs = pickle.loads(fields["content"])
        self._loaded = self._place = self._latest_pass = None
        if fields["loaded"]:
            self._loaded = Iterator(self._plan)
            self._loaded.load_state_dict(fields["loaded"])


class _SizedTorchDataset(TorchDataset):
    def __len__(self) -> int:
        return self._plan.cardinality


def _failing(error: Exception) -> Generator[Any, None, None]:
    yield from ()
    raise error


class _Tensors:
    """Not a generator, which could not go on after an element has failed."""

    def __init__(self, elements: Iterator | None) -> None:
        self._elements = elements

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        assert self._elements is not None
        return map_arrays(lambda array, _: as_tensor(array), next(self._elements))


class _Pass(_Tensors):
    """A pass in the main process, which keeps its dataset's place up to date."""

    def __init__(self, dataset: TorchDataset, fetcher: Any) -> None:
        super().__init__(None)
        self._dataset, self._token = dataset, dataset._latest_pass
        self._fetcher = None if fetcher is None else weakref.ref(fetcher)

    def __next__(self) -> Any:
        is_first = self._elements is None
        if self._elements is None:  # A pass that is never advanced uses up nothing.
            fetcher = self._fetcher() if self._fetcher else None
            if fetcher and fetcher.length and fetcher.fetched >= fetcher.length:
                # With max_steps, Lightning resumes into the finished epoch, for one batch only.
                raise StopIteration
            self._elements = self._dataset._begin()
        self._report(self._place_after_fetch(self._elements))
        try:
            return super().__next__()
        except StopIteration:
            self._report(None)
            raise
        finally:
            if is_first:
                worker_epochs.synchronize()

    def _report(self, place: Iterator | dict[str, Any] | None) -> None:
        if self._dataset._latest_pass is self._token:
            self._dataset._place = place

    def _place_after_fetch(self, elements: Iterator) -> Iterator | dict[str, Any] | None:
        """Lightning stops at its limit without meeting the end, and expects the next epoch when it
        resumes from there. Without a length, it holds one batch that it has not yet trained on.
        """
        fetcher = self._fetcher() if self._fetcher else None
        if fetcher is None:
            return elements
        holds_one = fetcher.length is None and getattr(fetcher, "prefetch_batches", 0) > 0
        limit = fetcher.length or max(fetcher.combined_loader.limits or [math.inf])
        if fetcher.fetched + (not holds_one) >= limit:
            return None
        return elements.state_dict() if holds_one else elements

    def __del__(self) -> None:
        # The dataset keeps the iterator for its place, which must not keep its threads and files.
        if self._elements is not None and not sys.is_finalizing():
            self._elements.close()


def _lightning_callers(frame: FrameType | None) -> dict[str, Any]:
    """Lightning's objects that are calling, by module. No interface tells a loader about them."""
    callers: dict[str, Any] = {}
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(("lightning.", "pytorch_lightning.")):
            break
        callers.setdefault(module.rpartition(".")[2], frame.f_locals.get("self"))
        frame = frame.f_back
    return callers


def _state_dropped_by(fit_loop: Any, loader: TorchDataset) -> Any:
    """Lightning saves a loader's state at an epoch's end, but never loads it from there, so the
    resumed run would repeat the first epoch's order.
    """
    states = getattr(fit_loop, "_combined_loader_states_to_load", None)
    if not states or not getattr(fit_loop, "is_resuming", False):
        return None
    loaders = fit_loop._combined_loader.flattened
    stateful = [one for one in loaders if hasattr(one, "load_state_dict")]
    return next((state for one, state in zip(stateful, states, strict=True) if one is loader), None)
