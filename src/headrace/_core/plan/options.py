"""Settings for a whole pipeline."""

import numbers
from typing import Any

from headrace._core.data import checks

_UNSET: Any = object()


def _seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, got {checks.brief(value)}")
    if not 0 < value <= 10**6:  # type: ignore[operator]
        raise ValueError(f"{name} must be above 0 and at most 1,000,000, got {checks.brief(value)}")
    return float(value)


class Options:
    """Settings for `Dataset.with_options`. None of them changes the elements or their order.

    Args:
        optimize: Compute positions instead of moving rows, where the source allows. True if not
            given; turn it off to check the optimiser.
        max_threads: The most worker threads that any one operator may start.
        memory_budget: The bytes that an iterator's buffers may hold together. By default, half
            of the memory that the process may use, divided among the ranks on its machine.
        retries: How often in a row a failed request for a remote file is tried again, after
            growing pauses. By default 13, which outlasts an outage of a minute.
        timeout: The seconds of silence after which such a request has failed. By default 30.
    """

    __module__ = "headrace"
    __slots__ = ("_given",)

    def __init__(
        self,
        optimize: bool = _UNSET,
        max_threads: int | None = None,
        memory_budget: int | None = None,
        *,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self._given: dict[str, Any] = {}
        if optimize is not _UNSET:
            self._given["optimize"] = checks.flag("optimize", optimize)
        if max_threads is not None:
            self._given["max_threads"] = checks.size("max_threads", max_threads)
        if memory_budget is not None:
            self._given["memory_budget"] = checks.size("memory_budget", memory_budget)
        if retries is not None:
            self._given["retries"] = checks.integer("retries", retries, 0, checks.INT64_MAX)
        if timeout is not None:
            self._given["timeout"] = _seconds("timeout", timeout)

    @property
    def optimize(self) -> bool:
        return bool(self._given.get("optimize", True))

    @property
    def max_threads(self) -> int | None:
        return self._given.get("max_threads")

    @property
    def memory_budget(self) -> int | None:
        return self._given.get("memory_budget")

    @property
    def retries(self) -> int:
        return int(self._given.get("retries", 13))

    @property
    def timeout(self) -> float:
        return float(self._given.get("timeout", 30))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_given":
            raise AttributeError(
                f"Options cannot be changed, so {name} cannot be set; give optimize, max_threads, "
                "memory_budget, retries or timeout to hr.Options(...). The order is always "
                "deterministic"
            )
        super().__setattr__(name, value)

    def _updated(self, later: "Options") -> "Options":
        return Options(**self._given | later._given) if later._given else self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        later = [f", {n}={self._given[n]}" for n in ("retries", "timeout") if n in self._given]
        return (
            f"Options(optimize={self.optimize}, max_threads={self.max_threads}, "
            f"memory_budget={self.memory_budget}{''.join(later)})"
        )
