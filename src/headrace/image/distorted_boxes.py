"""The random crop of Inception's training recipe, with TensorFlow's distribution."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace._core.data import checks
from headrace.image import arguments
from headrace.image.geometry import Box

Word = Callable[[], int]  # 32 random bits.

# Sizes are worked out in float32, whose rounding decides which crops TensorFlow accepts.
_float = np.float32


class DistortedBox(NamedTuple):
    begin: NDArray[np.int32]
    size: NDArray[np.int32]
    bboxes: NDArray[np.float32]


def sample_distorted_bounding_box(
    image_size: ArrayLike,
    bounding_boxes: ArrayLike | None,
    rng: np.random.Generator,
    *,
    min_object_covered: float = 0.1,
    aspect_ratio_range: Sequence[float] = (0.75, 1.33),
    area_range: Sequence[float] = (0.05, 1.0),
    max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
) -> DistortedBox:
    """A random crop as `(begin, size, bboxes)`, distributed as in TensorFlow.

    `begin` is [top, left, 0], `size` is [height, width, -1], and `bboxes` is the crop as shares of
    the image, with the shape (1, 1, 4). The width over the height is uniform, and then the height,
    so crops are smaller on average than those of `decode_random_resized_crop`.

    Args:
        image_size: The image's (height, width, channels).
        bounding_boxes: Objects as [top, left, bottom, right] from 0 to 1, along the last axis.
            None stands for one that fills the image.
        min_object_covered: The crop holds at least this share of some object.
        aspect_ratio_range: Of the crop's width over its height.
        area_range: Of the crop's share of the image.
        max_attempts: If so many crops fail these conditions, the result is the whole image.
        use_image_if_no_bounding_boxes: Whether no boxes count as None, or else are an error.
    """
    draw = arguments.generator(rng).random
    return sampled(
        image_size,
        bounding_boxes,
        lambda: int(draw() * 2**32),
        min_object_covered,
        aspect_ratio_range,
        area_range,
        max_attempts,
        use_image_if_no_bounding_boxes,
    )


def sampled(
    image_size: Any,
    bounding_boxes: Any,
    word: Word,
    min_object_covered: Any,
    aspect_ratio_range: Any,
    area_range: Any,
    max_attempts: Any,
    use_image_if_no_bounding_boxes: Any,
) -> DistortedBox:
    """It takes words in TensorFlow's order, so Philox's words give TensorFlow's very crop."""
    sides = checks.sequence("image_size", image_size)
    if len(sides) != 3:
        raise ValueError(f"image_size must be (height, width, channels), got {checks.brief(sides)}")
    height, width = (checks.integer("image_size", side, 1, 2**31 - 1) for side in sides[:2])
    covered = _float(arguments.number("min_object_covered", min_object_covered, 0))
    low, high = map(_float, arguments.interval("aspect_ratio_range", aspect_ratio_range, 1e-6, 1e6))
    least, most = (
        _float(share) * _float(width) * _float(height)
        for share in arguments.interval("area_range", area_range, 0, 1)
    )
    attempts = checks.integer("max_attempts", max_attempts, 1, 10**5)
    may_lack = checks.flag("use_image_if_no_bounding_boxes", use_image_if_no_bounding_boxes)
    objects = _objects(bounding_boxes, height, width, may_lack)

    for _ in range(attempts):
        ratio = _float(word() % 2**23 / 2**23) * (high - low) + low
        crop = _crop(height, width, least, most, ratio, word)
        if crop and any(_share_inside(box, crop) >= covered for box in objects):
            break
    else:
        crop = Box(0, 0, height, width)
    top, left, rows, columns = crop
    edges = top / height, left / width, (top + rows) / height, (left + columns) / width
    begin, size = np.array([top, left, 0], np.int32), np.array([rows, columns, -1], np.int32)
    return DistortedBox(begin, size, np.array([[edges]], np.float32))


def _objects(given: Any, height: int, width: int, may_lack: bool) -> list[Box]:
    """Those that have any pixel."""
    if given is None:
        return [Box(0, 0, height, width)]
    try:
        boxes = np.asarray(given, np.float32)
        rows = boxes.reshape(-1, 4).tolist() if boxes.size else []
        is_valid = not rows or (boxes.shape[-1] == 4 and boxes.min() >= 0 and boxes.max() <= 1)
    except (TypeError, ValueError, OverflowError, MemoryError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            "bounding_boxes must hold [top, left, bottom, right] from 0 to 1 along its last axis, "
            f"got {checks.brief(given)}"
        )
    if not rows and not may_lack:
        raise ValueError("bounding_boxes is empty; pass use_image_if_no_bounding_boxes=True")
    pixels = [
        [int(_float(share) * side) for share, side in zip(row, (height, width) * 2, strict=True)]
        for row in rows or [[0, 0, 1, 1]]
    ]
    objects = (Box(top, left, bottom - top, right - left) for top, left, bottom, right in pixels)
    return [box for box in objects if box.rows * box.columns >= 1]


def _crop(height: int, width: int, least: Any, most: Any, ratio: Any, word: Word) -> Box | None:
    def across(rows: int) -> int:
        return round(float(rows * ratio))

    rows, tallest = (round(float(np.sqrt(area / ratio))) for area in (least, most))
    if across(tallest) > width:
        tallest = int((width + 0.5 - 1e-7) / float(ratio))
        tallest -= across(tallest) > width
    tallest = min(tallest, height)
    rows = rows + word() % (tallest - rows + 1) if rows < tallest else tallest
    rows += int(rows * across(rows) < least)
    rows -= int(rows * across(rows) > most)
    columns = across(rows)
    if not (least <= rows * columns <= most and 0 < rows <= height and 0 < columns <= width):
        return None
    top = word() % (height - rows) if rows < height else 0
    left = word() % (width - columns) if columns < width else 0
    return Box(top, left, rows, columns)


def _share_inside(box: Box, crop: Box) -> Any:
    rows = min(box.top + box.rows, crop.top + crop.rows) - max(box.top, crop.top)
    columns = min(box.left + box.columns, crop.left + crop.columns) - max(box.left, crop.left)
    return _float(max(rows, 0) * max(columns, 0) / (box.rows * box.columns))
