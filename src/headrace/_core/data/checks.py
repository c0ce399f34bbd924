"""Argument checks. Each returns the value in its plain form, or raises naming the argument."""

import operator
import os
import reprlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from headrace._core.data.arrays import is_pandas

AUTOTUNE = -1
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
LARGEST_SIZE = 2**100  # No dataset tells larger counts from this, so they are cut to it.


def brief(value: object) -> str:
    """A value as it appears in messages: short, whatever its size."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    return shortener.repr(value)


def integer(name: str, value: Any, minimum: int | None = None, maximum: int | None = None) -> int:
    try:
        if isinstance(value, bool | np.bool_):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {brief(value)}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {brief(number)}")
    if maximum is not None and number > maximum:
        raise ValueError(f"{name} must be at most {maximum}, got {brief(number)}")
    return number


def int64(name: str, value: Any) -> int:
    return integer(name, value, INT64_MIN, INT64_MAX)


def size(name: str, value: Any, minimum: int = 1) -> int:
    """A count of rows."""
    return min(integer(name, value, minimum), LARGEST_SIZE)


def size_or_autotune(name: str, value: Any, minimum: int = 1) -> int:
    number = integer(name, value)
    if number < minimum and number != AUTOTUNE:
        raise ValueError(f"{name} must be at least {minimum}, or AUTOTUNE; got {brief(number)}")
    return min(number, LARGEST_SIZE)


def parallelism(name: str, value: Any) -> int | None:
    return None if value is None else size_or_autotune(name, value)


def seed(name: str, value: Any) -> int | None:
    return None if value is None else integer(name, value, INT64_MIN, 2**64 - 1)


def flag(name: str, value: Any) -> bool:
    if isinstance(value, int | np.bool_ | np.integer) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {brief(value)}")


def optional_flag(name: str, value: Any, default: bool) -> bool:
    return default if value is None else flag(name, value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {brief(value)}")
    return str(value)


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be callable, got {brief(value)}")
    return value  # type: ignore[no-any-return]


def path(name: str, value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        # A collection is not quoted, since it may hold signed URLs.
        shown = f"a {type(value).__name__}" if isinstance(value, Collection) else brief(value)
        raise TypeError(f"{name} must be a path, got {shown}")
    decoded = str(os.fsdecode(value))
    if not decoded or "\0" in decoded:
        raise ValueError(f"{name} must be a path, got {brief(value)}")
    return decoded


def sequence(name: str, value: Any) -> list[Any]:
    if is_pandas(value, "Series", "Index"):
        value = value.tolist()
    is_vector = isinstance(value, np.ndarray) and value.ndim > 0
    if not (is_vector or isinstance(value, list | tuple | range)):
        raise TypeError(f"{name} must be a list, got {brief(value)}")
    if isinstance(value, range) and value[10**7 :]:
        raise ValueError(f"{name} must have at most 10,000,000 items, got {value}")
    return list(value)


def sizes(name: str, value: Any) -> list[int]:
    return [size(name, item) for item in sequence(name, value)]


def weights(name: str, value: Any) -> list[float]:
    """Finite numbers, none negative and not all zero."""
    items = sequence(name, value)
    if not all(isinstance(item, int | float | np.integer | np.floating) for item in items):
        raise TypeError(f"{name} must be a list of numbers, got {brief(value)}")
    if not all(0 <= item < 1e30 for item in items) or not any(items):
        raise ValueError(
            f"{name} must be finite numbers, none negative and not all zero; got {brief(value)}"
        )
    return [float(item) for item in items]


def unknown_column(argument: str, column: Any, names: Sequence[str]) -> ValueError:
    import difflib

    close = difflib.get_close_matches(str(column), names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"the columns are {brief(names)}"
    return ValueError(f"{argument} names {brief(column)}, which is no column; {hint}")
