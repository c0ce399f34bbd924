"""What a function's randomness follows from, where its operator has no seed to give it.

That is the datasets without a seed that it builds, and in a worker process the global generators.
"""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from headrace._core.ops.mapping.generators import key_of_map
from headrace._core.plan.node import Node
from headrace._core.plan.random import building, derive
from headrace._core.run import global_generators
from headrace._core.run.context import Context
from headrace._core.workers.row_function import RowFunction

T = TypeVar("T")


def global_key(node: Node, context: Context, *, elsewhere: bool = False) -> int | None:
    """None in the user's own process, whose generators are left alone."""
    if not (elsewhere or context.in_worker):
        return None
    seeds = sorted(draw.value for seed, draw in context.draws.items() if not seed.implicit)
    alike = sum(each.operator == node.operator for each in node.walk())
    return derive(key_of_map(node, context), *seeds, context.branch, alike, *node.operator.encode())


class RowKeys(NamedTuple):
    """With a row's position, they seed one call of a function."""

    datasets: int = 0
    generators: int | None = None

    @staticmethod
    def of(node: Node, context: Context) -> "RowKeys":
        # A map straight after `node` may have the same `key_of_map`.
        own = derive(key_of_map(node, context), zlib.crc32(node.operator.encode()))
        return RowKeys(own, global_key(node, context))

    def given_to(self, function: RowFunction) -> RowFunction:
        return replace(function, key=self.datasets, global_key=self.generators)

    def drawing(
        self, function: Callable[..., T], kind: Any, position: Callable[..., int]
    ) -> Callable[..., T]:
        """`function` with the global generators seeded. See `global_generators.seeded`."""
        if self.generators is None:
            return function
        return global_generators.seeded(function, kind, self.generators, position)

    def call(self, position: int, function: Callable[..., T], *arguments: Any) -> T:
        kind = global_generators.kind_of(function)
        outer, building.call = building.call, (self.datasets, (position,), (), {})
        try:
            return self.drawing(function, kind, lambda *_: position)(*arguments)
        finally:
            building.call = outer
