"""Functions of pixel values."""

from typing import Any

import numpy as np

from headrace.image import colour
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import as_dtype, uint8
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.image.codecs import decode_jpeg, encode_jpeg
from headrace.tensorflow.tensor import Function
from headrace.tensorflow.wrapping import op

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_gamma", "adjust_hue", "adjust_jpeg_quality",
    "adjust_saturation", "convert_image_dtype", "grayscale_to_rgb", "hsv_to_rgb",
    "per_image_standardization", "rgb_to_grayscale", "rgb_to_hsv", "rgb_to_yiq", "rgb_to_yuv",
    "yiq_to_rgb", "yuv_to_rgb",
]  # fmt: skip


def _converted(pixels: Any, dtype: Any) -> Any:
    source, wanted = as_dtype(pixels.dtype), as_dtype(dtype)
    if not all(kind.is_floating or kind.is_integer for kind in (source, wanted)):
        raise DTypeError(f"an image of {source.name} cannot be converted to {wanted.name}")
    if source is wanted or (source.is_floating and wanted.is_floating):
        return pixels.astype(wanted.stored, copy=False)
    # hr.image does not know bfloat16, whose kind is V.
    given = np.atleast_1d(pixels.astype(np.float32) if pixels.dtype.kind == "V" else pixels)
    result = colour.convert_image_dtype(given, "float32" if wanted == "bfloat16" else wanted.stored)
    return result.astype(wanted.stored, copy=False).reshape(pixels.shape)


@op
def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False) -> Any:
    return _converted(array(image), dtype)


def _as_floats(compute: Function, image: Any) -> Any:
    pixels = array(image)
    floats = pixels if pixels.dtype.kind == "f" else _converted(pixels, np.float32)
    return _converted(compute(floats), pixels.dtype)


def _by_image(compute: Function, images: Any, *arguments: Any) -> Any:
    """TensorFlow takes any number of axes before an image's three."""
    if (pixels := array(images)).ndim < 3:
        raise ValueError(f"an image needs a height, a width and channels, got {pixels.shape}")
    return compute(pixels.reshape(-1, *pixels.shape[-3:]), *arguments).reshape(pixels.shape)


@op
def adjust_brightness(image: Any, delta: Any) -> Any:
    return _as_floats(lambda pixels: pixels + array(delta).astype(pixels.dtype), image)


@op
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Any:
    if float(gamma) < 0:
        raise ValueError(f"gamma must not be negative, got {float(gamma)}")
    return _as_floats(lambda pixels: float(gain) * pixels ** float(gamma), image)


@op
def adjust_contrast(images: Any, contrast_factor: Any) -> Any:
    return _by_image(colour.adjust_contrast, images, float(contrast_factor))


@op
def adjust_hue(image: Any, delta: Any) -> Any:
    return _by_image(colour.adjust_hue, image, float(delta))


@op
def adjust_saturation(image: Any, saturation_factor: Any) -> Any:
    return _by_image(colour.adjust_saturation, image, float(saturation_factor))


@op
def per_image_standardization(image: Any) -> Any:
    return _by_image(colour.per_image_standardization, image)


@op
def adjust_jpeg_quality(image: Any, jpeg_quality: Any, dct_method: str = "") -> Any:
    file = encode_jpeg(convert_image_dtype(image, uint8), quality=jpeg_quality)
    return convert_image_dtype(decode_jpeg(file, dct_method=dct_method), array(image).dtype)


@op
def rgb_to_grayscale(images: Any) -> Any:
    return colour.rgb_to_grayscale(array(images))


@op
def grayscale_to_rgb(images: Any) -> Any:
    if (pixels := array(images)).ndim < 2 or pixels.shape[-1] != 1:
        raise ValueError(f"images must have one channel, got the shape {pixels.shape}")
    return np.concatenate([pixels] * 3, axis=-1)


def _triples(images: Any) -> Any:
    if not as_dtype((pixels := array(images)).dtype).is_floating:
        raise DTypeError(f"images must be floats, got {pixels.dtype}; use convert_image_dtype")
    if pixels.shape[-1:] != (3,):
        raise ValueError(f"images must have three channels, got the shape {pixels.shape}")
    return pixels


@op
def rgb_to_hsv(images: Any) -> Any:
    red, green, blue = np.moveaxis(_triples(images), -1, 0)
    value = np.maximum(np.maximum(red, green), blue)
    spread = value - np.minimum(np.minimum(red, green), blue)
    with np.errstate(all="ignore"):
        sixth = 1 / spread * (1 / 6)
        choices = [0 * value, sixth * (green - blue), sixth * (blue - red) + 2 / 6]
        cases = [spread <= 0, red == value, green == value]
        hue = np.select(cases, choices, sixth * (red - green) + 4 / 6)
        return np.stack([hue + (hue < 0), np.where(value > 0, spread / value, 0), value], -1)


@op
def hsv_to_rgb(images: Any) -> Any:
    hue, saturation, value = np.moveaxis(_triples(images), -1, 0)
    turn = hue * 6
    pure = abs(turn - 3) - 1, 2 - abs(turn - 2), 2 - abs(turn - 4)
    return np.stack([(1 - saturation + saturation * c.clip(0, 1)) * value for c in pure], -1)


def _mixing(matrix: list[list[float]]) -> Function:
    def mix(images: Any) -> Any:
        pixels = _triples(images)
        return (pixels.reshape(-1, 3) @ np.array(matrix, pixels.dtype)).reshape(pixels.shape)

    return op(mix)


rgb_to_yuv = _mixing(
    [[0.299, -0.14714119, 0.61497538], [0.587, -0.28886916, -0.51496512],
     [0.114, 0.43601035, -0.10001026]]
)  # fmt: skip
yuv_to_rgb = _mixing([[1, 1, 1], [0, -0.394642334, 2.03206185], [1.13988303, -0.58062185, 0]])
rgb_to_yiq = _mixing(
    [[0.299, 0.59590059, 0.2115], [0.587, -0.27455667, -0.52273617],
     [0.114, -0.32134392, 0.31119955]]
)  # fmt: skip
yiq_to_rgb = _mixing(
    [[1, 1, 1], [0.95598634, -0.27201283, -1.10674021], [0.6208248, -0.64720424, 1.70423049]]
)
