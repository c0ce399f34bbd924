"""What to parse from an Example, and how its flat values become arrays."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, Indices, object_array
from headrace._core.data.machine import check_fits
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.ragged import Ragged, RaggedRows
from headrace._core.data.spans import filled, offsets_of
from headrace._core.data.sparse import Sparse
from headrace._core.data.spec import DType, as_dtype, as_shape, cast, dtype_name
from headrace.io import partitions as row_partitions
from headrace.io.errors import feature_error


class Kind(IntEnum):
    """The field numbers of a Feature's lists."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3


class Values(NamedTuple):
    """One key's values in all records."""

    flat: Array
    lengths: Indices  # -1 where the record lacks the key.
    shared_length: int  # -1 if they differ.

    def spans(self) -> RaggedRows:
        return RaggedRows.from_offsets(self.flat, offsets_of(np.maximum(self.lengths, 0)))


# The checked attributes of features, by their arguments. A function in `map` declares the same
# features for every row.
_checked: dict[Any, dict[str, Any]] = {}
_MOST_REMEMBERED = 4096


def _is_literal(value: Any) -> bool:
    """Whether its repr says all about it."""
    if type(value) in (list, tuple):
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


class Feature(ABC):
    dtype: DType
    _reading: Any  # Equal for features that ask the same of the kernel.

    def _check_once(self, *arguments: Any) -> None:
        """`_check`, unless it has passed for this dtype and these other arguments."""
        text = repr(arguments)  # Unlike the values, it tells 1 from 1.0, and takes lists.
        try:
            self.__dict__.update(_checked[type(self), self.dtype, text])
        except (KeyError, TypeError):
            key = type(self), self.dtype, text
            self._check()
            if len(text) < 200 and _is_literal(arguments):
                if len(_checked) >= _MOST_REMEMBERED:
                    _checked.clear()
                _checked[key] = dict(self.__dict__)

    def _check(self) -> None:
        dtype = as_dtype("dtype", self.dtype)
        kinds = {"bytes": Kind.BYTES, "str": Kind.BYTES, "float32": Kind.FLOAT, "int64": Kind.INT64}
        if dtype_name(dtype) not in kinds:
            raise TypeError(
                f"dtype must be int64, float32, bytes or str, which are all that an Example holds; "
                f"got {dtype_name(dtype)}. Cast after parsing"
            )
        kind = kinds[dtype_name(dtype)]
        self._set(dtype=dtype, _kind=kind, _reading=(type(self), int(kind)))

    def _set(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def _keys(self, name: str) -> Sequence[tuple[str, Kind]]:
        return [(name, self.__dict__["_kind"])]

    def _decoded(self, name: str, values: Values) -> Values:
        if self.dtype is not str:
            return values
        try:
            return values._replace(flat=object_array([item.decode() for item in values.flat]))
        except UnicodeDecodeError as error:
            record = np.searchsorted(
                values.spans().stops, list(values.flat).index(error.object), "right"
            )
            raise feature_error(name, record, "is not UTF-8 text; parse it as bytes") from None

    def _default(self, value: Any) -> Array:
        try:
            remedy = "choose one that float32 holds exactly, since an Example has no float64"
            return cast(value, self.dtype, Narrowing("default_value", remedy))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"default_value {checks.brief(value)} is no {dtype_name(self.dtype)}: {error}"
            ) from None

    @abstractmethod
    def _batch(self, name: str, found: Mapping[str, Values]) -> Any: ...

    def _single(self, name: str, found: Mapping[str, Values]) -> Any:
        return self._batch(name, found)[0]


def _fixed_shape(shape: Any) -> tuple[int, ...]:
    sizes = as_shape("shape", shape)
    known = tuple(size for size in sizes if size is not None)
    if len(known) < len(sizes) or len(known) > 30 or math.prod(max(1, n) for n in known) > 2**30:
        raise ValueError(
            f"shape must be known sizes of at most 2**30 values in all, got {checks.brief(shape)}; "
            "for a length that varies, use VarLenFeature or FixedLenSequenceFeature"
        )
    return known


