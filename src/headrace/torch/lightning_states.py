"""Keeping a loader's state in step with Lightning, which fetches batches before it trains."""

from collections.abc import Callable, Mapping
from typing import Any

from headrace.torch.lightning_internals import Fetcher, Progress

_BATCHES = "lightning_batches"  # A key of a state that was saved in the middle of a step.


class StepStart:
    """The step under way, and the loader's state from before its first batch.

    In its methods, `present` gives the loader's state now.
    """

    def __init__(self) -> None:
        self._began: tuple[object, dict[str, Any]] = None, {}

    def before_fetch(
        self,
        fetcher: Fetcher,
        progress: Progress | None,
        present: Callable[[], dict[str, Any]],
        is_first: bool,
    ) -> None:
        # A resumed run may only finish an epoch. Reading ahead would use up the next.
        if is_first and (fetcher.has_finished or (progress and progress.is_past_last_batch)):
            raise StopIteration
        is_for_a_step = not (is_first and fetcher.holds_one)
        if progress and is_for_a_step and self._began[0] != progress.step:
            self._began = progress.step, present() | {_BATCHES: progress.completed}

    def state_for(
        self, callers: dict[str, Any], present: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        if progress := Progress.among(callers):
            step, state = self._began
            if step == progress.step:
                return dict(state)
            if batches := progress.miscounted:
                return present() | {_BATCHES: batches}
        return present()


def without_batches(state: Any) -> tuple[Any, list[int] | None]:
    """The state, or list of states, for the loader, and the count of batches for Lightning."""
    if isinstance(state, list | tuple) and state and isinstance(state[0], Mapping):
        states, batches = zip(*map(without_batches, state), strict=True)
        return states, batches[0]
    if not isinstance(state, Mapping) or _BATCHES not in state:
        return state, None
    rest = dict(state)
    return rest, rest.pop(_BATCHES)


def resume(callers: dict[str, Any], batches: list[int] | None, length: int | None) -> None:
    """After a loader of that length has loaded a state, correct Lightning's counts."""
    if progress := Progress.among(callers):
        progress.reopen_epoch()
        if batches or length is None:
            progress.resume(batches)
