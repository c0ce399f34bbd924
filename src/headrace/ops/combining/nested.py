"""Operators that turn each element into a dataset: flat_map and interleave."""

from collections.abc import Callable, Iterator
from typing import Any

from headrace.data.block import Block
from headrace.data.checks import AUTOTUNE
from headrace.data.errors import MemoryBudgetError, ending, located
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, Snapshot
from headrace.engine.plan import UNKNOWN_CARDINALITY, Node, first_good
from headrace.engine.random import Seed
from headrace.ops.combining.cycle import CycleCursor
from headrace.ops.mapping.row_function import call_with

DEFAULT_CYCLE_LENGTH = 16  # Not the number of cores: the order must not depend on the machine.


class Expansion(Node):
    """Opens a cursor for each element, and takes `block_length` rows from each of
    `cycle_length` of them in turn.
    """

    def __init__(
        self,
        source: Node,
        cycle_length: int,
        block_length: int,
        parallel_calls: int | None,
        seed: Seed | None = None,
    ) -> None:
        super().__init__(source, seed=seed)
        self.cycle_length = DEFAULT_CYCLE_LENGTH if cycle_length == AUTOTUNE else cycle_length
        self.block_length, self.parallel_calls = block_length, parallel_calls
        self._set_cardinality(UNKNOWN_CARDINALITY)

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        """The cursor for a block of one row."""
        raise NotImplementedError

    def stream(self, context: Context) -> Cursor:
        calls = 0 if context.peeking else self.parallel_calls or 0
        workers = context.threads(DEFAULT_CYCLE_LENGTH if calls == AUTOTUNE else calls)
        return CycleCursor(
            context,
            self.source.open(context),
            self.open_inner,
            (self.cycle_length, self.block_length),
            min(workers, self.cycle_length + 1),
            context.reserve(
                f"{self.operator} over {self.cycle_length} inputs", "open fewer at once"
            ),
        )


class FlatMap(Expansion):
    operator = "flat_map"
    keeps_its_thread = True  # Its function may return a generator.

    def __init__(
        self,
        source: Node,
        function: Callable[..., Node],
        cycle_length: int = 1,
        block_length: int = 1,
        parallel_calls: int | None = None,
    ) -> None:
        # The datasets that the function returns may be random, and then depend on this seed.
        self.seed = Seed(None, implicit=True)
        super().__init__(source, cycle_length, block_length, parallel_calls, self.seed)
        self.function = function
        self._calls_user_function()

    def expand(self, row: Block, position: int) -> Node | Exception:
        if row.errors:
            return row.errors[0]
        try:
            plan: Node = call_with(self.function, row.elements()[0])
        except MemoryBudgetError:
            raise
        except Exception as error:
            return located(error, self.title, position)
        return plan

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        plan = self.expand(row, position)
        if isinstance(plan, Exception):
            return OneError(context, plan)
        if context.feeds_split:
            plan.check_fit_to_split()
        return plan.open(context.nested(self.seed, plan.seeds, position))

    def spec(self) -> Any:
        return first_good(self._inner_specs(), self.operator)

    def _inner_specs(self) -> Iterator[Block]:
        """A dataset may have no spec to offer: its elements may all fail, or it may have none."""
        for position, row in enumerate(self.source.peek()):
            plan = self.expand(row, position)
            try:
                if isinstance(plan, Exception):
                    raise plan
                found = Block.of([plan.spec()])
            except Exception as error:
                found = Block.of_error(error)
            yield found


class Interleave(FlatMap):
    operator = "interleave"

    def arguments(self) -> str:
        return f"cycle_length={self.cycle_length}, block_length={self.block_length}"

    def settings(self) -> str:
        calls = "AUTOTUNE" if self.parallel_calls == AUTOTUNE else self.parallel_calls
        return f"num_parallel_calls={calls}" if calls else ""


class OneError(Cursor):
    def __init__(self, context: Context, error: Exception) -> None:
        super().__init__(context)
        self._error = ending(error)

    def _produce(self, wanted: int) -> Block | None:
        return None if self.position else Block.of_error(self._error)

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot[2] is not None or snapshot[0] > 1:  # There was no error when it was saved.
            raise self._error
        super().restore(snapshot)
