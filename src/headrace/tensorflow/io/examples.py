"""Parsing Examples. A feature only holds its arguments, so it is cheap to declare for each row."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace import io
from headrace._core.data.checks import brief
from headrace._core.data.sparse import Sparse
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import as_dtype, int32, int64, string
from headrace.tensorflow.shapes import TensorShape
from headrace.tensorflow.wrapping import op

__all__ = [
    "FixedLenFeature", "FixedLenSequenceFeature", "RaggedFeature", "SparseFeature", "VarLenFeature",
    "parse_example", "parse_sequence_example", "parse_single_example",
    "parse_single_sequence_example",
]  # fmt: skip

_MOST_REMEMBERED = 256


class FixedLenFeature(NamedTuple):
    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    dtype: Any


class SparseFeature(NamedTuple):
    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


class _RaggedFeature(NamedTuple):
    dtype: Any
    value_key: str | None = None
    partitions: Any = ()
    row_splits_dtype: Any = int32
    validate: bool = False


class RaggedFeature(_RaggedFeature):
    RowLengths, RowSplits = io.RaggedFeature.RowLengths, io.RaggedFeature.RowSplits
    RowStarts, RowLimits = io.RaggedFeature.RowStarts, io.RaggedFeature.RowLimits
    ValueRowIds, UniformRowLength = io.RaggedFeature.ValueRowIds, io.RaggedFeature.UniformRowLength


def _fixed(kind: Any, shape: Any, dtype: Any, default: Any, *flags: Any) -> Any:
    sizes, dtype = TensorShape(shape), as_dtype(dtype)
    if default is not None:
        default = array(default, dtype)
        if kind is io.FixedLenFeature and sizes.num_elements() not in (None, default.size):
            raise ValueError(f"default_value has {default.size} values for the shape {sizes}")
        default = default.reshape(()) if default.size == 1 else default
    return kind(sizes.dims, dtype.dtype, *flags, default)


def _plain(feature: Any) -> Any:
    if isinstance(feature, FixedLenFeature):
        return _fixed(io.FixedLenFeature, *feature)
    if isinstance(feature, FixedLenSequenceFeature):
        shape, dtype, allow_missing, default = feature
        return _fixed(io.FixedLenSequenceFeature, shape, dtype, default, allow_missing)
    if isinstance(feature, VarLenFeature):
        return io.VarLenFeature(as_dtype(feature.dtype).dtype)
    if isinstance(feature, RaggedFeature):
        dtype, key, partitions, splits, _ = feature
        return io.RaggedFeature(as_dtype(dtype).dtype, key, partitions, as_dtype(splits).dtype)
    raise ValueError(f"features must hold such as tf.io.FixedLenFeature, got {brief(feature)}")


# By their names: a copy of the features that were last given, and headrace's for them.
_remembered: dict[tuple[str, ...], tuple[Any, Any]] = {}


def _declared(features: Any) -> Any:
    if features is not None and not isinstance(features, Mapping):
        raise ValueError(f"features must be a dict of features by name, got {brief(features)}")
    if not features:
        return None
    given, plain = _remembered.get(names := tuple(features), (None, None))
    try:
        if given == features:
            return plain
    except (ValueError, TypeError):  # A default is an array, which is neither true nor false.
        pass
    plain = {name: _plain(feature) for name, feature in features.items()}
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    if not any(hasattr(part, "ndim") and part.ndim for f in features.values() for part in f):
        _remembered[names] = copy.deepcopy(dict(features)), plain
    return plain


def _cells(records: Any, feature: SparseFeature) -> Sparse:
    keys = [feature.index_key] if isinstance(feature.index_key, str) else feature.index_key
    wanted = dict.fromkeys(keys, VarLenFeature(int64)) | {
        feature.value_key: VarLenFeature(feature.dtype)
    }
    found = io.parse_example(records, _declared(wanted))
    listed = found[feature.value_key]
    if not all(np.array_equal(found[key].indices, listed.indices) for key in keys):
        raise ValueError(f"{feature.value_key!r} and {keys} must have as many values as each other")
    cells = np.column_stack([listed.indices[:, :-1], *(found[key].values for key in keys)])
    order = slice(None) if feature.already_sorted else np.lexsort(cells.T[::-1])
    return Sparse(
        cells[order], listed.values[order], np.append(listed.shape[:-1], feature.size).astype(int)
    )


def _parse(records: Any, features: Any) -> dict[str, Any]:
    if not features:
        raise ValueError("features must not be empty")
    kinds = set(map(type, features.values())) if isinstance(features, Mapping) else set()
    if FixedLenSequenceFeature in kinds and not all(
        getattr(feature, "allow_missing", True) for feature in features.values()
    ):
        raise ValueError("in an Example, a FixedLenSequenceFeature needs allow_missing=True")
    if SparseFeature in kinds:
        cells = {k: _cells(records, f) for k, f in features.items() if type(f) is SparseFeature}
        others = {name: feature for name, feature in features.items() if name not in cells}
        return cells | (_parse(records, others) if others else {})
    return io.parse_example(records, _declared(features))


def _one(serialized: Any) -> bytes:
    if (record := array(serialized, string)).ndim:
        raise ValueError(f"serialized must be one record, got the shape {record.shape}")
    return record.item()  # type: ignore[no-any-return]


@op
def parse_example(serialized: Any, features: Any, example_names: Any = None) -> Any:
    return _parse(array(serialized, string), features)


@op
def parse_single_example(serialized: Any, features: Any, example_names: Any = None) -> Any:
    return _parse(_one(serialized), features)


@op
def parse_sequence_example(
    serialized: Any,
    context_features: Any = None,
    sequence_features: Any = None,
    example_names: Any = None,
) -> Any:
    declared = _declared(context_features), _declared(sequence_features)
    return io.parse_sequence_example(array(serialized, string), *declared)


@op
def parse_single_sequence_example(
    serialized: Any,
    context_features: Any = None,
    sequence_features: Any = None,
    example_name: Any = None,
) -> Any:
    declared = _declared(context_features), _declared(sequence_features)
    return io.parse_single_sequence_example(_one(serialized), *declared)
