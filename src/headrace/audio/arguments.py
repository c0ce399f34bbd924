"""Limits, and checks of arguments."""

from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, unmasked
from headrace._core.data.machine import check_fits

MOST_VALUES = 2**28  # In one result: 1 GiB of float32, or 50 minutes of CD sound.
HIGHEST_RATE = 2**20


def rate(name: str, value: Any) -> int:
    """In Hertz. Whole floats count, as rates are often written 16e3."""
    is_whole = isinstance(value, float | np.floating) and value.is_integer()
    return checks.integer(name, int(value) if is_whole else value, 1, HIGHEST_RATE)


def samples(name: str, value: Any) -> Array:
    """float64 stays, and other real numbers become float32, at the same scale."""
    try:
        array = unmasked(value, name)
    except ValueError as error:
        raise ValueError(f"{name} must be an array of samples: {error}") from None
    if array.dtype.kind not in "iuf" or not array.ndim:
        raise TypeError(f"{name} must be an array of real numbers, got {checks.brief(value)}")
    keeps_precision = array.dtype == np.float64 and not isinstance(value, list | tuple)
    return array if keeps_precision else array.astype(np.float32, copy=False)


def check_size(values: int, what: str, remedy: str) -> None:
    if values > MOST_VALUES:
        raise ValueError(f"{what} {values:,} values, over the limit of {MOST_VALUES:,}; {remedy}")
    check_fits(4 * values, f"{what} {values:,} values, which", remedy)