@dataclass(frozen=True, eq=False)
class FixedLenFeature(Feature):
    """A feature with the same number of values in every record.

    Args:
        shape: The shape of one record's values.
        dtype: int64, float32, bytes or str.
        default_value: For records that lack the feature; otherwise those are errors. A list that
            is present but empty is not missing.
    """

    shape: Any
    dtype: Any
    default_value: Any = None

    def __post_init__(self) -> None:
        self._check_once(self.shape, self.default_value)

    def _check(self) -> None:
        super()._check()
        self._set(shape=_fixed_shape(self.shape))
        if self.default_value is not None:
            default = self._default(self.default_value).copy()
            default.flags.writeable = False
            if default.ndim and default.size != math.prod(self.shape):
                raise ValueError(
                    f"default_value has {default.size} values for the shape {self.shape}"
                )
            self._set(default_value=default.reshape(self.shape) if default.ndim else default)

    def _batch(self, name: str, found: Mapping[str, Values]) -> Any:
        values = found[name]
        flat, lengths, shared = self._decoded(name, values) if self.dtype is str else values
        if shared == 1 and not self.shape:  # The usual case, of which there may be hundreds.
            return flat
        size, shape = math.prod(self.shape), (len(lengths), *self.shape)
        if shared == size or not len(lengths):
            return flat.reshape(shape)
        missing = lengths < 0
        wrong = np.flatnonzero((lengths != size) & ~(missing & (self.default_value is not None)))
        if len(wrong) and missing[wrong[0]]:
            raise feature_error(name, wrong[0], "is missing; give it a default_value")
        if len(wrong):
            raise feature_error(
                name,
                wrong[0],
                f"has {lengths[wrong[0]]} values, but the shape {self.shape} needs {size}; correct "
                "the shape, or use VarLenFeature",
            )
        check_fits(len(lengths) * size * flat.itemsize, f"feature {name!r}", "use smaller batches")
        batch = np.empty(shape, flat.dtype)
        batch[missing] = self.default_value
        batch[~missing] = flat.reshape(len(lengths) - missing.sum(), *self.shape)
        return batch

    def _single(self, name: str, found: Mapping[str, Values]) -> Any:
        flat, _, length = found[name]
        if length == 1 and not self.shape and self.dtype is not str:
            return flat[0]
        return self._batch(name, found)[0]


