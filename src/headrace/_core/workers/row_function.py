"""Calling a user function on each row of a block."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from headrace._core.data import _native
from headrace._core.data.block import Block, add_error, concat
from headrace._core.data.elements import Indices, convert_other
from headrace._core.data.errors import NOT_ROWS, located
from headrace._core.data.origins import sliced
from headrace._core.plan.random import building
from headrace._core.run import global_generators
from headrace._core.run.origins import inherit
from headrace._core.run.threads import Stop, Stopped


class Partial(NamedTuple):
    """The outcome of a call whose first results were enough to fill a block."""

    results: Block
    rest: Block  # The rows for which the function has not run.


Apply: TypeAlias = Callable[[Block, Sequence[int] | Indices, Stop], Block | Partial]


def split_rest(outcome: Block | Partial) -> tuple[Block, Block | None]:
    return outcome if isinstance(outcome, Partial) else (outcome, None)


def in_full(apply: Apply, block: Block, positions: Sequence[int] | Indices, stop: Stop) -> Block:
    """The results for all rows, whatever their size."""
    outcome = apply(block, positions, stop)
    if type(outcome) is Block:
        return outcome
    results, rest = split_rest(outcome)
    parts = [results]
    while rest:
        results, rest = split_rest(apply(rest, positions[len(positions) - rest.rows :], stop))
        parts.append(results)
    return concat(parts)


class Executor(Protocol):
    """Runs a row function elsewhere than on this process's threads."""

    name: ClassVar[str]
    chunk_seconds: ClassVar[float]  # Work worth sending at once.

    def concurrency(self, wanted: int | None) -> int:
        """How many calls to keep in flight. None asks for as many as the hardware can run."""

    def bind(self, function: "RowFunction") -> Apply:
        """A stand-in for `function.until_full`, for many threads."""


def call_with(function: Callable[..., Any], element: Any) -> Any:
    """A plain tuple is unpacked into arguments; anything else, a named tuple too, is one."""
    return function(*element) if type(element) is tuple else function(element)


@dataclass(frozen=True)
class RowFunction:
    function: Callable[..., Any]
    operator: str
    # Makes the function's last argument from the row's position.
    extra_argument: Callable[[int], Any] | None = None
    max_bytes: int = sys.maxsize  # The size at which a block of results is full.
    # Seeds the datasets that the function builds, with the row's position.
    key: int = field(default=0, kw_only=True)
    # In a worker process, it seeds the global generators in the same way.
    global_key: int | None = field(default=None, kw_only=True)

    def __call__(self, block: Block, positions: Sequence[int] | Indices, stop: Stop) -> Block:
        """The result for each row, or its exception. This uses up `block`."""
        return in_full(self.until_full, block, positions, stop)

    def until_full(
        self, block: Block, positions: Sequence[int] | Indices, stop: Stop
    ) -> Block | Partial:
        """The same, but it stops early if the results fill a block."""
        failed = block.errors
        errors: dict[int, Exception] = {}
        waiting = block.drain()
        waiting.reverse()
        results: list[Any] = []
        function = self.function
        if make_extra := self.extra_argument:

            def function(*arguments: Any) -> Any:
                return self.function(*arguments, make_extra(int(positions[len(results)])))

        if self.global_key is not None:
            kind = global_generators.kind_of(self.function)
            function = global_generators.seeded(
                function, kind, self.global_key, lambda *_: int(positions[len(results)])
            )

        # No variable names an argument or a result: `keep_result` copies whatever is still held.
        keep, take, convert, room = _native.keep_result, waiting.pop, convert_other, self.max_bytes
        outer, building.call = (
            building.call,
            (self.key, positions, results, {}) if self.key else None,
        )
        try:
            while waiting and room > 0 and not stop.requested:
                try:
                    if failed and len(results) in failed:
                        take()
                        errors[len(results)] = failed[len(results)]
                        results.append(None)
                    elif type(waiting[-1]) is tuple:
                        room -= keep(function(*take()), results, convert)
                    else:
                        room -= keep(function(take()), results, convert)
                except NOT_ROWS:
                    raise
                except Exception as error:
                    row = len(results)
                    add_error(errors, row, located(error, self.operator, int(positions[row])))
                    room -= _native.measure(error)
                    results.append(None)
        finally:
            building.call = outer
        if stop.requested:
            raise Stopped
        if not waiting:
            return Block.of(results, errors)
        done = len(results)
        rest = Block.of(waiting[::-1], {row - done: e for row, e in failed.items() if row >= done})
        rest.origins = sliced(block.origins, done, block.rows)
        waiting.clear()  # An error's traceback may keep this frame.
        return Partial(Block.of(results, errors), rest)

    def beside(self, block: Block, first_position: int, stop: Stop) -> Block:
        """The results for a copy of `block`, which the function therefore cannot change."""
        positions = range(first_position, first_position + block.rows)
        return inherit(in_full(self.until_full, block.copy(), positions, stop), block)
