"""The memory budget that an iterator's buffers share."""

import threading

from headrace._core.data.errors import MemoryBudgetError
from headrace._core.data.host import host
from headrace._core.data.machine import format_bytes
from headrace._core.run.meter import Meter
from headrace._core.run.spill import SpillFile


class Budget:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit or host().budget
        self.used = 0  # By reservations.
        self.ahead = 0  # By allowances.
        self.spill = SpillFile()
        self.lock = threading.RLock()


class Reservation:
    """The part of a budget that one operator holds."""

    def __init__(self, budget: Budget, operator: str, remedy: str, meter: Meter | None) -> None:
        self._budget, self._operator, self._remedy, self._meter = budget, operator, remedy, meter
        self.bytes = 0

    @property
    def spare(self) -> int:
        """How many more bytes the budget allows."""
        return self._budget.limit - self._budget.used

    def check(self, needed: int) -> None:
        """Raise unless this operator could hold `needed` bytes."""
        others = self._budget.used - self.bytes
        if needed + others > self._budget.limit:
            shared = f", of which other operators hold {format_bytes(others)}" if others else ""
            raise MemoryBudgetError(
                f"{self._operator} needs {format_bytes(needed)} or more, but the memory budget is "
                f"{format_bytes(self._budget.limit)}{shared}; {self._remedy}, or raise the budget "
                "with with_options(hr.Options(memory_budget=...))"
            )

    def resize(self, needed: int) -> None:
        with self._budget.lock:
            if needed > self.bytes:
                self.check(needed)
            self._budget.used += needed - self.bytes
            if self._meter:
                self._meter.hold(needed - self.bytes)
            self.bytes = needed

    def grow(self, more: int) -> None:
        self.resize(self.bytes + more)


class Allowance:
    """The part of a budget that holds what was read ahead.

    How much that is depends on timing, so it never makes a reservation fail. It gives way instead:
    its holder reads no further ahead than it has `room` for.
    """

    def __init__(self, budget: Budget, most: int, meter: Meter | None) -> None:
        self._budget, self._most, self._meter = budget, most, meter
        self.bytes = 0

    @property
    def room(self) -> int:
        """How many bytes it may hold now, counting those that it does."""
        budget = self._budget
        return max(0, min(self._most, self.bytes + budget.limit - budget.used - budget.ahead))

    def grow(self, more: int) -> None:
        with self._budget.lock:
            self._budget.ahead += more
            self.bytes += more
            if self._meter:
                self._meter.hold(more)

    def resize(self, held: int) -> None:
        if held != self.bytes:
            self.grow(held - self.bytes)
