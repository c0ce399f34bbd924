"""What is known about a node's elements before it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from headrace._core.plan.options import Options
from headrace._core.plan.random import Seed
from headrace._core.plan.shares import Turns

INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2
MAX_POSITION = 2**62


class Cost(IntEnum):
    """What it takes to get a node's rows by position, the cheapest first."""

    FREE = 0
    READ_AHEAD = 1  # Threads can no longer work ahead, since nobody knows which rows come next.
    LOAD = 2  # All rows must be loaded into memory.
    INDEX = 3  # Files must be indexed first, which `planner.positions` does.
    IMPOSSIBLE = 4


class Facts(NamedTuple):
    """Each covers a node and all that feeds it."""

    # `sized` and `above` rely on the order of the first four.
    cardinality: int = UNKNOWN_CARDINALITY
    position_cost: Cost = Cost.FREE
    depth: int = 0
    node_count: int = 0  # An input that is used twice also runs twice, so it counts twice.
    endless: bool = False  # It is fed by an infinite dataset, even if its cardinality is unknown.
    runs_user_code: bool = False  # So reading ahead would be visible to the user.
    may_fail: bool = False  # Some elements may be errors.
    spec_is_known: bool = True  # `spec` runs no user function.
    reshuffles: bool = False  # The order differs from one pass to the next.
    unseeded: bool = False  # The order differs from one process to the next.
    seeds: tuple[Seed, ...] = ()
    options: Options = Options()
    rank: int = 0  # Whose share of the elements these are. Each rank draws its own random numbers.
    shards: int = 0  # How many shares the elements are divided into; 0 if nothing divides them.
    # The partitions that this rank runs: () after a shard_batches without any, and None before it.
    partitions: tuple[int, ...] | None = None
    agree: Callable[[bool], bool] | None = None  # The iterator asks it before each element.
    mixes: bool = False  # Some node has a timetable.

    @staticmethod
    def of_inputs(inputs: Sequence[Facts]) -> Facts:
        """The first input's cardinality, and otherwise the worst case among them all."""
        if len(inputs) < 2:
            return inputs[0] if inputs else _OF_NOTHING
        each = Facts._make(zip(*inputs, strict=True))._asdict()
        options = Options()
        for later in each["options"]:
            options = options._updated(later)
        ranked = [own for own in each["partitions"] if own is not None]
        return Facts(
            inputs[0].cardinality,
            max(each["position_cost"]),
            max(each["depth"]),
            sum(each["node_count"]),
            any(each["endless"]),
            any(each["runs_user_code"]),
            any(each["may_fail"]),
            all(each["spec_is_known"]),
            any(each["reshuffles"]),
            any(each["unseeded"]),
            tuple(dict.fromkeys(seed for seeds in each["seeds"] for seed in seeds)),
            options,
            max(each["rank"]),
            max(each["shards"]),
            tuple(sorted(set().union(*ranked))) if ranked else None,
            next(filter(None, each["agree"]), None),
            any(each["mixes"]),
        )

    @property
    def indexed(self) -> bool:
        """Whether `Node.index` may be called."""
        return self.position_cost < Cost.INDEX

    def sized(self, cardinality: int) -> Facts:
        facts, endless = self._led_by(cardinality), cardinality == INFINITE_CARDINALITY
        if cardinality == UNKNOWN_CARDINALITY or endless == self.endless:
            return facts
        return facts._replace(endless=endless)

    def above(self, inputs: Facts, cost: Cost) -> Facts:
        """These facts, for a node over such inputs."""
        return self._led_by(self.cardinality, cost, inputs.depth + 1, inputs.node_count + 1)

    def _led_by(self, *first: int) -> Facts:
        """A quick `_replace` of the first fields, since `flat_map` makes nodes for every row."""
        return tuple.__new__(Facts, first + self[len(first) :])

    def fallible(self) -> Facts:
        return self if self.may_fail else self._replace(may_fail=True)

    def calling_user_code(self, *, keeps_spec: bool = False) -> Facts:
        known = self.spec_is_known and keeps_spec
        return self._replace(runs_user_code=True, may_fail=True, spec_is_known=known)

    def divided(self, turns: Turns) -> Facts:
        return self._replace(shards=turns.total * (self.shards or 1))

    def of_rank(self, ranks: Turns) -> Facts:
        return self.divided(ranks)._replace(rank=ranks.own)

    def drawing(self, seed: Seed) -> Facts:
        return self._replace(seeds=(*self.seeds, seed))

    def ordered_by(self, seed: Seed) -> Facts:
        return self.drawing(seed)._replace(
            reshuffles=self.reshuffles or seed.varies,
            unseeded=self.unseeded or not seed.is_chosen,
        )


_OF_NOTHING = Facts()
