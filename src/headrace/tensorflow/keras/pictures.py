"""Keras's helpers between files, Pillow's images and arrays."""

from typing import Any

import numpy as np

from headrace.image import libraries
from headrace.image.geometry import Box
from headrace.tensorflow.image.geometry import pixels_of, resize, size_of
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Tensor

__all__ = ["array_to_img", "img_to_array", "load_img"]

_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}


def load_img(
    path: Any,
    color_mode: str = "rgb",
    target_size: Any = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
) -> Any:
    pillow = libraries.pillow("Image")
    if color_mode not in _MODES:
        raise ValueError(f"color_mode must be one of {list(_MODES)}, got {color_mode!r}")
    if (method := pillow.Resampling.__members__.get(interpolation.upper())) is None:
        raise ValueError(f"interpolation must name a filter of Pillow's, got {interpolation!r}")
    with pillow.open(path) as opened:
        is_deep_grey = color_mode == "grayscale" and opened.mode in ("I", "I;16")
        picture = opened.copy() if is_deep_grey else opened.convert(_MODES[color_mode])
    if target_size is None:
        return picture
    height, width = map(int, target_size[:2])
    across, down = whole = picture.size
    if keep_aspect_ratio:
        across, down = min(across, down * width // height), min(down, across * height // width)
    left, top = (whole[0] - across) // 2, (whole[1] - down) // 2
    return picture.resize((width, height), method, (left, top, left + across, top + down))


def img_to_array(img: Any, data_format: str | None = None, dtype: Any = None) -> Any:
    if (pixels := np.asarray(img, dtype or np.float32)).ndim not in (2, 3):
        raise ValueError(f"img must have two or three axes, got the shape {pixels.shape}")
    pixels = np.atleast_3d(pixels)
    return pixels.transpose(2, 0, 1) if data_format == "channels_first" else pixels


def array_to_img(
    x: Any, data_format: str | None = None, scale: bool = True, dtype: Any = None
) -> Any:
    pixels = np.asarray(x, dtype or np.float32)
    pixels = np.moveaxis(pixels, 0, -1) if data_format == "channels_first" else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise ValueError(f"x must be an image of 1, 3 or 4 channels, got the shape {pixels.shape}")
    if scale:
        pixels = pixels - pixels.min()
        pixels = pixels / (pixels.max() or 1) * 255
    is_grey = pixels.shape[2] == 1
    levels = pixels.astype(np.int32 if is_grey and pixels.max() > 255 else np.uint8)
    return libraries.pillow("Image").fromarray(levels[..., 0] if is_grey else levels)


def smart_resize(x: Any, size: Any, interpolation: str = "bilinear") -> Any:
    """Resizes the largest middle part that has the proportions of `size`."""
    pixels = pixels_of(x)
    top, left, height, width = Box.shaped_like(*size_of(size), *pixels.shape[-3:-1])
    result = resize(pixels[..., top : top + height, left : left + width, :], size, interpolation)
    return result if isinstance(x, Tensor) else result.numpy()


__getattr__ = out_of_scope("tf.keras.preprocessing.image")
