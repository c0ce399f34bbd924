"""Rows of different lengths."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from headrace._core.data import _native, checks, serialize
from headrace._core.data.arrays import is_tensor, to_numpy
from headrace._core.data.columns import Objects, RowTable, in_one_unit, would_round
from headrace._core.data.elements import (
    Array,
    Composite,
    borrow,
    duplicate,
    from_python,
    refuse_huge_range,
)
from headrace._core.data.errors import DataError
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.spans import Spans, filled, offsets_of, plain_strings
from headrace._core.data.spec import (
    Shape,
    TensorSpec,
    as_dtype,
    as_shape,
    cast,
    dtype_name,
    spec_of_leaf,
)


@dataclass(frozen=True, init=False, repr=False)
class RaggedSpec(TensorSpec):
    """The spec of a `Ragged` with `ragged_rank` axes of varying length.

    With a ragged rank of 0 it describes a plain array that `batch` will make ragged: one row of a
    `Ragged`.
    """

    __module__ = "headrace"
    ragged_rank: int

    def __init__(
        self, shape: Any, dtype: Any = np.float32, ragged_rank: int = 1, name: str | None = None
    ) -> None:
        super().__init__(shape, dtype, name)
        object.__setattr__(self, "ragged_rank", checks.integer("ragged_rank", ragged_rank, 0, 32))

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, ragged_rank={self.ragged_rank})"

    def _batched(self, size: int | None) -> TensorSpec:
        shape = None if self.shape is None else (size, None, *self.shape[1:])
        return RaggedSpec(shape, self.dtype, self.ragged_rank + 1)

    def _unbatched(self) -> TensorSpec:
        shape = None if self.shape is None else self.shape[1:]
        if self.ragged_rank == 0:
            return TensorSpec(shape, self.dtype)
        return RaggedSpec(shape, self.dtype, self.ragged_rank - 1)


class Ragged(Composite):
    """Rows of different lengths: row i is `values[offsets[i]:offsets[i + 1]]`.

    Args:
        values: All rows, joined along their first axis: an array, or another `Ragged`. It is
            borrowed, not copied.
        offsets: Integers that rise from 0 to `len(values)`, one more than there are rows.
    """

    __module__ = "headrace"
    values: Any
    offsets: Array

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values = values if isinstance(values, Ragged) else borrow(values, "values")
        if not _has_items(self.values):
            raise ValueError(f"values must be an array of rows, got {checks.brief(values)}")
        edges = borrow(offsets, "offsets")
        if not isinstance(edges, np.ndarray) or edges.dtype.kind not in "iu" or edges.ndim != 1:
            raise TypeError(f"offsets must be a vector of integers, got {checks.brief(offsets)}")
        self.offsets = edges = np.ascontiguousarray(edges, np.int64)
        ends = (0, len(self.values))
        if not len(edges) or (edges[0], edges[-1]) != ends or (edges[1:] < edges[:-1]).any():
            raise ValueError(
                f"offsets must rise from 0 to len(values), {ends[1]}; got {checks.brief(offsets)}"
            )

    @classmethod
    def _of(cls, values: Any, offsets: Array) -> Self:
        """Without checks. `offsets` may also be int32."""
        ragged = cls.__new__(cls)
        ragged.values, ragged.offsets = values, offsets
        return ragged

    @classmethod
    def from_rows(cls, rows: Sequence[Any], dtype: Any = None) -> Ragged:
        """Copy rows that are lists, arrays or `Ragged`s. Rows of uneven rows nest."""
        return cls._from_rows(checks.sequence("rows", rows), dtype, "rows")

    @classmethod
    def _from_rows(cls, rows: list[Any], dtype: Any, name: str) -> Ragged:
        for number, row in enumerate(rows):
            if type(row) is range:
                refuse_huge_range(row, f"rows[{number}]")
            if not _has_items(row):
                raise TypeError(f"rows[{number}] must be a list or an array: {checks.brief(row)}")
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls._of(_joined([row for row in rows if len(row)] or rows[:1], dtype, name), offsets)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the innermost values."""
        return self.values.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> Shape:
        """The size of each axis, with None for the ragged ones."""
        return (len(self), None, *self.values.shape[1:])

    @property
    def ragged_rank(self) -> int:
        """The number of ragged axes."""
        return 1 + int(getattr(self.values, "ragged_rank", 0))

    @property
    def nbytes(self) -> int:
        """About how much memory the values and offsets take."""
        return Objects([self.values, self.offsets]).nbytes

    def row_lengths(self) -> Array:
        """The length of each row."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return (self.values[a:b] for a, b in itertools.pairwise(self.offsets.tolist()))

    def __getitem__(self, rows: Any) -> Any:
        """A row or a slice, which share this object's values; or a copy of the rows that a mask
        or an array of row numbers picks.
        """
        if isinstance(rows, list) or getattr(rows, "ndim", 0) > 0:
            if isinstance(rows, list) and not all(map(np.isscalar, rows)):
                raise TypeError(f"rows must be booleans or integers, got {checks.brief(rows)}")
            return self._picked(self._row_numbers(np.asarray(rows)))
        try:
            picked = range(len(self))[rows]
        except (IndexError, TypeError) as error:
            raise type(error)(
                f"rows must be a slice, a mask, an array, or the number of one of the {len(self)} "
                f"rows; got {checks.brief(rows)}"
            ) from None
        if isinstance(picked, int):
            return self.values[self.offsets[picked] : self.offsets[picked + 1]]
        if picked.step != 1:
            return self._picked(np.arange(picked.start, picked.stop, picked.step))
        edges = self.offsets[picked.start : picked.start + len(picked) + 1]
        return self._of(self.values[edges[0] : edges[-1]], edges - edges[0])

    def _row_numbers(self, rows: Array) -> Array:
        count = len(self)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
            raise TypeError(f"rows must be a vector of booleans or integers: {checks.brief(rows)}")
        if rows.dtype == bool:
            if len(rows) != count:
                raise IndexError(f"the mask has {len(rows)} values, but there are {count} rows")
            return np.flatnonzero(rows)
        if rows.size and not -count <= int(rows.min()) <= int(rows.max()) < count:
            raise IndexError(f"rows must be among the {count} rows, got {checks.brief(rows)}")
        return rows.astype(np.int64)

    def _picked(self, rows: Array) -> Self:
        starts, stops = (ends[rows] for ends in _bounds(self.offsets))
        if isinstance(self.values, Ragged):
            offsets = offsets_of(stops - starts)
            items = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
            values: Any = self.values._picked(items)
        else:
            values, offsets = RaggedRows(self.values, starts, stops)._copied()
        fits = offsets[-1] <= np.iinfo(self.offsets.dtype).max
        return self._of(values, offsets.astype(self.offsets.dtype, copy=False) if fits else offsets)

    def to_list(self) -> list[Any]:
        """The rows as nested Python lists."""
        return [row.to_list() if isinstance(row, Ragged) else row.tolist() for row in self]

    def to_dense(self, default_value: Any = None, *, shape: Any = None) -> Array:
        """An array in which short rows are padded: with 0 or an empty string by default.

        Args:
            shape: The result's size along each axis, or None for what the rows need. As in
                TensorFlow's `to_tensor`, what lies beyond it is cut off.
        """
        sizes = (None,) * len(self.shape) if shape is None else as_shape("shape", shape)
        if len(sizes) != len(self.shape):
            raise ValueError(f"shape must have {len(self.shape)} sizes, got {checks.brief(shape)}")
        values, (count, length, *inner) = self.values, sizes
        if isinstance(values, Ragged):
            values = values.to_dense(default_value, shape=(None, *inner))
        elif any(size is not None for size in inner):
            items, width, *rest = values.shape
            even = Ragged._of(values.reshape(items * width, *rest), np.arange(items + 1) * width)
            inner[0] = width if inner[0] is None else inner[0]
            values = even.to_dense(default_value, shape=(None, *inner))
        starts, stops = _bounds(self.offsets)
        length = int((stops - starts).max(initial=0)) if length is None else length
        count = len(self) if count is None else count
        dense = filled(
            (count, length, *values.shape[1:]),
            values,
            default_value,
            "default_value",
            "give a smaller shape",
        )
        kept = RaggedRows(values, starts, np.minimum(stops, starts + length))[:count]
        kept.write_into(dense[: len(kept)])
        return dense

    def copy(self) -> Self:
        """A copy that shares no memory with this one."""
        return self._of(duplicate(self.values), duplicate(self.offsets))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ragged):
            return NotImplemented
        nested = isinstance(self.values, Ragged) or isinstance(other.values, Ragged)
        same = self.values == other.values if nested else np.array_equal(self.values, other.values)
        return same is True and np.array_equal(self.offsets, other.offsets)

    def __repr__(self) -> str:
        shown = checks.brief(self[:7].to_list()) if self[:7].nbytes < 10_000 else "..."
        return f"<Ragged {shown}, shape={self.shape}, dtype={dtype_name(self._spec().dtype)}>"

    def _with_offsets_dtype(self, dtype: Any) -> Ragged:
        if self.offsets[-1] > np.iinfo(dtype).max:
            raise DataError(f"a batch has {self.offsets[-1]} values; use row_splits_dtype=np.int64")
        nested = isinstance(self.values, Ragged)
        values = self.values._with_offsets_dtype(dtype) if nested else self.values
        return self._of(values, self.offsets.astype(dtype, copy=False))

    def _spec(self) -> RaggedSpec:
        return RaggedSpec(self.shape, spec_of_leaf(self.values).dtype, self.ragged_rank)

    @classmethod
    def _stack(cls, items: Sequence[Any]) -> Ragged:
        try:
            return cls.from_rows(items)
        except (TypeError, ValueError) as error:
            raise DataError(f"cannot batch these ragged rows: {error}") from None

    def _as_column(self) -> Any:
        if isinstance(self.values, Ragged):
            return Objects(list(self))
        return RaggedRows(self.values, *_bounds(self.offsets))

    def _as_table(self) -> Any:
        return RowTable(self) if isinstance(self.values, Ragged) else self._as_column()


def _bounds(offsets: Array) -> tuple[Array, Array]:
    edges = offsets.astype(np.int64, copy=False)
    return edges[:-1], edges[1:]


def _has_items(value: Any) -> bool:
    return isinstance(value, list | tuple | range | Ragged) or getattr(value, "ndim", 0) > 0


def _check_joinable(rows: list[Array]) -> None:
    dtypes = {spec_of_leaf(row).dtype for row in rows}
    numbers = {d for d in dtypes if isinstance(d, np.dtype) and d.kind in "biufc"}
    if len(dtypes) > 1 and (numbers != dtypes or would_round(numbers)):
        names = " and ".join(sorted(map(dtype_name, dtypes)))
        raise TypeError(f"rows mix {names}; cast them to one dtype")


def _joined(rows: list[Any], dtype: Any, name: str) -> Any:
    """The rows end to end, as an array if their items agree in shape, or else as a Ragged."""
    values: Any
    if rows and is_tensor(rows[0]):
        rows = [to_numpy(row, "rows") if is_tensor(row) else row for row in rows]
    if all(isinstance(row, np.ndarray) for row in rows) and len({r.shape[1:] for r in rows}) == 1:
        if rows[0].dtype == object or len({row.dtype for row in rows}) > 1:
            _check_joinable(rows)
            rows = in_one_unit(rows)
        values = plain_strings(np.concatenate(rows))
    else:
        items = list(itertools.chain.from_iterable(rows))
        if items and _has_items(items[0]):
            inner = Ragged._from_rows(items, dtype, name)
            lengths = inner.row_lengths()
            is_even = inner.ragged_rank == 1 and (lengths == lengths[0]).all()
            if not is_even or any(isinstance(row, Ragged) for row in rows):
                return inner
            return inner.values.reshape(len(items), lengths[0], *inner.values.shape[1:])
        if rows and isinstance(rows[0], Ragged):  # All are empty, but have a dtype.
            return rows[0].copy()
        values = from_python(items, name) if dtype is None else items
    try:
        narrowing = Narrowing(name, "give a wider dtype, such as float64")
        return values if dtype is None else cast(values, as_dtype("dtype", dtype), narrowing)
    except ValueError as error:
        raise ValueError(f"rows do not fit dtype: {error}") from None


class RaggedRows(Spans):
    """The column of a `Ragged`: each row is a plain array, and a batch is ragged."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Array]:
        return iter(_native.view_spans(self.values, self.starts, self.lengths))

    def stacked(self) -> Ragged:
        return Ragged._of(*self.packed())


def _loaded(values: Any, offsets: Array) -> Ragged:
    """Checked by the constructor, which would also widen int32 offsets."""
    return Ragged._of(Ragged(values, offsets).values, offsets)


serialize.register("Ragged", Ragged, lambda ragged: (ragged.values, ragged.offsets), _loaded)
serialize.register("RaggedRows", RaggedRows, RaggedRows.constructor_arguments)
