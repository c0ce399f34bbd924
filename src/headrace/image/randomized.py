"""Augmentations. All their randomness comes from `rng`, so that `random_map` can replay them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._core.data import checks
from headrace.image import arguments, colour
from headrace.image.arguments import Size
from headrace.image.decoding import Encoded, read_header, with_channels, with_dtype
from headrace.image.geometry import Box, flip_left_right, flip_up_down
from headrace.image.resizing import bilinear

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
    """Decode an image file, and resize a random part of it to `size`.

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
    """Return a copy, in which each image is mirrored half of the time."""
    return _half_of_the_time(flip_left_right, image, rng)


def random_flip_up_down(image: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Return a copy, in which each image is upside down half of the time."""
    return _half_of_the_time(flip_up_down, image, rng)


def random_crop(value: NDArray[Any], size: Sequence[int], rng: np.random.Generator) -> NDArray[Any]:
    """Copy a part of `value` at a uniform offset. `size` has a length for each of its axes."""
    array, lengths = arguments.numbers(value, "value"), checks.sequence("size", size)
    if len(lengths) != array.ndim or not array.ndim:
        raise ValueError(
            f"size must have a length for each axis of value, whose shape is {array.shape}; "
            f"got {checks.brief(size)}"
        )
    lengths = [checks.integer("size", length, 1) for length in lengths]
    if any(length > side for length, side in zip(lengths, array.shape, strict=True)):
        raise ValueError(
            f"size must fit in value, whose shape is {array.shape}; got {checks.brief(size)}"
        )
    draw, part = arguments.generator(rng).random, []
    for length, side in zip(lengths, array.shape, strict=True):
        start = int(draw() * (side - length + 1))
        part.append(slice(start, start + length))
    return array[tuple(part)].copy()


def random_brightness(
    image: NDArray[Any], max_delta: float, rng: np.random.Generator
) -> NDArray[Any]:
    """`adjust_brightness` by up to `max_delta` either way. A batch shares one draw."""
    most = arguments.number("max_delta", max_delta, 0)
    return colour.adjust_brightness(image, _uniform(-most, most, rng))


def random_contrast(
    image: NDArray[Any], lower: float, upper: float, rng: np.random.Generator
) -> NDArray[Any]:
    """`adjust_contrast` by a factor from `lower` to `upper`. A batch shares one draw."""
    arguments.batch(image)
    return colour.adjust_contrast(image, _factor(lower, upper, rng))


def random_saturation(
    image: NDArray[Any], lower: float, upper: float, rng: np.random.Generator
) -> NDArray[Any]:
    """`adjust_saturation` by a factor from `lower` to `upper`. A batch shares one draw."""
    return colour.adjust_saturation(image, _factor(lower, upper, rng))


def random_hue(image: NDArray[Any], max_delta: float, rng: np.random.Generator) -> NDArray[Any]:
    """`adjust_hue` by up to `max_delta`, at most 0.5, either way. A batch shares one draw."""
    most = arguments.number("max_delta", max_delta, 0, 0.5)
    return colour.adjust_hue(image, _uniform(-most, most, rng))


def _uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low + arguments.generator(rng).random() * (high - low)


def _factor(lower: Any, upper: Any, rng: np.random.Generator) -> float:
    low, high = arguments.number("lower", lower, 0), arguments.number("upper", upper, 0)
    if high <= low:
        raise ValueError(f"upper must be more than lower, got {low:g} and {high:g}")
    return _uniform(low, high, rng)


def _half_of_the_time(
    flip: Callable[[NDArray[Any]], NDArray[Any]], image: NDArray[Any], rng: np.random.Generator
) -> NDArray[Any]:
    images, draw = arguments.batch(image), arguments.generator(rng).random
    if image.ndim < 4:
        return flip(image) if draw() < 0.5 else np.array(image, order="C")
    result = np.empty(images.shape, images.dtype)
    for number, pixels in enumerate(images):
        result[number] = flip(pixels) if draw() < 0.5 else pixels
    return result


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
    return Box.centred(rows, columns, height, width)
