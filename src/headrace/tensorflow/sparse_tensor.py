"""`tf.SparseTensor`."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._core.data.sparse import Sparse
from headrace.tensorflow.conversion import array
from headrace.tensorflow.tensor import Tensor, Value
from headrace.tensorflow.wrapping import WRAPPERS, wrap


class SparseTensor(Value):
    """Holds an `hr.Sparse`."""

    __slots__ = ()
    _value: Sparse

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        cells, shape = array(indices, np.int64), array(dense_shape, np.int64)
        self._value = Sparse(cells, array(values), shape).copy()

    @classmethod
    def _of(cls, value: Sparse) -> SparseTensor:
        sparse = cls.__new__(cls)
        sparse._value = Sparse._of(value.indices, wrap(value.values)._value, value.dense_shape)
        return sparse

    @property
    def indices(self) -> Tensor:
        return Tensor(self._value.indices)

    @property
    def values(self) -> Tensor:
        return Tensor(self._value.values)

    @property
    def dense_shape(self) -> Tensor:
        return Tensor(self._value.dense_shape)

    def with_values(self, new_values: Any) -> SparseTensor:
        return self._of(Sparse(self._value.indices, array(new_values), self._value.dense_shape))

    def _at_cells(self, dense: Any) -> Tensor:
        spread = np.broadcast_to(array(dense, self.dtype), self._value.shape)
        return Tensor(spread[tuple(self._value.indices.T)])

    def __mul__(self, dense: Any) -> SparseTensor:
        return self.with_values(self.values * self._at_cells(dense))  # type: ignore[operator]

    def __truediv__(self, dense: Any) -> SparseTensor:
        return self.with_values(self.values / self._at_cells(dense))  # type: ignore[operator]

    def __repr__(self) -> str:
        return (
            f"SparseTensor(indices={self.indices!s}, values={self.values!s}, "
            f"dense_shape={self.dense_shape!s})"
        )


WRAPPERS[Sparse] = SparseTensor._of
