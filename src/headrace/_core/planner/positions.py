"""The pass for positions: from a plan to one whose rows can be read in any order."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from headrace._core.data.errors import DataError
from headrace._core.plan.facts import MAX_POSITION, Cost
from headrace._core.plan.node import Node, NotByPosition

if TYPE_CHECKING:
    from headrace._core.formats.reader import Reader


def obstacle(plan: Node) -> Node | None:
    """The first node that stops positions. Finding it reads no file."""
    return next((n for n in plan.walk() if n.facts.position_cost == Cost.IMPOSSIBLE), None)


def by_position(plan: Node, *, any_order: bool = False, quickly: bool = False) -> Node:
    """A plan with the same elements and an `index`. The files under it are indexed now.

    Args:
        any_order: The caller shuffles all rows, so files need not be taken in their order.
        quickly: The caller could stream instead, so give up on damage and on a long scan.

    Raises:
        NotByPosition: With the operator or the file that is in the way.
    """
    _refuse_obstacle(plan)
    done: dict[tuple[Node, bool], Node] = {}

    def visit(node: Node, any_order: bool) -> Node:
        if node.facts.indexed:
            return node
        if (node, any_order) not in done:
            if node.position_cost == Cost.INDEX:
                found = cast("Reader", node).indexed_form(any_order=any_order, quickly=quickly)
            else:
                found = node.over([visit(n, any_order and node.is_row_wise) for n in node.inputs])
            done[node, any_order] = found
        return done[node, any_order]

    result = visit(plan, any_order)
    _refuse_obstacle(result)  # Some operators have limits, and only now know their lengths.
    return result


def _refuse_obstacle(plan: Node) -> None:
    if plan.facts.position_cost < Cost.IMPOSSIBLE or not (node := obstacle(plan)):
        return
    if node.cardinality > MAX_POSITION:
        raise NotByPosition(f"it has more than 2**62 elements ({node.cardinality})")
    raise NotByPosition(f"{node.title} does not allow that")


def for_shuffling(plan: Node, operator: str) -> Node:
    """`plan` by position, for an operator that permutes all of it and cannot run on a stream."""
    try:
        if plan.facts.endless and plan.facts.position_cost < Cost.IMPOSSIBLE:
            raise NotByPosition("it has no end")
        return by_position(plan, any_order=True)
    except NotByPosition as problem:
        advice = f"; put {operator} earlier in the pipeline, or use shuffle"
        raise ValueError(
            f"{operator} reads its input by position, but {problem}"
            + advice * (";" not in str(problem))
        ) from None


def block_shuffled(plan: Node, shuffle: Callable[[Node], Node]) -> Node:
    """The shuffle goes in before the functions and prefetches that `plan` ends with. It reads whole
    windows, and a function should still run only for the rows that are asked for.
    """
    if plan.is_row_wise and plan.facts.position_cost < Cost.IMPOSSIBLE:
        return plan.over([block_shuffled(plan.inputs[0], shuffle)])
    return shuffle(for_shuffling(plan, "block_shuffle"))


def for_one_row(plan: Node, position: int) -> Node:
    """`plan` by position, unless streaming up to `position` is likely to be quicker."""
    if plan.facts.position_cost == Cost.INDEX and not 0 <= position < 1000:
        with contextlib.suppress(NotByPosition, DataError, OSError):
            return by_position(plan, quickly=True)
    return plan
