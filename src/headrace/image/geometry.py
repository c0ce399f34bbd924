"""Resizing and cropping."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core import checks
from headrace.image import arguments
from headrace.image.libraries import opencv

Size = int | Sequence[int] | NDArray[np.integer[Any]]

_INTERPOLATED_DTYPES = (np.uint8, np.uint16, np.int16, np.float32, np.float64)
# A low-pass filter's cost grows with the factor, so beyond this one, areas are averaged first.
_LARGEST_FILTERED_FACTOR = 6


def resize(image: NDArray[Any], size: Size, method: str = "bilinear") -> NDArray[Any]:
    """Resize to `size`, which is (height, width) or the side of a square. The dtype is kept.

    "bilinear" is antialiased along each axis that shrinks. "nearest" only copies values, which
    suits masks of labels.
    """
    pixels = arguments.image(image)
    height, width = arguments.size(size)
    if checks.text("method", method) == "nearest":
        rows, columns = _nearest(pixels.shape[0], height), _nearest(pixels.shape[1], width)
        return np.ascontiguousarray(pixels[rows[:, None], columns])
    if method != "bilinear":
        raise ValueError(f"method must be 'bilinear' or 'nearest', got {checks.brief(method)}")
    if pixels.dtype not in _INTERPOLATED_DTYPES:
        raise TypeError(
            f"image must be uint8, uint16, int16, float32 or float64, got {pixels.dtype}; "
            "convert it, or pass method='nearest'"
        )
    if pixels.ndim == 3 and pixels.shape[2] > 4:  # OpenCV averages areas of at most 4 channels.
        starts = range(0, pixels.shape[2], 4)
        return np.dstack([bilinear(pixels[..., at : at + 4], height, width) for at in starts])
    return bilinear(pixels, height, width)


def center_crop(image: NDArray[Any], size: Size) -> NDArray[Any]:
    """Copy the middle `size` pixels. An odd margin leaves its extra pixel below or to the right."""
    pixels = arguments.image(image)
    height, width = arguments.size(size)
    top, left = (pixels.shape[0] - height) // 2, (pixels.shape[1] - width) // 2
    if top < 0 or left < 0:
        raise ValueError(
            f"size must fit in the image's {pixels.shape[0]} x {pixels.shape[1]} pixels, "
            f"got {height} x {width}; resize the image first"
        )
    return pixels[top : top + height, left : left + width].copy()


def bilinear(pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Filter out what the new size cannot hold, then interpolate.

    This is several times quicker than OpenCV's INTER_AREA at factors that are not whole.
    """
    cv2, channel_axis = opencv(), pixels.shape[2:]
    rows = min(pixels.shape[0], height * _LARGEST_FILTERED_FACTOR)
    columns = min(pixels.shape[1], width * _LARGEST_FILTERED_FACTOR)
    if (rows, columns) != pixels.shape[:2]:
        pixels = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA)
    if rows > height or columns > width:
        across, down = _low_pass(columns, width), _low_pass(rows, height)
        pixels = cv2.sepFilter2D(pixels, -1, across, down, borderType=cv2.BORDER_REFLECT)
    resized: NDArray[Any] = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    return resized.reshape(height, width, *channel_axis)


@lru_cache(maxsize=2048)
def _low_pass(old: int, new: int) -> NDArray[np.float64]:
    """Weights that, with linear interpolation, approach a triangle as wide as two new pixels."""
    factor = max(1, old / new)  # Even then three weights, because OpenCV is quickest at 3 x 3.
    if factor <= 2:
        # That triangle's variance is factor**2 / 6, of which the interpolation supplies 1 / 6.
        side = (factor**2 - 1) / 12
        return np.array([side, 1 - 2 * side, side])
    reach = math.ceil(factor) - 1
    weights: NDArray[np.float64] = factor - np.abs(np.arange(-reach, reach + 1.0))
    weights /= weights.sum()
    return weights


def _nearest(old: int, new: int) -> NDArray[np.int64]:
    """The old pixel under the centre of each new one."""
    return (2 * np.arange(new, dtype=np.int64) + 1) * old // (2 * new)
