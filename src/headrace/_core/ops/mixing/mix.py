"""mix: rows from several inputs in exact proportions."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.spec import common_spec
from headrace._core.ops.combining.chain import Concatenate
from headrace._core.ops.combining.peekable import Peekable, serve
from headrace._core.ops.mixing.order import Lookahead, MixOrder, Stage
from headrace._core.ops.shuffling.blocks import BlockShuffle
from headrace._core.ops.shuffling.shuffle import GlobalShuffle, Shuffle
from headrace._core.ops.slicing import Skip, Take
from headrace._core.plan.facts import (
    INFINITE_CARDINALITY,
    MAX_POSITION,
    UNKNOWN_CARDINALITY,
    Cost,
    Facts,
)
from headrace._core.plan.node import Combiner, Node, Splitter, Timetable, frozen
from headrace._core.plan.random import derive
from headrace._core.plan.shares import Share, Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Gather, Indexed, Piecewise, close_all
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.pieces import pieces_among

# The reach of an epoch that goes on from earlier ones: where it begins follows from all stages.
_ALL_STAGES = MAX_POSITION // 2


@frozen
class Mix(Combiner):
    names: tuple[str, ...]  # Of the sources.
    stages: tuple[Stage, ...]
    chosen_seed: int
    turns: Turns = Turns(1, 0)  # Which rows of the whole mixture a partition's rows count as.
    # Under `repeat`: the pass, in which each input goes on where the pass before has left it.
    turn: int = 0
    # Lowering sets one of these unless the rows must stay. Without lengths, no epoch can go on.
    passes_in_epoch: int = 0
    serves_one_epoch: bool = False

    operator = "mix"
    position_cost = Cost.FREE

    @cached_property
    def order(self) -> MixOrder:
        stages = [s._replace(first_row=self.turns.size(s.first_row)) for s in self.stages]
        return MixOrder(self.names, stages, derive(self.chosen_seed, *b"mix", self.turns.own))

    @cached_property
    def _first_uses(self) -> dict[str, int]:
        return {name: stage.first_row for stage in reversed(self.stages) for name in stage.names}

    def declare(self, facts: Facts) -> Facts:
        facts, inputs = facts._replace(mixes=True), zip(self.names, self.sources, strict=True)
        used = [source for name, source in inputs if name in self._first_uses]
        if any(source.cardinality == UNKNOWN_CARDINALITY for source in used):
            endless = all(source.facts.endless for source in used)
            return facts._replace(endless=endless).sized(UNKNOWN_CARDINALITY)
        lengths = [MAX_POSITION if s.length is None else s.length for s in self.sources]
        length = self.order.length(lengths)
        return facts.sized(INFINITE_CARDINALITY if length is None else length)

    @cached_property
    def left_over(self) -> dict[str, int | None]:
        """The inputs whose last rows a pass never reaches, and how many it takes of each."""
        inputs = zip(self.names, self.sources, strict=True)
        used = {name: source for name, source in inputs if name in self._first_uses}
        if len(used) == 1 or self.facts.endless:
            return {}
        fixed = {name: source for name, source in used.items() if not _is_drawn_anew(source)}
        if self.length is None:
            return dict.fromkeys(fixed)
        read = dict(zip(self.names, self.order.counts(self.length).tolist(), strict=True))
        return {name: read[name] for name, source in fixed.items() if source.length != read[name]}

    def earlier_passes(self, context: Context) -> int:
        """Those of earlier epochs. None count if a state shows that this epoch began at the first
        rows, as in earlier releases.
        """
        began_anew = 0 < context.take_overs.reached.get(self.identity, 0) < _ALL_STAGES
        return 0 if began_anew else self.passes_in_epoch * _epoch(context)

    def turned_sources(self, context: Context) -> tuple[Node, ...]:
        if not (turn := self.turn + self.earlier_passes(context)):
            return self.sources
        starts = [turn * (self.left_over.get(name) or 0) for name in self.names]
        return tuple(map(_starting_at, self.sources, starts))

    def check(self) -> None:
        self.known_leaves()

    def arguments(self) -> str:
        stages = "; ".join(f"from {s.first_row}, {s.proportions()}" for s in self.stages)
        return f"{stages}; of {', '.join(self.names)}; seed={self.chosen_seed}"

    def spec(self) -> Any:
        return common_spec(self.operator, [source.spec() for source in self.sources])

    def split(self, share: Share, of: Splitter) -> Node | None:
        if isinstance(share, Turns):
            return None
        inputs = [of(source, share) for source in self.sources]
        return self.over(inputs, turns=Turns(share.total, share.number))

    @property
    def timetable(self) -> Timetable:
        stages = [(s.first_row, f"{s.proportions()}; {self.chosen_seed}") for s in self.stages]
        inputs = [(name, self._first_uses.get(name, MAX_POSITION)) for name in self.names]
        return Timetable(stages, inputs, self.turns)

    def input_rows(self, rows: int) -> int | None:
        # A loose bound. But by position a rank reads only its own rows, so it knows no better one.
        return rows if self.facts.indexed else None

    def note_reach(self, context: Context, rows: int) -> None:
        if context.journal and rows:
            rows = _ALL_STAGES if self.passes_in_epoch and self.earlier_passes(context) else rows
            context.journal.reach.note(self.identity, self.turns.locate(rows - 1) + 1)

    def index(self, context: Context) -> Indexed:
        return _Mixed(context, self)

    def stream(self, context: Context) -> Cursor:
        return _MixCursor(context, self)


def _epoch(context: Context) -> int:
    return max((draw.epoch for draw in context.draws.values()), default=0)


class _Unread:
    """The epoch of a whole pass that left rows unread, and the name of their input."""

    found: tuple[int, str] | None = None


def _is_drawn_anew(node: Node) -> bool:
    """Whether any row may come first in a pass."""
    is_full = not isinstance(node, Shuffle) or 0 <= node.cardinality <= node.buffer_size
    if isinstance(node, Shuffle | GlobalShuffle | BlockShuffle) and node.seed.varies and is_full:
        return True
    return len(node.inputs) == 1 and node.operator != "cache" and _is_drawn_anew(node.inputs[0])


def _starting_at(source: Node, start: int) -> Node:
    if not (start := start % source.length if source.length else start):
        return source
    rest = Skip(source, start)
    return Concatenate((rest, Take(source, start))) if source.length else rest


class _Mixed(Piecewise):
    def __init__(self, context: Context, node: Mix) -> None:
        divided = context.one_of(len(node.sources))
        self._parts = [open_indexed(source, divided) for source in node.turned_sources(context)]
        self._order, self.length = Lookahead(node.order), node.length
        self._note: Callable[[int], None] = partial(node.note_reach, context)
        self._max_bytes = context.block_bytes
        self._least_reach = self.length or 0  # Whoever reads by position may go by the length.

    def in_order(self, context: Context, *, read_ahead: bool) -> Gather:
        self._least_reach = 0
        return super().in_order(context, read_ahead=read_ahead)

    def pieces(self, positions: Indices) -> Iterator[Block]:
        reached = max(int(positions.max()) + 1, self._least_reach)
        self._note(reached + (reached == self.length))  # That it ends there counts as a row.
        owners, within = self._order.locate(positions)
        return pieces_among(owners, within, self._parts.__getitem__, self._max_bytes)

    def close(self) -> None:
        close_all(self._parts)


class _MixCursor(Cursor):
    """The bookmark has the inputs that were begun, by name, since later runs may have more."""

    bookmark_tag = "mix"

    def __init__(self, context: Context, node: Mix) -> None:
        unread = node.serves_one_epoch and node.kept(_Unread).found
        if unread and unread[0] != _epoch(context):
            raise ValueError(
                f"{node.title} ends with its first input to end, so every epoch would leave out "
                f"the same last rows of {unread[1]!r}; repeat each input, and then mix. If the "
                "same rows are meant, as for validation, add cache() or take(n)"
            )
        divided, sources = context.one_of(len(node.sources)), node.turned_sources(context)
        super().__init__(context, *(open_cursor(source, divided) for source in sources))
        if sources is not node.sources:  # Earlier releases began every pass at the first rows.
            self.bookmark_tag = "turned"  # type: ignore[misc]
        self._node, self._order = node, Lookahead(node.order)
        self._sources = list(map(Peekable, self.inputs))
        self._sizer = context.input_sizer()
        self._is_over = False

    def _produce(self, wanted: int) -> Block | None:
        if self._is_over:
            return None
        rows = np.arange(self.position, self.position + min(wanted, self._sizer.rows))
        owners = self._order.locate(rows)[0]
        block = serve(self._sources, owners)
        if block.rows:
            self._sizer.observe(block)
        if block.rows < len(rows) and self._is_barren(number := int(owners[block.rows])):
            if block.rows:  # They come first, and the next call finds the same input empty.
                self._advanced(block.rows, block.rows)
                return block
            raise self._barren(number)
        return block if self._advanced(block.rows, len(rows)) else None

    def _is_barren(self, number: int) -> bool:
        repeats = self._node.sources[number].facts.endless
        return repeats and not self.inputs[number].position and not self.context.peeking

    def _barren(self, number: int) -> DataError:
        return DataError(
            f"{self._node.title} cannot go on, because {self._node.names[number]!r} has no rows, "
            "though it repeats; check its files and filters, or give it the weight 0"
        )

    def _advanced(self, rows: int, wanted: int) -> int:
        self._is_over = rows < wanted
        if self._is_over and self._node.serves_one_epoch:
            self._note_unread(self.position + rows)
        self._node.note_reach(self.context, self.position + rows + self._is_over)
        return rows

    def _note_unread(self, end: int) -> None:
        node, counts = self._node, self._node.order.counts(end)
        for number, (name, source) in enumerate(zip(node.names, self.inputs, strict=True)):
            # An input that repeats always has more, though all its rows may have come.
            may_lose = name in node.left_over and not node.sources[number].facts.endless
            if may_lose and (source.position > counts[number] or source.skip(1)):
                node.kept(_Unread).found = _epoch(self.context), name
                return

    def _skip(self, rows: int) -> int:
        if self._is_over:
            return 0
        # In steps, since a long input must not run far past the end of a short one.
        rows = min(rows, max(self.context.block_rows, self.position))
        counts = self._node.order.counts(self.position + rows).tolist()
        for source, count in zip(self.inputs, counts, strict=True):
            source.skip(count - source.position)
        found = [source.position for source in self.inputs]
        for number, count in enumerate(counts):
            if count and self._is_barren(number):
                raise self._barren(number)
        end = self.position + rows if found == counts else self._node.order.length(found)
        assert end is not None
        return self._advanced(end - self.position, rows)

    def _bookmark(self) -> Any:
        if self._is_over:
            return None
        inputs = zip(self._node.names, self.inputs, strict=True)
        return tuple((name, source.snapshot()) for name, source in inputs if source.position)

    def _resume(self, bookmark: Any) -> None:
        inputs = dict(zip(self._node.names, self.inputs, strict=True))
        for name, snapshot in bookmark:
            inputs[name].restore(snapshot)
