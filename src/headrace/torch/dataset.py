"""`TorchDataset`."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import cloudpickle
from torch.utils.data import IterableDataset, get_worker_info

from headrace._core.data import checks
from headrace._core.data.errors import CheckpointError
from headrace._core.data.origins import Origins
from headrace._core.devices.target import map_arrays
from headrace._core.devices.torch_target import as_tensor
from headrace._core.plan import random
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw
from headrace._core.plan.shares import Turns
from headrace._core.planner.data_parallel import check_divided, check_replicas
from headrace._core.planner.shares import exact_share
from headrace._core.run.epochs import counter_of
from headrace._core.run.meter import Meter
from headrace.iterator import Iterator
from headrace.torch import accelerate_loaders, lightning_internals, process_group
from headrace.torch import epochs as worker_epochs

if TYPE_CHECKING:
    from headrace._core.stats.profile import Profile
    from headrace._core.stats.sources import Origin

_HIDDEN_BY_DATALOADER = (
    "{} cannot follow the training loop through torch's DataLoader, which may regroup elements, "
    "read ahead, or run in workers; iterate over to_torch() itself, with batch, "
    "num_parallel_calls and prefetch in the pipeline"
)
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
_LIGHTNING_BATCHES = "lightning_batches"  # A key of a state that was saved in the middle of a step.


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
        self._plan, self._strict = plan, True
        self._epochs = worker_epochs.SharedEpochs(plan.seeds, counter_of(plan))
        self._reset()

    def _reset(self) -> None:
        self._loaded: Iterator | None = None  # For the next pass.
        # The place in the latest pass, or None between epochs.
        self._place: Iterator | _Held | None = None
        self._latest_pass: object = None
        self._accelerator: Any = None  # If `hr.accelerate.prepare` made this loader.
        # Under Lightning: the step under way, and the state from before its first batch.
        self._step_began: tuple[object, dict[str, Any]] = None, {}
        self._accelerate_is_starting = self._is_read_ahead = False
        self._share: Iterator | None = None  # In a worker: its latest pass.
        self._share_is_loaded = False
        self._meters: dict[Identity, Meter] = {}
        self._read: Iterator | None = None  # That of the pass that began last.
        self._held_origins: Origins | None = None  # The consumer's, if that pass reads ahead.
        self._in_dataloader = False

    def __iter__(self) -> Tensors | Generator[Any, None, None]:
        if worker := get_worker_info():
            return self._pass_in_worker(worker)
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
        if not self._accelerate_is_starting:
            self._is_read_ahead = False
        self._place, self._latest_pass, self._accelerate_is_starting = None, object(), False
        if fetcher:
            return _LightningPass(self, fetcher, lightning_internals.Progress.among(callers))
        return _AcceleratePass(self) if self._accelerator else _Pass(self)

    def _join_lightning(self, callers: dict[str, Any]) -> lightning_internals.Fetcher | None:
        if dropped := lightning_internals.dropped_state(callers, self):
            self._load(_without_batches(dropped)[0], strict=self._strict, in_lightning=True)
            self._begin().close()  # Lightning starts a new epoch, whatever was left of this.
        return lightning_internals.Fetcher.among(callers)

    def _pass_in_worker(self, worker: Any) -> Tensors | Generator[Any, None, None]:
        is_loaded, self._share_is_loaded = self._share_is_loaded, False
        if not is_loaded:
            try:
                draws = self._epochs.claim(worker.id)
            except RuntimeError as refusal:  # Raised here, it would kill a persistent worker.
                return _failing(refusal)
            self._share = self._new_share(worker)
            random.rewind_epochs(draws, self._share._counter, used=False)
        return Tensors(self._share)

    def _new_share(self, worker: Any) -> Iterator:
        if worker.num_workers == 1:
            return Iterator(self._plan)
        return Iterator(exact_share(self._plan, Turns(worker.num_workers, worker.id)))

    @property
    def epoch(self) -> int:
        """The epoch to loop from after `load_state_dict`. During a pass, that pass's epoch."""
        return self._step()[0]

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
            raise ValueError(
                f"set_epoch({epoch}) would drop the place that was loaded in epoch "
                f"{upcoming.epoch}, and repeat rows; to resume, loop from loader.epoch"
            )
        upcoming.close()
        self._loaded = self._place = self._latest_pass = None
        self._epochs.resuming = False
        counter = upcoming._counter
        draws = random.peek_epochs(upcoming._seeds, counter)
        draws = {seed: Draw(draw.value, epoch) for seed, draw in draws.items()}
        random.rewind_epochs(draws, counter, used=False)
        worker_epochs.synchronize()

    def stats(self) -> Profile:
        """The times and counts of each stage and source, over all passes of this loader."""
        worker_epochs.synchronize()
        if self._epochs.in_workers:
            raise RuntimeError(_HIDDEN_BY_DATALOADER.format("stats"))
        return (self._read or self._new_iterator()).stats()

    def origins(self) -> list[Origin]:
        """The `source` and `row` of each row in the element that the loop got last.

        That holds in Lightning and Accelerate too, although they may have read the next element.
        """
        worker_epochs.synchronize()
        if self._epochs.in_workers or self._in_dataloader:
            raise RuntimeError(_HIDDEN_BY_DATALOADER.format("origins"))
        if self._read is None:
            return []
        return self._read._named(self._held_origins or self._read._latest_origins())

    def skip(self, count: int) -> int:
        """Pass over `count` elements of the pass under way, or else of the next one.

        Returns how many there were.
        """
        worker_epochs.synchronize()
        if self._epochs.in_workers:
            raise RuntimeError(_HIDDEN_BY_DATALOADER.format("skip"))
        if self._place and self._read and not self._read._closed:
            if self._in_dataloader:
                raise RuntimeError(_HIDDEN_BY_DATALOADER.format("skip"))
            if self._held_origins:
                raise RuntimeError(
                    "skip is too late, since the trainer has already read the next element; call "
                    "it before the loop begins, or ignore the batch in the training step"
                )
            return self._read.skip(count)
        elements = self._loaded or self._new_iterator()
        skipped = elements.skip(count)
        self._resume_with(elements)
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
            return (self._share or self._new_share(worker)).state_dict()
        callers = lightning_internals.callers(sys._getframe().f_back)
        if progress := lightning_internals.Progress.among(callers):
            if self._step_began[0] == progress.step:
                return dict(self._step_began[1])
            if batches := progress.miscounted:
                return self._state() | {_LIGHTNING_BATCHES: batches}
        return self._state()

    def _step(self) -> tuple[int, int]:
        """The epoch and the position of `state_dict()`."""
        place = self._loaded or self._place or Iterator(self._plan)
        return place.epoch, place.position

    def _state(self) -> dict[str, Any]:
        worker_epochs.synchronize()
        if self._epochs.in_workers:
            raise CheckpointError(_NO_STATE_IN_WORKERS)
        if self._is_read_ahead and self._place:
            raise CheckpointError(_NO_STATE_IN_ACCELERATE)
        place = self._loaded or self._place or Iterator(self._plan)
        return place.state_dict()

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
            self._load_share(worker, state_dict, strict=strict)
        else:
            callers = lightning_internals.callers(sys._getframe().f_back)
            state, batches = _without_batches(state_dict)
            self._load(state, strict=strict, in_lightning=bool(callers))
            progress = lightning_internals.Progress.among(callers)
            if progress and (batches or self._plan.length is None):
                progress.resume(batches)

    def _load(self, state: Any, *, strict: bool, in_lightning: bool) -> None:
        worker_epochs.synchronize()
        elements = self._new_iterator()
        try:
            elements.load_state_dict(state, strict=strict)
        except CheckpointError as error:
            if in_lightning and process_group.ranks().own:
                raise CheckpointError(f"{error}. {_RANK_0_IN_LIGHTNING}") from None
            raise
        self._resume_with(elements)

    def _resume_with(self, elements: Iterator) -> None:
        # Between epochs, the seeds that were just rewound are the whole state.
        self._loaded = elements if elements._started else None
        self._place = self._latest_pass = None
        self._step_began = None, {}
        self._epochs.in_workers, self._epochs.resuming = False, self._loaded is not None
        worker_epochs.synchronize()

    def _load_share(self, worker: Any, state: Any, *, strict: bool) -> None:
        elements = self._new_share(worker)
        try:
            # Each worker knows only its own batches, so with other sizes their rows would overlap.
            elements.load_state_dict(state, strict=strict or worker.num_workers > 1)
        except CheckpointError as error:
            if strict or worker.num_workers == 1:
                raise
            raise CheckpointError(f"{error}. Several DataLoader workers load strictly") from None
        self._epochs.claim(worker.id, restored=elements._draws)
        self._share, self._share_is_loaded = elements, True

    def _new_iterator(self) -> Iterator:
        elements = Iterator(self._plan)
        elements._meters = self._meters
        return elements

    def _begin(self) -> Iterator:
        worker_epochs.synchronize()
        elements, self._loaded = self._loaded or self._new_iterator(), None
        if self._read:
            elements._count_on_from(self._read)
        self._read, self._held_origins = elements, None
        self._epochs.in_workers = self._epochs.resuming = False
        return elements

    def __getstate__(self) -> dict[str, Any]:
        ledger = self._epochs.for_child()
        loaded = self._loaded and self._loaded.state_dict()
        # Plain pickle refuses lambdas and closures, and that of our workers leaves epochs out.
        content = cloudpickle.dumps((self._plan, self._epochs))
        return {"ledger": ledger, "content": content, "loaded": loaded, "strict": self._strict}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self._plan, self._epochs = pickle.loads(fields["content"])
        self._strict = fields.get("strict", True)
        self._reset()
        if fields["loaded"]:
            self._loaded = self._new_iterator()
            self._loaded.load_state_dict(fields["loaded"])


