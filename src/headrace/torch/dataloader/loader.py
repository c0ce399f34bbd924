"""`DataLoader`."""

from __future__ import annotations

import copy
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sized
from itertools import islice
from time import perf_counter
from typing import Any, Self, TypeVar

import torch
from torch.utils import data

from headrace._core.data import checks
from headrace._core.data.errors import CheckpointError
from headrace._core.stats.profile import Profile
from headrace._core.stats.sources import Origin
from headrace._core.workers.crew import Crew
from headrace.torch import lightning_internals, lightning_states, process_group
from headrace.torch.dataloader import accelerate_hook, samplers
from headrace.torch.dataloader.batches import Batches
from headrace.torch.dataloader.epochs import Epochs, Place, Shape
from headrace.torch.dataloader.statistics import Tally
from headrace.torch.lead import Lead, call_in

T_co = TypeVar("T_co", covariant=True)

_MOST = 1024  # Workers, and batches ahead in each.


class DataLoader(data.DataLoader[T_co]):
    """`torch.utils.data.DataLoader` for map-style datasets, with an exact state.

    The global generators of Python, NumPy and torch, and those that the dataset holds, are seeded
    for each batch. So random transforms resume exactly, and give the same for any `num_workers`.
    The seed comes from `generator`, or from one draw of torch's global generator, made here.

    Workers are new processes, which last from epoch to epoch and see changes to the dataset.
    Batches always come in order, and every step has a state. So `multiprocessing_context`,
    `persistent_workers`, `in_order` and torchdata's `snapshot_every_n_steps` change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        snapshot_every_n_steps: int | None = 1,
    ) -> None:
        _check_dataset(dataset)
        for name, function in ("collate_fn", collate_fn), ("worker_init_fn", worker_init_fn):
            if function is not None:
                checks.function(name, function)
        for name, indices in ("sampler", sampler), ("batch_sampler", batch_sampler):
            if not (isinstance(indices, Iterable | None) or hasattr(indices, "__getitem__")):
                raise TypeError(f"{name} must be iterable, got {checks.brief(indices)}")
        flags = {
            "shuffle": shuffle,
            "pin_memory": pin_memory,
            "drop_last": drop_last,
            "persistent_workers": persistent_workers,
        }
        for name, flag in flags.items():
            if not isinstance(flag, int | None):  # Programs pass `num_workers` or None for a flag.
                checks.flag(name, flag)
        if not isinstance(generator, torch.Generator | None):
            raise TypeError(f"generator must be a torch.Generator, got {checks.brief(generator)}")
        if not isinstance(timeout, int | float) or not 0 <= timeout < 2**21:
            raise ValueError(f"timeout must be seconds, or 0 for none; got {checks.brief(timeout)}")
        if prefetch_factor is not None:
            prefetch_factor = checks.integer("prefetch_factor", prefetch_factor, 1, _MOST)
        num_workers = checks.integer("num_workers", num_workers, 0, _MOST)
        if num_workers and sys.platform == "win32":
            raise ValueError("worker processes need POSIX pipes; on Windows use num_workers=0")
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
        )
        self.in_order, self.snapshot_every_n_steps = in_order, snapshot_every_n_steps
        self._sampler, self._skipped = accelerate_hook.without_skips(self._index_sampler)
        self._samplers = samplers.SamplerState(self._sampler, generator)
        self._subsets = samplers.digest_of_subsets(dataset)
        self._run: _Run = getattr(timeout, "run", None) or _Run(generator)
        self._prepared: Callable[[], Any] = _nothing  # Gives Accelerate's loader round this one.

    def __iter__(self) -> _Pass:  # type: ignore[override]
        callers = lightning_internals.callers(sys._getframe().f_back)
        if dropped := lightning_internals.dropped_state(callers, self):
            self._load(dropped)
            if self._run.epochs.is_resuming:  # Lightning starts a new epoch, whatever was left.
                self._run.epochs.count(self._begin(self._next_place())[0])
        if fetcher := lightning_internals.Fetcher.among(callers):
            return _LightningPass(self, fetcher, lightning_internals.Progress.among(callers))
        return _Pass(self)

    def _next_place(self) -> Place:
        epochs = self._run.epochs
        if (prepared := self._prepared()) is not None and not epochs.is_resuming:
            epochs.upcoming = max(epochs.upcoming, prepared.iteration)  # `break` stops its count.
        return epochs.next_place(self._samplers)

    def _begin(self, place: Place) -> tuple[Place, Batches]:
        self._forget_changed_subsets()
        place, order, key = self._run.epochs.begin(
            place, self._sampler, self._samplers, self.generator, self._skipped
        )
        return place, Batches(self, self._run.crew, order, key, place.position)

    @property
    def epoch(self) -> int:
        """The epoch to loop from after `load_state_dict`. During a pass, that pass's epoch."""
        epochs = self._run.epochs
        return epochs.place.epoch if epochs.place else epochs.upcoming

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered; after a loop has ended, the next epoch."""
        is_module = isinstance(self.dataset, torch.nn.Module)
        if hasattr(type(self.dataset), "load_state_dict") and not is_module:
            raise CheckpointError(
                "the dataset has a state of its own, which would depend on the workers. Generators "
                "that it holds are seeded for each batch, so remove its load_state_dict if it "
                "restores only those; otherwise keep torchdata's StatefulDataLoader"
            )
        callers = lightning_internals.callers(sys._getframe().f_back)
        return self._run.step_start.state_for(callers, self._state)

    def _state(self) -> dict[str, Any]:
        return self._run.epochs.state(self._samplers, self._shape())

    def _shape(self) -> Shape:
        size = getattr(self._sampler, "batch_size", None)
        size = size if isinstance(size, int) else None
        if not self._run.epochs.place:
            self._forget_changed_subsets()
        return Shape(_length(self.dataset), size, process_group.ranks().total, self._subsets)

    def _forget_changed_subsets(self) -> None:
        """A program that changes them, as in active learning, restores them in its own way."""
        if self._subsets and self._subsets != samplers.digest_of_subsets(self.dataset):
            self._subsets = 0

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved place, and later ones with the following epochs.

        The sampler runs again up to that place. No row before it is read.
        """
        if isinstance(state_dict, list) and state_dict:  # Those of another number of ranks.
            state_dict = state_dict[process_group.ranks().own % len(state_dict)]
        self._load(state_dict)
        callers = lightning_internals.callers(sys._getframe().f_back)
        _, batches = lightning_states.without_batches(state_dict)
        lightning_states.resume(callers, batches, _length(self))

    def _load(self, state: Any) -> None:
        prepared, run = self._prepared(), self._run
        run.epochs.load(state, self._samplers, self._shape(), ranks_agree=prepared is not None)
        run.lead, run.step_start = Lead(), lightning_states.StepStart()
        if prepared is not None:
            prepared.iteration, prepared.dl_state_dict = self.epoch, self._state()

    def stats(self) -> Profile:
        """The times and counts of the sampler, the dataset and `collate_fn`, over all passes."""
        return self._run.tally.profile(self._source, _length(self.dataset), self.num_workers)

    def origins(self) -> list[Origin]:
        """The dataset's indices of the batch last delivered. `source` is the name of its class."""
        prepared, tally = self._prepared(), self._run.tally
        is_ahead = prepared is not None and not getattr(prepared, "end_of_dataloader", False)
        indices = tally.before if is_ahead else tally.latest
        return [Origin(self._source, _plain(index)) for index in indices]

    @property
    def _source(self) -> str:
        return type(self.dataset).__name__

    def _trial(self, steps: int) -> Profile:
        """For `hr.profile`: the start of the next pass, which is not used up."""
        trial, before = copy.copy(self), self._samplers.save()
        trial._run = copy.copy(self._run)
        trial._run.epochs, trial._run.crew = copy.copy(self._run.epochs), self._run.crew
        try:
            for _ in islice(trial, steps):
                pass
            return trial.stats()
        finally:
            self._samplers.load(*before)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this just before it copies the arguments."""
        if "accelerate.data_loader" in sys.modules and self._prepared() is None:
            accelerate_hook.install()
            self.timeout = _Timeout(self.timeout)
            self.timeout.run = self._run
        return False


class _Run:
    """What lasts from pass to pass. The loaders that Accelerate makes from one share it."""

    def __init__(self, generator: torch.Generator | None) -> None:
        self.epochs = Epochs(generator)
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {"epochs": self.epochs}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self.crew, self.tally, self.lead = Crew(), Tally(), Lead()
        self.step_start = lightning_states.StepStart()


class _Timeout(accelerate_hook.MarkedTimeout):
    run: _Run

    def rebuild(self, prepared: Any, dataset: Any, **options: Any) -> DataLoader[Any]:
        loader: DataLoader[Any] = DataLoader(dataset, **options)
        loader._prepared = weakref.ref(prepared)
        return loader


class _Pass:
    """Not a generator, which could not go on after a batch has failed."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._batches: Batches | None = None
        self._place: Place | None = None
        self._loader, self._run = loader, loader._run
        self._lead, self._token = self._run.lead, weakref.ref(self)
        self._first: int | None = None  # The position at which it began.
        self._is_counted = False
        self._only_call: object = None  # While it has been advanced once, the call that did it.
        self._standing = self._run.epochs.standing(), self._lead.holder  # A glance gives it back.
        self._lead.holder = self._token
        if not self._run.epochs.is_resuming:
            self._run.epochs.place = None

    def _count(self, place: Place) -> None:
        """This pass is no look, so the state follows it."""
        if self._lead is self._run.lead:
            self._run.epochs.count(place)
        self._lead.holder, self._is_counted = self._token, True

    def _may_be_look(self, place: Place) -> bool:
        """Accelerate counts its own passes."""
        return self._loader._prepared() is None and not place.position and self._length != 1

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        tally, began, self._only_call = self._run.tally, perf_counter(), None
        first_call = call_in(sys._getframe().f_back) if self._place is None else None
        if self._place is None:  # A pass that is never advanced uses up nothing.
            tally.began, self._length = tally.began or began, _length(self._loader._sampler)
            self._lead, self._run.lead.holder = self._run.lead, self._token
            self._place = self._loader._next_place()
        elif self._first not in (None, self._place.position) and not (
            self._is_counted and self._lead.holder is self._token
        ):
            self._count(self._place)
        if self._batches is None or self._batches.has_lost_indices:
            self._report(self._place)
            self._place, self._batches = self._loader._begin(self._place)
            self._report(self._place)
        batches, place = self._batches, self._place
        if self._first is None:
            self._run.epochs.look(place) if self._may_be_look(place) else self._count(place)
            self._first = place.position
        # After its last batch a sampler may draw once more, and workers would let it.
        batches.sample(2 if place.position + 1 == self._length else 1)
        tally.sampling += perf_counter() - began
        if not batches.steps:
            batches.dismiss_workers()
            self._count(place)
            self._report(None)
            raise StopIteration
        batches.finish_first()
        step = batches.steps[0]
        digest = samplers.digest(step.digest, place.digest)
        after = Place(place.epoch, place.position + 1, digest, *place[3:])
        reported = self._reported(place, after)
        indices = step.request.indices
        is_batch = self._loader.batch_sampler is not None or isinstance(indices, list)
        tally.before, tally.latest = tally.latest, indices if is_batch else [indices]
        tally.steps, tally.rows = tally.steps + 1, tally.rows + (_length(tally.latest) or 0)
        tally.waited += perf_counter() - began
        tally.first_wait = tally.first_wait or tally.waited
        outcome: Any = step.outcome
        has_failed = isinstance(outcome, Exception)
        # Python raises KeyboardInterrupt after calls. One from here on would lose the batch.
        self._place, step.outcome = after, None
        del batches.steps[0]
        if self._run.lead.holder is self._token:
            self._run.epochs.place = reported
        if has_failed:
            try:
                raise outcome
            finally:  # The traceback keeps this frame.
                del outcome
        self._only_call = first_call
        tally.reading += outcome.reading_seconds
        tally.collating += outcome.collating_seconds
        return outcome.batch

    def _reported(self, before: Place, after: Place) -> Place | None:
        return after

    def _report(self, place: Place | None) -> None:
        if self._run.lead.holder is self._token:
            self._run.epochs.place = place

    # At exit, this module's globals may be gone before the last pass is.
    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._batches is None or is_exiting():
            return
        is_glance = self._only_call and self._only_call == call_in(sys._getframe().f_back)
        if is_glance and self._place and self._run.lead.holder is self._token:
            standing, self._lead.holder = self._standing
            self._run.epochs.take_back(self._place, standing)
        self._batches.dismiss_workers()


