"""The limits on an image's size, and checks of the arguments that image functions share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.data import checks
from headrace.data.checks import brief
from headrace.data.errors import DataError

MAX_PIXELS = 2**27
MAX_SIDE = 65_500  # libjpeg's own limit.
MAX_CHANNELS = 128
LIMITS = f"{MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side"


def within_limits(height: int, width: int) -> bool:
    return height * width <= MAX_PIXELS and max(height, width) <= MAX_SIDE


def check_header_size(kind: str, height: int, width: int) -> None:
    if not within_limits(height, width):
        raise DataError(
            f"data is a {kind} of {height:,} x {width:,} pixels, over the limit of {LIMITS}; "
            "shrink or tile it beforehand"
        )


def encoded(data: Any) -> bytes:
    if isinstance(data, np.ndarray) and data.ndim == 0:
        data = data.item()
    if isinstance(data, bytes):
        return data
    is_byte_vector = isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype == np.uint8
    if is_byte_vector or isinstance(data, bytearray | memoryview):
        return bytes(data)
    raise TypeError(
        f"data must be the bytes of one JPEG or PNG file, got {brief(data)}; "
        "read a path with hr.io.read_file, and decode before batch"
    )


def channels(value: Any) -> int:
    """0 stands for the file's own number."""
    count = 0 if value is None else checks.integer("channels", value)
    if count not in (0, 1, 3, 4):
        raise ValueError(f"channels must be None, 0, 1, 3 or 4, got {brief(value)}")
    return count


def image(value: Any) -> NDArray[Any]:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        raise TypeError(f"image must be a NumPy array of numbers, got {brief(value)}")
    if value.ndim not in (2, 3) or value.size == 0:
        raise ValueError(
            "image must have shape (height, width) or (height, width, channels), with no zero; "
            f"got {value.shape}. Transform images before batch"
        )
    if not within_limits(*value.shape[:2]) or max(value.shape[2:], default=1) > MAX_CHANNELS:
        raise ValueError(
            f"image must be within {LIMITS}, with at most {MAX_CHANNELS} channels, which come "
            f"last; got shape {value.shape}"
        )
    return np.asarray(value)


def pair(name: str, value: Any) -> tuple[Any, Any]:
    items = checks.sequence(name, value)
    if len(items) != 2:
        raise ValueError(f"{name} must have two items, got {brief(value)}")
    return items[0], items[1]


def size(value: Any) -> tuple[int, int]:
    """(height, width), from that or from the side of a square."""
    if type(value) is int and value > 0 and value * value <= MAX_PIXELS:
        return value, value
    is_pair = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    sides = pair("size", value) if is_pair else (value, value)
    height, width = checks.integer("size", sides[0], 1), checks.integer("size", sides[1], 1)
    if not within_limits(height, width):
        raise ValueError(f"size must be within {LIMITS}, got {brief(height)} x {brief(width)}")
    return height, width


def interval(name: str, value: Any, least: float, most: float) -> tuple[float, float]:
    low, high = pair(name, value)
    for end in (low, high):
        if isinstance(end, bool) or not isinstance(end, int | float | np.integer | np.floating):
            raise TypeError(f"{name} must be two numbers, got {brief(value)}")
    if not (low > 0 and least <= low <= high <= most):
        raise ValueError(
            f"{name} must be (low, high) with {least:g} <= low <= high <= {most:g}, "
            f"got {brief(value)}"
        )
    return float(low), float(high)


def generator(rng: Any) -> np.random.Generator:
    if not isinstance(rng, np.random.Generator):
        raise TypeError(
            f"rng must be a numpy.random.Generator, such as random_map passes; got {brief(rng)}"
        )
    return rng
