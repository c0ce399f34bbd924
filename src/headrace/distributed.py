"""One pipeline in a Ray actor, read by several processes."""

import contextlib
import numbers
from typing import Any

from headrace._core.data import checks
from headrace._core.planner.lowering import lower
from headrace._core.run.threads import Stop
from headrace._core.workers.ray.cluster import connect, ray
from headrace._core.workers.ray.parcel import Parcel
from headrace._core.workers.ray.shared.coordinator import Coordinator
from headrace._core.workers.ray.shared.handle import NAMESPACE, Handle, StaleHandle
from headrace.dataset import Dataset

__all__ = ["release", "share"]

_MOST_CONSUMERS = 1024
_actors: dict[Handle, Any] = {}  # Ray ends an actor once its creator drops it.


def share(dataset: Dataset, consumers: int = 1, *, timeout: float = 300.0) -> str:
    """Run `dataset` in a Ray actor, and return the handle that `Dataset.from_handle` takes.

    The actor has a copy of the dataset, which starts at its next epoch. It lives until
    `release(handle)`, or until this process ends or leaves Ray.

    Args:
        consumers: How many processes read it. Element k goes to consumer `k % consumers`.
        timeout: The seconds that a consumer waits for one that has fallen behind, or for an actor
            that does not answer, before it raises TimeoutError.
    """
    if not isinstance(dataset, Dataset):
        raise TypeError(f"dataset must be a Dataset, got {checks.brief(dataset)}")
    consumers = checks.integer("consumers", consumers, 1, _MOST_CONSUMERS)
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds, got {checks.brief(timeout)}")
    if not 0 < float(min(max(timeout, 0), 2e9)) <= 1e9:
        raise ValueError(f"timeout must be above 0 and at most 1e9, got {checks.brief(timeout)}")
    lowered = lower(dataset._plan)
    try:
        plan = Parcel.of((dataset._plan, lowered))
    except Exception as error:
        raise TypeError(
            f"share must pickle the dataset and all that its functions refer to, but: {error}. "
            "Open files, locks and connections inside the functions"
        ) from error

    connect()
    here = ray.get_runtime_context()
    handle = Handle.new(here.gcs_address)
    # On this node, whose files the plan may name.
    placement = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
        here.get_node_id(), soft=True
    )
    options = {"num_cpus": 0, "max_concurrency": 4 * consumers + 8}
    actor = (
        ray.remote(Coordinator)
        .options(name=handle.name, namespace=NAMESPACE, scheduling_strategy=placement, **options)
        .remote(consumers, float(timeout))
    )
    try:
        # Starting a process can take longer than a short timeout.
        handle.answer(actor.load.remote(plan), Stop(), max(float(timeout), 300.0))
    except BaseException:
        ray.kill(actor)
        raise
    _actors[handle] = actor
    return str(handle)


def release(handle: str) -> None:
    """End the actor behind `handle`, from any process. It is no error if it has ended already."""
    parsed = Handle.parse(handle)
    with contextlib.suppress(StaleHandle):
        ray.kill(parsed.actor())
    _actors.pop(parsed, None)
