"""Operators that run inputs one after another: repeat and concatenate."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import InitVar
from functools import partial
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.spec import common_spec
from headrace._core.ops.combining.chance import Chance, chance_in
from headrace._core.plan.facts import (
    INFINITE_CARDINALITY,
    MAX_POSITION,
    UNKNOWN_CARDINALITY,
    Cost,
    Facts,
)
from headrace._core.plan.node import Combiner, Node, Operator, frozen
from headrace._core.plan.random import building
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, Piecewise, Selection, close_all
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.picking import Gaps
from headrace._core.run.pieces import pieces_among

_FEWEST_EMPTY_PASSES = 100
_MOST_EMPTY_PASSES = 10_000
_MOST_TRIED_ROWS = 1 << 20


class _Chain(Cursor):
    """Reads numbered parts in turn, with one open at a time."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._number = -1
        self._part: Cursor | None = None

    @abstractmethod
    def _open_part(self, number: int, previous: Cursor | None) -> Cursor | None:
        """Part `number`, or None if there is none."""

    def _advance(self) -> bool:
        self.close()
        part = self._open_part(self._number + 1, self._part)
        if part is not None:
            self._part, self._number = part, self._number + 1
        return part is not None

    def _produce(self, wanted: int) -> Block | None:
        while not (block := self._part and self._part.next(wanted)):
            if not self._advance():
                return None
        return block

    def _skip(self, rows: int) -> int:
        while not (skipped := self._part.skip(rows) if self._part else 0):
            if not self._advance():
                return 0
        return skipped

    def pick(self, positions: Indices, gaps: Gaps) -> Block | None:
        while True:
            if part := self._part:
                start = self.position - part.position
                block = part.pick(positions - start, gaps)
                self.position = start + part.position
                if block:
                    self._remember()
                    return block
            if not self._advance():
                return None

    def _bookmark(self) -> Any:
        return self._part and (self._number, self._part.snapshot())

    def _resume(self, bookmark: Any) -> None:
        self._number, snapshot = bookmark
        self._part = self._open_part(self._number, None)
        if self._part:
            self._part.restore(snapshot)

    def close(self) -> None:
        if self._part:
            self._part.close()


@frozen
class Repeat(Operator):
    count: int | None

    operator = "repeat"
    position_cost = Cost.FREE
    selects_rows = True

    def declare(self, facts: Facts) -> Facts:
        if self.count == 0 or facts.cardinality == 0:
            return facts.sized(0)
        if self.count is None:
            return facts.sized(INFINITE_CARDINALITY)
        if facts.cardinality > 0:
            facts = facts.sized(self.count * facts.cardinality)
        return facts._replace(endless=facts.endless or self.count > 2**40)

    def arguments(self) -> str:
        return "" if self.count is None else str(self.count)

    @property
    def cycle(self) -> int:
        """After so many passes, all of the input has been read."""
        return 1

    def in_pass(self, context: Context, number: int) -> tuple[Node, Context]:
        """What to open for a pass, and how."""
        return turned(self.source, number), context.in_pass(number)

    def index(self, context: Context) -> Indexed:
        period = self.source.length
        varies = self.seeds or self.facts.mixes
        if period and (varies or self.facts.runs_user_code):
            # What a function does in another process cannot be seen from here.
            is_seen = not varies and self.facts.position_cost == Cost.FREE
            kind = _LikelyEqualPasses if is_seen and period <= _MOST_TRIED_ROWS else Passes
            return kind(context, self, lambda at: np.divmod(at, period))
        first = open_indexed(*self.in_pass(context, 0))
        return Selection(first, self.length, lambda at: at % period if period else at)

    def stream(self, context: Context) -> Cursor:
        return _RepeatCursor(context, self)


def turned(node: Node, passes: int) -> Node:
    """`node` with the inputs of its finite mixtures moved on by what so many passes have read."""
    if not passes or not node.facts.mixes or node.facts.endless or hides_mixtures(node):
        return node
    passes *= (node.count or 1) if isinstance(node, Repeat) else 1
    inputs = [turned(source, passes) for source in node.inputs]
    if getattr(node, "left_over", None):
        return node.over(inputs, turn=vars(node)["turn"] + passes)
    return node.over(inputs)


