"""range and counter."""

from typing import Any

import numpy as np

from headrace.data.block import Block
from headrace.data.elements import Indices
from headrace.data.errors import DataError
from headrace.data.spec import TensorSpec, as_dtype, dtype_name
from headrace.engine.context import Context
from headrace.engine.cursor import Computed, Indexed
from headrace.engine.plan import INFINITE_CARDINALITY, Node


def number_dtype(name: str, value: Any) -> np.dtype[Any]:
    dtype = as_dtype(name, value)
    if isinstance(dtype, type) or dtype.kind not in "iuf":
        raise TypeError(f"{name} must be an integer or float dtype, got {dtype_name(dtype)}")
    return dtype


def _count(start: int, stop: int, step: int) -> int:
    return max(0, -((start - stop) // step))


class Range(Node):
    """start, start + step, ...: up to `stop`, or for ever if that is None."""

    operator = "range"

    def __init__(self, start: int, stop: int | None, step: int, dtype: np.dtype[Any]) -> None:
        super().__init__()
        self._start, self._stop, self._step, self._dtype = start, stop, step, dtype
        self._set_cardinality(INFINITE_CARDINALITY if stop is None else _count(start, stop, step))
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        low, high = max(int(limits.min), -(2**63)), min(int(limits.max), 2**63 - 1)
        # How many values fit the dtype.
        self._fitting = _count(start, high + 1 if step > 0 else low - 1, step) if step else 2**63
        if not low <= start <= high:
            self._fitting = 0
        if self._fitting < (1 if stop is None else self.cardinality):
            raise ValueError(self._overflow(self._fitting))

    def _overflow(self, position: int) -> str:
        value = self._start + position * self._step
        argument = "dtype" if self._stop is None else "output_type"
        return f"{self.operator} reaches {value}, which {self._dtype} cannot hold; widen {argument}"

    def arguments(self) -> str:
        stop = "" if self._stop is None else f"{self._stop}, "
        return f"{self._start}, {stop}{self._step}, {self._dtype}"

    def spec(self) -> Any:
        return TensorSpec((), self._dtype)

    def index(self, context: Context) -> Indexed:
        return Computed(self.length, self._gather_values)

    def _gather_values(self, positions: Indices) -> Block:
        values = positions * self._step + self._start
        if self._stop is not None or self._fitting > 2**62:
            return Block.of_column(values.astype(self._dtype, copy=False))
        beyond = np.flatnonzero(positions >= self._fitting)
        values[beyond] = 0
        block = Block.of_column(values.astype(self._dtype))
        block.errors = {int(row): DataError(self._overflow(int(positions[row]))) for row in beyond}
        return block


class Counter(Range):
    operator = "counter"

    def __init__(self, start: int, step: int, dtype: np.dtype[Any]) -> None:
        super().__init__(start, None, step, dtype)
        self.may_fail = self._fitting <= 2**48
