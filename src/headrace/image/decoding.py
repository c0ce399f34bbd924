"""From a file's bytes to pixels with the channels and dtype that were asked for."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace.data.checks import brief
from headrace.data.errors import DataError
from headrace.image import arguments, jpeg, png
from headrace.image.libraries import opencv

Encoded = bytes | bytearray | memoryview | NDArray[Any]


def decode(data: Encoded, channels: int | None = None, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """Decode a JPEG or PNG file to an array of shape (height, width, channels).

    `channels` is 1 for grey, 3 for RGB, 4 for RGBA, and None or 0 for the file's own. `dtype` is
    uint8, uint16 or float32; values span an integer type's range, or 0 to 1. EXIF orientation is
    ignored. A damaged file, or one of over 2**27 pixels, raises `DataError`.
    """
    count, wanted = arguments.channels(channels), _pixel_dtype(dtype)
    return with_dtype(with_channels(read_header(data).pixels(count), count), wanted)


def read_header(data: Encoded) -> jpeg.Jpeg | png.Png:
    content = arguments.encoded(data)
    if content.startswith(jpeg.SIGNATURE):
        return jpeg.Jpeg(content)
    if content.startswith(png.SIGNATURE):
        return png.Png(content)
    found = f"starts with {bytes(content[:12])!r}" if content else "is empty"
    raise DataError(
        f"data is neither a JPEG nor a PNG: it {found}; convert the file, or skip it with "
        "ignore_errors"
    )


def with_channels(pixels: NDArray[Any], count: int) -> NDArray[Any]:
    present = pixels.shape[2]
    if count in (0, present):
        return pixels
    if present == 2:
        return pixels.take([0, 0, 0, 1][:count], axis=2)
    cv2, names = opencv(), {1: "GRAY", 3: "RGB", 4: "RGBA"}
    converted = cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{names[present]}2{names[count]}"))
    return np.asarray(converted).reshape(*pixels.shape[:2], count)


def with_dtype(pixels: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if pixels.dtype == dtype:
        return pixels
    if dtype == np.uint8:
        return np.asarray(pixels >> 8, np.uint8)
    if dtype == np.uint16:
        return np.asarray(pixels * np.uint16(257))
    return np.asarray(pixels / np.float32(np.iinfo(pixels.dtype).max))


def _pixel_dtype(value: Any) -> np.dtype[Any]:
    problem = "dtype must be uint8, uint16 or float32, got "
    try:
        dtype: np.dtype[Any] = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(problem + brief(value)) from None
    if dtype not in (np.uint8, np.uint16, np.float32):
        raise ValueError(problem + brief(value))
    return dtype
