"""Which input of a cycle an element came from; see `run.origins`."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace._core.run.origins import Origin


@dataclass(slots=True)
class Rotation:
    """A cycle as it stood at `start`. The turns are regular until an input ends or is opened."""

    start: int
    turn: int
    used: int  # The rows taken in that turn.
    cycle_length: int
    block_length: int
    origins: Sequence[Origin | None]  # Of each slot.
    taken: Sequence[int]  # The rows that each had given.

    def __call__(self, position: int) -> str | None:
        turns, within = divmod(self.used + position - self.start, self.block_length)
        rounds, ahead = divmod(turns, self.cycle_length)
        slot = (self.turn + ahead) % self.cycle_length
        since = rounds * self.block_length + within - (0 if ahead else self.used)
        origin = self.origins[slot]
        return origin(self.taken[slot] + since) if origin else None
