"""map."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, Protocol

import numpy as np

from headrace._core.data import nest
from headrace._core.data.block import Block
from headrace._core.data.checks import AUTOTUNE
from headrace._core.data.spec import spec_of
from headrace._core.ops.mapping.block_function import (
    block_function,
    described,
    may_run_ahead,
    preferring,
)
from headrace._core.ops.mapping.cursors import AheadCursor, MapCursor, Mapped, ParallelCursor
from headrace._core.ops.mapping.generators import key_of_map
from headrace._core.ops.mapping.parallel import THREAD_CHUNK_SECONDS, Runner
from headrace._core.ops.mapping.seeding import global_key
from headrace._core.ops.mapping.tuning import Tuning
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, Operator, Splitter, frozen
from headrace._core.plan.options import Options
from headrace._core.plan.shares import Share, Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed
from headrace._core.run.opening import first_good, open_cursor, open_indexed, peek, peek_context
from headrace._core.run.threads import Stop
from headrace._core.vectorise import BlockFunction
from headrace._core.workers.row_function import Apply, Executor, Partial, RowFunction

_USUAL_CALLS = 8


class Locator(Protocol):
    def locate(self, own: Any) -> Any:
        """From positions in a share to positions in the whole."""


class _Observed:
    spec: Any = None


@frozen
class Map(Operator):
    """With neither `calls` nor `executor`, the function runs on the consumer's thread."""

    function: Callable[..., Any]
    calls: int | None = None
    executor: type[Executor] | None = None
    # If the input is a share: random draws and messages still go by positions in the whole.
    locator: Locator | None = field(default=None, kw_only=True)

    operator = "map"
    is_row_wise = True

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code()

    @property
    def position_cost(self) -> Cost:
        return Cost.READ_AHEAD if self.calls or self.executor else Cost.FREE

    def split(self, share: Share, of: Splitter) -> Node:
        turns = share if isinstance(share, Turns) else self.locator
        return self.over([of(self.source, share)], locator=turns)

    @property
    def tuning(self) -> Tuning | None:
        return self.kept(Tuning) if self.calls == AUTOTUNE and not self.executor else None

    def settings(self) -> str:
        parts = [
            getattr(self.function, "__name__", type(self.function).__name__),
            self.calls and f"num_parallel_calls={'AUTOTUNE' if self.calls < 0 else self.calls}",
            self.executor and f"executor={self.executor.name!r}",
        ]
        return ", ".join(str(part) for part in parts if part)

    def remark(self, options: Options) -> str:
        return described(self, self.function, options.optimize) if self._may_vectorise else ""

    @property
    def _may_vectorise(self) -> bool:
        # Another process has its own copy of the globals, so its results may differ from ours.
        return type(self) is Map and not self.executor

    def row_function(self, context: Context) -> RowFunction:
        max_bytes = self._of_one_call(context).block_bytes
        key = key_of_map(self, context)
        drawing = global_key(self, context, elsewhere=bool(self.executor) and not context.peeking)
        return RowFunction(self.function, self.title, None, max_bytes, key=key, global_key=drawing)

    def _of_one_call(self, context: Context) -> Context:
        is_chosen_later = self.calls == AUTOTUNE or (self.executor and not self.calls)
        return context.one_of(_USUAL_CALLS if is_chosen_later else self.calls or 1)

    def _block_function(self, context: Context) -> BlockFunction | None:
        return block_function(self, self.function, context) if self._may_vectorise else None

    def spec(self) -> Any:
        observed = self.kept(_Observed)
        if observed.spec is None:
            observed.spec = self._observed_spec()
        return observed.spec

    def _observed_spec(self) -> Any:
        """The spec of one result. A size is unknown if it equals an unknown one of the input."""
        context = peek_context(self)
        apply, declared = self.row_function(context), nest.flatten(self.source.spec())[0]
        varying: set[int] = set()

        def results() -> Iterator[Block]:
            for position, block in enumerate(peek(self.source)):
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

    def prepare(self, context: Context) -> tuple[Apply, int | Tuning]:
        """What to call for a block, and how many calls may run at once; 0 for no other thread."""
        function = self.row_function(context)
        apply: Apply = function.until_full
        workers: int | Tuning = self.tuning or context.threads(self.calls or 0)
        if not context.may_work_ahead:
            workers = 0
        elif self.executor:
            executor = self.kept(self.executor)
            count = executor.concurrency(None if self.calls == AUTOTUNE else self.calls)
            apply, workers = executor.bind(function), context.threads(count)
        return functools.partial(_in_share, apply, self.locator) if self.locator else apply, workers

    def runner(self, context: Context, apply: Apply, workers: int | Tuning) -> Runner:
        seconds = self.executor.chunk_seconds if self.executor else THREAD_CHUNK_SECONDS
        return Runner(self._of_one_call(context), apply, workers, seconds)

    def index(self, context: Context) -> Indexed:
        apply, workers = self.prepare(context)
        runner = self.runner(context, preferring(self._block_function(context), apply), workers)
        return Mapped(context, open_indexed(self.source, context), runner)

    def stream(self, context: Context) -> Cursor:
        apply, workers = self.prepare(context)
        source, by_block = open_cursor(self.source, context), self._block_function(context)
        early = by_block is not None and may_run_ahead(self, by_block)
        if by_block and early and not workers:
            return AheadCursor(context, source, apply, by_block)
        apply = preferring(by_block, apply, any_size=early)
        if not workers:
            return MapCursor(context, source, apply)
        runner = self.runner(context, apply, workers)
        return ParallelCursor(context, source, runner, self.length, early=early)


def _in_share(
    apply: Apply, locator: Locator, block: Block, positions: Any, stop: Stop
) -> Block | Partial:
    return apply(block, locator.locate(np.asarray(positions, np.int64)), stop)
