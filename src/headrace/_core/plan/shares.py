"""How work is divided, among shards, ranks, DataLoader workers and Ray's consumers alike."""

from typing import Any, NamedTuple


class Turns(NamedTuple):
    """The share of one of several workers, who take `run` consecutive elements each in turn."""

    workers: int
    worker: int
    run: int = 1

    def locate(self, own: Any) -> Any:
        """From positions in the share to positions in the whole."""
        return (own // self.run * self.workers + self.worker) * self.run + own % self.run

    def size(self, length: int) -> int:
        """How many of `length` elements are in the share."""
        rounds, rest = divmod(length, self.run * self.workers)
        return rounds * self.run + min(max(rest - self.worker * self.run, 0), self.run)
