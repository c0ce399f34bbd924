"""Dividing the threads that operators ask for among the partitions that one rank runs."""

from headrace._core.data.checks import AUTOTUNE
from headrace._core.data.host import host
from headrace._core.ops.combining.nested import Expansion, cycle_size
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.prefetch import Prefetch
from headrace._core.plan.node import Node


class ThreadQuota:
    """Each partition's copy of an operator gets an equal part of its threads. If there are too few,
    the exchange runs whole partitions on them. So a rank has as many threads as were asked for.
    """

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self.threads = 0  # Of the exchange.

    def _part_of(self, wanted: int) -> int | None:
        if wanted >= self._partitions:
            return wanted // self._partitions
        self.threads = max(self.threads, wanted)
        return None

    def at(self, node: Node) -> Node:
        if self._partitions == 1:
            return node
        if isinstance(node, Prefetch):
            self.threads = max(self.threads, int(node.buffer_size != 0))
            return node.source
        if isinstance(node, Map) and node.calls and not node.executor:
            if node.calls != AUTOTUNE:
                return node.over(calls=self._part_of(node.calls))
            return node if self._part_of(host().cores) else node.over(calls=None)
        if isinstance(node, Expansion) and "given" in vars(node) and node.schedule.parallel_calls:
            calls = self._part_of(cycle_size(node.schedule.parallel_calls))
            return node.over(given=node.schedule._replace(parallel_calls=calls))
        return node

    def throughout(self, plan: Node) -> Node:
        return self.at(plan.over(list(map(self.throughout, plan.inputs))))
