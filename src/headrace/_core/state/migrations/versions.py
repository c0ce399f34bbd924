"""Versions 1 and 2. They have the keys of version 3, and the first seals nothing."""

from collections.abc import Mapping
from typing import Any

from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.run.take_overs import TakeOver
from headrace._core.state import sealing

VERSIONS = (1, 2)


def opened(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The same as `sealing.opened`."""
    if fields["version"] == 2:
        return sealing.opened(fields)
    sealing.check(fields, sealed=())
    return dict(fields)


def partition_take_overs(plan: Node) -> dict[Identity, TakeOver]:
    """Each partition used to keep one share for ever. It finishes its current pass over that."""
    return {
        node.identity: TakeOver()
        for node in plan.walk()
        if node.facts.partitions and not any(source.facts.partitions for source in node.inputs)
    }
