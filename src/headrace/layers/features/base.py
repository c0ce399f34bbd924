"""What these layers share: configs, checks of arguments, and the data that `adapt` reads."""

import contextlib
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Composite
from headrace._core.plan.facts import INFINITE_CARDINALITY


class Layer:
    """A subclass keeps each argument of its constructor in an attribute of the same name."""

    def __init__(self, name: str | None) -> None:
        self.name = None if name is None else checks.text("name", name)

    def get_config(self) -> dict[str, Any]:
        """The arguments that make an equal layer, with what `adapt` has learnt, as JSON values.

        A function that was given as an argument stays a function.
        """
        names = inspect.signature(type(self)).parameters
        return {name: _plain(getattr(self, name)) for name in names}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The layer whose `get_config` gave `config`."""
        if not isinstance(config, Mapping):
            raise TypeError(f"config must be a dict from get_config, got {checks.brief(config)}")
        try:
            inspect.signature(cls).bind(**config)
        except TypeError as error:
            raise ValueError(f"config is not that of a {cls.__name__}: {error}") from None
        try:
            return cls(**config)
        except (TypeError, ValueError) as error:
            raise ValueError(f"config is not valid: {error}") from None

    def __repr__(self) -> str:
        return f"<hr.layers.{type(self).__name__}{f' {self.name!r}' if self.name else ''}>"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, tuple | list) else value


def choice(name: str, value: Any, allowed: Iterable[str | None]) -> Any:
    if not isinstance(value, str | None) or value not in allowed:
        raise ValueError(f"{name} must be one of {list(allowed)}, got {checks.brief(value)}")
    return value


def salt_of(value: Any) -> tuple[int, int] | None:
    if value is None:
        return None
    words = value if isinstance(value, list | tuple) else [value, value]
    if len(words) != 2:
        raise ValueError(f"salt must be one integer or two, got {checks.brief(value)}")
    first, second = (checks.integer("salt", word, checks.INT64_MIN, 2**64 - 1) for word in words)
    return first % 2**64, second % 2**64


def is_stream(data: Any) -> bool:
    """Whether `data` gives batches, as a Dataset or a generator does, rather than being one."""
    is_value = isinstance(data, str | bytes | list | tuple | range | Mapping | Composite)
    return isinstance(data, Iterable) and not is_value and not hasattr(data, "__array__")


@contextlib.contextmanager
def batches(data: Any, steps: Any) -> Iterator[Iterator[Any]]:
    """The batches of `data`, without their labels."""
    count = None if steps is None else checks.integer("steps", steps, 1, checks.INT64_MAX)
    if not is_stream(data):
        yield iter([data])
        return
    is_dataset = hasattr(data, "cardinality")
    if is_dataset and count is None and data.cardinality() == INFINITE_CARDINALITY:
        raise ValueError("data has no end; pass steps, or use take")
    with iter(data) if is_dataset else contextlib.nullcontext(data) as elements:
        yield map(_without_labels, itertools.islice(elements, count))


def _without_labels(element: Any) -> Any:
    values = element[0] if isinstance(element, tuple) else element
    if isinstance(values, Mapping):
        raise TypeError(
            f"data gives dicts with the keys {checks.brief(list(values))}; pick one, as in "
            "adapt(dataset.map(lambda row: row[key]))"
        )
    return values
