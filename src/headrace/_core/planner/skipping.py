"""The plan that passes over elements by their positions."""

from headrace._core.data.errors import DataError
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.combining.chain import Repeat
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.prefetch import Prefetch
from headrace._core.ops.ranks.batches import RankBatches
from headrace._core.ops.skipping import Gathered, Hopeful
from headrace._core.ops.slicing import Take
from headrace._core.plan.facts import Cost
from headrace._core.plan.node import Node, NotByPosition
from headrace._core.planner.positions import by_position


def skipping(node: Node, *, may_index: bool = True) -> Node:
    """`node`, such that it passes over elements without reading or computing them.

    Without `may_index`, files are streamed, so that its snapshots keep their places in them.
    """
    if isinstance(node, Prefetch):
        return skipping(node.source, may_index=may_index)
    if isinstance(node, RankBatches) and node.source.facts.indexed and not node.keeps_good_rows:
        _check_not_loaded(node)
        return node
    if node.facts.position_cost < Cost.IMPOSSIBLE:
        _check_not_loaded(node)
        if not (may_index or node.facts.indexed):
            return node
        return Gathered(by_position(node, quickly=True))
    if isinstance(node, Batch) and len(node.sizes) == 1:
        batches = node.over([skipping(node.source, may_index=may_index)])
        return batches if node.fails_whole else Hopeful(batches)
    if isinstance(node, Map):  # Its own threads would work ahead.
        return node.over([skipping(node.source, may_index=may_index)], calls=None, executor=None)
    if node.is_row_wise or type(node) is Repeat or isinstance(node, Take):
        return node.over([skipping(node.inputs[0], may_index=may_index)])
    by_position(node)
    raise NotByPosition(f"{node.title} does not allow that")


def _check_not_loaded(plan: Node) -> None:
    if cache := next((node for node in plan.walk() if node.position_cost == Cost.LOAD), None):
        raise NotByPosition(f"each would have to load all of {cache.title}")


def sparing_functions(plan: Node, *, may_index: bool) -> Node | None:
    """`skipping`, if there are functions to spare and it can."""
    try:
        return skipping(plan, may_index=may_index) if plan.facts.runs_user_code else None
    except (NotByPosition, DataError, OSError):
        return None
