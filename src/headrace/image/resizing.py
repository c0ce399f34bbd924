"""Resizing."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace._core.data import _native, checks
from headrace._core.data.machine import check_fits
from headrace.image import arguments, filters
from headrace.image.arguments import Size, new_images, with_rank
from headrace.image.geometry import padded

FLOAT32 = np.dtype(np.float32)

_INTERPOLATED_DTYPES = (np.uint8, np.uint16, np.int16, np.float32, np.float64)
# The kernel holds a band of rows, which for a flat image of many channels would outweigh it.
_CHANNELS_AT_ONCE = 4


def resize(
    image: NDArray[Any],
    size: Size,
    method: str = "bilinear",
    *,
    antialias: bool = True,
    preserve_aspect_ratio: bool = False,
    dtype: DTypeLike | None = None,
) -> NDArray[Any]:
    """Resize an image or a batch to `size`, which is (height, width) or the side of a square.

    `method` is "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic",
    or "nearest", which only copies values and so suits masks of labels. The dtype is kept unless
    `dtype` is float32, and axes that shrink are antialiased. For `tf.image.resize`'s values pass
    `antialias=False, dtype=np.float32`. With `preserve_aspect_ratio` the result fits in `size`.
    """
    images = arguments.batch(image)
    height, width = arguments.size(size)
    method = arguments.choice("method", method, filters.METHODS)
    if checks.flag("preserve_aspect_ratio", preserve_aspect_ratio):
        height, width = fitted_size(images.shape[1:3], (height, width))
    if dtype is None and method != "nearest" and images.dtype not in _INTERPOLATED_DTYPES:
        raise TypeError(
            f"image must be uint8, uint16, int16, float32 or float64, got {images.dtype}; "
            "pass dtype=np.float32, or method='nearest' for labels"
        )
    wanted = images.dtype if dtype is None else arguments.dtype(dtype, ["float32"])
    result = resized(images, height, width, method, checks.flag("antialias", antialias), wanted)
    return with_rank(result, image.ndim)


def fitted_size(old: tuple[int, ...], most: tuple[int, int]) -> tuple[int, int]:
    """The largest size with the proportions of `old`, rounded as TensorFlow rounds it."""
    sides = np.array(old, FLOAT32)
    height, width = np.rint((np.array(most, FLOAT32) / sides).min() * sides)
    return max(int(height), 1), max(int(width), 1)


def resize_with_pad(
    image: NDArray[Any],
    target_height: int,
    target_width: int,
    method: str = "bilinear",
    antialias: bool = False,
) -> NDArray[Any]:
    """Resize to fit a size without distortion, and pad evenly with zeros.

    As in TensorFlow the result is float32, except that "nearest" keeps the dtype.
    """
    images = arguments.batch(image)
    height, width = arguments.sides(target_height, target_width, "target_")
    method = arguments.choice("method", method, filters.METHODS)
    old, new = np.array(images.shape[1:3], FLOAT32), np.array([height, width], FLOAT32)
    fitted = old / (old / new).max()  # In float32, which decides how TensorFlow rounds.
    rows, columns = (max(int(side), 1) for side in fitted)
    top, left = (max(int(margin), 0) for margin in (new - fitted) / 2)
    dtype = images.dtype if method == "nearest" else FLOAT32
    inner = resized(images, rows, columns, method, checks.flag("antialias", antialias), dtype)
    return with_rank(padded(inner, top, left, height, width), image.ndim)


def resized(
    images: NDArray[Any],
    height: int,
    width: int,
    method: str,
    antialias: bool,
    dtype: np.dtype[Any],
) -> NDArray[Any]:
    """A new batch. `dtype` is its own or float32."""
    needed = len(images) * height * width * images.shape[3] * dtype.itemsize
    check_fits(needed, "a result of that height and width", "choose a smaller size")
    if method == "nearest":
        return _nearest(images, height, width, antialias).astype(dtype, copy=False)
    if method == "bilinear" and antialias and dtype == images.dtype:
        results = [bilinear(pixels, height, width) for pixels in images]
        return results[0][None] if len(results) == 1 else np.stack(results)
    if images.dtype != np.uint8:
        images = images.astype(FLOAT32, copy=False)
    if height > 2 * images.shape[1] and width < images.shape[2]:  # As in `bilinear`.
        images = _filtered(images, None, width, method, antialias, FLOAT32)
        result = _filtered(images, height, None, method, antialias, FLOAT32)
    else:
        is_bytes = dtype == images.dtype == np.uint8
        result = _filtered(images, height, width, method, antialias, dtype if is_bytes else FLOAT32)
    if result.dtype != dtype and dtype.kind != "f":
        np.rint(result, out=result).clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=result)
    return result.astype(dtype, copy=False)


def bilinear(pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """One image, antialiased and in its own dtype. Bytes are summed in fixed point."""
    rows, columns, channels = pixels.shape
    if channels > _CHANNELS_AT_ONCE:
        parts = np.split(pixels, range(_CHANNELS_AT_ONCE, channels, _CHANNELS_AT_ONCE), axis=2)
        return np.dstack([bilinear(part, height, width) for part in parts])
    if height > 2 * rows and width < columns:  # The kernel would add its rows at the old width.
        pixels = bilinear(pixels, rows, width)
    elif not (pixels.flags.aligned and pixels[0].flags.c_contiguous):
        pixels = pixels.copy()
    result = np.empty((height, width, channels), pixels.dtype)
    _native.resize(pixels, result)
    return result


def for_kernel(images: NDArray[Any]) -> NDArray[Any]:
    return images if images.flags.c_contiguous and images.flags.aligned else images.copy()


def _filtered(
    images: NDArray[Any],
    height: int | None,
    width: int | None,
    method: str,
    antialias: bool,
    dtype: np.dtype[Any],
) -> NDArray[Any]:
    """None leaves an axis as it is."""
    down, across = (
        filters.weights(method, antialias, old, new)
        if new
        else filters.weights("area", False, old, old)
        for old, new in zip(images.shape[1:3], (height, width), strict=True)
    )
    return weighted(images, down, across, dtype=dtype)


def weighted(
    images: NDArray[Any],
    down: filters.Weights,
    across: filters.Weights,
    *,
    dtype: np.dtype[Any],
) -> NDArray[Any]:
    result = new_images(images, len(down[0]), len(across[0]), dtype)
    values = images if images.dtype == np.uint8 else images.astype(FLOAT32, copy=False)
    _native.resample(for_kernel(values), result, down, across)
    return result


def _nearest(images: NDArray[Any], height: int, width: int, is_exact: bool) -> NDArray[Any]:
    rows = filters.nearest(images.shape[1], height, is_exact)
    columns = filters.nearest(images.shape[2], width, is_exact)
    if height > images.shape[1]:  # In the order that keeps the step between small.
        return images.take(columns, axis=2).take(rows, axis=1)
    return images.take(rows, axis=1).take(columns, axis=2)