@dataclass(frozen=True, eq=False)
class FixedLenSequenceFeature(Feature):
    """Any number of items of one shape. In a batch, short records are padded.

    In a SequenceExample's feature list, each step holds one item.

    Args:
        shape: The shape of one item.
        dtype: int64, float32, bytes or str.
        allow_missing: Read a record that lacks the feature as having no items.
        default_value: The padding; by default 0 or an empty string.
    """

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None

    def __post_init__(self) -> None:
        self._check_once(self.shape, self.allow_missing, self.default_value)

    def _check(self) -> None:
        super()._check()
        self._set(shape=_fixed_shape(self.shape))
        checks.flag("allow_missing", self.allow_missing)
        if not math.prod(self.shape):
            raise ValueError(f"shape must not be empty of values, got {self.shape}")
        if self.default_value is not None and self._default(self.default_value).ndim:
            raise ValueError(f"default_value must be one value: {checks.brief(self.default_value)}")

    def _batch(self, name: str, found: Mapping[str, Values]) -> Any:
        values, size = self._decoded(name, found[name]), math.prod(self.shape)
        if not self.allow_missing and (values.lengths < 0).any():
            record = np.argmax(values.lengths < 0)
            raise feature_error(name, record, "is missing; pass allow_missing=True")
        spans = values.spans()
        if len(wrong := np.flatnonzero(spans.lengths % size)):
            problem = (
                f"has {spans.lengths[wrong[0]]} values, which are not whole items of {self.shape}"
            )
            raise feature_error(name, wrong[0], problem + "; correct the shape")
        return self._padded(spans)

    def _single(self, name: str, found: Mapping[str, Values]) -> Any:
        flat, _, length = found[name]
        if length > 0 and not length % math.prod(self.shape) and self.dtype is not str:
            return flat.reshape(-1, *self.shape)  # One record needs no padding.
        return self._batch(name, found)[0]

    def _padded(self, spans: RaggedRows) -> Array:
        longest, size = int(spans.lengths.max(initial=0)), math.prod(self.shape)
        like = object_array([self.dtype()]) if isinstance(self.dtype, type) else spans.values
        padded = filled((len(spans), longest), like, self.default_value, "default_value")
        return spans.write_into(padded).reshape(len(spans), longest // size, *self.shape)


@dataclass(frozen=True)
class VarLenFeature(Feature):
    """Any number of values, as a `Sparse`.

    Args:
        dtype: int64, float32, bytes or str.
    """

    dtype: Any

    def __post_init__(self) -> None:
        self._check_once()

    def _batch(self, name: str, found: Mapping[str, Values]) -> Any:
        spans = self._decoded(name, found[name]).spans()
        rows = np.repeat(np.arange(len(spans)), spans.lengths)
        indices = np.column_stack([rows, np.arange(len(rows)) - spans.starts[rows]])
        shape = np.array([len(spans), spans.lengths.max(initial=0)])
        return Sparse._of(indices, spans.values, shape)

    def _single(self, name: str, found: Mapping[str, Values]) -> Any:
        flat = self._decoded(name, found[name]).flat
        return Sparse._of(np.arange(len(flat))[:, None].copy(), flat, np.array([len(flat)]))


@dataclass(frozen=True)
class RaggedFeature(Feature):
    """Any number of values: a `Ragged` for a batch, and an array for one record.

    Args:
        dtype: int64, float32, bytes or str.
        value_key: The key of the values; by default the feature's name.
        partitions: Cuts of each record's values into rows, outermost first: `RaggedFeature`'s
            `RowLengths`, `RowSplits`, `RowStarts`, `RowLimits`, `ValueRowIds` (each with the key
            of an int64 feature) or `UniformRowLength`.
        row_splits_dtype: The dtype of the offsets: int32 or int64.
        validate: Has no effect: partitions are always checked.
    """

    dtype: Any
    value_key: str | None = None
    partitions: Sequence[Any] = ()
    row_splits_dtype: Any = np.int32
    validate: bool = False

    RowLengths = row_partitions.RowLengths
    RowSplits = row_partitions.RowSplits
    RowStarts = row_partitions.RowStarts
    RowLimits = row_partitions.RowLimits
    ValueRowIds = row_partitions.ValueRowIds
    UniformRowLength = row_partitions.UniformRowLength

    def __post_init__(self) -> None:
        self._check()
        checks.flag("validate", self.validate)
        if self.value_key is not None:
            checks.text("value_key", self.value_key)
        if dtype_name(as_dtype("row_splits_dtype", self.row_splits_dtype)) not in (
            "int32",
            "int64",
        ):
            raise ValueError(
                f"row_splits_dtype must be int32 or int64, got {self.row_splits_dtype}"
            )
        self._set(partitions=tuple(checks.sequence("partitions", self.partitions)))
        if not all(isinstance(part, row_partitions.Partition) for part in self.partitions):
            raise TypeError(
                f"partitions must be such as RaggedFeature.RowLengths(key), got "
                f"{checks.brief(self.partitions)}"
            )
        self._set(_reading=(*self._reading, self.value_key, self.partitions))

    def _value_key(self, name: str) -> str:
        return name if self.value_key is None else self.value_key

    def _keys(self, name: str) -> Sequence[tuple[str, Kind]]:
        parts = [(part.key, Kind.INT64) for part in self.partitions if hasattr(part, "key")]
        return [*super()._keys(self._value_key(name)), *parts]

    def _rows(self, name: str, found: Mapping[str, Values]) -> Ragged:
        batch = self._decoded(name, found[self._value_key(name)]).spans().stacked()
        for part in reversed(self.partitions):
            numbers = found[part.key].spans() if hasattr(part, "key") else None
            batch = row_partitions.apply(part, batch, numbers, name)
        return batch

    def _batch(self, name: str, found: Mapping[str, Values]) -> Any:
        return self._rows(name, found)._with_offsets_dtype(self.row_splits_dtype)
