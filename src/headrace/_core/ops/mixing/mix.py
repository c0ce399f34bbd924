"""mix: rows from several inputs in exact proportions."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import warn
from headrace._core.data.spec import common_spec
from headrace._core.ops.combining.peekable import Peekable, serve
from headrace._core.ops.mixing.order import Lookahead, MixOrder, Stage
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
from headrace._core.run.cursor import Cursor, Indexed, Piecewise, close_all
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.origins import Origin, among
from headrace._core.run.pieces import pieces_among


@frozen
class Mix(Combiner):
    names: tuple[str, ...]  # Of the sources.
    stages: tuple[Stage, ...]
    chosen_seed: int
    share: Turns = Turns(1, 0)  # A partition's rows count as every so-manieth of the whole.

    operator = "mix"
    position_cost = Cost.FREE

    @cached_property
    def order(self) -> MixOrder:
        stages = [s._replace(first_row=self.share.size(s.first_row)) for s in self.stages]
        return MixOrder(self.names, stages, derive(self.chosen_seed, *b"mix", self.share.worker))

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
        return self.over(inputs, share=Turns(share.total, share.number))

    @property
    def timetable(self) -> Timetable:
        stages = [(s.first_row, f"{s.proportions()}; {self.chosen_seed}") for s in self.stages]
        inputs = [(name, self._first_uses.get(name, MAX_POSITION)) for name in self.names]
        return Timetable(stages, inputs, self.share)

    def input_rows(self, rows: int) -> int | None:
        # A loose bound. But by position a rank reads only its own rows, so it knows no better one.
        return rows if self.facts.indexed else None

    def note_reach(self, context: Context, rows: int) -> None:
        if context.journal and rows:
            context.journal.reach.note(self.identity, self.share.locate(rows - 1) + 1)

    def index(self, context: Context) -> Indexed:
        return _Mixed(context, self)

    def stream(self, context: Context) -> Cursor:
        return _MixCursor(context, self)


class _Mixed(Piecewise):
    def __init__(self, context: Context, node: Mix) -> None:
        shared = context.shared_by(len(node.sources))
        self._parts = [open_indexed(source, shared) for source in node.sources]
        self._order, self.length = Lookahead(node.order), node.length
        self._locate = node.order.locate
        self._note: Callable[[int], None] = partial(node.note_reach, context)
        self._max_bytes = context.block_bytes
        self._least_reach = self.length or 0  # Whoever reads by position may go by the length.

    def in_order(self, context: Context, *, read_ahead: bool) -> Cursor:
        self._least_reach = 0
        return super().in_order(context, read_ahead=read_ahead)

    def pieces(self, positions: Indices) -> Iterator[Block]:
        reached = max(int(positions.max()) + 1, self._least_reach)
        self._note(reached + (reached == self.length))  # That it ends there counts as a row.
        owners, within = self._order.locate(positions)
        return pieces_among(owners, within, self._parts.__getitem__, self._max_bytes)

    def trace(self) -> Origin | None:
        return among([part.trace() for part in self._parts], self._locate)

    def close(self) -> None:
        close_all(self._parts)


class _MixCursor(Cursor):
    """The bookmark has the inputs that were begun, by name, since later runs may have more."""

    bookmark_tag = "mix"

    def __init__(self, context: Context, node: Mix) -> None:
        shared = context.shared_by(len(node.sources))
        super().__init__(context, *(open_cursor(source, shared) for source in node.sources))
        self._node, self._order = node, Lookahead(node.order)
        self._sources = list(map(Peekable, self.inputs))
        self._sizer = context.input_sizer()
        self._is_over = False

    def trace(self) -> Origin | None:
        return among([source.trace() for source in self.inputs], self._node.order.locate)

    def _produce(self, wanted: int) -> Block | None:
        if self._is_over:
            return None
        rows = np.arange(self.position, self.position + min(wanted, self._sizer.rows))
        owners = self._order.locate(rows)[0]
        block = serve(self._sources, owners)
        if block.rows < len(rows):
            self._check_end(int(owners[block.rows]))
        if block.rows:
            self._sizer.observe(block)
        return block if self._advanced(block.rows, len(rows)) else None

    def _check_end(self, number: int) -> None:
        node = self._node
        if node.sources[number].facts.endless and not self.context.peeking:
            warn(
                f"{node.title} ends here, because {node.names[number]!r} has no rows, though it "
                "repeats; check its files and filters, or give it the weight 0"
            )

    def _advanced(self, rows: int, wanted: int) -> int:
        self._is_over = rows < wanted
        self._node.note_reach(self.context, self.position + rows + self._is_over)
        return rows

    def _skip(self, rows: int) -> int:
        if self._is_over:
            return 0
        # In steps, since a long input must not run far past the end of a short one.
        rows = min(rows, max(self.context.block_rows, self.position))
        counts = self._node.order.counts(self.position + rows).tolist()
        for source, count in zip(self.inputs, counts, strict=True):
            source.skip(count - source.position)
        found = [source.position for source in self.inputs]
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
