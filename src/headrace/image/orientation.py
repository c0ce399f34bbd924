"""Turning a photograph upright."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._core.data.errors import DataError
from headrace.image.libraries import pillow
from headrace.image.pillow import PROBLEMS

_ORIENTATION_TAG = 0x0112
_TRANSPOSED = (5, 6, 7, 8)
_MIRRORED, _UPSIDE_DOWN = (2, 3, 6, 7), (3, 4, 7, 8)  # After any transposing.


def upright(pixels: NDArray[Any], exif: bytes) -> NDArray[Any]:
    tags = pillow("Image").Exif()
    try:
        tags.load(exif)
        orientation = tags.get(_ORIENTATION_TAG)
    except PROBLEMS as error:
        raise DataError(
            f"data has a damaged EXIF block ({error}); decode it without exif_transpose, or skip "
            "it with ignore_errors"
        ) from None
    if orientation in _TRANSPOSED:
        pixels = pixels.swapaxes(0, 1)
    down, across = (-1 if orientation in flipped else 1 for flipped in (_UPSIDE_DOWN, _MIRRORED))
    return np.ascontiguousarray(pixels[::down, ::across])
