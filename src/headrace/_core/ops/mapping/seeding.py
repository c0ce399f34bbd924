"""What the global generators follow from when an operator's function runs in a worker process."""

from headrace._core.ops.mapping.generators import key_of_map
from headrace._core.plan.node import Node
from headrace._core.plan.random import derive
from headrace._core.run.context import Context


def global_key(node: Node, context: Context, *, elsewhere: bool = False) -> int | None:
    """None in the user's own process, whose generators are left alone."""
    if not (elsewhere or context.in_worker):
        return None
    seeds = sorted(draw.value for seed, draw in context.draws.items() if not seed.implicit)
    alike = sum(each.operator == node.operator for each in node.walk())
    return derive(key_of_map(node, context), *seeds, context.branch, alike, *node.operator.encode())
