"""From the plan that the user wrote to the plan that runs."""

from headrace._core.plan.node import Node


def lower(plan: Node) -> Node:
    return plan
