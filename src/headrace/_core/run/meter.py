"""Measuring the stages of a run."""

from headrace._core.data._native import Tally
from headrace._core.plan.kept import Identity


class Meter:
    """What one operator did. Its time leaves out that of its inputs."""

    def __init__(self, operator: Identity) -> None:
        self.operator, self.tally = operator, Tally()
        self.buffered = self.most_buffered = 0
        self.ends = 0  # How often a cursor was read to its end.
        self.tokens = 0  # Of a source: how many of its tokens a later pack has read.

    def hold(self, more_bytes: int) -> None:
        self.buffered += more_bytes
        self.most_buffered = max(self.most_buffered, self.buffered)

    def drained(self) -> tuple[int, ...]:
        """In a worker: what was counted since the last call, for the iterator's meter to `add`."""
        counts = self.tally.nanoseconds, self.tally.rows, self.ends, self.tokens, self.most_buffered
        self.tally.add(-counts[0], -counts[1])
        self.ends, self.tokens = self.ends - counts[2], self.tokens - counts[3]
        return counts

    def add(self, nanoseconds: int, rows: int, ends: int, tokens: int, most_bytes: int) -> None:
        self.tally.add(nanoseconds, rows)
        self.ends, self.tokens = self.ends + ends, self.tokens + tokens
        self.most_buffered = max(self.most_buffered, most_bytes)
