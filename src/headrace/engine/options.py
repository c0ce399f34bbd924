"""Settings for a whole pipeline."""

from typing import Any

from headrace.data import checks

_UNSET: Any = object()


class Options:
    """Settings for `Dataset.with_options`. None of them changes the elements or their order.

    Args:
        optimize: Compute positions instead of moving rows, where the source allows. True if not
            given; turn it off to check the optimiser.
        max_threads: The most worker threads that any one operator may start.
        memory_budget: The bytes that an iterator's buffers may hold together. By default, half
            of the memory that the process may use.
    """

    __module__ = "headrace"
    __slots__ = ("_given",)

    def __init__(
        self,
        optimize: bool = _UNSET,
        max_threads: int | None = None,
        memory_budget: int | None = None,
    ) -> None:
        self._given: dict[str, Any] = {}
        if optimize is not _UNSET:
            self._given["optimize"] = checks.flag("optimize", optimize)
        if max_threads is not None:
            self._given["max_threads"] = checks.size("max_threads", max_threads)
        if memory_budget is not None:
            self._given["memory_budget"] = checks.size("memory_budget", memory_budget)

    @property
    def optimize(self) -> bool:
        return bool(self._given.get("optimize", True))

    @property
    def max_threads(self) -> int | None:
        return self._given.get("max_threads")

    @property
    def memory_budget(self) -> int | None:
        return self._given.get("memory_budget")

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_given":
            raise AttributeError(
                f"Options cannot be changed, so {name} cannot be set; give optimize, max_threads "
                "or memory_budget to hr.Options(...). The order is always deterministic"
            )
        super().__setattr__(name, value)

    def _updated(self, later: "Options") -> "Options":
        return Options(**self._given | later._given) if later._given else self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return (
            f"Options(optimize={self.optimize}, max_threads={self.max_threads}, "
            f"memory_budget={self.memory_budget})"
        )
