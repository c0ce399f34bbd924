"""Making a node from a node."""

from collections.abc import Callable
from typing import Any

from headrace._core.ops.combining.chain import Concatenate
from headrace._core.plan.node import Node


def rewritten(plan: Node, changes: Callable[[Node], dict[str, Any]]) -> Node:
    """`plan` with `changes` made to each node. One that is used twice stays one node."""
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node not in done:
            done[node] = node.over(list(map(visit, node.inputs)), **changes(node))
        return done[node]

    return visit(plan)


def concatenated(first: Node, second: Node) -> Node:
    """A run of `concatenate` is one node, so that a loop does not make the plan deep."""
    if isinstance(first, Concatenate):
        return Concatenate((*first.sources, second), first)
    return Concatenate((first, second))