class _Held(NamedTuple):
    """The place of an iterator that has since read ahead."""

    state: dict[str, Any]
    epoch: int
    position: int

    @staticmethod
    def at(elements: Iterator) -> _Held:
        return _Held(elements.state_dict(), elements.epoch, elements.position)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.state)


class _SizedTorchDataset(TorchDataset):
    def __len__(self) -> int:
        return self._plan.cardinality


def _without_batches(state: Any) -> tuple[Any, list[int] | None]:
    """The state, or list of states, for an iterator, and the count of batches for Lightning."""
    if isinstance(state, list | tuple) and state and isinstance(state[0], Mapping):
        states, batches = zip(*map(_without_batches, state), strict=True)
        return states, batches[0]
    if not isinstance(state, Mapping) or _LIGHTNING_BATCHES not in state:
        return state, None
    rest = dict(state)
    return rest, rest.pop(_LIGHTNING_BATCHES)


def _rows_in_a_batch(caller: FrameType | None) -> int | None:
    """A DataLoader that collates takes a whole batch for one look. None for other callers."""
    if caller is None or "possibly_batched_index" not in caller.f_locals:
        return None
    indices = caller.f_locals["possibly_batched_index"]
    return len(indices) if isinstance(indices, list) else 1


def _failing(error: Exception) -> Generator[Any, None, None]:
    yield from ()
    raise error


