"""Operators whose rows depend on those before: scan, reduce, unique and take_while.

The state of scan and unique holds data, so it is not saved: restoring replays the pass.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.arrays import to_numpy
from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.elements import convert_other, duplicate
from headrace._core.data.errors import DataError, located
from headrace._core.data.spec import spec_of
from headrace._core.ops.filter import as_predicate
from headrace._core.ops.mapping.seeding import RowKeys
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Following, OneInput
from headrace._core.run.opening import first_good, open_cursor, peek
from headrace._core.run.origins import inherit
from headrace._core.workers.row_function import RowFunction, split_rest


def fold(elements: Iterable[Any], state: Any, function: Callable[..., Any]) -> Any:
    state = duplicate(state)
    for position, element in enumerate(elements):
        try:
            state = _native.own_result(function(state, element), convert_other)
        except Exception as error:
            raise located(error, "reduce", position)  # noqa: B904
    return state


@frozen
class Scan(Operator):
    initial_state: Any
    function: Callable[..., Any]

    operator = "scan"
    needs_whole_input = True

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code()

    def spec(self) -> Any:
        return spec_of(first_good(peek(self), self.operator))

    def stream(self, context: Context) -> Cursor:
        return _ScanCursor(context, self)


class _ScanCursor(OneInput):
    def __init__(self, context: Context, node: Scan) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._node, self._state = node, duplicate(node.initial_state)
        self._sizer = context.input_sizer()
        self._keys = RowKeys.of(node, context)
        self._rest: Block | None = None  # Read, but left over when a block of results was full.

    def _step(self, element: Any) -> Any:
        result = self._node.function(self._state, element)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"scan_func must return (new_state, element), got {brief(result)}")
        self._state = duplicate(result[0])
        return result[1]

    def _produce(self, wanted: int) -> Block | None:
        whole = self._rest
        if whole is None:
            if (block := self.source.next_sized(wanted, self._sizer)) is None:
                return None
            rows = [(row,) for row in block.drain()]  # So that they are not unpacked.
            whole = Block.of(rows, block.errors, block.origins)
            del rows
        positions = range(self.position, self.source.position)
        context = self.context
        step = self._keys.given_to(
            RowFunction(self._step, self._node.title, None, context.block_bytes)
        )
        results, self._rest = split_rest(step.until_full(whole, positions, context.stop))
        return inherit(results, whole)


def _identity(value: Any) -> Hashable:
    """Equal for equal elements; all NaNs count as equal."""
    if isinstance(value, np.generic):
        return value.item() if value == value else "NaN", None
    if isinstance(value, np.ndarray):
        return value.shape, tuple(map(_identity, value.flat))
    if isinstance(value, tuple | dict):
        leaves, structure = nest.flatten(value)
        return structure, tuple(map(_identity, leaves))
    try:
        if hasattr(value, "__array__"):  # A torch tensor hashes by its address.
            return _identity(to_numpy(value, "it")[()])
        hash(value)
    except (TypeError, RuntimeError):
        raise DataError(f"unique cannot compare {brief(value)}; map it to arrays") from None
    return value  # type: ignore[no-any-return]


class Unique(Operator):
    operator = "unique"
    needs_whole_input = True

    def declare(self, facts: Facts) -> Facts:
        return facts.fallible().sized(UNKNOWN_CARDINALITY)

    def stream(self, context: Context) -> Cursor:
        return _UniqueCursor(context, open_cursor(self.source, context))


class _UniqueCursor(OneInput):
    def __init__(self, context: Context, source: Cursor) -> None:
        super().__init__(context, source)
        self._seen: set[Hashable] = set()
        reservation = context.reserve("unique", "remove the repeats before the pipeline")
        self._reservation = self._until_closed(reservation)

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(wanted)
        if block is None:
            return None
        errors, kept, new = dict(block.errors), [], []
        for row, element in enumerate(block.elements()):
            try:
                if row not in errors:
                    if (key := _identity(element)) in self._seen:
                        continue
                    self._seen.add(key)
                    new.append(key)
            except DataError as error:
                errors[row] = error
            kept.append(row)
        if new:
            self._reservation.grow(_native.measure(new) + 32 * len(new))
        block.errors = errors
        return block.move(np.array(kept, np.int64))

    def close(self) -> None:
        self._seen.clear()
        super().close()


@frozen
class TakeWhile(Operator):
    predicate: Callable[..., Any]

    operator = "take_while"
    needs_whole_input = True

    def declare(self, facts: Facts) -> Facts:
        facts = facts.calling_user_code(keeps_spec=True)
        return facts._replace(endless=False).sized(UNKNOWN_CARDINALITY)

    def stream(self, context: Context) -> Cursor:
        return _TakeWhileCursor(context, self)


class _TakeWhileCursor(Following):
    def __init__(self, context: Context, node: TakeWhile) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._predicate = as_predicate(node.predicate, node.title)
        self._refused, self._keys = False, RowKeys.of(node, context)

    def _holds(self, *arguments: Any) -> bool:
        self._refused = self._refused or not self._predicate.function(*arguments)
        return not self._refused

    def _produce(self, wanted: int) -> Block | None:
        block = None if self._refused else self.source.next(wanted)
        if block is None:
            return None
        holds = self._keys.given_to(RowFunction(self._holds, self._predicate.operator))
        answers = holds.beside(block, self.position, self.context.stop)
        block.errors = answers.errors
        return block.slice(0, answers.elements().index(False)) if self._refused else block

    def _bookmark(self) -> Any:
        return None if self._refused else self.source.snapshot()
