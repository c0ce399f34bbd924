"""Exact shares of elements, for the workers of a loader."""

from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.combining.chain import Repeat
from headrace._core.ops.slicing import Shard, Take
from headrace._core.plan.node import Node
from headrace._core.plan.shares import Share, Turns


def exact_share(node: Node, turns: Share) -> Node:
    """The elements of one worker. The shares stay disjoint and complete even if rows fail.

    The choice of rows moves towards the source, past batches and functions.
    """
    assert isinstance(turns, Turns)
    return node.split(turns, exact_share) or Shard(_skippable(node), turns)


def _skippable(node: Node) -> Node:
    """`node`, such that a skip reaches the rows uncomputed."""
    if isinstance(node, Batch) and node.source.facts.may_fail and len(node.sizes) == 1:
        return node.over(fails_whole=True)
    if node.is_row_wise or isinstance(node, Take | Repeat):
        return node.over([_skippable(node.inputs[0])])
    return node
