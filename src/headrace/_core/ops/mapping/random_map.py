"""random_map."""

import functools
from collections.abc import Callable
from dataclasses import field, replace
from typing import Any

from headrace._core.ops.mapping.generators import generator_at
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.slicing import shard_key
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.plan.random import Seed, derive
from headrace._core.run.context import Context
from headrace._core.workers.row_function import Executor, RowFunction


@frozen
class RandomMap(Map):
    seed: Seed = field(kw_only=True)
    # Sets its draws apart from those of other shards, and of earlier maps with the same seed.
    salt: int = field(default=0, kw_only=True)

    operator = "random_map"

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).drawing(self.seed)

    def arguments(self) -> str:
        return str(self.seed)

    def row_function(self, context: Context) -> RowFunction:
        key, rank = context.key(self.seed), self.facts.rank or context.rank
        key = derive(key, self.salt) if self.salt else key
        make_generator = functools.partial(generator_at, derive(key, rank) if rank else key)
        return replace(super().row_function(context), extra_argument=make_generator)


def random_map(
    source: Node,
    function: Callable[..., Any],
    calls: int | None,
    executor: type[Executor] | None,
    seed: Seed,
) -> RandomMap:
    salt = shard_key(source)
    if seed.given is not None and any(other.given == seed.given for other in source.seeds):
        maps = (node for node in source.walk() if isinstance(node, RandomMap))
        if earlier := len({node.seed for node in maps if node.seed.given == seed.given}):
            salt = derive(salt, *b"after", earlier)
    return RandomMap(source, function, calls, executor, seed=seed, salt=salt)
