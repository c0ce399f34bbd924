"""Operators that turn each element into a dataset: flat_map and interleave."""

from collections.abc import Callable, Iterator
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple

from headrace._core.data import origins
from headrace._core.data.block import Block
from headrace._core.data.checks import AUTOTUNE
from headrace._core.data.errors import NOT_ROWS, ending, located
from headrace._core.ops.combining.cycle import CycleCursor
from headrace._core.ops.mapping.seeding import RowKeys, global_key
from headrace._core.ops.slicing import shard_key
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.plan.random import Seed, building, derive
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import first_good, open_cursor, peek
from headrace._core.run.origins import note_origin
from headrace._core.run.snapshot import Snapshot
from headrace._core.workers.row_function import call_with

DEFAULT_CYCLE_LENGTH = 16  # Not the number of cores: the order must not depend on the machine.
_NO_KEYS = RowKeys()  # For a look at what the function returns.


def cycle_size(given: int) -> int:
    return DEFAULT_CYCLE_LENGTH if given == AUTOTUNE else given


class Schedule(NamedTuple):
    cycle_length: int = 1
    block_length: int = 1
    parallel_calls: int | None = None


class Expansion(Operator):
    """Opens a cursor for each element, and takes `block_length` rows from each of
    `cycle_length` of them in turn.
    """

    @property
    def schedule(self) -> Schedule:
        return Schedule()

    def declare(self, facts: Facts) -> Facts:
        return facts.sized(UNKNOWN_CARDINALITY)

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        """The cursor for a block of one row."""
        raise NotImplementedError

    def stream(self, context: Context) -> Cursor:
        cycle, block, calls = self.schedule
        calls = (calls or 0) * context.may_work_ahead
        workers = min(context.threads(cycle_size(calls)), cycle + 1)
        reservation = context.reserve(f"{self.operator} over {cycle} inputs", "open fewer at once")
        source = open_cursor(self.source, context)
        kind = self._cursor_type()
        return kind(context, source, self._opened, (cycle, block), workers, reservation)

    def _cursor_type(self) -> type[CycleCursor]:
        return CycleCursor

    def _opened(self, context: Context, row: Block, position: int) -> Cursor:
        """Rows that come from no file of their own come from the element that they were made of."""
        cursor = self.open_inner(context, row, position)
        if not cursor.numbered:
            cursor.numbered = origins.within(row.origins, context.owner)
        return cursor


@frozen
class FlatMap(Expansion):
    function: Callable[..., Node]
    # The datasets that the function returns may be random, and then depend on this seed.
    seed: Seed = field(default_factory=lambda: Seed(None, implicit=True), kw_only=True)

    operator = "flat_map"

    def declare(self, facts: Facts) -> Facts:
        return super().declare(facts).calling_user_code().drawing(self.seed)

    @cached_property
    def _rank(self) -> int:
        """Each rank and each shard draws its own numbers in the inner datasets."""
        shard = shard_key(self)
        return derive(self.facts.rank, shard) if shard else self.facts.rank

    def expand(self, row: Block, position: int, keys: RowKeys = _NO_KEYS) -> Node | Exception:
        if row.errors:
            return row.errors[0]
        outer, building.inner = building.inner, True
        try:
            plan: Node = keys.call(position, call_with, self.function, row.elements()[0])
        except NOT_ROWS:
            raise
        except Exception as error:
            return note_origin(located(error, self.title, position), row, 0)
        finally:
            building.inner = outer
        return plan

    def open_inner(self, context: Context, row: Block, position: int) -> Cursor:
        key = derive(context.key(self.seed), self._rank or context.rank)
        plan = self.expand(row, position, RowKeys(key, global_key(self, context)))
        if isinstance(plan, Exception):
            return OneError(context, plan)
        for watcher in context.watchers:
            watcher(self, plan)
        if self.facts.shards and self._rank:
            context = context._replace(rank=self._rank)
        if plan.facts.runs_user_code and not plan.seeds:  # A function may build a random dataset.
            context = context.in_pass(position)
        return open_cursor(plan, context.nested(self.seed, plan.seeds, position))

    def spec(self) -> Any:
        return first_good(self._inner_specs(), self.operator)

    def _inner_specs(self) -> Iterator[Block]:
        """A dataset may have no spec to offer: its elements may all fail, or it may have none."""
        for position, row in enumerate(peek(self.source)):
            plan = self.expand(row, position)
            try:
                if isinstance(plan, Exception):
                    raise plan
                found = Block.of([plan.spec()])
            except Exception as error:
                found = Block.of_error(error)
            yield found


@frozen
class Interleave(FlatMap):
    given: Schedule

    operator = "interleave"

    @property
    def schedule(self) -> Schedule:
        return self.given

    def arguments(self) -> str:
        return f"cycle_length={self.given.cycle_length}, block_length={self.given.block_length}"

    def settings(self) -> str:
        calls = self.given.parallel_calls
        return f"num_parallel_calls={'AUTOTUNE' if calls == AUTOTUNE else calls}" if calls else ""


class OneError(Cursor):
    def __init__(self, context: Context, error: Exception) -> None:
        super().__init__(context)
        self._error = ending(error)

    def _produce(self, wanted: int) -> Block | None:
        return None if self.position else Block.of_error(self._error)

    def _restore(self, snapshot: Snapshot) -> None:
        if snapshot.bookmark is not None or snapshot.position > 1:  # It had not failed when saved.
            raise self._error
        super()._restore(snapshot)
