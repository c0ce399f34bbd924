"""map and random_map."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace.data import nest
from headrace.data.block import Block, concat
from headrace.data.checks import AUTOTUNE
from headrace.data.elements import Array, Indices
from headrace.data.spec import spec_of
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, Indexed, OneToOne
from headrace.engine.plan import Node, first_good
from headrace.engine.random import Seed
from headrace.engine.threads import Pool, cpu_count
from headrace.ops.mapping.parallel import THREAD_CHUNK_SECONDS, ParallelMapCursor, Tuning
from headrace.ops.mapping.row_function import Apply, Executor, RowFunction


class Workers(NamedTuple):
    """Where a function runs. With neither of these, that is on the consumer's thread."""

    calls: int | None = None
    executor: Executor | None = None


class Map(Node):
    operator = "map"

    def __init__(
        self, source: Node, function: Callable[..., Any], workers: Workers, seed: Seed | None = None
    ) -> None:
        super().__init__(source, seed=seed)
        self.function, self.workers = function, workers
        self.tuning = Tuning() if workers == (AUTOTUNE, None) else None
        self._calls_user_function()
        self.streams |= any(workers)
        self._spec: Any = None

    def settings(self) -> str:
        calls, executor = self.workers
        parts = [
            getattr(self.function, "__name__", type(self.function).__name__),
            calls and f"num_parallel_calls={'AUTOTUNE' if calls == AUTOTUNE else calls}",
            executor and f"executor={executor.name!r}",
        ]
        return ", ".join(str(part) for part in parts if part)

    def with_random_access(self) -> Node:
        source = self.source.with_random_access()
        if source is self.source:
            return self
        node = copy.copy(self)
        Map.__init__(node, source, self.function, self.workers, getattr(self, "seed", None))
        node.name = self.name
        return node

    def row_function(self, context: Context) -> RowFunction:
        return RowFunction(self.function, self.title)

    def spec(self) -> Any:
        if self._spec is None:
            self._spec = self._observed_spec()
        return self._spec

    def _observed_spec(self) -> Any:
        """The spec of one result. A size is unknown if it equals an unknown one of the input."""
        context = self.peek_context()
        apply, declared = self.row_function(context), nest.flatten(self.source.spec())[0]
        varying: set[int] = set()

        def results() -> Iterator[Block]:
            for position, block in enumerate(self.source.peek()):
                seen = nest.flatten(spec_of(block.elements()[0]))[0]
                for want, got in zip(declared, seen, strict=False):
                    sizes = zip(want.shape or (), got.shape or (), strict=False)
                    varying.update(size for known, size in sizes if known is None)
                yield apply(block, [position], context.stop)

        observed = spec_of(first_good(results(), self.operator))
        return nest.map_leaves(
            lambda leaf: leaf._with_shape(tuple(None if n in varying else n for n in leaf.shape)),
            observed,
        )

    def _prepare(self, context: Context) -> tuple[Apply, int]:
        """What to call for a block, and how many calls may run at once; 0 for no other thread."""
        function, (calls, executor) = self.row_function(context), self.workers
        if context.peeking:
            return function, 0
        if executor:
            count = executor.concurrency(None if calls == AUTOTUNE else calls)
            return executor.bind(function), context.threads(count)
        return function, context.threads(cpu_count() if self.tuning else calls or 0)

    def index(self, context: Context) -> Indexed:
        return _Mapped(context, self.source.open_index(context), *self._prepare(context))

    def stream(self, context: Context) -> Cursor:
        apply, count = self._prepare(context)
        source, executor = self.source.open(context), self.workers.executor
        if not count:
            return _MapCursor(context, source, apply)
        seconds = executor.chunk_seconds if executor else THREAD_CHUNK_SECONDS
        workers = self.tuning or count
        return ParallelMapCursor(context, source, apply, workers, seconds, self.length)


class RandomMap(Map):
    operator = "random_map"

    def __init__(
        self, source: Node, function: Callable[..., Any], workers: Workers, seed: Seed
    ) -> None:
        super().__init__(source, function, workers, seed)
        self.seed = seed

    def arguments(self) -> str:
        return str(self.seed)

    def row_function(self, context: Context) -> RowFunction:
        make_generator = functools.partial(_generator_at, context.key(self.seed))
        return RowFunction(self.function, self.title, make_generator)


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


def _generator_at(key: int, position: int) -> "np.random.Generator":
    return np.random.Generator(np.random.PCG64(_seed_sequence()(_native.hash64(key, position))))


class _Mapped(Indexed):
    def __init__(self, context: Context, source: Indexed, apply: Apply, workers: int) -> None:
        self._source, self._apply, self._stop = source, apply, context.stop
        self._pool = Pool("map", workers, context.stop) if workers > 1 else None
        self._sizer = context.input_sizer()
        self.length = source.length

    def gather(self, positions: Indices) -> Block:
        parts = []
        while len(positions):
            rows = self._sizer.rows
            parts.append(self._gather_part(positions[:rows]))
            positions = positions[rows:]
        return concat(parts)

    def _gather_part(self, positions: Indices) -> Block:
        block, pool = self._source.gather(positions), self._pool
        self._sizer.observe(block)
        if pool is None or block.rows == 1:
            return self._apply(block, positions, self._stop)
        size = -(-block.rows // (2 * pool.size))
        spans = [(at, min(at + size, block.rows)) for at in range(0, block.rows, size)]
        tasks = [
            pool.submit(
                functools.partial(self._apply, block.slice(a, b), positions[a:b], pool.stop)
            )
            for a, b in spans
        ]
        return concat([task.result() for task in tasks])

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._source.close()


class _MapCursor(OneToOne):
    def __init__(self, context: Context, source: Cursor, apply: Apply) -> None:
        super().__init__(context, source)
        self._apply, self._sizer = apply, context.input_sizer()

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next_sized(wanted, self._sizer)
        if block is None:
            return None
        return self._apply(block, range(self.position, self.source.position), self.context.stop)
