"""Operators that put inputs side by side: zip and enumerate."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from headrace._core.data import nest
from headrace._core.data.block import Block, side_by_side
from headrace._core.data.elements import Indices
from headrace._core.data.errors import ends_input
from headrace._core.data.spec import TensorSpec, describe
from headrace._core.ops.combining.peekable import Peekable
from headrace._core.plan.facts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Cost, Facts
from headrace._core.plan.node import Combiner, Node, frozen
from headrace._core.plan.random import derive
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, Indexed, Piecewise, close_all, report_dropped
from headrace._core.run.opening import open_cursor, open_indexed
from headrace._core.run.pieces import aligned_pieces


def paired_with_itself() -> ValueError:
    return ValueError(
        "zip has the same random dataset twice, so each element would be paired with itself; for "
        "independent orders or draws, as in MixUp, call shuffle or random_map once for each side, "
        "with different seeds. For equal sides, use map(lambda x: (x, x))"
    )


def _refuse_random(caller: Node, inner: Node) -> None:
    if any(not seed.implicit for seed in inner.seeds):
        raise paired_with_itself()


def _in_branch(context: Context, number: int) -> Context:
    return context._replace(branch=derive(context.branch, number))


@frozen
class Zip(Combiner):
    structure: nest.Structure

    operator = "zip"
    needs_whole_input = True
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        facts = facts._replace(endless=all(source.facts.endless for source in self.sources))
        finite = [s.cardinality for s in self.sources if s.cardinality != INFINITE_CARDINALITY]
        if UNKNOWN_CARDINALITY in finite:
            return facts.sized(UNKNOWN_CARDINALITY)
        return facts.sized(min(finite, default=INFINITE_CARDINALITY))

    def arguments(self) -> str:
        blank = TensorSpec((), bool)
        nesting = describe(self.structure.unflatten([blank] * len(self.inputs)))
        return nesting.replace(describe(blank), "*")

    def spec(self) -> Any:
        return self.structure.unflatten([source.spec() for source in self.inputs])

    def input_rows(self, rows: int) -> int:
        return rows

    def index(self, context: Context) -> Indexed:
        divided = context.one_of(len(self.inputs))
        parts = [open_indexed(s, _in_branch(divided, n)) for n, s in enumerate(self.inputs)]
        return _Zipped(self.structure, parts, self.length)

    def stream(self, context: Context) -> Cursor:
        divided = context.one_of(len(self.inputs))
        # Only a run shows whether the datasets that functions return are random.
        uses = Counter(source.identity for source in self.inputs)
        watched = divided.watched_by(_refuse_random) if len(uses) < len(self.inputs) else divided
        inputs = [
            open_cursor(s, _in_branch(watched if uses[s.identity] > 1 else divided, n))
            for n, s in enumerate(self.inputs)
        ]
        return _ZipCursor(context, self.structure, inputs)


class Enumerate(Zip):
    operator = "enumerate"

    def arguments(self) -> str:
        return ""


class _Zipped(Piecewise):
    def __init__(self, structure: nest.Structure, parts: list[Indexed], length: int | None) -> None:
        self._structure, self._parts, self.length = structure, parts, length

    def pieces(self, positions: Indices) -> Iterator[Block]:
        return map(partial(side_by_side, self._structure), aligned_pieces(self._parts, positions))

    def close(self) -> None:
        close_all(self._parts)


class _ZipCursor(Cursor):
    def __init__(self, context: Context, structure: nest.Structure, inputs: list[Cursor]) -> None:
        super().__init__(context, *inputs)
        self._structure, self._sources = structure, list(map(Peekable, inputs))
        self._max_bytes = context.one_of(len(inputs)).block_bytes

    def _produce(self, wanted: int) -> Block | None:
        max_bytes = 1  # The first input sets the pace, with one block.
        for source in self._sources:
            if not (wanted := source.fetch(wanted, max_bytes)):
                return None
            max_bytes = self._max_bytes
        cut = [source.take(wanted) for source in self._sources]
        joined = side_by_side(self._structure, cut)
        if joined.errors:  # A row shows only the first of its errors.
            hidden = (
                error
                for block in cut
                for row, error in block.errors.items()
                if not ends_input(joined.errors[row])
            )
            report_dropped(hidden, self.context._replace(drops_rows=True))
        return joined

    def _skip(self, rows: int) -> int:
        if any(source.waiting for source in self._sources):
            return 0
        # In steps, since a long input must not run far past the end of a short one.
        rows = min(rows, max(self.context.block_rows, self.position))
        for source in self.inputs:
            rows = source.skip(rows)
        return rows

    def _bookmark(self) -> Any:
        return tuple(map(Peekable.snapshot, self._sources))

    def _resume(self, bookmark: Any) -> None:
        for source, snapshot in zip(self.inputs, bookmark, strict=True):
            source.restore(snapshot)
