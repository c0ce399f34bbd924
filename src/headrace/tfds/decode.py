"""What `decoders=` takes, under TFDS's names."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from headrace._core.data import checks

__all__ = ["PartialDecoding", "SkipDecoding", "make_decoder"]


@dataclass(frozen=True)
class SkipDecoding:
    """Leaves a feature as it is stored: an image as its file's bytes, and steps as arrays."""


@dataclass(frozen=True)
class PartialDecoding:
    """Reads only some features.

    Args:
        features: A set or list of names, or a dict with True, False or a further choice for each.
        decoders: For the features that are read.
    """

    features: Any
    decoders: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.features, Mapping | set | frozenset | list | tuple):
            raise TypeError(
                f"features must be a set, list or dict of names, got {checks.brief(self.features)}"
            )
        if not isinstance(self.decoders, Mapping | None):
            raise TypeError(f"decoders must be a dict by name, got {checks.brief(self.decoders)}")


@dataclass(frozen=True)
class FunctionDecoder:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def __call__(self, feature: Any, stored: Any) -> Any:
        return self.function(stored, feature, *self.arguments, **self.keywords)


def make_decoder(output_dtype: Any = None) -> Callable[..., Any]:
    """A decorator for `function(stored, feature, ...)`. Calling the result gives a decoder.

    Args:
        output_dtype: Not needed: the function's results have their own dtypes.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., FunctionDecoder]:
        @functools.wraps(checks.function("function", function))
        def decoder(*arguments: Any, **keywords: Any) -> FunctionDecoder:
            return FunctionDecoder(function, arguments, keywords)

        return decoder

    return decorate
