"""`TorchDataset`."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from types import FrameType
from typing import Any, Self

from torch.utils.data import IterableDataset, get_worker_info

from headrace._core.data import checks
from headrace._core.data.errors import CheckpointError, warn
from headrace._core.devices.target import map_arrays
from headrace._core.devices.torch_target import as_tensor
from headrace._core.plan import random
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw
from headrace._core.plan.shares import Turns
from headrace._core.planner.data_parallel import check_divided
from headrace._core.planner.shares import share
from headrace._core.run.epochs import counter_of
from headrace._core.workers.calls import dumps
from headrace.iterator import Iterator
from headrace.torch import accelerate_loaders, lightning_internals, process_group
from headrace.torch import epochs as worker_epochs

_NO_STATE_IN_WORKERS = (
    "DataLoader workers read ahead of the training loop, so the dataset cannot know its place; "
    "for exact resume, iterate over to_torch() itself, with num_parallel_calls and prefetch in "
    "place of workers, or save the state of a StatefulDataLoader"
)
_NO_STATE_IN_ACCELERATE = (
    "a DataLoader that Accelerate has prepared reads a batch ahead, which this state would lose; "
    + accelerate_loaders.REMEDY
)
_RANK_0_IN_LIGHTNING = (
    "Lightning gives rank 0's state to every rank, unless the run was saved and is resumed with "
    "the callback hr.lightning.RankStates()"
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
        self._epochs = worker_epochs.SharedEpochs(plan.seeds, counter_of(plan))
        self._reset()

    def _reset(self) -> None:
        self._loaded: Iterator | None = None  # For the next pass.
        # The place in the latest pass, or None between epochs.
        self._place: Iterator | dict[str, Any] | None = None
        self._latest_pass: object = None
        self._accelerate_is_starting = self._is_read_ahead = False
        self._share: Iterator | None = None  # In a worker: its latest pass.
        self._share_is_loaded = False

    def __iter__(self) -> _Tensors | Generator[Any, None, None]:
        if worker := get_worker_info():
            return self._pass_in_worker(worker)
        try:
            fetcher = self._join_lightning(sys._getframe().f_back)
            if not self._accelerate_is_starting:
                check_divided(self._plan, process_group.ranks().workers)
        except (RuntimeError, ValueError, CheckpointError) as refusal:
            return _failing(refusal)  # Raised here, Lightning's clean-up would hide it.
        if not self._accelerate_is_starting:
            self._is_read_ahead = False
        self._place, self._latest_pass, self._accelerate_is_starting = None, object(), False
        return _Pass(self, fetcher)

    def _join_lightning(self, caller: FrameType | None) -> lightning_internals.Fetcher | None:
        callers = lightning_internals.callers(caller)
        if dropped := lightning_internals.dropped_state(callers, self):
            self._load(dropped, in_lightning=True)
            self._begin().close()  # Lightning starts a new epoch, whatever was left of this.
        return lightning_internals.Fetcher.among(callers)

    def _pass_in_worker(self, worker: Any) -> _Tensors | Generator[Any, None, None]:
        is_loaded, self._share_is_loaded = self._share_is_loaded, False
        if not is_loaded:
            try:
                draws = self._epochs.claim(worker.id)
            except RuntimeError as refusal:  # Raised here, it would kill a persistent worker.
                return _failing(refusal)
            self._share = self._new_share(worker)
            random.rewind_epochs(draws, self._share._counter, used=False)
        return _Tensors(self._share)

    def _new_share(self, worker: Any) -> Iterator:
        if worker.num_workers == 1:
            return Iterator(self._plan)
        return Iterator(share(self._plan, Turns(worker.num_workers, worker.id)))

    @property
    def epoch(self) -> int:
        """The epoch to loop from after `load_state_dict`. During a pass, that pass's epoch."""
        place = self._loaded or (self._place if isinstance(self._place, Iterator) else None)
        return (place or Iterator(self._plan)).epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, and later ones the following epochs.

        A place that `load_state_dict` has given in this very epoch is kept.
        """
        epoch = checks.integer("epoch", epoch, 0, checks.INT64_MAX - 1)
        upcoming = self._loaded or Iterator(self._plan)
        loader = accelerate_loaders.starting_loader(self, epoch)
        if loader is not None:
            accelerate_loaders.check(loader, self._plan)
            self._accelerate_is_starting = True
            self._is_read_ahead = not loader.use_stateful_dataloader
            # Its count starts from 0 in a resumed run, and stands still after `break`.
            if epoch <= upcoming.epoch:
                return
        if self._loaded and epoch == upcoming.epoch:
            return
        if self._loaded and epoch < upcoming.epoch:
            warn(
                f"set_epoch({epoch}) drops the place that was loaded in epoch {upcoming.epoch}; "
                "to resume, loop from loader.epoch"
            )
        upcoming.close()
        self._loaded = self._place = self._latest_pass = None
        self._epochs.resuming = False
        counter = upcoming._counter
        draws = random.peek_epochs(upcoming._seeds, counter)
        draws = {seed: Draw(draw.value, epoch) for seed, draw in draws.items()}
        random.rewind_epochs(draws, counter, used=False)
        worker_epochs.synchronize()

    @property
    def dataset(self) -> Any:
        # Trainer asks its loader for this when it resumes, in order to skip batches.
        raise AttributeError(
            "to_torch() is no DataLoader, and has no dataset; to resume in Trainer or Accelerate, "
            + accelerate_loaders.REMEDY
        )

    def state_dict(self) -> dict[str, Any]:
        """The place after the last element consumed; after a loop has ended, the next epoch.

        Raises:
            CheckpointError: DataLoader workers, or Accelerate's DataLoader, have read ahead.
        """
        if worker := get_worker_info():  # A StatefulDataLoader asks each for its share's place.
            return (self._share or self._new_share(worker)).state_dict()
        worker_epochs.synchronize()
        if self._epochs.in_workers:
            raise CheckpointError(_NO_STATE_IN_WORKERS)
        if self._is_read_ahead and self._place:
            raise CheckpointError(_NO_STATE_IN_ACCELERATE)
        place = self._loaded or self._place or Iterator(self._plan)
        return dict(place) if isinstance(place, dict) else place.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next pass go on from a saved place, and later ones with the following epochs.

        It takes what an iterator's `load_state_dict` takes.
        """
        if worker := get_worker_info():
            self._load_share(worker, state_dict)
        else:
            callers = lightning_internals.callers(sys._getframe().f_back)
            self._load(state_dict, in_lightning=bool(callers))

    def _load(self, state: Any, *, in_lightning: bool) -> None:
        worker_epochs.synchronize()
        elements = Iterator(self._plan)
        try:
            elements.load_state_dict(state)
        except CheckpointError as error:
            if in_lightning and process_group.ranks().worker:
                raise CheckpointError(f"{error}. {_RANK_0_IN_LIGHTNING}") from None
            raise
        # Between epochs, the seeds that were just rewound are the whole state.
        self._loaded = elements if elements._started else None
        self._place = self._latest_pass = None
        self._epochs.in_workers, self._epochs.resuming = False, self._loaded is not None
        worker_epochs.synchronize()

    def _load_share(self, worker: Any, state: Any) -> None:
        elements = self._new_share(worker)
        elements.load_state_dict(state)
        self._epochs.claim(worker.id, restored=elements._draws)
        self._share, self._share_is_loaded = elements, True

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
        self._reset()
        if fields["loaded"]:
            self._loaded = Iterator(self._plan)
            self._loaded.load_state_dict(fields["loaded"])


