"""Resizing and cropping."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace import _native
from headrace.data import checks
from headrace.data.machine import check_fits
from headrace.image import arguments

Size = int | Sequence[int] | NDArray[np.integer[Any]]

_INTERPOLATED_DTYPES = (np.uint8, np.uint16, np.int16, np.float32, np.float64)
# The kernel holds a band of rows, which for a flat image of many channels would outweigh it.
_CHANNELS_AT_ONCE = 4


class Box(NamedTuple):
    top: int
    left: int
    rows: int
    columns: int

    def of(self, pixels: NDArray[Any], reduction: int = 1) -> NDArray[Any]:
        """A view of the nearest pixels, in an image that is at 1 / `reduction` of its size."""

        def span(start: int, length: int, limit: int) -> slice:
            first = min((start + reduction // 2) // reduction, limit - 1)
            return slice(first, (start + length + reduction // 2) // reduction)

        height, width = pixels.shape[:2]
        return pixels[span(self.top, self.rows, height), span(self.left, self.columns, width)]


def resize(image: NDArray[Any], size: Size, method: str = "bilinear") -> NDArray[Any]:
    """Resize to `size`, which is (height, width) or the side of a square. The dtype is kept.

    "bilinear" is antialiased along each axis that shrinks. "nearest" only copies values, which
    suits masks of labels.
    """
    pixels = arguments.image(image)
    height, width = arguments.size(size)
    result_bytes = height * width * pixels[0, 0].nbytes
    check_fits(result_bytes, f"an image of size {height} x {width}", "choose a smaller size")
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
    if pixels.ndim == 2:
        return bilinear(pixels[..., None], height, width).reshape(height, width)
    starts = range(0, pixels.shape[2], _CHANNELS_AT_ONCE)
    parts = [bilinear(pixels[..., at : at + _CHANNELS_AT_ONCE], height, width) for at in starts]
    return parts[0] if len(parts) == 1 else np.dstack(parts)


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
    return Box(top, left, height, width).of(pixels).copy()


def bilinear(pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    rows, columns, channels = pixels.shape
    if height > 2 * rows and width < columns:  # The kernel would add its rows at the old width.
        pixels = bilinear(pixels, rows, width)
    elif not (pixels.flags.aligned and pixels[0].flags.c_contiguous):
        pixels = pixels.copy()
    resized = np.empty((height, width, channels), pixels.dtype)
    _native.resize(pixels, resized)
    return resized


def _nearest(old: int, new: int) -> NDArray[np.int64]:
    """The old pixel under the centre of each new one."""
    return (2 * np.arange(new, dtype=np.int64) + 1) * old // (2 * new)
