"""Augmentations. All their randomness comes from `rng`, so that `random_map` can replay them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.image import arguments
from headrace.image.decoding import Encoded, read_header, with_channels, with_dtype
from headrace.image.geometry import Box, Size, bilinear
from headrace.image.libraries import opencv

_ATTEMPTS = 10
_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)


def decode_random_resized_crop(
    data: Encoded,
    size: Size,
    rng: np.random.Generator,
    *,
    scale: Sequence[float] = _SCALE,
    ratio: Sequence[float] = _RATIO,
    channels: int | None = 3,
) -> NDArray[np.uint8]:
    """Decode a JPEG or PNG file, and resize a random part of it to `size`.

    The part is distributed as in torchvision's `RandomResizedCrop`: its share of the area is
    uniform in `scale`, and its width over its height is log-uniform in `ratio`. A JPEG is decoded
    at 1/2, 1/4 or 1/8 scale if the part then still has as many rows and columns as `size`.
    """
    height, width = arguments.size(size)
    rng, count = arguments.generator(rng), arguments.channels(channels)
    shares = _SCALE if scale is _SCALE else arguments.interval("scale", scale, 1e-9, 1)
    ratios = _RATIO if ratio is _RATIO else arguments.interval("ratio", ratio, 1e-6, 1e6)

    file = read_header(data)
    box = _random_box(file.height, file.width, shares, ratios, rng)
    part = file.part(box, count, min(box.rows / height, box.columns / width))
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
) -> Box:
    draw = rng.random  # For an array of draws NumPy would give up the GIL, and then wait for it.
    down, across = draw(), draw()
    for _ in range(_ATTEMPTS):
        area = height * width * (shares[0] + draw() * (shares[1] - shares[0]))
        ratio = ratios[0] * (ratios[1] / ratios[0]) ** draw()
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
            return Box(top, left, rows, columns)
    # Nothing fitted: take the largest central box of an allowed ratio.
    rows = max(1, min(height, round(width / ratios[0])))
    columns = max(1, min(width, round(height * ratios[1])))
    return Box((height - rows) // 2, (width - columns) // 2, rows, columns)
