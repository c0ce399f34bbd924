"""`tf.RaggedTensor`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._core.data.ragged import Ragged
from headrace._core.data.spans import offsets_of
from headrace._core.data.sparse import Sparse
from headrace.tensorflow.conversion import array
from headrace.tensorflow.errors import InvalidArgumentError
from headrace.tensorflow.operators import give_operators
from headrace.tensorflow.shapes import TensorShape
from headrace.tensorflow.tensor import Function, Tensor, Value
from headrace.tensorflow.wrapping import WRAPPERS, op, wrap


def held(value: Any, dtype: Any = None) -> Any:
    """Like `array`, but a `RaggedTensor` gives its `hr.Ragged`."""
    return value._value if type(value) is RaggedTensor else array(value, dtype)


def flat(value: Any) -> Any:
    """The innermost values of an `hr.Ragged`."""
    while type(value) is Ragged:
        value = value.values
    return value


def with_flat(value: Any, values: Any) -> Any:
    """An `hr.Ragged` with other innermost values."""
    if type(value) is not Ragged:
        return values
    return Ragged._of(with_flat(value.values, values), value.offsets)


def as_ragged(value: Any) -> Ragged:
    """An array's second axis, taken as ragged."""
    if type(value) is Ragged:
        return value
    rows, width, *rest = value.shape
    return Ragged._of(value.reshape(rows * width, *rest), np.arange(rows + 1) * width)


def row_ids(value: Ragged) -> Any:
    return np.repeat(np.arange(len(value)), value.row_lengths())


def columns(value: Ragged) -> Any:
    """The place of each item within its row."""
    return np.arange(len(value.values)) - np.repeat(value.offsets[:-1], value.row_lengths())


def take(value: Any, rows: Any) -> Any:
    """Rows of an array or an `hr.Ragged`, by a vector of positions."""
    if type(value) is not Ragged:
        return value[rows]
    return _runs(value.values, value.offsets[:-1][rows], value.row_lengths()[rows], 1)


def _runs(values: Any, starts: Any, lengths: Any, step: int) -> Ragged:
    offsets = offsets_of(lengths.astype(np.int64))
    places = np.repeat(starts - offsets[:-1] * step, lengths) + np.arange(offsets[-1]) * step
    return Ragged._of(take(values, places), offsets)


def _within(place: int, lengths: Any, least: Any, most: Any) -> Any:
    """An end of a slice, in each row."""
    return np.maximum(lengths + place, least) if place < 0 else np.minimum(place, most)


