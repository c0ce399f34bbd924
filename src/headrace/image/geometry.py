"""Cropping, padding, flipping and turning: functions that only move pixels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from headrace._core.data import checks
from headrace._core.data.machine import check_fits
from headrace.image import arguments
from headrace.image.arguments import Size, with_rank
from headrace.image.libraries import opencv


class Box(NamedTuple):
    top: int
    left: int
    rows: int
    columns: int

    def of(self, pixels: NDArray[Any], reduction: int = 1) -> NDArray[Any]:
        """A view of the nearest pixels, in an image that is at 1 / `reduction` of its size."""

        def span(start: int, length: int, limit: int) -> slice:
            first = min((start + reduction // 2) // reduction, limit - 1)
            return slice(first, (start + length + reduction // 2) // reduction)

        height, width = pixels.shape[:2]
        return pixels[span(self.top, self.rows, height), span(self.left, self.columns, width)]

    def of_each(self, images: NDArray[Any]) -> NDArray[Any]:
        return images[:, self.top : self.top + self.rows, self.left : self.left + self.columns]

    @staticmethod
    def centred(rows: int, columns: int, height: int, width: int) -> "Box":
        """An odd margin leaves its extra pixel below or to the right."""
        return Box((height - rows) // 2, (width - columns) // 2, rows, columns)

    @staticmethod
    def shaped_like(rows: int, columns: int, height: int, width: int) -> "Box":
        """The largest central box with the proportions of `rows` and `columns`."""
        fitting = min(height, width * rows // columns), min(width, height * columns // rows)
        return Box.centred(max(fitting[0], 1), max(fitting[1], 1), height, width)


def center_crop(image: NDArray[Any], size: Size) -> NDArray[Any]:
    """Copy the middle `size` pixels. An odd margin leaves its extra pixel below or to the right."""
    images = arguments.batch(image)
    box = Box.centred(*arguments.size(size), *images.shape[1:3])
    if box.top < 0 or box.left < 0:
        raise ValueError(
            f"size must fit in the image's {images.shape[1]} x {images.shape[2]} pixels, "
            f"got {box.rows} x {box.columns}; resize the image first"
        )
    return with_rank(box.of_each(images), image.ndim).copy()


def central_crop(image: NDArray[Any], central_fraction: float) -> NDArray[Any]:
    """Copy the middle `central_fraction` of each side, as `tf.image.central_crop` does."""
    images = arguments.batch(image)
    share = arguments.number("central_fraction", central_fraction, 1e-9, 1)
    rows, columns = (side - 2 * int((side - side * share) / 2) for side in images.shape[1:3])
    return center_crop(image, (rows, columns))


def crop_to_bounding_box(
    image: NDArray[Any],
    offset_height: int,
    offset_width: int,
    target_height: int,
    target_width: int,
) -> NDArray[Any]:
    """Copy a box, given by its top left corner and its size. It must lie inside the image."""
    images = arguments.batch(image)
    size = arguments.sides(target_height, target_width, "target_")
    box = Box(*_offsets(offset_height, offset_width), *size)
    _check_inside(box, "target_{}", images.shape[1:3], "the image's {}")
    return with_rank(box.of_each(images), image.ndim).copy()


def pad_to_bounding_box(
    image: NDArray[Any],
    offset_height: int,
    offset_width: int,
    target_height: int,
    target_width: int,
) -> NDArray[Any]:
    """Put the image at an offset in a larger one of zeros."""
    images = arguments.batch(image)
    size = arguments.sides(target_height, target_width, "target_")
    box = Box(*_offsets(offset_height, offset_width), *images.shape[1:3])
    _check_inside(box, "the image's {}", size, "target_{}")
    return with_rank(padded(images, box.top, box.left, *size), image.ndim)


def resize_with_crop_or_pad(
    image: NDArray[Any], target_height: int, target_width: int
) -> NDArray[Any]:
    """Reach a size by cropping the middle or padding evenly with zeros, without scaling."""
    images = arguments.batch(image)
    height, width = arguments.sides(target_height, target_width, "target_")
    shared = min(height, images.shape[1]), min(width, images.shape[2])
    kept = Box.centred(*shared, *images.shape[1:3]).of_each(images)
    top, left, _, _ = Box.centred(*shared, height, width)
    return with_rank(padded(kept, top, left, height, width), image.ndim)


def flip_left_right(image: NDArray[Any]) -> NDArray[Any]:
    """Return a mirrored copy."""
    images = arguments.batch(image)
    if images.dtype not in (np.uint8, np.uint16, np.float32):
        return with_rank(images[:, :, ::-1], image.ndim).copy()
    rows = images.reshape(-1, *images.shape[2:])  # NumPy takes many times as long as OpenCV.
    return np.asarray(opencv().flip(rows, 1)).reshape(image.shape)


def flip_up_down(image: NDArray[Any]) -> NDArray[Any]:
    """Return a copy that is upside down."""
    return with_rank(arguments.batch(image)[:, ::-1], image.ndim).copy()


def rot90(image: NDArray[Any], k: int = 1) -> NDArray[Any]:
    """Return a copy that is turned counter-clockwise by `k` quarter turns."""
    turned = np.rot90(arguments.batch(image), checks.integer("k", k) % 4, axes=(1, 2))
    return with_rank(turned, image.ndim).copy()


def extract_patches(
    images: NDArray[Any],
    sizes: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
) -> NDArray[Any]:
    """Cut out patches, and flatten each into the last axis, as `tf.image.extract_patches` does.

    `sizes`, `strides` and `rates` are `[1, down, across, 1]`. `padding` is "VALID", for whole
    patches only, or "SAME", which fills with zeros.
    """
    pixels = arguments.batch(images, "images")
    patch, steps, gaps = map(_window, ("sizes", "strides", "rates"), (sizes, strides, rates))
    spans = [(length - 1) * gap + 1 for length, gap in zip(patch, gaps, strict=True)]
    if not arguments.within_limits(*spans):
        raise ValueError(f"sizes and rates must give patches within {arguments.LIMITS}")
    if arguments.choice("padding", padding, ("VALID", "SAME")) == "SAME":
        height, width = (
            max(side, (side - 1) // step * step + span)
            for side, step, span in zip(pixels.shape[1:3], steps, spans, strict=True)
        )
        top, left, _, _ = Box.centred(pixels.shape[1], pixels.shape[2], height, width)
        pixels = padded(pixels, top, left, height, width)
    grid = [
        max(0, (side - span) // step + 1)
        for side, step, span in zip(pixels.shape[1:3], steps, spans, strict=True)
    ]
    shape = len(pixels), *grid, math.prod(patch) * pixels.shape[3]
    check_fits(math.prod(shape) * pixels.itemsize, "the patches", "choose larger strides")
    if all(grid):
        windows = sliding_window_view(pixels, (spans[0], spans[1]), axis=(1, 2))
        chosen = windows[:, :: steps[0], :: steps[1], :, :: gaps[0], :: gaps[1]]
        patches: NDArray[Any] = np.moveaxis(chosen, 3, 5).copy().reshape(shape)
    else:
        patches = np.empty(shape, pixels.dtype)
    return with_rank(patches, max(images.ndim, 3))


def padded(
    images: NDArray[Any], top: int, left: int, height: int, width: int, fill: Any = 0
) -> NDArray[Any]:
    result = arguments.new_images(images, height, width, images.dtype)
    result.fill(fill)
    Box(top, left, *images.shape[1:3]).of_each(result)[...] = images
    return result


def _offsets(height: Any, width: Any) -> tuple[int, int]:
    return (
        checks.integer("offset_height", height, 0, arguments.MAX_SIDE),
        checks.integer("offset_width", width, 0, arguments.MAX_SIDE),
    )


def _check_inside(box: Box, inner: str, size: Sequence[int], outer: str) -> None:
    for axis, start, length, limit in zip(("height", "width"), box[:2], box[2:], size, strict=True):
        if start + length > limit:
            raise ValueError(
                f"offset_{axis} plus {inner.format(axis)} must be at most {outer.format(axis)}; "
                f"got {start} + {length} > {limit}"
            )


def _window(name: str, value: Any) -> list[int]:
    items = checks.sequence(name, value)
    if len(items) == 4:
        first, *middle, last = (checks.integer(name, n, 1, arguments.MAX_SIDE) for n in items)
        if first == last == 1:
            return middle
    raise ValueError(f"{name} must be [1, down, across, 1], got {checks.brief(value)}")
