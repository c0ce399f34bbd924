"""Random generators: the global ones, and those that a dataset or a sampler holds."""

import base64
import functools
import gc
import random
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from headrace._core.plan.random import derive
from headrace._core.run import global_generators

KINDS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
GLOBAL = [global_generators.named(name) for name in ("random", "numpy.random.mtrand", "torch")]

_DEEPEST = 12
_WIDEST = 64  # Longer containers hold samples, not transforms.
_MOST_VISITED = 20_000


def is_generator(value: Any) -> bool:
    return issubclass(type(value), KINDS) and type(value) is not random.SystemRandom


def held_by(*owners: Any, is_wanted: Callable[[Any], bool] = is_generator) -> list[Any]:
    """The generators in attributes and closures, however nested, but for the global ones."""
    found, level, seen = [], list(owners), set(map(id, GLOBAL))
    for _ in range(_DEEPEST):
        below: list[Any] = []
        for value in level:
            if id(value) not in seen and len(seen) < _MOST_VISITED:
                seen.add(id(value))
                found.append(value) if is_wanted(value) else below.extend(_parts(value))
        level = below
    return found


def _parts(value: Any) -> Sequence[Any]:
    kind = type(value)
    if issubclass(kind, list | tuple):
        return value if len(value) <= _WIDEST else ()
    if issubclass(kind, dict):
        return list(value.values()) if len(value) <= _WIDEST else ()
    if issubclass(kind, type | ModuleType):
        return ()
    if kind is FunctionType:  # Not its globals, which lead to the whole program.
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
    own = list(vars(value).values()) if kind.__dictoffset__ else []
    if kind in (CellType, MethodType, functools.partial) or getattr(kind, "__slots__", None):
        return own + gc.get_referents(value)
    return own


def draw_seed(generator: torch.Generator) -> int:
    """The very draw that torch's loader makes, so that a shared generator gives the same order."""
    seed = torch.empty((), dtype=torch.int64, device=generator.device).random_(generator=generator)
    return int(seed.item())


def seed(held: Sequence[Any], key: int) -> None:
    """Seed the global generators, and each of `held` with a number of its own."""
    global_generators.seed(key)
    for number, generator in enumerate(held):
        value = derive(key, number)
        if isinstance(generator, torch.Generator):
            generator.manual_seed(value)
        elif isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(value).state
        else:
            generator.seed(value if isinstance(generator, random.Random) else value >> 32)


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        state: Any = generator.get_state(legacy=False)
        if "key" in state["state"]:  # NumPy reads a list back many times as fast.
            state["state"]["key"] = state["state"]["key"].tolist()
        return state
    return generator.get_state()


def restore(generator: Any, state: Any) -> None:
    """`state` may have been through `as_json`."""
    if isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(state, str):
        generator.set_state(torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8))
    else:
        generator.set_state(state)


def as_json(value: Any) -> Any:
    """The `default` of `json.dumps`, for the arrays in a generator's state."""
    if isinstance(value, torch.Tensor):
        return base64.b64encode(value.numpy().tobytes()).decode()
    return value.tolist()


class Borrowed:
    """At the end of a `with` block, the global generators and `held` are as they were before."""

    def __init__(self, held: Sequence[Any] = ()) -> None:
        self._generators = [*GLOBAL, *held]

    def __enter__(self) -> None:
        self._states = list(map(state_of, self._generators))

    def __exit__(self, *_: object) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            restore(generator, state)
