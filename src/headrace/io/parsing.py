"""Parsing serialized Examples."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import _native, checks
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace.io.errors import fault_of, feature_error
from headrace.io.features import Feature, FixedLenFeature, Kind, Values

Records = list[Any] | Array
ONE_RECORD = bytes | bytearray | memoryview
as_values = functools.partial(tuple.__new__, Values)  # `Values._make`, without a Python call.
_shared_length, _reading = operator.itemgetter(2), operator.attrgetter("_reading")
_DTYPES = {Kind.BYTES: "bytes", Kind.FLOAT: "float32", Kind.INT64: "int64"}
_IS_A_LIST = (
    "the record is a tf.train.SequenceExample, and this is one of its feature lists; read it with "
    "the sequence_features of parse_sequence_example"
)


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
    if isinstance(serialized, ONE_RECORD):
        return parse_single_example(serialized, features, example_names, name)
    return _parse(records_of(serialized), features, single=False)


def parse_single_example(
    serialized: bytes | bytearray | memoryview,
    features: Mapping[str, Feature],
    example_names: Any = None,
    name: str | None = None,
) -> dict[str, Any]:
    """Parse one serialized `tf.train.Example`; see `parse_example`."""
    if not isinstance(serialized, ONE_RECORD):
        raise TypeError(
            f"serialized must be bytes, got {checks.brief(serialized)}; for a batch, use "
            "parse_example"
        )
    return _parse([bytes(serialized)], features, single=True)


def _parse(records: Records, features: Any, *, single: bool) -> dict[str, Any]:
    if not (type(features) is dict or isinstance(features, Mapping)) or not features:
        raise TypeError(
            f"features must be a dict of features by name, got {checks.brief(features)}"
        )
    found = find_values(records, request_for("features", features))
    parsed = shaped(features, found, records, single)
    if single or min(map(_shared_length, found.values())) < 0:
        _refuse_lists(records, found)
    return parsed


def _refuse_lists(records: Records, found: Mapping[str, Values]) -> None:
    """A feature list would be read as missing, and so silently get its default."""
    if not any(map(_native.list_feature_lists, map(bytes, records))):
        return
    for number, record in enumerate(records):
        for key in (k.decode(errors="replace") for k in _native.list_feature_lists(bytes(record))):
            if key in found and found[key].lengths[number] < 0:
                raise feature_error(key, number, f"is not in its context: {_IS_A_LIST}")


def shaped(
    features: Mapping[str, Feature], found: Mapping[str, Values], records: Records, single: bool
) -> dict[str, Any]:
    """The result for each feature of Examples, or of the contexts of SequenceExamples."""
    try:
        if single:
            return {key: feature._single(key, found) for key, feature in features.items()}
        return {key: feature._batch(key, found) for key, feature in features.items()}
    except DataError as error:
        name, record, _ = fault_of(error)
        lacks_it = name in found and found[name].lengths[record] < 0
        if lacks_it and name.encode() in _native.list_feature_lists(bytes(records[record])):
            raise feature_error(name, record, f"is not in its context: {_IS_A_LIST}") from None
        raise


def records_of(serialized: Any) -> Records:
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


class Request(NamedTuple):
    """What a kernel must read for some features."""

    kinds: dict[str, Kind]
    wanted: list[tuple[bytes, int]]
    shares_keys: bool


# A function in `map` asks for equal features again and again.
_requests: dict[Any, Request] = {}
_MOST_REQUESTS = 64


def request_for(argument: str, features: Mapping[str, Feature]) -> Request:
    try:
        key = argument, *features, *map(_reading, features.values())
        request = _requests.get(key)
    except (AttributeError, TypeError):  # The checks can say what is wrong.
        return _request(argument, features)
    if request is None:
        if len(_requests) >= _MOST_REQUESTS:
            _requests.clear()
        request = _requests[key] = _request(argument, features)
    return request


def _request(argument: str, features: Mapping[str, Feature]) -> Request:
    kinds: dict[str, Kind] = {}
    uses = 0
    for name, feature in features.items():
        if not isinstance(name, str) or not isinstance(feature, Feature):
            raise TypeError(
                f"{argument} must map names to such as hr.io.VarLenFeature, got "
                f"{checks.brief(name)}: {checks.brief(feature)}"
            )
        if argument == "sequence_features" and isinstance(feature, FixedLenFeature):
            raise TypeError(
                f"sequence_features has a FixedLenFeature for {name!r}; use FixedLenSequenceFeature"
            )
        for key, kind in feature._keys(name):
            uses += 1
            if kinds.setdefault(key, kind) != kind:
                raise ValueError(f"{argument} reads the key {key!r} with two different dtypes")
    wanted = [(key.encode(), int(kind)) for key, kind in kinds.items()]
    return Request(kinds, wanted, uses > len(kinds))


def run_kernel(kernel: Callable[..., Any], records: Records, request: Request) -> list[Any]:
    """The kernel's column for each key of the request."""
    try:
        columns, failure = kernel(records, request.wanted)
    except TypeError:  # The kernel takes only bytes. To check first would cost a visit to each.
        columns, failure = kernel(list(map(_as_bytes, records)), request.wanted)
    if failure:
        record, column, stored = failure
        if column < 0:
            raise DataError(
                f"record {record} is not a serialized tf.train.Example or SequenceExample; look at "
                "the file with `headrace peek`"
            )
        key, kind = list(request.kinds.items())[column]
        problem = f"holds {_DTYPES[Kind(stored)]}, not {_DTYPES[kind]}; change its dtype"
        raise feature_error(key, record, problem)
    return columns  # type: ignore[no-any-return]


def find_values(records: Records, request: Request) -> dict[str, Values]:
    columns = run_kernel(_native.parse_examples, records, request)
    found = dict(zip(request.kinds, map(as_values, columns), strict=True))
    return Copying(found) if request.shares_keys else found


class Copying(dict[str, Values]):
    """For keys that several features read, which must not share an array."""

    def __getitem__(self, key: str) -> Values:
        values = super().__getitem__(key)
        return values._replace(flat=values.flat.copy())
