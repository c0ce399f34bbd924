"""What the bridges to trainers ask about a plan that several processes run."""

from collections.abc import Sequence
from typing import Any

from headrace._core.data.errors import warn
from headrace._core.ops.to_device import Convert
from headrace._core.plan.node import Node
from headrace._core.plan.shares import Turns
from headrace._core.planner.lowering import shard_batches


def own_batches(plan: Node, ranks: Turns, trainer: str) -> Node:
    """One rank's slice of every batch, unless the plan is divided already."""
    if plan.facts.shards:
        return plan
    try:
        if any(isinstance(node, Convert) for node in plan.walk()):
            raise ValueError("they are on a device; put shard_batches before prefetch_to_device")
        own = shard_batches(plan, ranks, "drop", name=None)
    except ValueError as error:
        if ranks.workers == 1:
            return plan
        raise ValueError(
            f"{trainer} cannot divide the batches among {ranks.workers} processes: {error}"
        ) from None
    # A single rank is sliced too where that costs nothing, so that its states fit several.
    if ranks.workers == 1:
        return own if own.cardinality == plan.cardinality else plan
    is_short = plan.length is None and any(node.makes_short_batches for node in plan.walk())
    if own.cardinality != plan.cardinality or (is_short and not plan.facts.endless):
        warn(
            f"{trainer} leaves out a short batch that does not divide among {ranks.workers} "
            "processes; batch with drop_remainder=True to accept that, or call shard_batches "
            "with remainder='pad' to keep its rows"
        )
    return own


def warn_if_undivided(plan: Node, processes: int) -> None:
    if processes > 1 and not plan.facts.shards:
        warn(
            f"nothing divides this dataset, so each of the {processes} processes gets all of it; "
            "call shard_batches(world_size, rank), or shard(1, 0) if that is meant or the rows "
            "are this rank's own already"
        )


def own_state(states: Sequence[Any], ranks: Turns) -> Any:
    """What a rank loads, given the states of all ranks of a run that may have had more or fewer."""
    return states[ranks.worker] if len(states) == ranks.workers else list(states)
