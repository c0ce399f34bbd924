"""Operations whose cost follows from the values of their arguments.

A block may hold rows that nobody will ask for, so none of them may take much memory or time.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace._core.vectorise.stand_ins import StandIn, Unsupported, first_of

_MOST_VALUES = 1 << 20
_MOST_STEPS = 1 << 16
_MOST_BITS = 1 << 10


class Sizes(NamedTuple):
    """The arguments that set a result's size, by position and by keyword."""

    positions: slice
    keywords: str = ""
    axes: int = 1  # How many axes one of them may set.
    copies_first: bool = False  # They multiply the size of the first argument.


_SHAPE = Sizes(slice(1), "shape")
SIZES: dict[Any, Sizes] = {
    **dict.fromkeys([np.zeros, np.ones, np.full, np.empty], _SHAPE),
    **dict.fromkeys([np.hanning, np.hamming, np.blackman], _SHAPE),
    **dict.fromkeys([np.zeros_like, np.ones_like, np.empty_like], Sizes(slice(4, 5), "shape")),
    np.full_like: Sizes(slice(5, 6), "shape"),
    **dict.fromkeys([np.eye, np.identity, np.tri], Sizes(slice(2), "n", axes=2)),
    np.arange: Sizes(slice(3)),
    np.linspace: Sizes(slice(2, 3), "num"),
    np.diag: Sizes(slice(1, 2), "k", axes=2),
    np.diff: Sizes(slice(1, 2), "n"),
    np.bincount: Sizes(slice(0, 3, 2), "minlength"),
    np.broadcast_to: Sizes(slice(1, 2), "shape"),
    **dict.fromkeys([np.split, np.array_split], Sizes(slice(1, 2), "indices_or_sections")),
    np.repeat: Sizes(slice(1, 2), "repeats", copies_first=True),
    np.tile: Sizes(slice(1, 2), "reps", copies_first=True),
}


def _numbers(value: Any) -> Any:
    """The sizes that `value` has in any row. What is no number is left to NumPy's own checks."""
    if isinstance(value, StandIn):
        value = value.first if value.data is None else value.data
    elif type(value) is int:
        value = min(abs(value), 2**62)
    elif not isinstance(value, float | np.number | range):
        value = 1
    numbers = np.asarray(value[-1:] if isinstance(value, range) else value)
    return np.abs(numbers.astype(np.float64)) if numbers.dtype.kind in "iuf" else np.ones(1)


def _largest(value: Any) -> float:
    if isinstance(value, tuple | list):
        return max(map(_largest, value), default=1)
    return float(_numbers(value).max(initial=1))


def _product(value: Any) -> float:
    """Of the items of a shape."""
    if isinstance(value, tuple | list):
        return math.prod(map(_product, value))
    if isinstance(value, StandIn) and np.ndim(value.first) == 1:
        return math.prod(_numbers(value).reshape(-1, len(value.first)).max(0, initial=1).tolist())
    return _largest(value)


def _refuse_beyond(size: float, most: int) -> None:
    if not size <= most:
        raise Unsupported("may take much memory or time for some row")


def bounded(real: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, if the NumPy function `real` gives a small result in every row."""
    sizes = SIZES[real]
    is_shape = "shape" in sizes.keywords or real is np.tile

    def checked(*arguments: Any, **keywords: Any) -> Any:
        given = [*arguments[sizes.positions], keywords.get(sizes.keywords)]
        size = (max(map(_product, given)) if is_shape else _largest(given)) ** sizes.axes
        if real is np.arange and len(arguments) > 2:
            size /= min(float(_numbers(arguments[2]).min()), 1)
        if sizes.copies_first:
            size *= np.size(first_of(arguments[0], []))
        _refuse_beyond(size, _MOST_VALUES)
        return run(*arguments, **keywords)

    return checked


def bounded_pad(run: Callable[..., Any]) -> Callable[..., Any]:
    def checked(value: Any, pad_width: Any, *arguments: Any, **keywords: Any) -> Any:
        most = 2 * _largest(pad_width)
        _refuse_beyond(math.prod(n + most for n in np.shape(first_of(value, []))), 4 * _MOST_VALUES)
        return run(value, pad_width, *arguments, **keywords)

    return checked


def bounded_operator(name: str, run: Callable[..., Any], is_reflected: bool) -> Callable[..., Any]:
    """`*` repeats Python's sequences, and `**` and `<<` lengthen its integers."""

    def checked(own: StandIn, other: Any) -> Any:
        if not isinstance(own.first, np.ndarray):
            left, right = (other, own) if is_reflected else (own, other)
            firsts = first_of([left, right], [])
            if name != "mul" and all(type(first) in (int, bool) for first in firsts):
                _refuse_beyond(_largest(right), _MOST_BITS)
            elif name == "mul" and any(isinstance(f, str | bytes | tuple | list) for f in firsts):
                raise Unsupported("repeats a text or a list by a value of the row")
        return run(own, other)

    return checked


def short_range(*arguments: Any) -> range:
    steps = range(*arguments)
    _refuse_beyond(len(steps), _MOST_STEPS)
    return steps
