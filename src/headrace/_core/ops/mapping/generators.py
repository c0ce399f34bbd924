"""The randomness of the functions that maps call. Their draws are a stored format."""

import functools
from typing import Any

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array
from headrace._core.ops.slicing import shard_key
from headrace._core.plan import random
from headrace._core.plan.node import Node
from headrace._core.run.context import Context


@functools.cache
def _seed_sequence() -> Any:
    """A seed sequence on our own hash: five times quicker than NumPy's, and ours to keep fixed.

    It is defined on first use because importing numpy.random is slow.
    """

    class HashedSeed(np.random.bit_generator.ISpawnableSeedSequence):
        def __init__(self, key: int) -> None:
            self._key, self._spawned = key, 0

        def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
            return _native.draws(self._key, 0, n_words, 2**63 - 1).astype(dtype)

        def spawn(self, n_children: int) -> list[Any]:
            first, self._spawned = self._spawned, self._spawned + n_children
            numbers = range(first, self._spawned)
            return [HashedSeed(_native.hash64(self._key, 2**32 + n)) for n in numbers]

    return HashedSeed


def generator_at(key: int, position: int) -> "np.random.Generator":
    return np.random.Generator(np.random.PCG64(_seed_sequence()(_native.hash64(key, position))))


def key_of_map(node: Node, context: Context) -> int:
    """What the seeds of datasets that a map's function builds follow from, with the position.

    A map has no seed of its own in a state, so it goes by those before it, and by the epoch.
    """
    own = [context.draws[seed] for seed in node.seeds if not seed.implicit]
    epoch = max((draw.epoch for draw in own or context.draws.values()), default=0)
    maps, below = 0, node
    while below.inputs:
        below = below.inputs[0]
        maps += below.operator in ("map", "defer", "filter", "scan", "take_while")
    rank = node.facts.rank or context.rank
    partition = -1 if context.partition is None else context.partition
    place = maps, rank, shard_key(node), partition, context.branch, epoch, *context.passes
    return random.derive(random.program_seed, *(draw.value for draw in own), *place)
