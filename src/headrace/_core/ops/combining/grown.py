"""A source that has got more files since a state was saved; see `run.take_overs`."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from headrace._core.data.block import Block
from headrace._core.plan.facts import UNKNOWN_CARDINALITY, Facts
from headrace._core.plan.node import Node, Operator, Splitter, frozen
from headrace._core.plan.shares import Partition, Share
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import open_cursor
from headrace._core.run.snapshot import Snapshot, Tagged
from headrace._core.run.survey import surveyed

_TAG = "added files"


@frozen
class Grown(Operator):
    """Its input is the files with the operators whose order depends on their number, such as a
    shuffle. A pass that has begun ends over the files that it had, and goes on over the new ones.
    """

    files: Node
    counts: tuple[int, ...]  # Of the files, at each take-over and now.
    over_files: Mapping[tuple[int, int], Node]  # The input over each span of files.
    # Partitions begin a pass at different times. Dealing all files anew would lose or repeat rows.
    keeps_apart: bool = False

    operator = "added_files"

    def declare(self, facts: Facts) -> Facts:
        return facts.fallible().sized(UNKNOWN_CARDINALITY)

    def split(self, share: Share, of: Splitter) -> Node | None:
        if not isinstance(share, Partition):
            return None
        shares = {span: of(self.over_files[span], share) for span in pairwise((0, *self.counts))}
        return self.over([shares[0, self.counts[0]]], over_files=shares, keeps_apart=True)

    def spans(self, context: Context) -> list[tuple[int, int]]:
        """The start and stop of the files that a pass reads in turn."""
        first, last, passes = 0, 0, context.passes
        for number, place in enumerate(context.take_overs.places(self.files.identity), 1):
            if place is None or passes < place[0]:
                break
            last = number
            if not self.keeps_apart and (passes, 0) >= place:
                first = number
        return list(pairwise((0, *self.counts[first : last + 1])))

    def stream(self, context: Context) -> Cursor:
        return surveyed(_GrownCursor(context, self), self.files)


class _GrownCursor(Cursor):
    """Its snapshots are those of the first span of files, until that has ended."""

    def __init__(self, context: Context, node: Grown) -> None:
        super().__init__(context)
        self._node, self._spans = node, node.spans(context)
        self._open(0)

    def _open(self, number: int) -> None:
        self.close()
        context = self.context.in_pass(number) if number else self.context
        self._number = number
        self.inputs = (open_cursor(self._node.over_files[self._spans[number]], context),)

    def _advance(self) -> bool:
        if has_more := self._number + 1 < len(self._spans):
            self._open(self._number + 1)
        return has_more

    def _produce(self, wanted: int) -> Block | None:
        return self.inputs[0].next(wanted) or (Block.of([]) if self._advance() else None)

    def _skip(self, rows: int) -> int:
        while not (skipped := self.inputs[0].skip(rows)) and self._advance():
            pass
        return skipped

    def _remember(self) -> None:
        self._mark = self.inputs[0].snapshot()
        if self._number:
            bookmark = Tagged(_TAG, (self._number, self._mark))
            self._mark = Snapshot(self.position, self.position, bookmark)

    def _restore(self, snapshot: Snapshot) -> None:
        bookmark: Any = snapshot.bookmark
        if not snapshot.position:  # The pass had not begun, so it may have other files now.
            return
        if isinstance(bookmark, Tagged) and bookmark.tag == _TAG:
            self._open(bookmark.content[0])
            self.inputs[0].restore(bookmark.content[1])
        elif bookmark is not None and snapshot.anchor:
            self.inputs[0].restore(snapshot.at(snapshot.anchor))
        self.position = snapshot.anchor if bookmark is not None else 0
        self._remember()
        self.skip_to(snapshot.position)
