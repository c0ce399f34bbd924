"""Every dealing with Lightning's private parts.

Lightning reads a batch before any callback can see the loader, stops at a limit without meeting the
end, and drops the state that it saved at an epoch's end. No hook tells a loader of these, so we
find its loops in the calling frames. A name that has gone raises: it is never taken for a default.
"""

from __future__ import annotations

import math
import sys
import weakref
from types import FrameType
from typing import Any, NoReturn

from headrace._core.plan.shares import Turns
from headrace.torch import process_group

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _unsupported(change: str) -> NoReturn:
    raise RuntimeError(
        f"headrace cannot resume exactly in this Lightning: {change}; install lightning==2.6.*"
    )


def _read(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        _unsupported(f"its {type(owner).__name__} lacks {name}")
    return getattr(owner, name)


def callers(frame: FrameType | None) -> dict[str, Any]:
    """Lightning's objects that are calling, by the last part of their module's name."""
    found: dict[str, Any] = {}
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        package = next((name for name in _PACKAGES if module.startswith(f"{name}.")), None)
        if package is None:
            break
        for needed in (f"{package}.loops.fetchers", f"{package}.loops.fit_loop"):
            if needed not in sys.modules:
                _unsupported(f"it lacks {needed}")
        found.setdefault(module.rpartition(".")[2], frame.f_locals.get("self"))
        frame = frame.f_back
    return found


def replica(callers: dict[str, Any]) -> Turns | None:
    """Which of the model's replicas this process belongs to, if Lightning runs several."""
    trainer = next((one.trainer for one in callers.values() if hasattr(one, "trainer")), None)
    if trainer is None or not (sampling := trainer.distributed_sampler_kwargs):
        return None
    replica_size = process_group.tensor_ranks(getattr(trainer.strategy, "config", None) or {})
    return Turns(sampling["num_replicas"] // replica_size, sampling["rank"] // replica_size)


class Progress:
    """Lightning's count of training batches, which a checkpoint must keep in step with the data."""

    def __init__(self, fit_loop: Any) -> None:
        self._trainer = weakref.ref(_read(fit_loop, "trainer"))  # It holds our loader.
        self._batches = _read(_read(fit_loop, "epoch_loop"), "batch_progress")
        self._epochs = _read(fit_loop, "epoch_progress")
        self._is_restarting = _read(fit_loop, "restarting")
        _read(self._batches, "is_last_batch")

    @staticmethod
    def among(callers: dict[str, Any]) -> Progress | None:
        """If the nearest of the calling loops is the one that trains."""
        loops = (name for name in callers if name in ("fit_loop", "evaluation_loop"))
        return Progress(callers["fit_loop"]) if next(loops, None) == "fit_loop" else None

    @property
    def step(self) -> object:
        """It changes once the weights hold what was learnt from the batches so far."""
        trainer = self._trainer()
        is_automatic = trainer and trainer.lightning_module.automatic_optimization
        steps = trainer.global_step if trainer and is_automatic else self._batches.total.processed
        return self._trainer, steps, self._epochs.total.processed

    @property
    def completed(self) -> list[int]:
        """The batches of this epoch, and of all."""
        return [self._batches.current.completed, self._batches.total.completed]

    @property
    def is_past_last_batch(self) -> bool:
        """Whether only the validation and the hooks of this epoch are left."""
        batches, epochs = self._batches, self._epochs.total
        is_counted = batches.is_last_batch and batches.total.processed == batches.total.completed
        return bool(is_counted and epochs.started > epochs.processed)

    @property
    def miscounted(self) -> list[int] | None:
        """What `completed` should be, where Lightning would resume from a count that is behind."""
        current, total = self.completed
        if self._epochs.total.ready > self._epochs.total.started:  # They are the last epoch's.
            return [0, total]
        if self._batches.current.started > self._batches.current.processed:  # It has stepped.
            return [current + 1, total + 1]
        return None

    def reopen_epoch(self) -> None:
        """With max_steps, Lightning goes back into an epoch that it has counted already."""
        for counts in self._epochs.current, self._epochs.total:
            if self._is_restarting and counts.ready == counts.started > 0:
                counts.processed = counts.completed = counts.started - 1

    def resume(self, completed: list[int] | None) -> None:
        """Correct the counts that Lightning has loaded. `completed` is what the loader saved."""
        if completed:
            self._set(completed)
        elif self._batches.is_last_batch and self._batches.total.processed > self.completed[1]:
            # Lightning will count this batch and begin the next epoch. Without a length it would
            # count on there, and accumulate gradients over other groups of batches.
            self._batches.current.reset()
            self._batches.current.completed = -1

    def _set(self, completed: list[int]) -> None:
        counts = self._batches.current, self._batches.total
        is_last = self._batches.is_last_batch and completed[0] == counts[0].ready
        for tracker, count in zip(counts, completed, strict=True):
            tracker.ready = tracker.started = tracker.processed = tracker.completed = count
        self._batches.is_last_batch = is_last


class Fetcher:
    """What takes a loader's batches for Lightning."""

    def __init__(self, fetcher: Any) -> None:
        self._fetcher = weakref.ref(fetcher)  # It holds our iterator.
        hands_over_iterator = type(fetcher).__name__ == "_DataLoaderIterDataFetcher"
        self._reads_ahead = not hands_over_iterator and _read(fetcher, "prefetch_batches") > 0
        _read(fetcher, "fetched"), _read(fetcher, "length")
        _read(_read(fetcher, "combined_loader"), "limits")

    @staticmethod
    def among(callers: dict[str, Any]) -> Fetcher | None:
        """Without a fetcher, Lightning is only checking that the loader is iterable."""
        return Fetcher(callers["fetchers"]) if "fetchers" in callers else None

    @property
    def has_finished(self) -> bool:
        """With max_steps, Lightning resumes into the finished epoch, for one batch only."""
        fetcher = self._fetcher()
        return bool(fetcher and fetcher.length and fetcher.fetched >= fetcher.length)

    @property
    def holds_one(self) -> bool:
        """Whether the batch that it fetches next waits, while the one before is trained on."""
        fetcher = self._fetcher()
        return bool(fetcher and fetcher.length is None and self._reads_ahead)

    @property
    def ends_after_fetch(self) -> bool:
        """Whether the step that follows the next fetch is the last of the epoch."""
        fetcher = self._fetcher()
        if fetcher is None:
            return False
        limit = fetcher.length or max(fetcher.combined_loader.limits or [math.inf])
        return bool(fetcher.fetched + (not self.holds_one) >= limit)


def dropped_state(callers: dict[str, Any], loader: Any) -> Any:
    """The state that Lightning saved for `loader` at an epoch's end, and is not going to load."""
    if "fit_loop" not in callers or "fetchers" not in callers:
        return None
    fit_loop = callers["fit_loop"]
    states = _read(fit_loop, "_combined_loader_states_to_load")
    if not states or not _read(fit_loop, "is_resuming"):
        return None
    loaders = _read(_read(fit_loop, "_combined_loader"), "flattened")
    stateful = [one for one in loaders if hasattr(one, "load_state_dict")]
    return next((state for one, state in zip(stateful, states, strict=True) if one is loader), None)


def loader_states(checkpoint: dict[str, Any]) -> list[Any]:
    """The list, inside a checkpoint, of the states of the training loaders."""
    if "loops" not in checkpoint:  # It holds only weights.
        return []
    try:
        states: list[Any] = checkpoint["loops"]["fit_loop"]["state_dict"].get("combined_loader", [])
    except KeyError as error:
        _unsupported(f"its checkpoints lack {error}")
    return states
