"""From a file's bytes to pixels with the channels and dtype that were asked for."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace._core.data import checks
from headrace._core.data.errors import DataError
from headrace.image import arguments, jpeg, pillow, png
from headrace.image.libraries import opencv
from headrace.image.orientation import upright

Encoded = bytes | bytearray | memoryview | NDArray[Any]
File = jpeg.Jpeg | png.Png | pillow.Picture

_DTYPES = ("uint8", "uint16", "float32")
DCT_METHODS = ("INTEGER_ACCURATE", "INTEGER_FAST")


def decode(
    data: Encoded,
    channels: int | None = None,
    dtype: DTypeLike = np.uint8,
    *,
    exif_transpose: bool = False,
    palette_indices: bool = False,
    dct_method: str = "INTEGER_ACCURATE",
) -> NDArray[Any]:
    """Decode a JPEG, PNG, WebP, GIF or BMP file to an array of shape (height, width, channels).

    `channels` is 1 for grey, 3 for RGB, 4 for RGBA, and None or 0 for the file's own. `dtype` is
    uint8, uint16 or float32; values span an integer type's range, or 0 to 1. An animation gives
    its first frame. A damaged file, or one of over 2**27 pixels, raises `DataError`.

    `exif_transpose` turns the image upright, as its EXIF orientation says. `palette_indices` is for
    masks of labels: it gives one channel of a palette's indices, or of a grey file's values, and
    never scales them. A JPEG has Pillow's pixels, or with `dct_method="INTEGER_FAST"` TensorFlow's,
    which are about a level from them on average.
    """
    count, wanted = arguments.channels(channels), arguments.dtype(dtype, _DTYPES)
    is_turned = checks.flag("exif_transpose", exif_transpose)
    fast_dct = arguments.choice("dct_method", dct_method, DCT_METHODS) == "INTEGER_FAST"
    if checks.flag("palette_indices", palette_indices):
        if count > 1:
            raise ValueError(f"channels must be None, 0 or 1 with palette_indices, got {count}")
        file = read_header(data)
        pixels = _labels(file, wanted)
    else:
        file = read_header(data)
        if count == 1 and not file.palette[::3] == file.palette[1::3] == file.palette[2::3]:
            raise ValueError(
                "channels=1 could mean the brightness or the indices of this image's palette "
                "colours. If it is a mask of labels, pass palette_indices=True; if it is a "
                "picture, decode it with channels=3 and call rgb_to_grayscale"
            )
        pixels = picture(file, count, wanted, fast_dct)
    return upright(pixels, file.exif) if is_turned else pixels


def picture(
    file: File, channels: int, dtype: Any = np.uint8, fast_dct: bool = True
) -> NDArray[Any]:
    """By default as in TensorFlow. One channel is the brightness, even of a palette."""
    return with_dtype(with_channels(file.pixels(channels, fast_dct=fast_dct), channels), dtype)


def read_header(data: Encoded) -> File:
    content = arguments.encoded(data)
    if content.startswith(jpeg.SIGNATURE):
        return jpeg.Jpeg(content)
    if content.startswith(png.SIGNATURE):
        return png.Png(content)
    if kind := pillow.kind_of(content):
        return pillow.Picture(content, kind)
    found = f"starts with {bytes(content[:12])!r}" if content else "is empty"
    raise DataError(
        f"data is no JPEG, PNG, WebP, GIF or BMP: it {found}; convert the file, or skip it with "
        "ignore_errors"
    )


def _labels(file: File, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not isinstance(file, jpeg.Jpeg) and file.palette:
        return file.indices()[..., None].astype(dtype)
    values = file.pixels(0)
    if values.shape[2] > 2:
        raise DataError(
            "palette_indices needs a file with a palette, or a grey one, and data holds colours; "
            "decode it without palette_indices, and look the colours up"
        )
    if not np.can_cast(values.dtype, dtype):
        raise DataError("data holds 16-bit values; with palette_indices, pass dtype=np.uint16")
    return np.ascontiguousarray(values[..., :1], dtype)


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
