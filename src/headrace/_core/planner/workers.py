"""What the workers of `prefetch` divide: whole partitions, or whole elements by position."""

from typing import Any

from headrace._core.data import checks
from headrace._core.data.errors import DataError
from headrace._core.ops.partitions.exchange import Exchange
from headrace._core.ops.prefetch import Division, Prefetch, WorkerPrefetch
from headrace._core.plan.node import Node, NotByPosition
from headrace._core.planner.rebuilding import rewritten
from headrace._core.planner.skipping import skipping
from headrace._core.workers.choice import Workers, checked_workers


def prefetch(plan: Node, buffer_size: int, count: Any, executor: Any) -> Node:
    """The written node."""
    workers = checked_workers(checks.parallelism("workers", count), executor)
    if workers is None:
        return Prefetch(plan, buffer_size)
    return WorkerPrefetch(plan, buffer_size, workers=workers, divide=divide)


def divide(plan: Node, workers: Workers) -> Division:
    """`plan` is lowered."""
    if exchanges := [node for node in plan.walk() if isinstance(node, Exchange)]:
        if max(len(exchange.own) for exchange in exchanges) == 1:
            return Division(plan, False, "one worker runs it all: this rank has one partition")
        if workers.number != 1:
            plan = rewritten(plan, lambda n: {"workers": workers} if n in exchanges else {})
        return Division(plan, False, "workers divide the partitions")
    try:
        return Division(skipping(plan), True, "workers divide the elements by position")
    except (NotByPosition, DataError, OSError) as problem:
        reason = str(problem).partition(";")[0]
        remark = f"one worker runs it all: more need partitions or positions, but {reason}"
        return Division(plan, False, remark)


def moved_after(batches: Node) -> tuple[Node, WorkerPrefetch | None]:
    """The input of `shard_batches` without workers, and the prefetch that had them.

    A rank's share is cut at the sources, so its workers must run `shard_batches` too.
    """
    found = [node for node in batches.walk() if isinstance(node, WorkerPrefetch)]
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node not in done:
            inputs = list(map(visit, node.inputs))
            done[node] = inputs[0] if isinstance(node, WorkerPrefetch) else node.over(inputs)
        return done[node]

    return (visit(batches), found[-1]) if found else (batches, None)
