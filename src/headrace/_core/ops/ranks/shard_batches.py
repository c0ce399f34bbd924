"""shard_batches: each rank's slice of every global batch."""

from collections.abc import Callable
from typing import Any

from headrace._core.ops.batching.by_tokens import BatchByTokens
from headrace._core.ops.ranks.slices import RankSlices
from headrace._core.ops.ranks.steps import rank_spec
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Operator, frozen
from headrace._core.plan.shares import Turns
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import open_cursor

MOST_PARTITIONS = 1 << 14


@frozen
class ShardBatches(Operator):
    """The node of the written plan. `planner.lowering` makes what runs in its place.

    The ranks are not in its arguments, so a state fits any number of them.
    """

    ranks: Turns
    remainder: str | None
    partitions: int | None
    agree: Callable[[bool], bool] | None
    steps: int = UNKNOWN_CARDINALITY  # Copied from the lowered node.
    same_shapes: bool = False  # The consumer joins the ranks' slices, so all must be padded alike.

    operator = "shard_batches"
    needs_whole_input = True

    @property
    def pad(self) -> bool:
        return self.remainder == "pad"

    def declare(self, facts: Facts) -> Facts:
        own = self._own_partitions() if self.partitions else facts.partitions or ()
        facts = facts.fallible().of_rank(self.ranks)._replace(partitions=own)
        if facts.endless and self.partitions:
            return facts
        return facts._replace(agree=self.agree or facts.agree).sized(self.steps)

    def _own_partitions(self) -> tuple[int, ...]:
        total, (ranks, rank, _) = self.partitions or 1, self.ranks
        if isinstance(self.source, BatchByTokens):
            return tuple(range(rank, total, ranks))
        return tuple(range(total * rank // ranks, -(-total * (rank + 1) // ranks)))

    def arguments(self) -> str:
        partitions = f", partitions={self.partitions}" if self.partitions else ""
        return f"remainder={'pad' if self.pad else 'drop'}{partitions}"

    def settings(self) -> str:
        return f"{self.ranks.own} of {self.ranks.total}"

    def spec(self) -> Any:
        return rank_spec(self.source.spec(), self.ranks, self.pad)

    def stream(self, context: Context) -> Cursor:
        assert context.peeking, "a written plan is only looked at; lower it to run it"
        whole = isinstance(self.source, BatchByTokens)
        slices = RankSlices(self.source, self.ranks, self.remainder, self.steps, "", whole)
        return open_cursor(slices, context)
