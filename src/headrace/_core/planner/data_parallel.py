"""What the bridges to trainers ask about a plan that several processes run."""

from collections.abc import Sequence
from typing import Any

from headrace._core.ops.batching.by_tokens import BatchByTokens
from headrace._core.ops.ranks.shard_batches import ShardBatches
from headrace._core.ops.slicing import Shard
from headrace._core.ops.to_device import Convert
from headrace._core.plan.node import Node
from headrace._core.plan.random import Seed, agree_on
from headrace._core.plan.shares import Turns
from headrace._core.planner.lowering import shard_batches
from headrace._core.planner.ranks import always_divides, batcher, full_sizes
from headrace._core.planner.rebuilding import rewritten


def own_batches(plan: Node, ranks: Turns, trainer: str) -> Node:
    """One rank's part of every batch, unless the plan is divided already."""
    if plan.facts.shards:
        return plan
    # A single rank is sliced too where that changes no batch, so that its states fit several.
    # Not an order without a seed, which one process alone need not agree on.
    is_seeded = all(seed.is_chosen or seed.implicit for seed in plan.seeds)
    if ranks.total == 1 and not (is_seeded and full_sizes(batcher(plan))):
        return plan
    try:
        if any(isinstance(node, Convert) for node in plan.walk()):
            raise ValueError("they are on a device; put shard_batches before prefetch_to_device")
        return shard_batches(plan, ranks, None, name=None)
    except ValueError as error:
        if ranks.total == 1:
            return plan
        raise ValueError(
            f"{trainer} cannot divide the batches among {ranks.total} processes: {error}"
        ) from None


def with_equal_slices(plan: Node, consumer: str) -> Node:
    """`plan` for a consumer that joins the ranks' slices of a step into one array."""
    agree_on(plan.seeds, consumer)

    def equal(node: Node) -> dict[str, Any]:
        if not isinstance(node, ShardBatches) or node.partitions or node.ranks.total == 1:
            return {}
        if isinstance(batcher(node.source), BatchByTokens):
            raise ValueError(
                f"{consumer} needs slices of one shape on all ranks, which batch_by_tokens does "
                "not give; use bucket_by_sequence_length with drop_remainder=True"
            )
        if node.remainder is None and not always_divides(node.source, node.ranks.total):
            raise ValueError(
                f"{consumer} needs equal slices on all {node.ranks.total} ranks, but a short "
                "batch may not divide among them; batch with drop_remainder=True, or call "
                "shard_batches with remainder='drop' or 'pad'"
            )
        return {"same_shapes": True}

    return rewritten(plan, equal)


def check_divided(plan: Node, processes: int) -> None:
    """With fewer slices than processes, several processes take one slice, and must draw alike."""
    if 0 < plan.facts.shards < processes and any(isinstance(n, ShardBatches) for n in plan.walk()):
        agree_on(plan.seeds, "a model that is divided among processes")
    if processes > 1 and not plan.facts.shards:
        raise ValueError(
            f"nothing divides this dataset, so each of the {processes} processes would get it all; "
            "call shard_batches(world_size, rank), or shard(1, 0) if that is meant or the rows "
            "are this rank's own already"
        )


def order_before_dividing(plan: Node) -> tuple[str, list[int | None]]:
    """The operators whose rows the ranks divide, and the seeds that were chosen for their order."""
    dividers = [node for node in plan.walk() if isinstance(node, ShardBatches | Shard)]
    nodes = [node for divider in dividers for node in divider.source.walk()]
    operators = [node.arguments() if node in dividers else node.operator for node in nodes]
    seeds = [vars(node).get("seed") for node in nodes if node.operator != "random_map"]
    return " ".join(operators), [s.chosen for s in seeds if isinstance(s, Seed) and not s.implicit]


def check_replicas(plan: Node, processes: int, replica: Turns) -> None:
    """The processes that hold the parts of one model replica need the same rows."""
    if replica.total == processes:
        return
    agree_on(plan.seeds, "a model that is divided among processes")
    dividers = [
        node.ranks if isinstance(node, ShardBatches) else node.turns
        for node in plan.walk()
        if isinstance(node, ShardBatches | Shard)
    ]
    is_misplaced = any(d.total == replica.total and d != replica for d in dividers)
    if is_misplaced or not 0 < plan.facts.shards <= replica.total:
        raise ValueError(
            f"every {processes // replica.total} of the {processes} processes share one model "
            "replica, and need the same rows; divide by replicas and not by ranks, which in this "
            f"process is shard_batches({replica.total}, {replica.own})"
        )


def own_state(states: Sequence[Any], ranks: Turns) -> Any:
    """What a rank loads, given the states of all ranks of a run that may have had more or fewer."""
    return states[ranks.own] if len(states) == ranks.total else list(states)
