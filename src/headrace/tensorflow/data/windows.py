"""`window(...).flat_map(lambda window: window.batch(size))`, which is how programs cut a series.

Opening a dataset for each window takes far longer than copying its rows. So the function is called
on a window that cannot be read. If it only batches that, many windows are cut at once. It is called
again for each such block, since a value that it reads, such as a `Variable`, may have changed.
"""

from typing import Any

from headrace._core.data import nest
from headrace._core.data.block import Block, concat
from headrace._core.data.errors import DataError
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.combining.cycle import CycleCursor
from headrace._core.ops.combining.nested import FlatMap, Schedule
from headrace._core.ops.combining.zip import Zip
from headrace._core.ops.windowing.window import Window, WindowCursor
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Node, frozen
from headrace.tensorflow.draws import Rehearsal, row

_MOST_JOINED_ROWS = 64


@frozen
class _Unread(Node):
    """One component of any whole window. Asking for its rows or its spec raises."""

    leaf: int
    rows: int

    operator = "window_rows"

    def declare(self, facts: Facts) -> Facts:
        return Facts(self.rows, spec_is_known=False)


def _batched_leaves(plan: Any, rows: int, is_batched: bool = False) -> Any:
    """The nest of components that `plan` gives as its only element; None stands for all else."""
    if type(plan) is Zip:
        parts = (_batched_leaves(source, rows, is_batched) for source in plan.sources)
        return plan.structure.unflatten(parts)
    if type(plan) is Batch and not is_batched and len(plan.sizes) == 1:
        is_whole = plan.size == rows or (plan.size > rows and not plan.drop_remainder)
        return _batched_leaves(plan.source, rows, True) if is_whole else None
    return plan.leaf if type(plan) is _Unread and is_batched else None


class WindowsCursor(CycleCursor):
    """A window mostly gives one row, and the next operators pay for each block."""

    def serve(self, node: FlatMap) -> None:
        assert isinstance(node.source, Window)
        self._node, self._window = node, node.source
        skips_rows = self._window.shift > self._window.span
        is_in_turn = node.schedule == Schedule()
        self._may_stack = self.context.options.optimize and is_in_turn and not skips_rows

    def _produce(self, wanted: int) -> Block | None:
        if block := self._stacked(wanted):
            return block
        # Rows must not wait for an input that is slow to come, such as a generator's.
        if self._may_stack or self._window.facts.runs_user_code:
            return super()._produce(wanted)
        parts, left, room = [], min(wanted, _MOST_JOINED_ROWS), self.context.block_bytes
        while left > 0 and room > 0 and (block := super()._produce(left)) is not None:
            if block.rows:
                parts.append(block)
                left, room = left - block.rows, room - block.nbytes
            self.context.stop.check()
        return concat(parts) if parts else None

    def _stacked(self, wanted: int) -> Block | None:
        source = self._source
        if not self._may_stack or type(source) is not WindowCursor or any(self._slots):
            return None
        if (rows := source.whole_rows(wanted)) is None:
            return None
        try:
            rows = rows.by_leaf()
        except DataError:  # The windows that hold the odd row will say so.
            self._may_stack = False
            return None
        if not (rows.is_dense and (traced := self._trace(rows.structure))):
            self._may_stack = False
            return None
        structure, leaves = traced
        columns = [rows.columns[leaf] for leaf in leaves]
        return source.stacked(Block(structure, columns, rows.rows, origins=rows.origins), wanted)

    def _trace(self, given: nest.Structure) -> tuple[nest.Structure, list[int]] | None:
        """The structure of the function's one batch, and the components of the rows in it."""
        window = self._window
        parts = (window.publish(_Unread(leaf, window.size)) for leaf in range(given.num_leaves))
        outer, row.draws = row.draws, Rehearsal("flat_map")
        try:
            plan = self._node.expand(Block.of([given.unflatten(parts)]), 0)
        finally:
            row.draws = outer
        leaves, structure = nest.flatten(_batched_leaves(plan, window.size))
        return None if None in leaves else (structure, leaves)
