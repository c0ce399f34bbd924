"""Functions of pixel values. As in tf.image, integers are adjusted as floats from 0 to 1."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace._core.data import checks
from headrace.image import arguments
from headrace.image.libraries import opencv

LUMA = np.array([0.2989, 0.587, 0.114], np.float32)

_DTYPES = (
    *(f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64"),
)


def convert_image_dtype(
    image: NDArray[Any], dtype: DTypeLike, saturate: bool = False
) -> NDArray[Any]:
    """Convert to `dtype` and scale: floats span 0 to 1, and integers 0 to their largest value.

    Values out of range are always clipped. Without `saturate`, TensorFlow lets them overflow.
    """
    pixels, wanted = _values(image, "image"), arguments.dtype(dtype, _DTYPES)
    checks.flag("saturate", saturate)
    return pixels.copy() if pixels.dtype == wanted else _converted(pixels, wanted)


def rgb_to_grayscale(images: NDArray[Any]) -> NDArray[Any]:
    """Turn three channels into one, of the same dtype."""
    red, green, blue = _planes(_floats(_rgb(images, "images")))
    return _converted(red * LUMA[0] + green * LUMA[1] + blue * LUMA[2], images.dtype)


def per_image_standardization(image: NDArray[Any]) -> NDArray[np.float32]:
    """Give each image a mean of 0 and a variance of 1, as float32. A flat image becomes zeros."""
    images = arguments.batch(image)
    rows = images.astype(np.float32, order="C").reshape(len(images), -1)
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.maximum(rows.std(axis=1, keepdims=True), rows.shape[1] ** -0.5)
    return rows.reshape(image.shape)


def adjust_brightness(image: NDArray[Any], delta: float) -> NDArray[Any]:
    """Add `delta`. For integers it is a share of their range. Floats are not clipped."""
    pixels = _floats(_values(image, "image"))
    return _converted(pixels + arguments.number("delta", delta), image.dtype)


def adjust_contrast(images: NDArray[Any], contrast_factor: float) -> NDArray[Any]:
    """Scale each value's distance from the mean of its image and channel."""
    pixels = _floats(arguments.batch(_values(images, "images"), "images"))
    factor = arguments.number("contrast_factor", contrast_factor)
    return _converted(with_contrast(pixels, factor).reshape(images.shape), images.dtype)


def adjust_saturation(image: NDArray[Any], saturation_factor: float) -> NDArray[Any]:
    """Multiply the saturation of RGB pixels, the S of HSV, which stays from 0 to 1."""
    planes = _planes(_floats(_rgb(image, "image")))
    factor = max(arguments.number("saturation_factor", saturation_factor), 0)
    value = np.maximum(np.maximum(planes[0], planes[1]), planes[2])
    spread = value - np.minimum(np.minimum(planes[0], planes[1]), planes[2])
    # Saturation is spread / value, so it is full when the spread has grown to the value.
    most = np.divide(value, spread, out=np.zeros_like(value), where=spread > 0)
    scale = most.clip(0, factor)
    adjusted = np.concatenate([value - (value - plane) * scale for plane in planes], axis=-1)
    return _converted(adjusted, image.dtype)


def adjust_hue(image: NDArray[Any], delta: float) -> NDArray[Any]:
    """Turn the hue of RGB pixels by `delta`, from -1 to 1, of a full circle."""
    pixels = _floats(_rgb(image, "image")).astype(np.float32, copy=False).reshape(1, -1, 3)
    degrees = 360 * (arguments.number("delta", delta, -1, 1) % 1)
    # OpenCV needs values of at least 0, and hue is the same at any offset.
    cv2, lowest = opencv(), min(float(pixels.min()), 0)
    hsv = cv2.cvtColor(pixels - lowest if lowest else pixels, cv2.COLOR_RGB2HSV)
    hue = hsv[..., 0] + np.float32(degrees)
    hsv[..., 0] = hue - np.float32(360) * (hue >= 360)
    turned = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) + lowest
    return _converted(turned.reshape(image.shape), image.dtype)


def with_contrast(images: NDArray[Any], factors: float | NDArray[Any]) -> NDArray[Any]:
    """A new batch of floats. `factors` is one number, or has the shape (images, 1, 1)."""
    count, height, width, channels = images.shape
    rows = images.reshape(count, height, -1)  # NumPy is slow along an axis as short as a pixel.
    sums = rows.sum(axis=1).reshape(count, width, channels).sum(axis=1, keepdims=True)
    offsets = sums * ((1 - factors) / (height * width))
    result: NDArray[Any] = rows * factors
    result += offsets.repeat(width, axis=1).reshape(count, 1, -1)
    return result.reshape(images.shape)


def _values(value: Any, name: str) -> NDArray[Any]:
    pixels = arguments.numbers(value, name)
    if pixels.dtype == bool or not pixels.ndim:
        raise TypeError(f"{name} must be an array of integers or floats, got {checks.brief(value)}")
    return pixels


def _rgb(value: Any, name: str) -> NDArray[Any]:
    pixels = _values(value, name)
    if pixels.shape[-1] != 3 or not pixels.size:
        raise ValueError(f"{name} must have 3 channels, which come last; got shape {pixels.shape}")
    return pixels


def _planes(pixels: NDArray[Any]) -> list[NDArray[Any]]:
    return [pixels[..., channel : channel + 1].copy() for channel in range(3)]


def _floats(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels if pixels.dtype == np.float64 else _converted(pixels, np.dtype(np.float32))


def _converted(pixels: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Contiguous, and a copy only if need be."""
    if pixels.dtype.kind == "f":
        if dtype.kind != "f":
            # TensorFlow scales in the image's own dtype. float16 holds only a byte's range.
            real = pixels.dtype if dtype.itemsize == 1 else np.result_type(pixels, np.float32)
            limits, top = np.iinfo(dtype), real.type(np.iinfo(dtype).max + 0.5)
            pixels = (pixels * top).clip(limits.min, np.nextafter(top, real.type(0)))
    elif dtype.kind == "f":
        pixels = pixels.astype(np.result_type(dtype, np.float32)) * (1 / np.iinfo(pixels.dtype).max)
    else:
        old, new = np.iinfo(pixels.dtype).max + 1, np.iinfo(dtype).max + 1
        if dtype.kind == "u":
            pixels = np.maximum(pixels, 0)
        pixels = pixels // (old // new) if old > new else pixels.astype(dtype) * (new // old)
    return pixels.astype(dtype, order="C", copy=False)
