"""The libraries of the `image` extra, imported on first use.

JPEGs go to simplejpeg. On 500 x 375 photographs it, OpenCV and imagecodecs were equally fast, and
Pillow was slower. Only simplejpeg raised for a truncated file that still has its end marker.

No PNG decoder reports all damage, so pypng checks the chunks before imagecodecs decodes them.
imagecodecs and pyspng accept a missing end, a wrong checksum in an optional chunk, and an index
beyond the palette. pyspng also accepts surplus rows and ignores transparent colours. Pillow accepts
missing rows and cuts 16-bit colour to 8 bits. OpenCV reports problems only on stderr.

WebP, GIF, BMP and EXIF go to Pillow.

Four steps are our own kernels, in native/image:

- Cutting a JPEG, because simplejpeg cannot decode part of a file.
- Undoing a PNG's row filters, so that ISA-L can inflate the file in place of libpng's slower zlib.
- Resizing, because OpenCV lacks TensorFlow's filters. A blur followed by its `resize` took several
  times as long on bytes.
- Warping, because OpenCV takes one matrix, and so cannot fill between the steps of a `Pipeline`.
"""

from functools import cache
from typing import Any

from headrace._core.data.extras import require


@cache
def opencv() -> Any:
    return require("cv2", "image")


@cache
def simplejpeg() -> Any:
    return require("simplejpeg", "image")


@cache
def imagecodecs() -> Any:
    return require("imagecodecs", "image")


@cache
def pillow(module: str) -> Any:
    return require(f"PIL.{module}", "image")
