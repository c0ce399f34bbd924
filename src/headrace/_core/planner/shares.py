"""Exact shares: a rank's slice of every batch, and a worker's elements."""

from headrace._core.data.errors import DataError
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.batching.shard_batches import RankSlices, ShardBatches
from headrace._core.ops.combining.chain import Repeat
from headrace._core.ops.slicing import Shard, Take
from headrace._core.plan.node import Node, NotByPosition
from headrace._core.plan.shares import Share, Turns
from headrace._core.planner.positions import by_position


def share(node: Node, turns: Share) -> Node:
    """The elements of one worker. The shares stay disjoint and complete even if rows fail.

    The choice of rows moves towards the source, past batches and functions.
    """
    assert isinstance(turns, Turns)
    return node.split(turns, share) or Shard(_skippable(node), turns)


def _skippable(node: Node) -> Node:
    """`node`, such that a skip reaches the rows uncomputed."""
    if isinstance(node, Batch) and node.source.facts.may_fail and len(node.sizes) == 1:
        return node.over(fails_whole=True)
    if node.is_row_wise or isinstance(node, Take | Repeat):
        return node.over([_skippable(node.inputs[0])])
    return node


def lower_slices(node: ShardBatches, batches: Node) -> Node:
    """`batches` is the lowered input of `node`."""
    whole = RankSlices(batches, node.ranks, node.pad, name=node.name, identity=node.identity)
    try:
        return whole.over(own_rows=_own_rows(batches))
    except (NotByPosition, DataError, OSError) as problem:
        return whole.over(obstacle=str(problem).partition(";")[0])


def _own_rows(batches: Node) -> Node:
    if not (type(batches) is Batch and len(batches.sizes) == 1):
        raise NotByPosition(f"{batches.title} does not allow that")
    rows = batches.source
    if rows.facts.indexed:
        return rows
    if not rows.facts.runs_user_code:
        raise NotByPosition("no function runs on the rows, so streaming is quicker")
    return by_position(rows, quickly=True)
