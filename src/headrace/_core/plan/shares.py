"""The two kinds of share that `Node.split` is asked for."""

from typing import Any, NamedTuple, TypeAlias


class Turns(NamedTuple):
    """An exact share: that of one of several workers, who take `run` elements each in turn."""

    workers: int
    worker: int
    run: int = 1

    def locate(self, own: Any) -> Any:
        """From positions in the share to positions in the whole."""
        rounds = own // self.run
        return (rounds * self.workers + self.seat(rounds)) * self.run + own % self.run

    def size(self, length: int) -> int:
        """How many of `length` elements are in the share."""
        rounds, rest = divmod(length, self.run * self.workers)
        return rounds * self.run + min(max(rest - int(self.seat(rounds)) * self.run, 0), self.run)

    def seat(self, rounds: Any) -> Any:
        """How many workers come before this one in each of these rounds."""
        return self.worker


class Partition(NamedTuple):
    """Any fair share: one of `total` that together hold each row once."""

    total: int
    number: int
    # Under an endless repeat a share is a sample from all over its source, so that a run of any
    # length is even. A pass that ends reads every row anyway, in the fewest and longest stretches.
    is_scattered: bool = False


Share: TypeAlias = Turns | Partition
