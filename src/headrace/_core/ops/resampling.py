"""rejection_resample: drop rows at random, so that the classes come in chosen proportions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.data import checks, nest
from headrace._core.data.block import Block, side_by_side
from headrace._core.data.spec import TensorSpec
from headrace._core.ops.mapping.seeding import RowKeys
from headrace._core.plan import random
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneInput
from headrace._core.run.opening import open_cursor
from headrace._core.workers.row_function import RowFunction

_PRIOR_COUNT = 10  # Of each class, so that the first rows do not make the estimate swing.


@frozen
class RejectionResample(Operator):
    function: Callable[..., Any]
    target: list[float]
    initial: list[float] | None  # None to estimate it from the rows so far.
    seed: random.Seed

    operator = "rejection_resample"

    def declare(self, facts: Facts) -> Facts:
        facts = facts.calling_user_code(keeps_spec=True).ordered_by(self.seed)
        return facts.sized(UNKNOWN_CARDINALITY)

    def check(self) -> None:
        if self.initial is not None and len(self.initial) != len(self.target):
            raise ValueError(
                f"initial_dist has {len(self.initial)} items, but target_dist has "
                f"{len(self.target)}; give one for each class"
            )

    def arguments(self) -> str:
        return f"{self.target}, {self.initial}, {self.seed}"

    def spec(self) -> Any:
        return TensorSpec((), np.int32), self.source.spec()

    def classify(self, *row: Any) -> np.int32:
        found = self.function(*row)
        number = int(found) if isinstance(found, bool | np.bool_) else found
        name = "the result of class_func, a place in target_dist,"
        return np.int32(checks.integer(name, number, 0, len(self.target) - 1))

    def stream(self, context: Context) -> Cursor:
        return _ResampleCursor(context, self)


class _ResampleCursor(OneInput):
    """The bookmark is the input's snapshot, and how many rows of each class came before it."""

    bookmark_tag = "class counts"

    def __init__(self, context: Context, node: RejectionResample) -> None:
        super().__init__(context, open_cursor(node.source, context))
        self._classify = RowKeys.of(node, context).given_to(RowFunction(node.classify, node.title))
        self._sizer = context.input_sizer()
        self._key = random.derive(context.key(node.seed), *b"resample")
        self._target, self._estimates = np.array(node.target), node.initial is None
        self._counts = np.array(node.initial or [_PRIOR_COUNT] * len(node.target), float)

    def _produce(self, wanted: int) -> Block | None:
        start = self.source.position
        block = self.source.next_sized(wanted, self._sizer)
        if block is None:
            return None
        results = self._classify.beside(block, start, self.context.stop)
        classes = [0 if found is None else found for found in results.elements()]
        draws = random.uniform(self._key, start, block.rows).tolist()
        kept = [
            row
            for row, (number, draw) in enumerate(zip(classes, draws, strict=True))
            if row in results.errors or draw < self._chance(number)
        ]
        block.errors = results.errors
        labels = Block.of_column(np.array(classes, np.int32))
        return side_by_side(nest.flatten((0, 0))[1], [labels, block]).move(np.array(kept, np.int64))

    def _chance(self, number: int) -> float:
        """Count a row, and say how likely it is to stay: 1 for the class that is scarcest."""
        self._counts[number] += self._estimates
        ratios = self._target / np.where(self._counts > 0, self._counts, np.inf)
        return (
            float(ratios[number] / ratios.max()) if self._counts[number] and ratios.any() else 1.0
        )

    def _bookmark(self) -> Any:
        return self.source.snapshot(), tuple(map(int, self._counts)) * self._estimates

    def _resume(self, bookmark: Any) -> None:
        place, counts = bookmark
        self._counts = np.array(counts, float) if counts else self._counts
        self.source.restore(place)