class Tensors:
    """Not a generator, which could not go on after an element has failed."""

    def __init__(self, elements: Iterator | None) -> None:
        self._elements = elements

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        assert self._elements is not None
        return map_arrays(lambda array, _: as_tensor(array), next(self._elements))


class _Pass(Tensors):
    """A pass in the main process, which keeps its dataset's place up to date."""

    def __init__(self, dataset: TorchDataset) -> None:
        super().__init__(None)
        self._dataset, self._token = dataset, dataset._latest_pass

    def __next__(self) -> Any:
        is_first = self._elements is None
        if self._elements is None:  # A pass that is never advanced uses up nothing.
            self._elements = self._dataset._begin()
            rows = _rows_in_a_batch(sys._getframe().f_back)
            self._elements._look_size, self._dataset._in_dataloader = rows or 1, rows is not None
            self._start(self._elements)
        try:
            return self._fetch(self._elements)
        except StopIteration:
            self._report(None)
            raise
        finally:
            if is_first:
                worker_epochs.synchronize()

    def _start(self, elements: Iterator) -> None:
        pass

    def _fetch(self, elements: Iterator) -> Any:
        self._report(elements)
        return Tensors.__next__(self)

    def _report(self, place: Iterator | _Held | None) -> None:
        if self._dataset._latest_pass is self._token:
            self._dataset._place = place

    def _hold_origins(self, elements: Iterator) -> None:
        """Before reading the element after the one that the consumer gets."""
        if self._dataset._read is elements:
            self._dataset._held_origins = elements._latest_origins()

    # At exit, this module's globals may be gone before the last pass is.
    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():
            self._close()

    def _close(self) -> None:
        # The dataset keeps the iterator for its place, which must not keep its threads and files.
        if self._elements is not None:
            self._elements.close()


