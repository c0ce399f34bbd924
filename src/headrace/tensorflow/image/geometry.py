"""Resizing, cropping, padding and turning."""

import operator
from typing import Any

import numpy as np

from headrace.image import arguments, filters, geometry, resizing
from headrace.tensorflow.conversion import array, integers
from headrace.tensorflow.dtypes import float32, int32
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.ragged_tensor import RaggedTensor
from headrace.tensorflow.shortcuts import with_shortcut
from headrace.tensorflow.tensor import Function
from headrace.tensorflow.wrapping import op

__all__ = [
    "ResizeMethod", "central_crop", "crop_and_resize", "crop_to_bounding_box", "extract_patches",
    "flip_left_right", "flip_up_down", "pad_to_bounding_box", "resize", "resize_with_crop_or_pad",
    "resize_with_pad", "rot90", "sobel_edges", "transpose",
]  # fmt: skip


class ResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = "bilinear", "nearest", "bicubic", "area"
    LANCZOS3, LANCZOS5, GAUSSIAN = "lanczos3", "lanczos5", "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


def pixels_of(image: Any, ranks: tuple[int, ...] = (3, 4)) -> Any:
    if (pixels := array(image)).ndim not in ranks:
        raise ValueError(
            f"an image has a height, a width and channels, and here {' or '.join(map(str, ranks))} "
            f"axes are needed; got the shape {pixels.shape}"
        )
    return pixels


def numbers_of(image: Any) -> Any:
    pixels = pixels_of(image)
    return pixels.astype(np.float32) if pixels.dtype.kind == "V" else pixels


def size_of(size: Any) -> tuple[int, int]:
    if type(size) in (list, tuple) and len(size) == 2 and type(size[0]) is type(size[1]) is int:
        return size[0], size[1]
    if (sides := array(size, int32)).shape != (2,):
        raise ValueError(f"size must be a height and a width, got the shape {sides.shape}")
    return int(sides[0]), int(sides[1])


def _moved(move: Function, image: Any, *numbers: Any) -> Any:
    pixels, given = pixels_of(image), map(operator.index, numbers)
    if pixels.dtype.kind == "V":  # hr.image does not know bfloat16, but can move its bits.
        return move(pixels.view(np.uint16), *given).view(pixels.dtype)
    return move(pixels, *given)


@op
def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Any:
    if isinstance(images, RaggedTensor):
        dense = (row.to_tensor() if isinstance(row, RaggedTensor) else row for row in images)
        return array([resize(row, size, method, False, antialias) for row in dense])
    is_nearest = method == "nearest"
    result = resizing.resize(
        numbers_of(images),
        size_of(size),
        method,
        antialias=bool(antialias) and not is_nearest,
        preserve_aspect_ratio=bool(preserve_aspect_ratio),
        dtype=None if is_nearest else np.float32,
    )
    return result.astype(array(images).dtype, copy=False) if is_nearest else result


@op
def resize_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: str = "bilinear",
    antialias: Any = False,
) -> Any:
    size, smooths = integers([target_height, target_width]), bool(antialias) and method != "nearest"
    return resizing.resize_with_pad(numbers_of(image), size[0], size[1], method, smooths)


@with_shortcut
@op
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Any:
    return _moved(geometry.resize_with_crop_or_pad, image, target_height, target_width)


@op
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    box = offset_height, offset_width, target_height, target_width
    return _moved(geometry.crop_to_bounding_box, image, *box)


@op
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    box = offset_height, offset_width, target_height, target_width
    return _moved(geometry.pad_to_bounding_box, image, *box)


@op
def central_crop(image: Any, central_fraction: Any) -> Any:
    return _moved(lambda pixels: geometry.central_crop(pixels, float(central_fraction)), image)


def mirrored(pixels: Any) -> Any:
    is_quick = pixels.size and pixels.dtype.kind in "uf" and pixels.shape[-1] <= 4
    return geometry.flip_left_right(pixels) if is_quick else pixels[..., ::-1, :]


@with_shortcut
@op
def flip_left_right(image: Any) -> Any:
    return mirrored(pixels_of(image))


@op
def flip_up_down(image: Any) -> Any:
    return pixels_of(image)[..., ::-1, :, :]


@op
def transpose(image: Any) -> Any:
    return pixels_of(image).swapaxes(-3, -2)


@op
def rot90(image: Any, k: Any = 1) -> Any:
    return np.rot90(pixels_of(image), int(array(k, int32)), axes=(-3, -2))


@op
def extract_patches(images: Any, sizes: Any, strides: Any, rates: Any, padding: str) -> Any:
    pixels, steps = pixels_of(images, (4,)), integers(strides)
    return geometry.extract_patches(pixels, integers(sizes), steps, integers(rates), padding)


def _places(start: Any, stop: Any, old: int, new: int) -> Any:
    """In float32, which decides whether the last one still lies inside the image."""
    if new == 1:
        return np.array([0.5 * (start + stop) * (old - 1)], np.float32)
    step = (stop - start) * (old - 1) / (new - 1)
    return start * (old - 1) + np.arange(new, dtype=np.float32) * step


@op
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Any:
    images, size = numbers_of(pixels_of(image, (4,))), arguments.size(size_of(crop_size))
    corners, owners = array(boxes, float32), array(box_indices, int32)
    arguments.choice("method", method, ("bilinear", "nearest"))
    if images.dtype.kind not in "iuf":
        raise DTypeError(f"image must hold numbers, got {images.dtype}")
    if corners.size and (corners.shape != (*owners.shape, 4) or owners.ndim != 1):
        raise ValueError(
            f"boxes must have four numbers for each of box_indices, got {corners.shape}"
        )
    if not ((owners >= 0) & (owners < len(images))).all() or not np.isfinite(corners).all():
        raise ValueError(f"box_indices must be below {len(images)}, and boxes must be finite")
    crops = arguments.new_images(np.empty((len(owners), 0, 0, images.shape[3])), *size, "float32")
    for crop, box, owner in zip(crops, corners, owners.tolist(), strict=True):
        sides = images.shape[1:3]
        down, across = (_places(box[n], box[n + 2], sides[n], size[n]) for n in (0, 1))
        weights = (
            filters.at(method, p, side) for p, side in zip((down, across), sides, strict=True)
        )
        crop[...] = resizing.weighted(images[owner : owner + 1], *weights, dtype=crop.dtype)[0]
        crop[(down < 0) | (down > sides[0] - 1)] = extrapolation_value
        crop[:, (across < 0) | (across > sides[1] - 1)] = extrapolation_value
    return crops


@op
def sobel_edges(image: Any) -> Any:
    """The slopes down and across, along a new last axis."""
    if (pixels := pixels_of(image, (4,))).dtype.kind != "f":
        raise DTypeError(f"image must be floating, got {pixels.dtype}; use tf.cast")
    wide = np.pad(pixels, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    down, across = wide[:, 2:] - wide[:, :-2], wide[:, :, 2:] - wide[:, :, :-2]
    down = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return np.stack([down, across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]], axis=-1)
