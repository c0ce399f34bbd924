"""`TorchDataset`."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import cloudpickle
from torch.utils.data import IterableDataset, get_worker_info

from headrace._core.data import checks
from headrace._core.data.errors import CheckpointError
from headrace._core.plan import random
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw
from headrace._core.planner.data_parallel import check_divided, check_replicas
from headrace._core.run.epochs import counter_of, counting_seeds
from headrace.torch import accelerate_loaders, lightning_internals, lightning_states, process_group
from headrace.torch import epochs as worker_epochs
from headrace.torch.passes import AcceleratePass, LightningPass, Pass, Tensors
from headrace.torch.reading import Reading, WorkerReading, epoch_of

if TYPE_CHECKING:
    from headrace._core.stats.profile import Profile
    from headrace._core.stats.sources import Origin

_HIDDEN_BY_DATALOADER = (
    "{} cannot follow the training loop through torch's DataLoader, which may regroup elements, "
    "read ahead, or run in workers; iterate over to_torch() itself, with batch, "
    "num_parallel_calls and prefetch in the pipeline"
)
_RANK_0_IN_LIGHTNING = (
    "Lightning gives rank 0's state to every rank, unless the run was saved and is resumed with "
    "the callback hr.lightning.RankStates()"
)


def torch_dataset(plan: Node, *, strict: bool = True) -> TorchDataset:
    """What `dataset.to_torch()` returns."""
    has_length = plan.length is not None and plan.length <= sys.maxsize
    loader = _SizedTorchDataset(plan) if has_length else TorchDataset(plan)
    loader._strict = checks.flag("strict", strict)
    return loader


class TorchDataset(IterableDataset[Any]):
    """Elements as tensors. Each pass is a new epoch, unless it follows `load_state_dict`."""

    def __init__(self, plan: Node) -> None:
        if not isinstance(plan, Node):
            raise TypeError(
                f"plan must come from headrace itself, got {checks.brief(plan)}; make a "
                "TorchDataset with dataset.to_torch()"
            )
        self._begin_with(plan, worker_epochs.SharedEpochs(counting_seeds(plan), counter_of(plan)))

    def _begin_with(self, plan: Node, epochs: worker_epochs.SharedEpochs) -> None:
        self._plan, self._epochs, self._strict = plan, epochs, True
        self._reading, self._in_worker = Reading(plan, epochs), WorkerReading(plan, epochs)
        self._accelerator: Any = None  # If `hr.accelerate.prepare` made this loader.
        self._accelerate_is_starting = False

    def __iter__(self) -> Tensors | Generator[Any, None, None]:
        if worker := get_worker_info():
            try:
                return Tensors(self._in_worker.begin(worker))
            except RuntimeError as refusal:  # Raised here, it would kill a persistent worker.
                return _failing(refusal)
        reading = self._reading
        try:
            callers = lightning_internals.callers(sys._getframe().f_back)
            fetcher = self._join_lightning(callers)
            processes = process_group.ranks().total
            if processes > 1 and (replica := lightning_internals.replica(callers)):
                check_replicas(self._plan, processes, replica)
            if not self._accelerate_is_starting:
                check_divided(self._plan, processes)
        except (RuntimeError, ValueError, CheckpointError) as refusal:
            return _failing(refusal)  # Raised here, Lightning's clean-up would hide it.
        reading.is_read_ahead &= self._accelerate_is_starting
        self._accelerate_is_starting = False
        if fetcher:
            return LightningPass(reading, fetcher, lightning_internals.Progress.among(callers))
        return AcceleratePass(reading, self._accelerator) if self._accelerator else Pass(reading)

    def _join_lightning(self, callers: dict[str, Any]) -> lightning_internals.Fetcher | None:
        if dropped := lightning_internals.dropped_state(callers, self):
            state, _ = lightning_states.without_batches(dropped)
            self._load(state, strict=self._strict, in_lightning=True)
            with self._reading.begin()[0] as rest:  # Lightning drops it.
                self._reading.count(rest)
        return lightning_internals.Fetcher.among(callers)

    @property
    def epoch(self) -> int:
        """The epoch to loop from after `load_state_dict`. During a pass, that pass's epoch."""
        return epoch_of(self._reading.current())

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, and later ones the following epochs.

        A place that `load_state_dict` has given in this very epoch is kept.
        """
        epoch = checks.integer("epoch", epoch, 0, checks.INT64_MAX - 1)
        reading = self._reading
        reading.loaded = reading.resuming()
        upcoming = reading.loaded or reading.new_iterator()
        loader = accelerate_loaders.starting_loader(self, epoch)
        if loader is not None:
            accelerate_loaders.check(loader, self._plan)
            self._accelerate_is_starting = True
            reading.is_read_ahead = not loader.use_stateful_dataloader
            # Its count starts from 0 in a resumed run, and stands still after `break`.
            if epoch <= epoch_of(upcoming):
                return
        if reading.loaded and epoch == epoch_of(upcoming):
            return
        if reading.loaded and epoch < epoch_of(upcoming):
            raise ValueError(
                f"set_epoch({epoch}) would drop the place that was loaded in epoch "
                f"{epoch_of(upcoming)}, and repeat rows; to resume, loop from loader.epoch"
            )
        upcoming.close()
        reading.forget_passes()
        self._epochs.resuming = False
        draws = random.peek_epochs(upcoming._epoch.seeds, upcoming._epoch.counter)
        draws = {seed: Draw(draw.value, epoch) for seed, draw in draws.items()}
        random.rewind_epochs(draws, upcoming._epoch.counter, used=False)
        worker_epochs.synchronize()

    def stats(self) -> Profile:
        """The times and counts of each stage and source, over all passes of this loader."""
        self._check_visible("stats")
        return (self._reading.latest or self._reading.new_iterator()).stats()

    def _check_visible(self, method: str, *, is_hidden: bool = False) -> None:
        worker_epochs.synchronize()
        if self._epochs.in_workers or is_hidden:
            raise RuntimeError(_HIDDEN_BY_DATALOADER.format(method))

    def origins(self) -> list[Origin]:
        """The `source` and `row` of each row in the element that the loop got last.

        That holds in Lightning and Accelerate too, although they may have read the next element.
        """
        reading = self._reading
        self._check_visible("origins", is_hidden=reading.in_dataloader)
        if (elements := reading.latest) is None:
            return []
        return reading.account.namer.of_element(reading.held_origins or elements._latest_origins())

    def skip(self, count: int) -> int:
        """Pass over `count` elements of the pass under way, or else of the next one.

        Returns how many there were.
        """
        self._check_visible("skip")
        reading = self._reading
        if reading.place and reading.latest and not reading.latest._closed:
            self._check_visible("skip", is_hidden=reading.in_dataloader)
            if reading.held_origins:
                raise RuntimeError(
                    "skip is too late, since the trainer has already read the next element; call "
                    "it before the loop begins, or ignore the batch in the training step"
                )
            return reading.latest.skip(count)
        elements = reading.resuming() or reading.new_iterator()
        skipped = elements.skip(count)
        reading.resume_with(elements)
        return skipped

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
            return self._in_worker.state_dict(worker)
        callers = lightning_internals.callers(sys._getframe().f_back)
        return self._reading.step_start.state_for(callers, self._reading.state)

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        strict: bool | None = None,
    ) -> None:
        """Make the next pass go on from a saved place, and later ones with the following epochs.

        It takes what an iterator's `load_state_dict` takes. By default, `strict` is what `to_torch`
        was given.
        """
        strict = checks.optional_flag("strict", strict, self._strict)
        if worker := get_worker_info():
            self._in_worker.load(worker, state_dict, strict=strict)
        else:
            callers = lightning_internals.callers(sys._getframe().f_back)
            state, batches = lightning_states.without_batches(state_dict)
            self._load(state, strict=strict, in_lightning=bool(callers))
            lightning_states.resume(callers, batches, self._plan.length)

    def _load(self, state: Any, *, strict: bool, in_lightning: bool) -> None:
        worker_epochs.synchronize()
        elements = self._reading.new_iterator()
        try:
            elements.load_state_dict(state, strict=strict)
        except CheckpointError as error:
            if in_lightning and process_group.ranks().own:
                raise CheckpointError(f"{error}. {_RANK_0_IN_LIGHTNING}") from None
            raise
        self._reading.resume_with(elements)

    def __getstate__(self) -> dict[str, Any]:
        ledger = self._epochs.for_child()
        loaded = (resuming := self._reading.resuming()) and resuming.state_dict()
        # Plain pickle refuses lambdas and closures, and that of our workers leaves epochs out.
        content = cloudpickle.dumps((self._plan, self._epochs))
        fields = {"ledger": ledger, "content": content, "loaded": loaded, "strict": self._strict}
        return fields | {"looks": self._reading.new_iterator()._epoch.looks}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self._begin_with(*pickle.loads(fields["content"]))
        self._strict = fields.get("strict", True)
        self._reading.forget_passes(fields.get("looks", 0))
        if fields["loaded"]:
            self._reading.loaded = self._reading.new_iterator()
            self._reading.loaded.load_state_dict(fields["loaded"])


class _SizedTorchDataset(TorchDataset):
    def __len__(self) -> int:
        return self._plan.cardinality


def _failing(error: Exception) -> Generator[Any, None, None]:
    yield from ()
    raise error