class _LightningPass(_Pass):
    def __init__(
        self,
        loader: DataLoader[Any],
        fetcher: lightning_internals.Fetcher,
        progress: lightning_internals.Progress | None,
    ) -> None:
        super().__init__(loader)
        self._fetcher, self._progress = fetcher, progress

    def __next__(self) -> Any:
        present, is_first = self._loader._state, self._batches is None
        self._run.step_start.before_fetch(self._fetcher, self._progress, present, is_first)
        return super().__next__()

    def _may_be_look(self, place: Place) -> bool:
        return False

    def _reported(self, before: Place, after: Place) -> Place | None:
        """Lightning stops at its limit without meeting the end, and expects the next epoch when it
        resumes from there. Without a length, it holds one batch that it has not yet trained on.
        """
        if self._fetcher.ends_after_fetch:
            return None
        return before if self._fetcher.holds_one else after


def _nothing() -> None:
    return None


def _length(value: Any) -> int | None:
    try:
        return len(value) if isinstance(value, Sized) else None
    except (TypeError, NotImplementedError):  # It has asked a sampler that has none.
        return None


def _plain(index: Any) -> Any:
    return index.tolist() if hasattr(index, "tolist") else index


def _check_dataset(dataset: Any) -> None:
    if hasattr(dataset, "_plan"):
        raise TypeError(
            "dataset is a headrace pipeline, which needs no DataLoader; end it with "
            "prefetch(2, workers=n, executor='process').to_torch()"
        )
    if isinstance(dataset, data.IterableDataset):
        raise TypeError(
            "dataset is an IterableDataset, whose rows have no indices to divide or resume by; use "
            "hr.Dataset.from_generator(lambda: dataset).batch(n).to_torch(), or one of the readers"
        )
    if not hasattr(dataset, "__getitem__"):
        raise TypeError(f"dataset must have __getitem__, got {checks.brief(dataset)}")
