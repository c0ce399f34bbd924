"""Measuring the stages of a run. Nothing here is called unless a profile is being taken."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from headrace._core.data.block import Block
from headrace._core.plan.kept import Identity


class _Callees(threading.local):
    seconds = 0.0  # Spent, on this thread, in the stages that the current one has called.


class Meter:
    """What one node did. Its time leaves out that of its inputs."""

    def __init__(self, others: dict[Identity, "Meter"], callees: _Callees) -> None:
        self._others, self._callees = others, callees
        self.seconds = 0.0
        self.rows = self.buffered = self.most_buffered = 0

    @staticmethod
    def for_operators(operators: Iterable[Identity]) -> "Meter":
        """A meter that counts nothing itself, and knows one for each of `operators`."""
        meters: dict[Identity, Meter] = {}
        callees = _Callees()
        meters.update((operator, Meter(meters, callees)) for operator in operators)
        return Meter(meters, callees)

    def of(self, operator: Identity) -> "Meter | None":
        """None for one that a user function returned, which counts towards its caller."""
        return self._others.get(operator)

    def hold(self, more_bytes: int) -> None:
        self.buffered += more_bytes
        self.most_buffered = max(self.most_buffered, self.buffered)

    def watch(self, owner: object, method: str) -> None:
        """Time the calls of one object's method, and count the rows that it returns."""
        call: Callable[[Any], Any] = getattr(owner, method)
        callees = self._callees

        def timed(argument: Any) -> Any:
            outer, callees.seconds = callees.seconds, 0.0
            start = time.perf_counter()
            try:
                result = call(argument)
            finally:
                elapsed = time.perf_counter() - start
                self.seconds += elapsed - callees.seconds
                callees.seconds = outer + elapsed
            self.rows += result.rows if isinstance(result, Block) else 0
            return result

        setattr(owner, method, timed)
