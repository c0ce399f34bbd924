"""TensorFlow's resizing filters, as the weights of old pixels in each new one."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Weights = tuple[NDArray[Any], NDArray[Any]]

_CUBIC_TABLE_STEPS = 1024


def _triangle(x: Floats) -> Floats:
    return 1 - x


def _cubic(x: Floats, b: float, c: float) -> Floats:
    """Mitchell and Netravali's family."""
    near = ((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + 6 - 2 * b
    far = (((-b - 6 * c) * x + 6 * b + 30 * c) * x - 12 * b - 48 * c) * x + 8 * b + 24 * c
    return np.where(x < 1, near, far) / 6


def _lanczos(x: Floats, radius: int) -> Floats:
    return np.sinc(x) * np.sinc(x / radius)


def _gaussian(x: Floats) -> Floats:
    return np.exp(-2 * x * x)


# Each kernel's radius, and its height at distances below that.
_KERNELS: dict[str, tuple[float, Callable[[Floats], Floats]]] = {
    "bilinear": (1, _triangle),
    "bicubic": (2, partial(_cubic, b=0, c=0.5)),
    "lanczos3": (3, partial(_lanczos, radius=3)),
    "lanczos5": (5, partial(_lanczos, radius=5)),
    "gaussian": (1.5, _gaussian),
    "mitchellcubic": (2, partial(_cubic, b=1 / 3, c=1 / 3)),
}
METHODS = ("nearest", "area", *_KERNELS)


def weights(method: str, antialias: bool, old: int, new: int) -> Weights:
    """For each new pixel: the first old one, and the weights from there on, which add up to 1."""
    is_small = max(old, 4 * new) <= 4096  # Which bounds the cache's memory.
    return (_remembered if is_small else _weights)(method, antialias, old, new)


def _weights(method: str, antialias: bool, old: int, new: int) -> Weights:
    step = old / new
    centres = (np.arange(new) + 0.5) * step - 0.5
    if method == "area":
        reach = (step + 1) / 2
    else:
        radius, kernel = _KERNELS[method]
        stretch = max(step, 1) if antialias else 1
        reach = radius * stretch
    if method == "bicubic" and not antialias:  # TensorFlow looks these weights up in a table.
        centres = np.rint(centres * _CUBIC_TABLE_STEPS) / _CUBIC_TABLE_STEPS
    taps = min(int(np.ceil(2 * reach)), old)
    starts = (np.floor(centres - reach).astype(np.int64) + 1).clip(0, old - taps)
    distances = np.abs((starts - centres)[:, None] + np.arange(taps))
    if method == "area":
        heights = np.minimum(reach - distances, min(step, 1))
    else:
        heights = kernel(distances / stretch)
    heights *= distances < reach
    return starts, (heights / heights.sum(axis=1, keepdims=True)).astype(np.float32)


_remembered = lru_cache(maxsize=512)(_weights)


def at(method: str, places: Floats, old: int) -> Weights:
    """Weights for any places, with pixels at whole numbers. Beyond the edges, the edges repeat.

    "bicubic" is here the sharper one of TensorFlow 1.
    """
    places = places.clip(0, old).astype(np.float64)
    if method == "nearest":
        chosen = (places + 0.5).astype(np.int64).clip(max=old - 1)
        return chosen, np.ones((len(places), 1), np.float32)
    reach, floors = 1 if method == "bilinear" else 2, places.astype(np.int64)
    steps, fractions = np.arange(1 - reach, reach + 1), (places - floors)[:, None]
    if method == "bilinear":
        heights = _triangle(np.abs(steps - fractions))
    else:
        fractions = np.rint(fractions * _CUBIC_TABLE_STEPS) / _CUBIC_TABLE_STEPS
        heights = _cubic(np.abs(steps - fractions), 0, 0.75)
    taps = min(2 * reach, old)
    starts, found = (
        (floors + steps[0]).clip(0, old - taps),
        np.zeros((len(places), taps), np.float32),
    )
    columns = (floors[:, None] + steps).clip(0, old - 1) - starts[:, None]
    np.add.at(found, (np.arange(len(places))[:, None], columns), heights.astype(np.float32))
    return starts, found


def nearest(old: int, new: int, is_exact: bool) -> NDArray[np.int64]:
    """The old pixel under the centre of each new one. On a border, TensorFlow's floats decide."""
    if is_exact:
        return np.arange(old, 2 * new * old, 2 * old, dtype=np.int64) // (2 * new)
    centres = np.arange(0.5, new, dtype=np.float32) * (np.float32(old) / np.float32(new))
    return np.minimum(centres.astype(np.int64), old - 1)
