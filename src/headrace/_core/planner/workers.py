"""What the workers of `prefetch` divide: whole partitions, or whole elements by position."""

from typing import Any

from headrace._core.data import checks
from headrace._core.data.errors import DataError
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.batching.rank_batches import RankBatches
from headrace._core.ops.combining.chain import Repeat
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.partitions.exchange import Exchange
from headrace._core.ops.prefetch import Division, Prefetch, WorkerPrefetch
from headrace._core.ops.slicing import Take
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node, NotByPosition
from headrace._core.planner.positions import by_position
from headrace._core.planner.rebuilding import rewritten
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
        return Division(_skipping(plan), True, "workers divide the elements by position")
    except (NotByPosition, DataError, OSError) as problem:
        reason = str(problem).partition(";")[0]
        remark = f"one worker runs it all: more need partitions or positions, but {reason}"
        return Division(plan, False, remark)


def _skipping(node: Node) -> Node:
    """`node`, such that it passes over elements without reading or computing them."""
    from headrace._core.ops.turns import Gathered, Hopeful  # It imports the workers.

    if isinstance(node, Prefetch):
        return _skipping(node.source)
    if isinstance(node, RankBatches) and node.source.facts.indexed and not node.keeps_good_rows:
        _check_not_loaded(node)
        return node
    if node.facts.position_cost < Cost.IMPOSSIBLE:
        _check_not_loaded(node)
        return Gathered(by_position(node, quickly=True))
    if isinstance(node, Batch) and len(node.sizes) == 1:
        batches = node.over([_skipping(node.source)])
        return batches if node.fails_whole else Hopeful(batches)
    if isinstance(node, Map):  # Its own threads would work ahead.
        return node.over([_skipping(node.source)], calls=None, executor=None)
    if node.is_row_wise or type(node) is Repeat or isinstance(node, Take):
        return node.over([_skipping(node.inputs[0])])
    by_position(node)
    raise NotByPosition(f"{node.title} does not allow that")


def _check_not_loaded(plan: Node) -> None:
    if cache := next((node for node in plan.walk() if node.position_cost == Cost.LOAD), None):
        raise NotByPosition(f"each would have to load all of {cache.title}")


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
