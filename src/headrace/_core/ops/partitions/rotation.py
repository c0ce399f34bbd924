"""An endless repeat in a partition, which reads another partition's share in each pass.

Partitions advance through their shares at different speeds, since rows differ in length and filters
in yield. One that kept its share would repeat it more or less often than the others do theirs.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from headrace._core.data.elements import Indices
from headrace._core.ops.combining.chain import Passes, Repeat, turned
from headrace._core.plan.facts import INFINITE_CARDINALITY, Cost, Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.plan.options import Options
from headrace._core.plan.random import Permutation, derive
from headrace._core.plan.shares import Partition
from headrace._core.run.context import Context
from headrace._core.run.cursor import Indexed


@functools.lru_cache(8)
def _shifts(total: int) -> list[int]:
    """For each pass of a cycle. Neighbours do not follow each other. States depend on this."""
    order = Permutation(derive(*b"rotation"), total)(np.arange(total))
    return list(map(int, (order - order[0]) % total))


@frozen
class Rotation(Repeat):
    """In any `partition.total` passes it meets every hand once. `source` is the first of them."""

    hands: Callable[[int], Node]  # Each share of the input, built when it is first needed.
    partition: Partition

    def declare(self, facts: Facts) -> Facts:
        return facts.sized(INFINITE_CARDINALITY)

    def remark(self, options: Options) -> str:
        return "another share in each pass"

    @property
    def cycle(self) -> int:
        return self.partition.total

    def _hand_number(self, number: int) -> int:
        total, own, _ = self.partition
        return (own + _shifts(total)[number % total]) % total

    def in_pass(self, context: Context, number: int) -> tuple[Node, Context]:
        # A hand's random numbers, and so its cache, are the same whichever partition reads it.
        hand = self._hand_number(number)
        rows = turned(self.hands(hand), number // self.partition.total)
        return rows, context.in_pass(number)._replace(partition=hand)

    def index(self, context: Context) -> Indexed:
        return Passes(context, self, _Timeline(self).locate)


class _Timeline:
    """Where each pass begins. Hands differ in length, and only those reached are built."""

    def __init__(self, node: Rotation) -> None:
        self._node, self._starts = node, np.zeros(1, np.int64)

    def locate(self, positions: Indices) -> tuple[Indices, Indices]:
        node, starts, last = self._node, self._starts, int(positions.max())
        while starts[-1] <= last and len(starts) <= node.cycle:
            hand = node.hands(node._hand_number(len(starts) - 1))
            starts = self._starts = np.append(starts, starts[-1] + hand.cardinality)
        cycles, within = np.divmod(positions, starts[-1])
        numbers = np.searchsorted(starts, within, "right") - 1
        return cycles * node.cycle + numbers, within - starts[numbers]


@dataclass
class Switch:
    """How many passes read the share of version 2. The count grows until it is settled."""

    passes: int = 1
    is_settled: bool = False


@frozen
class LateRotation(Rotation):
    """For a state of version 2: it finishes the begun passes over `source`, and then rotates."""

    switch: Switch = field(default_factory=Switch)

    position_cost = Cost.IMPOSSIBLE  # Only a restore tells how many passes were begun.

    @property
    def cycle(self) -> int:
        return self.partition.total + self.switch.passes

    def in_pass(self, context: Context, number: int) -> tuple[Node, Context]:
        if not self.switch.is_settled:
            self.switch.passes = max(self.switch.passes, number + 1)
        if number < self.switch.passes:
            return self.source, context.in_pass(number)
        return super().in_pass(context, number)
