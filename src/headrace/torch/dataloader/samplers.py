"""An epoch's indices. A place in them is found again by running the sampler once more."""

import json
import zlib
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data

from headrace.torch.dataloader import generators

END: Any = object()

# They draw from a global generator only for their first index, if at all.
_DRAW_ONCE = (
    data.BatchSampler,
    data.DistributedSampler,
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
)
_NUMBERS = (int, float, bool, type(None))


def digest(index: Any, earlier: int = 0) -> int:
    """The same in every process. Of a key that is an object of the user's, only the type counts."""
    if isinstance(index, np.ndarray | np.generic | torch.Tensor):
        index = index.tolist()
    if isinstance(index, list | tuple):
        try:
            return zlib.crc32(array("q", index), earlier)
        except (TypeError, OverflowError):
            for part in index:
                earlier = digest(part, earlier)
            return earlier
    is_plain = isinstance(index, int | float | str | bytes | slice | range)
    return zlib.crc32(ascii(index if is_plain else type(index).__name__).encode(), earlier)


def digest_of_subsets(dataset: Any) -> int:
    """Of their rows in any order. It is 0 if the dataset neither is nor holds a `Subset`."""
    subsets = generators.held_by(dataset, is_wanted=lambda v: issubclass(type(v), data.Subset))
    indices = (s.indices.cpu() if torch.is_tensor(s.indices) else s.indices for s in subsets)
    numbers = [found for found in map(np.asarray, indices) if found.dtype.kind in "iu"]
    return digest([zlib.crc32(np.sort(found.astype("<i8"), None).data) for found in numbers])


def _nested(path: str, sampler: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(sampler) in seen or not hasattr(sampler, "__dict__"):
        return
    seen.add(id(sampler))
    yield path, sampler
    for name, value in vars(sampler).items():
        # Lightning hides the sampler that it divides among ranks in a dataset.
        if isinstance(value, data.Sampler) or "sampler" in f"{name}{type(value).__name__}".lower():
            for number, inner in enumerate(value if type(value) in (list, tuple) else [value]):
                yield from _nested(f"{path}.{name}{number or ''}", inner, seen)


class SamplerState:
    """What makes a loader's epochs differ: the generators that it and its samplers hold, and those
    of the samplers' numbers that change, such as `epoch`. The others, such as `rank`, stay out.
    """

    def __init__(self, sampler: Any, generator: torch.Generator | None) -> None:
        self._sampler, self._generator = sampler, generator
        self._first = {path: vars(owner)[name] for path, owner, name in self._attributes()}

    def _attributes(self) -> Iterator[tuple[str, Any, str]]:
        for path, sampler in _nested("", self._sampler, set()):
            for name, value in vars(sampler).items():
                if type(value) in _NUMBERS or generators.is_generator(value):
                    yield f"{path}.{name}", sampler, name

    def _generators(self) -> dict[str, Any]:
        found = {id(self._generator): ("generator", self._generator)}
        for path, owner, name in self._attributes():
            found.setdefault(id(value := vars(owner)[name]), (path, value))
        return {
            path: value
            for path, value in found.values()
            if generators.is_generator(value) and value not in generators.GLOBAL
        }

    def save(self) -> tuple[str, str]:
        """The numbers and the generators, as JSON."""
        numbers = {
            path: value
            for path, owner, name in self._attributes()
            if type(value := vars(owner)[name]) in _NUMBERS and value != self._first.get(path, END)
        }
        states = {path: generators.state_of(one) for path, one in self._generators().items()}
        return json.dumps(numbers), json.dumps(states, default=generators.as_json)

    def load(self, numbers: str, states: str) -> None:
        values, saved = self._first | json.loads(numbers), json.loads(states)
        for path, owner, name in list(self._attributes()):
            if type(vars(owner)[name]) in _NUMBERS and type(values.get(path, END)) in _NUMBERS:
                vars(owner)[name] = values[path]
        for path, generator in self._generators().items():
            if path in saved:
                generators.restore(generator, saved[path])


def _draws_once(sampler: Any) -> bool:
    if type(sampler) is data.BatchSampler:
        return _draws_once(sampler.sampler)
    return type(sampler) in (*_DRAW_ONCE, list, range)


class Order:
    """One run of a sampler, which has global generators of its own, seeded with `key`."""

    def __init__(self, sampler: Any, key: int, generator: torch.Generator | None) -> None:
        self._draws_once, self._has_begun = _draws_once(sampler), False
        with generators.Borrowed():
            generators.seed((), key)
            self._unused = self._global_states()
            self._indices = iter(sampler)
            self.seed = generators.draw_seed(generator) if generator else 0
            self._states = self._global_states()

    @staticmethod
    def _global_states() -> list[Any]:
        return list(map(generators.state_of, generators.GLOBAL))

    @property
    def has_drawn(self) -> bool:
        """Whether the order so far depends on `key`."""
        return self._states[:2] != self._unused[:2] or not self._states[2].equal(self._unused[2])

    def next(self) -> Any:
        """The next index or list of them, or `END`."""
        if self._draws_once and self._has_begun:
            return next(self._indices, END)
        return self._with_own_generators(next, self._indices, END)

    def skip(self, count: int) -> int | None:
        """The digest of the next `count`, or None if there are fewer."""

        def run() -> int | None:
            total = 0
            for _ in range(count):
                if (index := next(self._indices, END)) is END:
                    return None
                total = digest(digest(index), total)
            return total

        return self._with_own_generators(run) if count else 0

    def _with_own_generators(self, function: Any, *arguments: Any) -> Any:
        with generators.Borrowed():
            for generator, state in zip(generators.GLOBAL, self._states, strict=True):
                generators.restore(generator, state)
            result = function(*arguments)
            self._states, self._has_begun = self._global_states(), True
        return result
