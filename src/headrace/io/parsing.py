"""Parsing serialized Examples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace import _native
from headrace.core import checks
from headrace.core.byte_strings import ByteStrings, PackedBatch
from headrace.core.errors import DataError
from headrace.core.spans import offsets_of
from headrace.io.features import Feature, Kind, Values, feature_error

_ONE_RECORD = bytes | bytearray | memoryview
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
    records = serialized.untouched if isinstance(serialized, PackedBatch) else None
    found = _parse(_packed(serialized) if records is None else records, features)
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
    data = bytes(serialized)
    edges = np.array([0, len(data)], np.int64)
    found = _parse(ByteStrings.within(data, edges[:1], edges[1:]), features)
    return {key: feature._single(key, found) for key, feature in features.items()}


def _packed(serialized: Any) -> ByteStrings:
    if isinstance(serialized, np.ndarray) and serialized.dtype.kind == "S":
        raise TypeError("serialized must not have dtype S, which drops trailing NULs; use object")
    is_batch = isinstance(serialized, PackedBatch)
    records = list(serialized) if is_batch else checks.sequence("serialized", serialized)
    if not set(map(type, records)) <= {bytes, bytearray}:
        odd = next(record for record in records if type(record) not in (bytes, bytearray))
        raise TypeError(f"serialized must be a vector of bytes, but holds {checks.brief(odd)}")
    edges = offsets_of(np.fromiter(map(len, records), np.int64, len(records)))
    return ByteStrings.within(b"".join(records), edges[:-1], edges[1:])


def _parse(records: ByteStrings, features: Any) -> dict[str, Values]:
    if not isinstance(features, Mapping) or not features:
        raise TypeError(
            f"features must be a dict of features by name, got {checks.brief(features)}"
        )
    kinds: dict[str, Kind] = {}
    uses = 0
    for name, feature in features.items():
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
    columns, failure = _native.parse_examples(records.values, records.starts, records.stops, wanted)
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
    found = dict(zip(kinds, map(Values._make, columns), strict=True))
    return _Copying(found) if uses > len(kinds) else found


class _Copying(dict[str, Values]):
    """For keys that several features read, which must not share an array."""

    def __getitem__(self, key: str) -> Values:
        values = super().__getitem__(key)
        return values._replace(flat=values.flat.copy())
