"""Calling a user function on each row of a block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

from headrace import _native
from headrace.data.block import Block
from headrace.data.elements import Indices, convert_other
from headrace.data.errors import NOT_ROWS, located
from headrace.engine.threads import Stop

Apply: TypeAlias = Callable[[Block, Sequence[int] | Indices, Stop], Block]


class Executor(Protocol):
    """Runs a row function elsewhere than on this process's threads."""

    name: ClassVar[str]
    chunk_seconds: ClassVar[float]  # Work worth sending at once.

    def concurrency(self, wanted: int | None) -> int:
        """How many calls to keep in flight. None asks for as many as the hardware can run."""

    def bind(self, function: "RowFunction") -> Apply:
        """A stand-in for `function`, which may be called from many threads."""


def call_with(function: Callable[..., Any], element: Any) -> Any:
    """A plain tuple is unpacked into arguments; anything else, a named tuple too, is one."""
    return function(*element) if type(element) is tuple else function(element)


@dataclass(frozen=True)
class RowFunction:
    function: Callable[..., Any]
    operator: str
    # Makes the function's last argument from the row's position.
    extra_argument: Callable[[int], Any] | None = None

    def __call__(self, block: Block, positions: Sequence[int] | Indices, stop: Stop) -> Block:
        """The result for each row, or its exception. This uses up `block`."""
        errors = dict(block.errors)
        waiting = block.drain()
        waiting.reverse()
        results: list[Any] = []
        function = self.function
        if make_extra := self.extra_argument:

            def function(*arguments: Any) -> Any:
                return self.function(*arguments, make_extra(int(positions[len(results)])))

        # No variable names an argument or a result: `own_result` copies whatever is still held.
        own, take, keep = _native.own_result, waiting.pop, results.append
        while waiting and not stop.requested:
            try:
                if errors and len(results) in errors:
                    take()
                    keep(None)
                elif type(waiting[-1]) is tuple:
                    keep(own(function(*take()), convert_other))
                else:
                    keep(own(function(take()), convert_other))
            except NOT_ROWS:
                raise
            except Exception as error:
                errors[len(results)] = located(error, self.operator, int(positions[len(results)]))
                keep(None)
        stop.check()
        return Block.of(results, errors)

    def beside(self, block: Block, first_position: int, stop: Stop) -> Block:
        """The results for a copy of `block`, which the function therefore cannot change."""
        return self(block.copy(), range(first_position, first_position + block.rows), stop)
