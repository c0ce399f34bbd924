"""The pass for shares: from a plan to one that does little more than one worker's part of it."""

from collections.abc import Callable
from typing import Any

from headrace._core.data.errors import DataError
from headrace._core.ops.batching.shard_batches import ShardBatches
from headrace._core.ops.slicing import Shard
from headrace._core.plan.node import Node, NotByPosition
from headrace._core.plan.shares import Turns
from headrace._core.planner.partitions import partitioned_batches
from headrace._core.planner.positions import by_position
from headrace._core.planner.rebuilding import rebuilt, rewritten
from headrace._core.run.opening import Transparent


def share(node: Node, turns: Turns) -> Node:
    """The elements of one worker. The shares stay disjoint and complete even if rows fail.

    The choice of rows moves towards the source, past batches and functions.
    """
    if division := node.divided(turns):
        return rebuilt(node, [share(node.inputs[0], division.of_input)], **division.changes)
    return Shard(_skippable(node), turns)


def _skippable(node: Node) -> Node:
    changes = node.skippable()
    if changes is None:
        return node
    return rebuilt(node, [node.inputs[0] if changes else _skippable(node.inputs[0])], **changes)


def shard_batches(
    batches: Node,
    ranks: Turns,
    pad: bool,
    name: str | None,
    partitions: int | None = None,
    agree: Callable[[bool], bool] | None = None,
) -> Node:
    """One rank's slice of each of `batches`.

    It goes in before any prefetch and with_options that they end with. Following `batch` directly
    changes what becomes of errors, and those two must never change an answer.
    """
    if isinstance(batches, Transparent):
        own = shard_batches(batches.inputs[0], ranks, pad, name, partitions, agree)
        return rebuilt(batches, [own])
    if partitions:
        return partitioned_batches(
            _same_on_every_rank(batches), ranks, pad, partitions, agree, name
        )
    if agree:
        raise ValueError("agree needs partitions; without them, all ranks take equal steps anyway")
    ShardBatches(batches, ranks, pad)  # It refuses bad arguments before any file is scanned.
    batches = _same_on_every_rank(batches)
    try:
        return ShardBatches(batches, ranks, pad, _own_rows(batches), name=name)
    except (NotByPosition, DataError, OSError) as problem:
        return ShardBatches(batches, ranks, pad, obstacle=str(problem).partition(";")[0], name=name)


def _own_rows(batches: Node) -> Node:
    rows = batches.stacked_rows()
    if rows is None:
        raise NotByPosition(f"{batches.title} does not allow that")
    if rows.facts.indexed:
        return rows
    if not rows.facts.runs_user_code:
        raise NotByPosition("no function runs on the rows, so streaming is quicker")
    return by_position(rows, quickly=True)


def _same_on_every_rank(plan: Node) -> Node:
    def agreed_seed(node: Node) -> dict[str, Any]:
        seed = node.own_seed
        if seed and seed.implicit:  # The datasets that functions return must agree too.
            return {"seed": seed.with_value(0)}
        if seed and not seed.is_chosen:
            raise ValueError(
                f"shard_batches needs the same order on every rank, but {node.operator} has no "
                "seed; give it one"
            )
        return {}

    return rewritten(plan, agreed_seed)