def _sliced(value: Any, keys: tuple[Any, ...]) -> Any:
    if type(value) is not Ragged or not keys:
        return value[keys] if keys else value
    key, rest = keys[0], keys[1:]
    if key is ...:
        spare = len(value.shape) - sum(part is not None for part in rest)
        return _sliced(value, (slice(None),) * spare + rest)
    if key is None:
        inner = _sliced(value, rest)
        return Ragged._of(inner, np.array([0, len(inner)]))
    if type(key) is not slice:
        return _sliced(value[operator.index(key)], rest)
    value = value[key] if key.step is None else take(value, np.arange(len(value))[key])
    if not rest:
        return value
    key, rest = rest[0], rest[1:]
    if key is ...:
        spare = len(value.shape) - 1 - sum(part is not None for part in rest)
        return _sliced(value, (slice(None),) * (spare + 1) + rest)
    if key is None:
        return Ragged._of(_sliced(value, (slice(None), *rest)), np.arange(len(value) + 1))
    if type(key) is not slice:
        raise ValueError("a ragged axis can be sliced but not indexed, since rows may be too short")
    if key != slice(None):
        lengths, step = value.row_lengths(), 1 if key.step is None else operator.index(key.step)
        if not step:
            raise ValueError("the step of a slice must not be 0")
        ends = (0 * lengths, lengths) if step > 0 else (0 * lengths - 1, lengths - 1)
        first, stop = (
            end if given is None else _within(operator.index(given), lengths, *ends)
            for given, end in zip(
                (key.start, key.stop), ends[:: 1 if step > 0 else -1], strict=True
            )
        )
        counts = np.maximum(-((first - stop) // step), 0)
        value = _runs(value.values, value.offsets[:-1] + first, counts, step)
    return Ragged._of(_sliced(value.values, (slice(None), *rest)), value.offsets)


def _aligned(shaped: Any, other: Any) -> Any:
    """`other`, spread so that it broadcasts against the innermost values of `shaped`."""
    if type(shaped) is not Ragged or len(other.shape) < len(shaped.shape) - 1:
        return other
    if type(other) is Ragged:
        if not np.array_equal(shaped.offsets, other.offsets):
            raise InvalidArgumentError("the rows of two ragged tensors differ in length")
        return _aligned(shaped.values, other.values)
    other = other if other.ndim == len(shaped.shape) else other[None]
    if other.shape[0] not in (1, len(shaped)) or (
        other.shape[1] != 1 and (shaped.row_lengths() != other.shape[1]).any()
    ):
        raise InvalidArgumentError(f"the shape {other.shape} does not fit these ragged rows")
    rows = row_ids(shaped) * (other.shape[0] != 1)
    return _aligned(shaped.values, other[rows, columns(shaped) * (other.shape[1] != 1)])


def _merged(value: Any, outer: int, inner: int) -> Any:
    if outer == inner:
        return value
    if type(value) is not Ragged:
        size = int(np.prod(value.shape[outer : inner + 1]))
        return value.reshape(*value.shape[:outer], size, *value.shape[inner + 1 :])
    if outer == 0:
        return _merged(value.values, 0, inner - 1)
    if outer > 1:
        return Ragged._of(_merged(value.values, outer - 1, inner - 1), value.offsets)
    below = as_ragged(value.values)
    return _merged(Ragged._of(below.values, below.offsets[value.offsets]), 1, inner - 1)


class RaggedTensor(Value):
    """Holds an `hr.Ragged`."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    _value: Ragged

    @classmethod
    def _of(cls, value: Ragged) -> RaggedTensor:
        ragged = cls.__new__(cls)
        values = flat(value)
        is_text = values.dtype.kind in "OSUT"
        ragged._value = with_flat(value, wrap(values)._value) if is_text else value
        return ragged

    @staticmethod
    @op
    def from_row_splits(values: Any, row_splits: Any, validate: bool = True) -> Any:
        offsets = _partition(row_splits)
        return Ragged._of(Ragged(held(values), offsets).values, offsets)

    @staticmethod
    def from_row_lengths(values: Any, row_lengths: Any, name: Any = None, validate: Any = 1) -> Any:
        lengths = _partition(row_lengths)
        offsets = np.append(0, np.cumsum(lengths)).astype(lengths.dtype)
        return RaggedTensor.from_row_splits(values, offsets)

    @staticmethod
    def from_row_starts(values: Any, row_starts: Any, name: Any = None, validate: Any = 1) -> Any:
        offsets = np.append(_partition(row_starts), len(held(values)))
        return RaggedTensor.from_row_splits(values, offsets)

    @staticmethod
    def from_row_limits(values: Any, row_limits: Any, name: Any = None, validate: Any = 1) -> Any:
        return RaggedTensor.from_row_splits(values, np.append(0, _partition(row_limits)))

    @staticmethod
    @op
    def from_value_rowids(
        values: Any, value_rowids: Any, nrows: Any = None, validate: bool = True
    ) -> Any:
        ids = _partition(value_rowids)
        lengths = np.bincount(ids, minlength=0 if nrows is None else int(nrows))
        if (ids[1:] < ids[:-1]).any() or (nrows is not None and len(lengths) > int(nrows)):
            raise ValueError("value_rowids must be sorted, and less than nrows")
        return RaggedTensor.from_row_lengths(values, lengths.astype(ids.dtype))

    @staticmethod
    @op
    def from_uniform_row_length(
        values: Any, uniform_row_length: Any, nrows: Any = None, validate: bool = True
    ) -> Any:
        width = int(uniform_row_length)
        rows = len(held(values)) // max(width, 1) if nrows is None else int(nrows)
        return RaggedTensor.from_row_splits(values, np.arange(rows + 1) * width)

    @staticmethod
    @op
    def from_nested_row_splits(flat_values: Any, nested_row_splits: Any, validate: Any = 1) -> Any:
        for splits in reversed(nested_row_splits):
            flat_values = RaggedTensor.from_row_splits(flat_values, splits)
        return flat_values

    @staticmethod
    @op
    def from_nested_row_lengths(
        flat_values: Any, nested_row_lengths: Any, validate: Any = 1
    ) -> Any:
        for lengths in reversed(nested_row_lengths):
            flat_values = RaggedTensor.from_row_lengths(flat_values, lengths)
        return flat_values

    @staticmethod
    @op
    def from_tensor(
        tensor: Any,
        lengths: Any = None,
        padding: Any = None,
        ragged_rank: int = 1,
        row_splits_dtype: Any = np.int64,
    ) -> Any:
        dense = array(tensor)
        if lengths is not None and padding is not None:
            raise ValueError("give lengths or padding, and not both")
        if dense.ndim <= ragged_rank:
            raise ValueError(f"tensor needs {ragged_rank + 1} axes, got the shape {dense.shape}")
        whole = as_ragged(dense)
        if ragged_rank > 1:
            inner = RaggedTensor.from_tensor(whole.values, lengths, padding, ragged_rank - 1)
            whole = Ragged._of(inner._value, whole.offsets)
        elif lengths is not None or padding is not None:
            width = dense.shape[1]
            if padding is not None:
                used = (dense != array(padding, dense.dtype)).any(tuple(range(2, dense.ndim)))
                lengths = (used * np.arange(1, width + 1)).max(1, initial=0)
            kept = np.clip(_partition(lengths), 0, width)
            whole = _runs(whole.values, whole.offsets[:-1], kept, 1)
        return whole._with_offsets_dtype(np.dtype(row_splits_dtype))

    @staticmethod
    @op
    def from_sparse(st_input: Any, row_splits_dtype: Any = np.int64) -> Any:
        cells = st_input._value
        if len(cells.shape) != 2:
            raise ValueError(f"st_input must have two axes, got the shape {cells.shape}")
        ids = cells.indices[:, 0].astype(np.dtype(row_splits_dtype))
        rows = RaggedTensor.from_value_rowids(st_input.values, ids, cells.shape[0])
        if (columns(rows._value) != cells.indices[:, 1]).any():
            raise ValueError("st_input has gaps in its rows")
        return rows

    @property
    def values(self) -> Any:
        values = self._value.values
        return self._of(values) if type(values) is Ragged else Tensor(values)

    @property
    def flat_values(self) -> Tensor:
        return Tensor(flat(self._value))

    @property
    def row_splits(self) -> Tensor:
        return Tensor(self._value.offsets)

    @property
    def nested_row_splits(self) -> tuple[Tensor, ...]:
        return (self.row_splits, *getattr(self.values, "nested_row_splits", ()))

    @property
    def ragged_rank(self) -> int:
        return self._value.ragged_rank

    def _counts(self, counts: Any, dtype: Any = None) -> Tensor:
        return Tensor(np.asarray(counts, np.dtype(dtype or self._value.offsets.dtype)))

    def nrows(self, out_type: Any = None, name: Any = None) -> Tensor:
        return self._counts(len(self._value), out_type)

    def row_starts(self, name: Any = None) -> Tensor:
        return self.row_splits[:-1]

    def row_limits(self, name: Any = None) -> Tensor:
        return self.row_splits[1:]

    def value_rowids(self, name: Any = None) -> Tensor:
        return self._counts(row_ids(self._value))

    def row_lengths(self, axis: int = 1, name: Any = None) -> Any:
        axis = range(len(self.shape))[axis]
        if axis < 2:
            return self._counts(self._value.row_lengths()) if axis else self.nrows()
        return self.with_values(self._of(as_ragged(self._value.values)).row_lengths(axis - 1))

    def nested_row_lengths(self, name: Any = None) -> tuple[Tensor, ...]:
        return tuple(Tensor(np.diff(splits._value)) for splits in self.nested_row_splits)

    def bounding_shape(self, axis: Any = None, name: Any = None, out_type: Any = None) -> Tensor:
        widths = [lengths._value.max(initial=0) for lengths in self.nested_row_lengths()]
        sizes = np.array([len(self._value), *widths, *flat(self._value).shape[1:]])
        return self._counts(sizes if axis is None else sizes[array(axis)], out_type)

    def with_values(self, new_values: Any) -> Any:
        return self.from_row_splits(new_values, self.row_splits)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        if len(values := held(new_values)) != len(flat(self._value)):
            raise InvalidArgumentError(f"new_values must have {len(flat(self._value))} rows")
        return self._of(with_flat(self._value, values))

    def with_row_splits_dtype(self, dtype: Any) -> RaggedTensor:
        return self._of(self._value._with_offsets_dtype(np.dtype(dtype)))

    @op
    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        axes = range(len(self.shape))
        if axes[outer_axis] > axes[inner_axis]:
            raise ValueError("outer_axis must not lie after inner_axis")
        return _merged(self._value, axes[outer_axis], axes[inner_axis])

    def to_tensor(self, default_value: Any = None, name: Any = None, shape: Any = None) -> Tensor:
        dtype = self.dtype
        if default_value is None:
            default_value = b"" if dtype == "string" else 0
        if shape is not None and type(shape) is not TensorShape:
            shape = [None if size is None else int(size) for size in shape]
        fill, sizes = array(default_value, dtype), list(shape) if shape else None
        if not fill.ndim:
            return Tensor(self._value.to_dense(fill[()], shape=sizes))
        is_set = with_flat(self._value, np.ones(flat(self._value).shape, bool))
        dense = self.to_tensor(shape=shape)._value
        return Tensor(np.where(is_set.to_dense(False, shape=sizes), dense, fill))

    def to_sparse(self, name: Any = None) -> Any:
        rows: Any = self._value
        cells = np.arange(len(rows))[:, None]
        while len(rows.shape) > 1:
            rows = as_ragged(rows)
            cells, rows = np.column_stack([cells[row_ids(rows)], columns(rows)]), rows.values
        return wrap(Sparse._of(cells, rows, self.bounding_shape(out_type=np.int64)._value))

    def to_list(self) -> list[Any]:
        return self._value.to_list()

    def numpy(self) -> Any:
        """An array of the rows, which is one of objects unless they are equally long."""
        values = self.values.numpy()
        rows = [values[a:b] for a, b in itertools.pairwise(self._value.offsets)]
        if len(set(map(len, rows))) == 1:
            return np.stack(rows)
        return np.fromiter(rows, object, len(rows)) if rows else values.reshape(0, 0)

    def _elementwise(self, function: Function, *operands: Any) -> RaggedTensor:
        ragged = [x._value for x in operands if type(x) is RaggedTensor]
        shaped = max(ragged, key=lambda rows: rows.ragged_rank)
        for _ in range(shaped.ragged_rank - min(rows.ragged_rank for rows in ragged)):
            operands = tuple(_deepened(x, shaped.ragged_rank) for x in operands)

        def spread(operand: Any) -> Any:
            if not isinstance(operand, Value) and np.ndim(operand) == 0:
                return operand
            dtype = None if isinstance(operand, Value) else shaped.dtype
            return Tensor(_aligned(shaped, held(operand, dtype)))

        return self._of(with_flat(shaped, function(*map(spread, operands))._value))

    @op
    def __getitem__(self, key: Any) -> Any:
        return _sliced(self._value, tuple(key) if isinstance(key, tuple | list) else (key,))

    def __iter__(self) -> Iterator[Any]:
        return map(wrap, self._value)

    def __bool__(self) -> bool:
        raise TypeError("a RaggedTensor is neither true nor false; use tf.reduce_all")

    def __repr__(self) -> str:
        return f"<tf.RaggedTensor {self.to_list()}>"


def _deepened(operand: Any, rank: int) -> Any:
    if type(operand) is not RaggedTensor or operand.ragged_rank >= rank:
        return operand
    return RaggedTensor._of(with_flat(operand._value, as_ragged(flat(operand._value))))


def _partition(value: Any) -> Any:
    """Tensors and arrays keep their dtype, and Python's numbers become int64."""
    return array(value, None if hasattr(value, "dtype") else np.int64)


give_operators(RaggedTensor)
WRAPPERS[Ragged] = RaggedTensor._of
