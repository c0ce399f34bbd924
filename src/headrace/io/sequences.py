"""Parsing serialized SequenceExamples.

The kernel gives the steps of a feature list as the Example parser gives records, so the features
first shape them as a batch of steps, which is then cut into records.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace._core.data import _native, checks
from headrace._core.data.elements import Array, Indices
from headrace._core.data.errors import DataError
from headrace._core.data.ragged import Ragged, RaggedRows
from headrace._core.data.spans import offsets_of
from headrace._core.data.sparse import Sparse
from headrace.io import parsing
from headrace.io.errors import fault_of, feature_error
from headrace.io.features import Feature, FixedLenSequenceFeature, RaggedFeature, Values
from headrace.io.parsing import ONE_RECORD, Records

_Features = Mapping[str, Feature]
_Parsed = dict[str, Any]


def parse_sequence_example(
    serialized: Any,
    context_features: Mapping[str, Feature] | None = None,
    sequence_features: Mapping[str, Feature] | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Parse a batch of serialized `tf.train.SequenceExample`s to `(context, lists, lengths)`.

    `lists` has an axis of steps after that of the batch. A `FixedLenSequenceFeature` is padded to
    the most steps, and `lengths` has its number of steps in each record.

    Args:
        serialized: A batch from a reader, or a list or vector of bytes. One record alone gives
            results without the axis of the batch.
        context_features: The features of the context, as for `parse_example`.
        sequence_features: What each step of a feature list holds, by name: a
            `FixedLenSequenceFeature`, `VarLenFeature` or `RaggedFeature`.
        example_names: Has no effect: errors give the record's place in the batch.

    Raises:
        DataError: A record is no SequenceExample, or does not fit the features.
    """
    if isinstance(serialized, np.ndarray) and serialized.ndim == 0:
        serialized = serialized.item()
    if isinstance(serialized, ONE_RECORD):
        return _parse([bytes(serialized)], context_features, sequence_features, True)
    return _parse(parsing.records_of(serialized), context_features, sequence_features, False)


def parse_single_sequence_example(
    serialized: bytes | bytearray | memoryview,
    context_features: Mapping[str, Feature] | None = None,
    sequence_features: Mapping[str, Feature] | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Parse one `tf.train.SequenceExample` to `(context, lists)`; see `parse_sequence_example`."""
    if not isinstance(serialized, ONE_RECORD):
        raise TypeError(
            f"serialized must be bytes, got {checks.brief(serialized)}; for a batch, use "
            "parse_sequence_example"
        )
    return _parse([bytes(serialized)], context_features, sequence_features, True)[:2]


def parse_unpadded(serialized: Any, context: Any, sequence: Any) -> tuple[_Parsed, _Parsed]:
    """A batch whose lists are all `FixedLenSequenceFeature`s, each as `RaggedRows`."""

    def by_record(feature: Feature, steps: Any, counts: Indices) -> RaggedRows:
        return RaggedRows.from_offsets(steps, offsets_of(counts))

    return _parse(parsing.records_of(serialized), context, sequence, False, by_record)[:2]


def _checked(argument: str, features: Any) -> _Features:
    if type(features) is dict or isinstance(features, Mapping):
        return features
    if features is None:
        return {}
    raise TypeError(f"{argument} must be a dict of features by name, got {checks.brief(features)}")


def _parse(
    records: Records,
    context: Any,
    sequence: Any,
    single: bool,
    by_record: Callable[[Feature, Any, Indices], Any] | None = None,
) -> tuple[_Parsed, _Parsed, _Parsed]:
    context = _checked("context_features", context)
    sequence = _checked("sequence_features", sequence)
    if context:
        found = parsing.find_values(records, parsing.request_for("context_features", context))
        context = parsing.shaped(context, found, records, single)
    elif sequence:
        context = {}
    else:
        raise ValueError("context_features or sequence_features must name at least one feature")

    request = parsing.request_for("sequence_features", sequence)
    columns = parsing.run_kernel(_native.parse_feature_lists, records, request)
    found, steps = parsing.Copying() if request.shares_keys else {}, {}
    for key, (values, counts) in zip(request.kinds, columns, strict=True):
        found[key], steps[key] = parsing.as_values(values), counts

    lists, lengths = {}, {}
    for name, feature in sequence.items():
        is_dense = isinstance(feature, FixedLenSequenceFeature)
        counts = steps[name] if is_dense else _shared_steps(name, feature, steps)
        if is_dense and (counts[0] if single else counts.min(initial=0)) < 0:
            if not feature.allow_missing:
                raise _missing(name, int(counts.argmin()), records)
            counts = np.maximum(counts, 0)
        try:
            rows = _dense(name, feature, found[name]) if is_dense else feature._batch(name, found)
        except DataError as error:
            raise _at_step(error, counts) from None
        lists[name] = rows if single else (by_record or _by_record)(feature, rows, counts)
        if is_dense:
            lengths[name] = counts[0] if single else counts
    return context, lists, lengths


def _shared_steps(name: str, feature: Feature, steps: Mapping[str, Indices]) -> Indices:
    """A `RaggedFeature` reads the lists of its values and of its partitions, step by step."""
    (_, counts), *others = [(key, np.maximum(steps[key], 0)) for key, _ in feature._keys(name)]
    for key, other in others:
        if len(wrong := np.flatnonzero(other != counts)):
            record = wrong[0]
            problem = f"has {counts[record]} steps, but its partition {key!r} has {other[record]}"
            raise feature_error(name, record, problem)
    return counts


def _dense(name: str, feature: FixedLenSequenceFeature, values: Values) -> Array:
    flat, lengths, shared = feature._decoded(name, values)
    size = math.prod(feature.shape)
    if shared != size and len(lengths):
        step = np.argmax(lengths != size)
        problem = f"has {max(lengths[step], 0)} values, but the shape {feature.shape} needs {size}"
        raise feature_error(name, step, f"{problem}; correct the shape, or use RaggedFeature")
    return flat.reshape(-1, *feature.shape)


def _by_record(feature: Feature, steps: Any, counts: Indices) -> Any:
    offsets = offsets_of(counts)
    if isinstance(feature, FixedLenSequenceFeature):
        size = math.prod(feature.shape)
        return feature._padded(RaggedRows.from_offsets(steps.ravel(), offsets * size))
    if isinstance(feature, RaggedFeature):
        return Ragged._of(steps, offsets)._with_offsets_dtype(feature.row_splits_dtype)
    step, within = steps.indices.T
    record = np.repeat(np.arange(len(counts)), counts)[step]
    shape = np.array([len(counts), counts.max(initial=0), steps.dense_shape[1]])
    return Sparse._of(
        np.column_stack([record, step - offsets[record], within]), steps.values, shape
    )


def _at_step(error: DataError, counts: Indices) -> DataError:
    """The features took each step for a record."""
    name, step, problem = fault_of(error)
    offsets = offsets_of(counts)
    record = np.searchsorted(offsets, step, "right") - 1
    return feature_error(name, record, f"at step {step - offsets[record]} {problem}")


def _missing(name: str, record: int, records: Records) -> DataError:
    if name.encode() in (_native.list_example_features(bytes(records[record])) or ()):
        return feature_error(name, record, "is no feature list; name it in context_features")
    return feature_error(name, record, "is missing; pass allow_missing=True")
