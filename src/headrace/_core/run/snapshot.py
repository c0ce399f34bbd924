"""A place in a pass. States hold snapshots, so their layout must never change."""

from __future__ import annotations

from typing import Any, NamedTuple


class Snapshot(NamedTuple):
    """The position alone says where a cursor stands.

    The bookmark is a short cut that leads straight to `anchor`, at or before the position. Without
    one, a cursor skips from its start, so a state fits every way of running the same plan. It is
    nested tuples of integers, strings and None; a snapshot inside comes back as a plain tuple.
    """

    position: int
    anchor: int = 0
    bookmark: Any = None

    def at(self, position: int) -> Snapshot:
        """The snapshot of another position, not before the anchor, with the same bookmark."""
        if position == self.position:
            return self
        return tuple.__new__(Snapshot, (position, self.anchor, self.bookmark))  # Twice as quick.


class Tagged(NamedTuple):
    """A bookmark that names its layout. A cursor that knows no such tag goes by the position."""

    tag: str
    content: Any


START = Snapshot(0)
PARTITIONS_TAG = "partitions"  # Its content is a tuple of places, each led by its partition.
