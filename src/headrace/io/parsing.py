"""Parsing serialized Examples."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace.data import checks
from headrace.data.elements import Array
from headrace.data.errors import DataError
from headrace.io.features import Feature, Kind, Values, feature_error

_Records = list[Any] | Array
_ONE_RECORD = bytes | bytearray | memoryview
_as_values = functools.partial(tuple.__new__, Values)  # `Values._make`, without a Python call.
_DTYPES = {Kind.BYTES: "bytes", Kind.FLOAT: "float32", Kind.INT64: "int64"}


def parse_example(
    serialized: Any,
    features: Mapping[str, Feature],
    example_names: Any = None,
    name: str | None = None,
) -> dict[str, Any]:
    """Parse a batch of serialized `tf.train.Example`s. Batching first is far faster.

    Args:
        serialized: A batch from a reader, or a list or vector of bytes. One record alone is parsed
            as by `parse_single_example`.
        features: The features to read, by name.
        example_names: Has no effect: errors give the record's place in the batch.

    Raises:
        DataError: A record is no Example, or does not fit `features`.
    """
    if isinstance(serialized, np.ndarray) and serialized.ndim == 0:
        serialized = serialized.item()
    if isinstance(serialized, _ONE_RECORD):
        return parse_single_example(serialized, features, example_names, name)
    found = _parse(_records_of(serialized), features)
    return {key: feature._batch(key, found) for key, feature in features.items()}


def parse_single_example(
    serialized: bytes | bytearray | memoryview,
    features: Mapping[str, Feature],
    example_names: Any = None,
    name: str | None = None,
) -> dict[str, Any]:
    """Parse one serialized `tf.train.Example`; see `parse_example`."""
    if not isinstance(serialized, _ONE_RECORD):
        raise TypeError(
            f"serialized must be bytes, got {checks.brief(serialized)}; for a batch, use "
            "parse_example"
        )
    found = _parse([bytes(serialized)], features)
    return {key: feature._single(key, found) for key, feature in features.items()}


def _records_of(serialized: Any) -> _Records:
    if isinstance(serialized, np.ndarray) and serialized.dtype.kind == "S":
        raise TypeError("serialized must not have dtype S, which drops trailing NULs; use object")
    is_vector = type(serialized) is np.ndarray and serialized.ndim == 1
    if is_vector and serialized.dtype == object:
        return np.ascontiguousarray(serialized)
    return checks.sequence("serialized", serialized)


def _as_bytes(record: Any) -> bytes:
    if type(record) not in (bytes, bytearray):
        raise TypeError(f"serialized must be a vector of bytes, but holds {checks.brief(record)}")
    return bytes(record)


class _Request(NamedTuple):
    """What the kernel must read for some features."""

    kinds: dict[str, Kind]
    wanted: list[tuple[bytes, int]]
    shares_keys: bool


# A function in `map` asks for the same features again and again.
@functools.lru_cache(maxsize=16)
def _request(features: tuple[tuple[Any, Any], ...]) -> _Request:
    kinds: dict[str, Kind] = {}
    uses = 0
    for name, feature in features:
        if not isinstance(name, str) or not isinstance(feature, Feature):
            raise TypeError(
                "features must map names to such as hr.io.FixedLenFeature, got "
                f"{checks.brief(name)}: {checks.brief(feature)}"
            )
        for key, kind in feature._keys(name):
            uses += 1
            if kinds.setdefault(key, kind) != kind:
                raise ValueError(f"features reads the key {key!r} with two different dtypes")
    wanted = [(key.encode(), int(kind)) for key, kind in kinds.items()]
    return _Request(kinds, wanted, uses > len(kinds))


def _parse(records: _Records, features: Any) -> dict[str, Values]:
    if not isinstance(features, Mapping) or not features:
        raise TypeError(
            f"features must be a dict of features by name, got {checks.brief(features)}"
        )
    items = tuple(features.items())
    try:
        kinds, wanted, shares_keys = _request(items)
    except TypeError:  # If something cannot be hashed, the checks can say what it is.
        kinds, wanted, shares_keys = _request.__wrapped__(items)
    try:
        columns, failure = _native.parse_examples(records, wanted)
    except TypeError:  # The kernel takes only bytes. To check first would cost a visit to each.
        columns, failure = _native.parse_examples(list(map(_as_bytes, records)), wanted)
    if failure:
        record, column, stored = failure
        if column < 0:
            raise DataError(
                f"record {record} is not a serialized tf.train.Example; look at the file with "
                "`headrace peek`"
            )
        key = list(kinds)[column]
        problem = f"holds {_DTYPES[Kind(stored)]}, not {_DTYPES[kinds[key]]}; change its dtype"
        raise feature_error(key, record, problem)
    found = dict(zip(kinds, map(_as_values, columns), strict=True))
    return _Copying(found) if shares_keys else found


class _Copying(dict[str, Values]):
    """For keys that several features read, which must not share an array."""

    def __getitem__(self, key: str) -> Values:
        values = super().__getitem__(key)
        return values._replace(flat=values.flat.copy())
