"""Arrays that are mostly empty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from headrace._core.data import checks, serialize
from headrace._core.data.columns import Objects, RowTable
from headrace._core.data.elements import Array, Composite, borrow, duplicate
from headrace._core.data.errors import DataError
from headrace._core.data.machine import check_fits
from headrace._core.data.spans import filled
from headrace._core.data.spec import TensorSpec, dtype_name, spec_of_leaf


class SparseSpec(TensorSpec):
    """The spec of a `Sparse`."""

    __module__ = "headrace"


def _integers(name: str, value: Any) -> Array:
    array = borrow(value, name)
    if not isinstance(array, np.ndarray) or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{name} must hold integers, got {checks.brief(value)}")
    return array.astype(np.int64, copy=False)


class Sparse(Composite):
    """An array given by its filled cells: `values[i]` stands at `indices[i]`.

    Args:
        indices: Integers of shape (cells, rank).
        values: A vector with one value for each cell. It is borrowed, not copied.
        dense_shape: The shape of the whole array.
    """

    __module__ = "headrace"
    indices: Array
    values: Array
    dense_shape: Array

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self.dense_shape = shape = _integers("dense_shape", dense_shape)
        if shape.ndim != 1 or not 0 < len(shape) <= 32 or (shape < 0).any():
            raise ValueError(
                f"dense_shape must be a list of sizes, got {checks.brief(dense_shape)}"
            )
        self.values = borrow(values, "values")
        if getattr(self.values, "ndim", None) != 1:
            raise ValueError(f"values must be a vector, got {checks.brief(values)}")
        cells = _integers("indices", indices)
        self.indices = cells.reshape(0, len(shape)) if cells.shape == (0,) else cells
        if self.indices.shape != (len(self.values), len(shape)):
            raise ValueError(
                f"indices must have the shape {(len(self.values), len(shape))}, a row for each "
                f"of the values and a column for each axis of dense_shape; got {cells.shape}"
            )
        outside = np.flatnonzero(((self.indices < 0) | (self.indices >= shape)).any(axis=1))
        if len(outside):
            raise ValueError(
                f"indices[{outside[0]}] is {cells[outside[0]].tolist()}, outside dense_shape "
                f"{shape.tolist()}"
            )

    @classmethod
    def _of(cls, indices: Array, values: Array, dense_shape: Array) -> Self:
        """Without checks."""
        sparse = cls.__new__(cls)
        sparse.indices, sparse.values, sparse.dense_shape = indices, values, dense_shape
        return sparse

    @classmethod
    def _from_scipy(cls, matrix: Any) -> Self:
        cells = matrix.tocoo(copy=True)
        cells.sum_duplicates()  # SciPy's meaning of a repeated index. This also sorts them.
        axes = (cells.row, cells.col) if cells.ndim == 2 else cells.coords
        return cls(np.column_stack(axes), cells.data, cells.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the values."""
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """`dense_shape` as a tuple."""
        return tuple(self.dense_shape.tolist())

    @property
    def nbytes(self) -> int:
        """About how much memory the indices and values take."""
        return Objects([self.indices, self.values]).nbytes

    def to_dense(self, default_value: Any = None) -> Array:
        """The whole array, with 0 or an empty string in the other cells by default."""
        remedy = "keep it sparse, or use a smaller dense_shape"
        dense = filled(self.shape, self.values, default_value, "default_value", remedy)
        if not len(self.values):
            return dense
        places = np.sort(np.ravel_multi_index(tuple(self.indices.T), dense.shape))
        if len(repeated := places[1:][places[1:] == places[:-1]]):
            cell = list(map(int, np.unravel_index(repeated[0], dense.shape)))
            raise ValueError(f"indices holds {cell} more than once; give each cell one value")
        dense[tuple(self.indices.T)] = self.values
        return dense

    def copy(self) -> Self:
        """A copy that shares no memory with this one."""
        return self._of(*map(duplicate, self._parts()))

    def _parts(self) -> tuple[Array, Array, Array]:
        return self.indices, self.values, self.dense_shape

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sparse):
            return NotImplemented
        return all(map(np.array_equal, self._parts(), other._parts()))

    def __repr__(self) -> str:
        dtype = dtype_name(self._spec().dtype)
        return f"<Sparse {len(self.values)} values, shape={self.shape}, dtype={dtype}>"

    def _spec(self) -> SparseSpec:
        return SparseSpec(self.shape, spec_of_leaf(self.values).dtype)

    @classmethod
    def _stack(cls, items: Sequence[Sparse]) -> Sparse:
        """As in tf.data, each axis takes the largest size among the rows."""
        kinds = {(len(item.dense_shape), item.dtype) for item in items}
        if len(kinds) > 1:
            raise DataError(f"cannot batch sparse rows of different ranks or dtypes: {kinds}")
        rows = np.repeat(np.arange(len(items)), [len(item.values) for item in items])
        return cls._of(
            np.column_stack([rows, np.concatenate([item.indices for item in items])]),
            np.concatenate([item.values for item in items]),
            np.append(len(items), np.max([item.dense_shape for item in items], axis=0)),
        )

    def _as_column(self) -> Any:
        rows = _SparseRows(self)
        check_fits(400 * len(rows), "unbatch", "use smaller batches")
        return Objects([rows[row] for row in range(len(rows))])

    def _as_table(self) -> Any:
        return RowTable(_SparseRows(self))


class _SparseRows:
    """The slices along the first axis."""

    def __init__(self, whole: Sparse) -> None:
        if len(whole.dense_shape) < 2:
            raise DataError(f"a Sparse needs two axes to have rows, got the shape {whole.shape}")
        rows = np.ascontiguousarray(whole.indices[:, 0])
        order = slice(None) if (rows[1:] >= rows[:-1]).all() else np.argsort(rows, kind="stable")
        self._rows, self._indices = rows[order], whole.indices[order, 1:]
        self._values, self._shape = whole.values[order], whole.dense_shape

    def __len__(self) -> int:
        return int(self._shape[0])

    def __getitem__(self, row: int) -> Sparse:
        cells = slice(*self._rows.searchsorted((row, row + 1)))
        return Sparse._of(self._indices[cells].copy(), self._values[cells], self._shape[1:].copy())


serialize.register("Sparse", Sparse, Sparse._parts)
