"""The base of `RankBatches` and `RankSlices`, and the check that keeps ranks in step."""

from typing import Any

from headrace._core.data import nest
from headrace._core.data.block import Block
from headrace._core.data.errors import DataError, warn
from headrace._core.data.spec import TensorSpec
from headrace._core.ops.ranks.portions import is_in_step
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.plan.shares import Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneToOne
from headrace._core.run.opening import open_cursor

_ROWS_BEFORE_WARNING = 2000  # Repeating fewer rows on every rank costs little.


@frozen
class RankSteps(Operator):
    """What runs in place of `ShardBatches` without partitions."""

    ranks: Turns
    remainder: str | None
    steps: int
    repeated_work: str  # Names the map that each rank runs for the rows of all ranks, if any.

    operator = "shard_batches"

    @property
    def pad(self) -> bool:
        return self.remainder == "pad"

    def declare(self, facts: Facts) -> Facts:
        facts = facts.of_rank(self.ranks)._replace(partitions=facts.partitions or ())
        return facts.fallible().sized(self.steps)

    def arguments(self) -> str:
        return f"remainder={self.remainder}" if self.remainder else ""

    def settings(self) -> str:
        return f"{self.ranks.own} of {self.ranks.total}"

    def spec(self) -> Any:
        return rank_spec(self.source.spec(), self.ranks, self.pad)

    def warn_of_cost(self, rows: int, context: Context) -> None:
        if rows < _ROWS_BEFORE_WARNING or not self.repeated_work or self.ranks.total == 1:
            return
        if not context.peeking and not (warned := self.kept(set[str])):
            warned.add("cost")
            warn(
                f"each of the {self.ranks.total} ranks runs {self.repeated_work} for the rows of "
                "all ranks; pass partitions= to shard_batches, or move costly functions to just "
                "before the batching or after shard_batches"
            )


class InStep(Operator):
    """Goes before an ignore_errors that follows the ranks, to refuse what it must not drop."""

    operator = "keep_ranks_in_step"
    is_row_wise = True

    def stream(self, context: Context) -> Cursor:
        return _InStepCursor(context, open_cursor(self.source, context))


class _InStepCursor(OneToOne):
    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(1)  # So that the steps before a refusal are delivered.
        if block and block.errors and not is_in_step(block.errors[0]):
            raise DataError(
                "ignore_errors cannot drop a step that failed on this rank alone, because the "
                "other ranks would wait for it; put what failed and ignore_errors before batch"
            ) from block.errors[0]
        return block


def rank_spec(batches: Any, ranks: Turns, pad: bool) -> Any:
    def sliced(leaf: TensorSpec) -> TensorSpec:
        size = leaf.shape[0] if leaf.shape else None
        return leaf._unbatched()._batched(size and -(-size // ranks.total))

    element = nest.map_leaves(sliced, batches)
    first = nest.flatten(element)[0][0]
    return (element, TensorSpec((first.shape or [None])[:1], bool)) if pad else element
