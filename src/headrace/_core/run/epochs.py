"""Whose epochs a pass counts.

Ranks must run the same epoch without talking. So each share of a dataset has a count of its own,
which neither another share nor the undivided dataset moves, and a look uses up no epoch.
"""

from headrace._core.plan.node import Node

_LOOKS = tuple(map(str, range(1, 6)))  # The counts of a `take` that only looks.


def counter_of(plan: Node) -> str:
    """The key in `Seed.next_epochs`. It is empty for a plan that is not a rank's share."""
    if not plan.facts.shards:
        return ""
    nodes = [node for node in plan.walk() if node.facts.shards]
    if any(node.operator == "from_handle" for node in nodes):  # Its actor runs each pass once.
        return ""
    shards = [node.arguments() for node in nodes if node.operator == "shard"]
    looks = any(node.operator == "take" and node.arguments() in _LOOKS for node in nodes)
    return f"{plan.facts.rank} of {plan.facts.shards} {shards}" + " look" * looks
