"""Applying `decoders=` to the tree of features."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace._core.data import checks, nest
from headrace.tfds.decode import FunctionDecoder, PartialDecoding, SkipDecoding
from headrace.tfds.features import Feature, FeaturesDict, Sequence, Steps, Tensor

# What remains to be done to a part of a row once its arrays are decoded: nothing, a function of
# it, or a dict of such by name.
Finish = Any


def chosen(feature: Feature, decoders: Any, slices: Callable[[Any], Any]) -> tuple[Feature, Finish]:
    """The features to decode, and their finish. `slices` makes a dataset from arrays of steps."""
    if isinstance(decoders, PartialDecoding):
        feature, decoders = _subset(feature, decoders.features), decoders.decoders
    if isinstance(decoders, SkipDecoding):
        return _as_stored(feature), None
    if isinstance(feature, Sequence):
        inner, finish = chosen(feature.feature, decoders, slices)
        if isinstance(feature, Steps):
            finish = _AsDataset(slices, finish)
        elif finish:
            finish = _leaves(functools.partial(functools.partial, _for_each), finish)
        return replace(feature, feature=inner), finish
    if isinstance(decoders, FunctionDecoder):
        return _as_stored(feature), functools.partial(decoders, feature)
    if not isinstance(feature, FeaturesDict) and decoders is None:
        return feature, None
    if not isinstance(feature, FeaturesDict) or not isinstance(decoders, Mapping | None):
        raise TypeError(
            "decoders must hold SkipDecoding(), PartialDecoding or the results of make_decoder, "
            f"in dicts that are nested as the features are; got {checks.brief(decoders)}"
        )
    given = decoders or {}
    _check_names(given, feature)
    parts = {name: chosen(part, given.get(name), slices) for name, part in feature.items()}
    finishes = {name: finish for name, (_, finish) in parts.items() if finish}
    return FeaturesDict({name: part for name, (part, _) in parts.items()}), finishes or None


def finished(finish: Finish, *parts: Any) -> Any:
    """For `map`, which unpacks a tuple."""
    value: Any = parts[0] if len(parts) == 1 else parts
    if isinstance(finish, dict):
        return {key: finished(finish.get(key), part) for key, part in value.items()}
    if isinstance(finish, tuple):
        return tuple(map(finished, finish, parts if len(parts) == len(finish) > 1 else value))
    return finish(value) if finish else value


def _leaves(function: Callable[[Any], Any], finish: Finish) -> Finish:
    if isinstance(finish, dict):
        return {key: _leaves(function, part) for key, part in finish.items()}
    return function(finish)


def _for_each(function: Callable[[Any], Any], items: Any) -> Any:
    leaves, structure = nest.flatten(items)
    results = [function(structure.unflatten(parts)) for parts in zip(*leaves, strict=True)]
    return np.array(results) if results else items


@dataclass(frozen=True)
class _AsDataset:
    slices: Callable[[Any], Any]
    finish: Finish

    def __call__(self, arrays: Any) -> Any:
        steps = self.slices(arrays)
        return steps.map(functools.partial(finished, self.finish)) if self.finish else steps


def _check_names(names: Any, feature: FeaturesDict) -> None:
    for name in names:
        if not isinstance(name, str) or name not in feature:
            raise ValueError(
                f"decoders names {checks.brief(name)}, but the features there are "
                f"{checks.brief(list(feature))}"
            )


def _subset(feature: Feature, wanted: Any) -> Feature:
    if wanted is True or isinstance(wanted, Tensor):
        return feature
    if isinstance(feature, Sequence):
        inner = wanted.feature if isinstance(wanted, Sequence) else wanted
        return replace(feature, feature=_subset(feature.feature, inner))
    is_collection = isinstance(wanted, Mapping | set | frozenset | list | tuple)
    if not isinstance(feature, FeaturesDict) or not is_collection or not wanted:
        raise ValueError(
            f"decoders cannot choose {checks.brief(wanted)} of {checks.brief(feature)}"
        )
    _check_names(wanted, feature)
    choices = wanted if isinstance(wanted, Mapping) else dict.fromkeys(wanted, True)
    kept = (name for name in feature if choices.get(name, False) is not False)
    return FeaturesDict({name: _subset(feature[name], choices[name]) for name in kept})


def _as_stored(feature: Feature) -> Feature:
    if isinstance(feature, Sequence):
        return Sequence(_as_stored(feature.feature), feature.length)
    if isinstance(feature, FeaturesDict):
        return FeaturesDict({name: _as_stored(part) for name, part in feature.items()})
    if feature.encoding == "none":
        return feature
    if feature.encoding == "image" or feature.shape.count(None) < 2:
        return Tensor((), bytes)
    shape = Tensor((len(feature.shape),), np.dtype(np.int32))
    return FeaturesDict({"shape": shape, "value": Tensor((), bytes)})