class _SizedTorchDataset(TorchDataset):
    def __len__(self) -> int:
        return self._plan.cardinality


def _rows_in_a_batch(caller: FrameType | None) -> int:
    """A DataLoader that collates takes a whole batch for one look, without saying so."""
    indices = caller and caller.f_locals.get("possibly_batched_index")
    return len(indices) if isinstance(indices, list) else 1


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

    def __init__(self, dataset: TorchDataset, fetcher: lightning_internals.Fetcher | None) -> None:
        super().__init__(None)
        self._dataset, self._token = dataset, dataset._latest_pass
        self._fetcher = fetcher

    def __next__(self) -> Any:
        is_first = self._elements is None
        if self._elements is None:  # A pass that is never advanced uses up nothing.
            if self._fetcher and self._fetcher.has_finished:
                raise StopIteration
            self._elements = self._dataset._begin()
            if self._fetcher:  # Lightning's pass is no look, even if it is limited to one batch.
                self._elements._use_epoch()
            self._elements._look_size = _rows_in_a_batch(sys._getframe().f_back)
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
        if self._fetcher is None:
            return elements
        if self._fetcher.ends_after_fetch:
            return None
        return elements.state_dict() if self._fetcher.holds_one else elements

    # At exit, this module's globals may be gone before the last pass is.
    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # The dataset keeps the iterator for its place, which must not keep its threads and files.
        if self._elements is not None and not is_exiting():
            self._elements.close()
