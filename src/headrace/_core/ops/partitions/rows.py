"""A partition's rows of a node that itself stays whole. States depend on which rows those are."""

from typing import Any

import numpy as np

from headrace._core.ops.mixing.order import hashes
from headrace._core.ops.slicing import Shard
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.random import derive
from headrace._core.plan.shares import Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed
from headrace._core.run.opening import Transparent

_SEATING = derive(*b"seating")


class Undivided(Transparent):
    """What all partitions run alike, with the same random numbers, to take a share of it each."""

    operator = "undivided"
    position_cost = Cost.FREE

    def index(self, context: Context) -> Indexed:
        return super().index(context._replace(partition=None))

    def stream(self, context: Context) -> Cursor:
        return super().stream(context._replace(partition=None))


class ScatteredTurns(Turns):
    """Each round begins with another partition, so that no pattern in the rows favours one."""

    __slots__ = ()

    def seat(self, rounds: Any) -> Any:
        shifts = hashes(_SEATING, np.atleast_1d(rounds)) % np.uint64(self.total)
        seats = (shifts.astype(np.int64) + self.own) % self.total
        return seats if np.ndim(rounds) else int(seats[0])


class EveryKth(Shard):
    """A partition's turns at the elements of a node that stays whole."""

    operator = "deal"

    def declare(self, facts: Facts) -> Facts:
        # Threads that read ahead would compute the others' rows too, so gathering is better.
        cost = Cost.FREE if facts.position_cost == Cost.READ_AHEAD else facts.position_cost
        return super().declare(facts)._replace(position_cost=cost, shards=facts.shards)