class _LightningPass(_Pass):
    def __init__(
        self,
        dataset: TorchDataset,
        fetcher: lightning_internals.Fetcher,
        progress: lightning_internals.Progress | None,
    ) -> None:
        super().__init__(dataset)
        self._fetcher, self._progress = fetcher, progress

    def __next__(self) -> Any:
        dataset, progress, is_first = self._dataset, self._progress, self._elements is None
        # A resumed run may only finish an epoch. Reading ahead would use up the next.
        if is_first and (self._fetcher.has_finished or (progress and progress.is_past_last_batch)):
            raise StopIteration
        is_for_a_step = not (is_first and self._fetcher.holds_one)
        if progress and is_for_a_step and dataset._step_began[0] != progress.step:
            state = dataset._state() | {_LIGHTNING_BATCHES: progress.completed}
            dataset._step_began = progress.step, state
        return super().__next__()

    def _start(self, elements: Iterator) -> None:
        elements._use_epoch()  # This pass is no look, even if it is limited to one batch.

    def _fetch(self, elements: Iterator) -> Any:
        """Lightning stops at its limit without meeting the end, and expects the next epoch when it
        resumes from there. Without a length, it holds one batch that it has not yet trained on.
        """
        if self._fetcher.holds_one:
            self._hold_origins(elements)
        if self._fetcher.ends_after_fetch:
            self._report(None)
        else:
            self._report(_Held.at(elements) if self._fetcher.holds_one else elements)
        return Tensors.__next__(self)


class _AcceleratePass(_Pass):
    """Tells Accelerate which batch is an epoch's last, so that it steps the optimizer there."""

    def __init__(self, dataset: TorchDataset) -> None:
        super().__init__(dataset)
        self._loader = _LoaderState()
        self._standing_in = contextlib.ExitStack()
        self._ahead: list[Any] = []  # Without a length: the next batch, or its exception.

    def _start(self, elements: Iterator) -> None:
        self._standing_in.enter_context(accelerate_loaders.active(self._loader))
        self._standing_in.enter_context(accelerate_loaders.single_steps(self._dataset._accelerator))

    def _fetch(self, elements: Iterator) -> Any:
        plan = self._dataset._plan
        try:
            if plan.length is None and not plan.facts.endless:
                return self._fetch_and_look_ahead(elements)
            batch = super()._fetch(elements)
        except StopIteration:
            self._standing_in.close()
            raise
        self._loader.end_of_dataloader = elements.position == plan.length
        return batch

    def _fetch_and_look_ahead(self, elements: Iterator) -> Any:
        outcome = self._ahead.pop() if self._ahead else self._outcome()
        if not isinstance(outcome, StopIteration):
            self._report(_Held.at(elements))
            self._hold_origins(elements)
            self._ahead.append(self._outcome())
            self._loader.end_of_dataloader = isinstance(self._ahead[0], StopIteration)
        if isinstance(outcome, Exception):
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
