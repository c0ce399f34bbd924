"""Making a node from a node."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from headrace._core.ops.combining.chain import Concatenate
from headrace._core.plan.node import Node


def rebuilt(node: Node, inputs: Sequence[Node] | None = None, **changes: Any) -> Node:
    """`node` over other inputs or with other fields, and with the facts that follow from them."""
    if inputs is not None and tuple(inputs) != node.inputs:
        changes |= node.fields_for(inputs)
    return replace(node, **changes) if changes else node


def rewritten(plan: Node, changes: Callable[[Node], dict[str, Any]]) -> Node:
    """`plan` with `changes` made to each node. One that is used twice stays one node."""
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node not in done:
            done[node] = rebuilt(node, list(map(visit, node.inputs)), **changes(node))
        return done[node]

    return visit(plan)


def concatenated(first: Node, second: Node) -> Node:
    """A run of `concatenate` is one node, so that a loop does not make the plan deep."""
    if isinstance(first, Concatenate):
        return Concatenate((*first.sources, second), first)
    return Concatenate((first, second))
