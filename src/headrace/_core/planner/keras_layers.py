"""Noticing a random Keras layer that a function in `map` refers to."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from headrace._core.data.errors import warn

_MOST_VISITED = 500
_RANDOM_NAMES = ("Rand", "AugMix", "CutMix", "MixUp")


def check_function(function: Any) -> None:
    layer_class = getattr(getattr(sys.modules.get("keras"), "layers", None), "Layer", None)
    if layer_class is None:
        return
    waiting = [function]
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_VISITED:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if not isinstance(value, layer_class):
            waiting += _referents(value, getattr(function, "__module__", None))
        elif type(value).__name__.startswith(_RANDOM_NAMES):
            name = type(value).__name__
            warn(
                f"map calls Keras's {name}, which is slow there and draws from a generator of its "
                f"own, so the run cannot be resumed exactly; use hr.layers.{name} or another of "
                "hr.layers in random_map, as layer(x, rng)"
            )
            return
        else:
            waiting += getattr(value, "layers", ())


def _referents(value: Any, module: str | None) -> Iterator[Any]:
    """What a value holds or names. Libraries' functions are not entered."""
    if isinstance(value, list | tuple):
        yield from value[:32]
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType) and module in (value.__module__, "functools"):
        yield from (value.__globals__.get(name) for name in _names(value.__code__))
        yield from value.__defaults__ or ()
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is not assigned yet.
                yield cell.cell_contents


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