def hides_mixtures(node: Node) -> bool:
    """Whether it gives the same rows of them in every pass."""
    return keeps_its_rows(node) or bool(node.facts.partitions)


def keeps_its_rows(node: Node) -> bool:
    """A part that is cut by position must, or rows would move between training and validation."""
    is_split = node.operator == "split" and node.needs_whole_input
    return is_split or node.operator in ("take", "skip", "cache")


class Passes(Piecewise):
    """A shuffle downstream reads from several passes at once, so several are open. But each may
    hold a table of its rows, a cache or threads, so none stays open long after its last use.
    """

    def __init__(
        self, context: Context, node: Repeat, locate: Callable[[Indices], tuple[Indices, Indices]]
    ) -> None:
        """`locate` gives the passes that positions lie in, and their places there."""
        self._context, self._node, self._locate, self.length = context, node, locate, node.length
        self._period = node.source.cardinality or 1
        self._most_open = max(4, min(64, 2**22 // self._period))
        self._passes: dict[int, Indexed] = {}
        self._gathered = 0  # Rows, which serve as a clock.
        self._last_use: dict[int, int] = {}

    def _pass(self, number: int) -> Indexed:
        if number not in self._passes:
            self._make_room()
            self._passes[number] = open_indexed(*self._node.in_pass(self._context, number))
        self._last_use[number] = self._gathered
        return self._passes[number]

    def _make_room(self) -> None:
        for number, last_use in list(self._last_use.items()):
            if self._gathered - last_use > self._period // 2:
                self._close_pass(number)
        if len(self._passes) == self._most_open:
            # Last of all one that the rows being gathered come from.
            self._close_pass(
                min(self._passes, key=lambda n: (self._last_use[n] == self._gathered, n))
            )

    def _close_pass(self, number: int) -> None:
        self._last_use.pop(number, None)
        self._passes.pop(number).close()

    def pieces(self, positions: Indices) -> Iterator[Block]:
        numbers, offsets = self._locate(positions)
        self._gathered += len(positions)
        if (numbers == numbers[0]).all():
            return self._pass(int(numbers[0])).pieces(offsets)
        # A pass must not be closed between two of its pieces.
        stay_open = np.ptp(numbers) < self._most_open or (numbers[1:] >= numbers[:-1]).all()
        max_bytes = self._context.block_bytes if stay_open else math.inf
        return pieces_among(numbers, offsets, self._pass, max_bytes)

    def close(self) -> None:
        passes, self._passes, self._last_use = self._passes, {}, {}
        close_all(passes.values())


class _LikelyEqualPasses(Passes):
    """Without seeds, passes differ only if a function builds a random dataset. Once every row has
    gone by without one, a single pass serves for all, which is much quicker.
    """

    def __init__(
        self, context: Context, node: Repeat, locate: Callable[[Indices], tuple[Indices, Indices]]
    ) -> None:
        super().__init__(context, node, locate)
        self._untried, self._next_check = np.ones(self._period, bool), self._period
        self._seeded_rows, self._are_equal = building.seeded_rows, False

    def pieces(self, positions: Indices) -> Iterator[Block]:
        if self._are_equal:
            return self._pass(0).pieces(positions % self._period)
        return self._trying(positions)

    def _trying(self, positions: Indices) -> Iterator[Block]:
        if self._gathered >= self._next_check:
            self._next_check += self._period
            if self._seeded_rows == building.seeded_rows and not self._untried.any():
                self._are_equal = True
                yield from self.pieces(positions)
                return
        start = 0
        for block in super().pieces(positions):
            self._untried[positions[start : start + block.rows] % self._period] = False
            start += block.rows
            yield block


def _note_chance(chances: set[Chance], operators: set[str], caller: Node, inner: Node) -> None:
    if any(seed.varies and not seed.implicit for seed in inner.seeds):
        chances.add(chance_in(inner))
        operators.update(node.operator for node in inner.walk())


class _RepeatCursor(_Chain):
    def __init__(self, context: Context, node: Repeat) -> None:
        super().__init__(context)
        self._node = node
        self._empty_passes = 0
        # Of the random datasets that functions have returned.
        self._inner_chances = {Chance.NOTHING}
        self._inner_operators: set[str] = set()

    def _open_part(self, number: int, previous: Cursor | None) -> Cursor | None:
        node = self._node
        was_empty = previous is not None and previous.position == 0
        self._empty_passes = self._empty_passes + 1 if was_empty else 0
        if number == node.count or not node.cardinality or (was_empty and self._gives_up()):
            return None
        source, context = node.in_pass(self.context, number)
        if node.facts.endless and node.seeds and not self.position:
            note = partial(_note_chance, self._inner_chances, self._inner_operators)
            context = context.watched_by(note)
        return open_cursor(source, context)

    def _gives_up(self) -> bool:
        """An empty pass ends the repetition, unless chance may fill a later one."""
        node = self._node
        if self._empty_passes < node.cycle:
            return False
        if not node.facts.endless or not node.seeds:
            return not node.seeds
        if self.position:
            may_fill = any(seed.varies for seed in node.seeds)
        else:
            may_fill = chance_in(node.source, max(self._inner_chances)) == Chance.COUNT
        if not may_fill or self._empty_passes < _FEWEST_EMPTY_PASSES:
            return not may_fill
        # Without a row so far or a random function, a mistake is likelier than bad luck.
        operators = self._inner_operators | {each.operator for each in node.walk()}
        is_patient = self.position or "random_map" in operators
        if is_patient and self._empty_passes < _MOST_EMPTY_PASSES:
            return False
        raise DataError(
            f"the input of {node.title} was empty in {self._empty_passes:,} passes in a row; check "
            "its files and filters"
        )


@frozen
class Concatenate(Combiner):
    # The same without its last input, if that is at hand: a loop then takes linear time.
    earlier: InitVar["Concatenate | None"] = None

    operator = "concatenate"
    position_cost = Cost.FREE

    def __post_init__(self, earlier: "Concatenate | None") -> None:
        parts = (earlier, self.sources[-1]) if earlier else self.sources
        each = [part.facts for part in parts]
        if earlier:
            each[0] = each[0]._replace(depth=each[0].depth - 1, node_count=each[0].node_count - 1)
        counts = [facts.cardinality for facts in each]
        total = UNKNOWN_CARDINALITY if min(counts) < 0 else sum(counts)
        infinite = INFINITE_CARDINALITY in counts
        self._settle(Facts.of_inputs(each).sized(INFINITE_CARDINALITY if infinite else total))
        object.__setattr__(self, "_spec", self.facts.spec_is_known and self._common_spec(parts))

    def _common_spec(self, parts: Sequence[Node]) -> Any:
        return common_spec(self.operator, [part.spec() for part in parts])

    def spec(self) -> Any:
        return vars(self)["_spec"] or self._common_spec(self.sources)

    def index(self, context: Context) -> Indexed:
        return _Concatenated(
            context, [open_indexed(part, context) for part in self.inputs], self.length
        )

    def stream(self, context: Context) -> Cursor:
        return _ConcatenateCursor(context, self.inputs)


def _in_parts(starts: Indices, positions: Indices) -> tuple[Indices, Indices]:
    owners = np.searchsorted(starts, positions, side="right") - 1
    return owners, positions - starts[owners]


class _Concatenated(Piecewise):
    def __init__(self, context: Context, parts: list[Indexed], length: int | None) -> None:
        self._parts, self.length, self._max_bytes = parts, length, context.block_bytes
        starts = [0]
        for part in parts[:-1]:
            size = MAX_POSITION if part.length is None else part.length
            starts.append(min(starts[-1] + size, MAX_POSITION))
        self._starts = np.array(starts)

    def pieces(self, positions: Indices) -> Iterator[Block]:
        owners, offsets = _in_parts(self._starts, positions)
        return pieces_among(owners, offsets, self._parts.__getitem__, self._max_bytes)

    def close(self) -> None:
        close_all(self._parts)


class _ConcatenateCursor(_Chain):
    def __init__(self, context: Context, parts: tuple[Node, ...]) -> None:
        super().__init__(context)
        self._parts = parts

    def _open_part(self, number: int, previous: Cursor | None) -> Cursor | None:
        return open_cursor(self._parts[number], self.context) if number < len(self._parts) else None
