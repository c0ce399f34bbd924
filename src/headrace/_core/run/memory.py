"""The memory budget that an iterator's buffers share."""

import threading

from headrace._core.data.errors import MemoryBudgetError
from headrace._core.data.machine import default_budget, format_bytes
from headrace._core.run.meter import Meter


class Budget:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit or default_budget()
        self.used = 0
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
