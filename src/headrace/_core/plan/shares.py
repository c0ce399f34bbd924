"""The two kinds of share that `Node.split` is asked for."""

from typing import Any, NamedTuple, TypeAlias


class Turns(NamedTuple):
    """An exact share: that of one of the ranks or workers that each take `run` elements in turn."""

    total: int  # How many take turns.
    own: int  # Which of them this is, from 0.
    run: int = 1

    def locate(self, positions: Any) -> Any:
        """From positions in the share to positions in the whole."""
        rounds = positions // self.run
        return (rounds * self.total + self.seat(rounds)) * self.run + positions % self.run

    def size(self, length: int) -> int:
        """How many of `length` elements are in the share."""
        rounds, rest = divmod(length, self.run * self.total)
        return rounds * self.run + min(max(rest - int(self.seat(rounds)) * self.run, 0), self.run)

    def seat(self, rounds: Any) -> Any:
        """How many others take their turn before this one, in each of these rounds."""
        return self.own


class Partition(NamedTuple):
    """Any fair share: one of `total` that together hold each row once."""

    total: int
    number: int
    # Under an endless repeat a share is a sample from all over its source, so that a run of any
    # length is even. A pass that ends reads every row anyway, in the fewest and longest stretches.
    is_scattered: bool = False


Share: TypeAlias = Turns | Partition
