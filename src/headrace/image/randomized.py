"""Augmentations. All their randomness comes from `rng`, so that `random_map` can replay them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.image import arguments
from headrace.image.decoding import Encoded, read_header, with_channels, with_dtype
from headrace.image.geometry import Size, bilinear
from headrace.image.libraries import opencv

_ATTEMPTS = 10


def decode_random_resized_crop(
    data: Encoded,
    size: Size,
    rng: np.random.Generator,
    *,
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    channels: int | None = 3,
) -> NDArray[np.uint8]:
    """Decode a JPEG or PNG file, and resize a random part of it to `size`.

    The part is distributed as in torchvision's `RandomResizedCrop`: its share of the area is
    uniform in `scale`, and its width over its height is log-uniform in `ratio`. A JPEG is decoded
    at 1/2, 1/4 or 1/8 scale if the part then still has as many rows and columns as `size`.
    """
    height, width = arguments.size(size)
    rng, count = arguments.generator(rng), arguments.channels(channels)
    shares = arguments.interval("scale", scale, 1e-9, 1)
    ratios = arguments.interval("ratio", ratio, 1e-6, 1e6)

    file = read_header(data)
    top, left, rows, columns = _random_box(file.height, file.width, shares, ratios, rng)
    reduction = file.reduction(min(rows / height, columns / width))
    pixels = file.pixels(count, reduction)
    part = pixels[
        _reduced(top, rows, reduction, pixels.shape[0]),
        _reduced(left, columns, reduction, pixels.shape[1]),
    ]
    return with_dtype(with_channels(bilinear(part, height, width), count), np.dtype(np.uint8))


def random_flip_left_right(image: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Return a copy of the image, mirrored half of the time."""
    pixels = arguments.image(image)
    if arguments.generator(rng).random() >= 0.5:
        return pixels.copy()
    if pixels.dtype in (np.uint8, np.uint16, np.float32):  # NumPy takes many times as long.
        return np.asarray(opencv().flip(pixels, 1)).reshape(pixels.shape)
    return pixels[:, ::-1].copy()


def _random_box(
    height: int,
    width: int,
    shares: tuple[float, float],
    ratios: tuple[float, float],
    rng: np.random.Generator,
) -> tuple[int, int, int, int]:
    """Top, left, rows and columns."""
    down, across, *draws = rng.random(2 + 2 * _ATTEMPTS).tolist()
    for area_draw, ratio_draw in zip(draws[::2], draws[1::2], strict=True):
        area = height * width * (shares[0] + area_draw * (shares[1] - shares[0]))
        ratio = ratios[0] * (ratios[1] / ratios[0]) ** ratio_draw
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
            return top, left, rows, columns
    # Nothing fitted: take the largest central box of an allowed ratio.
    rows = max(1, min(height, round(width / ratios[0])))
    columns = max(1, min(width, round(height * ratios[1])))
    return (height - rows) // 2, (width - columns) // 2, rows, columns


def _reduced(start: int, length: int, reduction: int, limit: int) -> slice:
    """The nearest span in an image that was decoded at 1 / `reduction` of its size."""
    first = min((start + reduction // 2) // reduction, limit - 1)
    return slice(first, (start + length + reduction // 2) // reduction)
