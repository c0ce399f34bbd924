"""`hr.profile`: where a pipeline spends its time and memory."""

from itertools import islice
from typing import Any, cast

from headrace._core.data import checks
from headrace._core.plan.node import Node
from headrace._core.stats.profile import Profile
from headrace._core.stats.sources import Origin
from headrace.dataset import plan_of
from headrace.iterator import trial_iterator

__all__ = ["Origin", "Profile", "profile"]


def profile(dataset: Any, steps: int = 100) -> Profile:
    """Run up to `steps` elements of the next epoch, without using it up, and give their `stats()`.

    `dataset` may also be a loader from `to_torch` or `to_keras`, or an `hr.torch.DataLoader`. An
    element that is an error is raised.
    """
    if trial := getattr(type(dataset), "_trial", None):
        return cast(Profile, trial(dataset, checks.size("steps", steps)))
    plan, steps = getattr(dataset, "_plan", None), checks.size("steps", steps)
    if not isinstance(plan, Node):
        plan = plan_of("dataset", dataset)
    if plan.facts.endless and steps > 10**9:
        raise ValueError(f"steps must be at most 10**9 for an endless dataset, got {steps}")
    with trial_iterator(plan) as iterator:
        for _ in islice(iterator, min(steps, checks.INT64_MAX)):
            pass
        return iterator.stats()
