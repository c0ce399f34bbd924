"""range and counter."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.errors import DataError
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.spec import TensorSpec, as_dtype, dtype_name
from headrace._core.plan.facts import INFINITE_CARDINALITY, Cost, Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Computed, Indexed


def number_dtype(name: str, value: Any) -> np.dtype[Any]:
    dtype = as_dtype(name, value)
    if isinstance(dtype, type) or dtype.kind not in "iuf":
        raise TypeError(f"{name} must be an integer or float dtype, got {dtype_name(dtype)}")
    return dtype


@cache
def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return max(int(limits.min), -(2**63)), min(int(limits.max), 2**63 - 1)


def _count(start: int, stop: int, step: int) -> int:
    return max(0, -((start - stop) // step))


@frozen
class Range(Node):
    """start, start + step, ...: up to `stop`, or for ever if that is None."""

    start: int
    stop: int | None
    step: int
    dtype: np.dtype[Any]

    operator = "range"
    position_cost = Cost.FREE

    @property
    def _fitting(self) -> int:
        """How many values fit the dtype."""
        low, high = _limits(self.dtype)
        if not low <= self.start <= high:
            return 0
        edge = high + 1 if self.step > 0 else low - 1
        return _count(self.start, edge, self.step) if self.step else 2**63

    def declare(self, facts: Facts) -> Facts:
        if self.stop is None:
            return Facts(may_fail=self._fitting <= 2**48).sized(INFINITE_CARDINALITY)
        return Facts(_count(self.start, self.stop, self.step))

    def check(self) -> None:
        if self._fitting < (1 if self.stop is None else self.cardinality):
            raise ValueError(self._overflow(self._fitting))

    def _overflow(self, position: int) -> str:
        value = self.start + position * self.step
        return f"{self.operator} reaches {value}, which {self.dtype} cannot hold; {self._remedy}"

    @property
    def _remedy(self) -> str:
        return f"widen {'dtype' if self.stop is None else 'output_type'}"

    @cached_property
    def _narrowing(self) -> Narrowing:
        return Narrowing(self.operator, f"{self._remedy} to float64, or to int64")

    def _typed(self, values: Indices) -> Block:
        if self.dtype.kind == "f":
            return Block.of_column(self._narrowing.cast(values, self.dtype))
        return Block.of_column(values.astype(self.dtype, copy=False))

    def arguments(self) -> str:
        stop = "" if self.stop is None else f"{self.stop}, "
        return f"{self.start}, {stop}{self.step}, {self.dtype}"

    def spec(self) -> Any:
        return TensorSpec((), self.dtype)

    def index(self, context: Context) -> Indexed:
        return Computed(self.length, self._gather_values)

    def _gather_values(self, positions: Indices) -> Block:
        values = positions * self.step + self.start
        if self.stop is not None or self._fitting > 2**62:
            return self._typed(values)
        beyond = np.flatnonzero(positions >= self._fitting)
        values[beyond] = 0
        block = self._typed(values)
        block.errors = {int(row): DataError(self._overflow(int(positions[row]))) for row in beyond}
        return block


class Counter(Range):
    operator = "counter"
