"""The rules by which a `map` that parses one record is run once for a block of them."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from headrace._core.vectorise.rules import CONSTANT_TYPES, LISTED
from headrace._core.vectorise.stand_ins import (
    IMMUTABLE,
    TRACE,
    Constant,
    Listed,
    StandIn,
    Unread,
    Unsupported,
    first_of,
    measure,
    varies,
)
from headrace.io.features import FixedLenFeature, FixedLenSequenceFeature
from headrace.io.parsing import parse_example, parse_single_example
from headrace.io.sequences import parse_single_sequence_example, parse_unpadded


def _same_in_all(value: Any) -> Any:
    kind = type(value)
    if kind is Listed:  # The usual arguments come first, since there may be hundreds of features.
        return value.real
    if kind in IMMUTABLE or (kind in (list, tuple) and not value):
        return value
    if varies(value):
        raise Unsupported("declares a feature by a value of the row")
    return first_of(value, [])


@lru_cache(64)
def _scalar(kind: Any, dtype: Any) -> Constant:
    return Constant(kind((), _same_in_all(dtype)))


def _declare(kind: type, *arguments: Any, **keywords: Any) -> Constant:
    if len(arguments) == 2 and not keywords:  # Most features are scalars without a default.
        shape, dtype = arguments
        if type(shape) in (list, tuple) and not shape and type(dtype) in (str, Listed):
            return _scalar(kind, dtype)
    if keywords:
        keywords = {name: _same_in_all(value) for name, value in keywords.items()}
    return Constant(kind(*map(_same_in_all, arguments), **keywords))


def _records(serialized: Any) -> Any:
    if not (isinstance(serialized, StandIn) and type(serialized.first) is bytes):
        raise Unsupported("parses something other than the row's record")
    return serialized.data


def _declared(
    features: Any, kind: type[FixedLenFeature | FixedLenSequenceFeature]
) -> dict[str, Any]:
    """A batch gives other kinds of feature another shape than a row does."""
    if not isinstance(features, Mapping):
        raise Unsupported("parses with something other than a dict of features")
    declared: Any = {name: getattr(feature, "value", None) for name, feature in features.items()}
    for feature in declared.values():
        if type(feature) is not kind:
            raise Unsupported(f"parses a feature other than a {kind.__name__}")
        if feature.shape:  # A row's size is checked before memory is taken for a block of them.
            if isinstance(feature.dtype, type):
                raise Unsupported("parses an array of strings")
            measure(np.broadcast_to(np.zeros((), feature.dtype), feature.shape), TRACE.get())
    return dict(declared)


def _stand_ins(columns: dict[str, Any]) -> dict[str, StandIn]:
    TRACE.get().array_operations += len(columns)
    return {
        name: StandIn(column[0].copy() if column.ndim > 1 else column[0], column)
        for name, column in columns.items()
    }


def _parse(serialized: Any, features: Any) -> dict[str, StandIn]:
    return _stand_ins(parse_example(_records(serialized), _declared(features, FixedLenFeature)))


def _parse_sequence(
    serialized: Any, context_features: Any = None, sequence_features: Any = None
) -> tuple[dict[str, StandIn], dict[str, Unread]]:
    context, lists = parse_unpadded(
        _records(serialized),
        _declared({} if context_features is None else context_features, FixedLenFeature),
        _declared({} if sequence_features is None else sequence_features, FixedLenSequenceFeature),
    )
    TRACE.get().array_operations += len(lists)
    return _stand_ins(context), {name: Unread("a feature list", lists[name]) for name in lists}


CONSTANT_TYPES.update([FixedLenFeature, FixedLenSequenceFeature])
_RUNS: dict[Any, Callable[..., Any]] = {
    FixedLenFeature: partial(_declare, FixedLenFeature),
    FixedLenSequenceFeature: partial(_declare, FixedLenSequenceFeature),
    parse_single_example: _parse,
    parse_example: _parse,
    parse_single_sequence_example: _parse_sequence,
}
LISTED.update({id(real): Listed(real, run) for real, run in _RUNS.items()})
