"""The limits on an image's size, and checks of the arguments that image functions share."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace._core.data import checks
from headrace._core.data.checks import brief
from headrace._core.data.errors import DataError
from headrace._core.data.machine import check_fits

MAX_PIXELS = 2**27
MAX_SIDE = 65_500  # libjpeg's own limit.
MAX_CHANNELS = 128
LIMITS = f"{MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side"
_HUGE = 1e30  # Within float32.

Size = int | Sequence[int] | NDArray[np.integer[Any]]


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
        f"data must be the bytes of one image file, got {brief(data)}; "
        "read a path with hr.io.read_file, and decode before batch"
    )


def channels(value: Any) -> int:
    """0 stands for the file's own number."""
    count = 0 if value is None else checks.integer("channels", value)
    if count not in (0, 1, 3, 4):
        raise ValueError(f"channels must be None, 0, 1, 3 or 4, got {brief(value)}")
    return count


def numbers(value: Any, name: str = "image") -> NDArray[Any]:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a NumPy array of numbers, got {brief(value)}")
    return np.asarray(value)


def batch(value: Any, name: str = "image") -> NDArray[Any]:
    """A view of an image or a batch with the shape (images, height, width, channels)."""
    pixels = numbers(value, name)
    if not 2 <= pixels.ndim <= 4 or pixels.size == 0:
        raise ValueError(
            f"{name} must have shape (height, width), (height, width, channels) or "
            f"(images, height, width, channels), with no zero; got {pixels.shape}"
        )
    if pixels.ndim < 4:
        pixels = pixels[None] if pixels.ndim == 3 else pixels[None, ..., None]
    _, height, width, count = pixels.shape
    if not within_limits(height, width) or count > MAX_CHANNELS:
        raise ValueError(
            f"{name} must be within {LIMITS}, with at most {MAX_CHANNELS} channels, which come "
            f"last; got shape {value.shape}"
        )
    return pixels


def with_rank(images: NDArray[Any], rank: int) -> NDArray[Any]:
    """The reverse of `batch`."""
    return images if rank == 4 else images[0] if rank == 3 else images[0, ..., 0]


def new_images(like: NDArray[Any], height: int, width: int, dtype: DTypeLike) -> NDArray[Any]:
    """An unfilled batch with as many images and channels as `like`."""
    shape = len(like), height, width, like.shape[3]
    needed = math.prod(shape) * np.dtype(dtype).itemsize
    check_fits(needed, "a result of that height and width", "choose a smaller size")
    return np.empty(shape, dtype)


def number(name: str, value: Any, least: float = -_HUGE, most: float = _HUGE) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"{name} must be a number, got {brief(value)}")
    plain = value if isinstance(value, int) else float(value)
    if not least <= plain <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, got {brief(value)}")
    return float(plain)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if checks.text(name, value) not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}; got {brief(value)}")
    return str(value)


def dtype(value: Any, options: Sequence[str]) -> np.dtype[Any]:
    try:
        found: np.dtype[Any] | None = np.dtype(value)
    except (TypeError, ValueError, SyntaxError, OverflowError):
        found = None
    if found is None or value is None or found not in options:
        kind = TypeError if found is None else ValueError
        raise kind(f"dtype must be one of {', '.join(options)}; got {brief(value)}")
    return found


def sides(height: Any, width: Any, prefix: str = "") -> tuple[int, int]:
    """A size that is given as two arguments."""
    rows = checks.integer(f"{prefix}height", height, 1)
    columns = checks.integer(f"{prefix}width", width, 1)
    if not within_limits(rows, columns):
        raise ValueError(
            f"{prefix}height and {prefix}width must be within {LIMITS}, "
            f"got {brief(rows)} x {brief(columns)}"
        )
    return rows, columns


def pair(name: str, value: Any) -> tuple[Any, Any]:
    items = checks.sequence(name, value)
    if len(items) != 2:
        raise ValueError(f"{name} must have two items, got {brief(value)}")
    return items[0], items[1]


def size(value: Any, name: str = "size") -> tuple[int, int]:
    """(height, width), from that or from the side of a square."""
    plain = value if type(value) is tuple and len(value) == 2 else (value, value)
    if type(plain[0]) is type(plain[1]) is int and min(plain) > 0 and within_limits(*plain):
        return plain
    is_pair = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    given = pair(name, value) if is_pair else (value, value)
    height, width = checks.integer(name, given[0], 1), checks.integer(name, given[1], 1)
    if not within_limits(height, width):
        raise ValueError(f"{name} must be within {LIMITS}, got {brief(height)} x {brief(width)}")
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


def crop_or_pad(crop: Any, pad: Any) -> tuple[bool, bool]:
    """Keras's two ways to keep an image's proportions."""
    flags = checks.flag("crop_to_aspect_ratio", crop), checks.flag("pad_to_aspect_ratio", pad)
    if all(flags):
        raise ValueError("only one of crop_to_aspect_ratio and pad_to_aspect_ratio can be True")
    return flags


def data_format(value: Any) -> str:
    layouts = ("channels_last", "channels_first")
    return layouts[0] if value is None else choice("data_format", value, layouts)
