"""random_map."""

import functools
from dataclasses import field, replace

from headrace._core.ops.mapping.generators import generator_at
from headrace._core.ops.mapping.map import Map
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import frozen
from headrace._core.plan.random import Seed, derive
from headrace._core.run.context import Context
from headrace._core.workers.row_function import RowFunction


@frozen
class RandomMap(Map):
    seed: Seed = field(kw_only=True)

    operator = "random_map"

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).drawing(self.seed)

    def arguments(self) -> str:
        return str(self.seed)

    def row_function(self, context: Context) -> RowFunction:
        key, rank = context.key(self.seed), self.facts.rank or context.rank
        make_generator = functools.partial(generator_at, derive(key, rank) if rank else key)
        return replace(super().row_function(context), extra_argument=make_generator)
