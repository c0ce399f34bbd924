"""What an iterator measures while it runs. The passes of a loader share it."""

from functools import cached_property
from typing import TYPE_CHECKING

from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.run.meter import Meter

if TYPE_CHECKING:
    from headrace._core.stats.sources import Namer


class Account:
    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self.began = 0.0  # By `perf_counter`, once an element has been asked for.
        self.waited = self.first_wait = 0.0  # The consumer's seconds.

    @cached_property
    def meters(self) -> dict[Identity, Meter]:
        return {node.identity: Meter(node.identity) for node in self._plan.walk()}

    @cached_property
    def namer(self) -> "Namer":
        from headrace._core.stats.sources import Namer  # It imports the formats.

        return Namer(self._plan)
