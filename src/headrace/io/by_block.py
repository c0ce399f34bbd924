"""The rules by which a `map` that parses one record is run once for a block of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace._core.vectorise.rules import LISTED
from headrace._core.vectorise.stand_ins import (
    IMMUTABLE,
    TRACE,
    Listed,
    Opaque,
    StandIn,
    Unsupported,
    first_of,
    measure,
    varies,
)
from headrace.io.features import FixedLenFeature
from headrace.io.parsing import parse_example, parse_single_example


class Constant(Opaque):
    def __init__(self, value: Any) -> None:
        self.value = value


def _same_in_all(value: Any) -> Any:
    kind = type(value)
    if kind is Listed:  # The usual arguments come first, since there may be hundreds of features.
        return value.real
    if kind in IMMUTABLE or (kind in (list, tuple) and not value):
        return value
    if varies(value):
        raise Unsupported("declares a feature by a value of the row")
    return first_of(value, [])


def _declare(*arguments: Any, **keywords: Any) -> Constant:
    if keywords:
        keywords = {name: _same_in_all(value) for name, value in keywords.items()}
    return Constant(FixedLenFeature(*map(_same_in_all, arguments), **keywords))


def _parse(serialized: Any, features: Any) -> dict[str, StandIn]:
    is_record = isinstance(serialized, StandIn) and type(serialized.first) is bytes
    if not is_record or not isinstance(features, Mapping):
        raise Unsupported("parses something other than the row's record")
    declared: Any = {name: getattr(feature, "value", None) for name, feature in features.items()}
    trace, results = TRACE.get(), {}
    # A row's size is checked before memory is taken for a block of them.
    for feature in declared.values():
        if type(feature) is FixedLenFeature and feature.shape:
            if isinstance(feature.dtype, type):
                raise Unsupported("parses an array of strings")
            measure(np.broadcast_to(np.zeros((), feature.dtype), feature.shape), trace)
    for name, column in parse_example(serialized.data, declared).items():
        results[name] = StandIn(column[0].copy() if column.ndim > 1 else column[0], column)
    trace.array_operations += len(results)
    return results


_RUNS: dict[Any, Callable[..., Any]] = {
    FixedLenFeature: _declare,
    parse_single_example: _parse,
    parse_example: _parse,
}
LISTED.update({id(real): Listed(real, run) for real, run in _RUNS.items()})
