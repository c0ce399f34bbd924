"""`tf.compat.v1.image`, whose resizing takes a pixel's corner, not its centre, for its place."""

import sys
from typing import Any

import numpy as np

from headrace.image import arguments, filters, resizing
from headrace.tensorflow.image import geometry, randomized
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Function
from headrace.tensorflow.wrapping import op

_METHODS = ("bilinear", "nearest", "bicubic", "area")
_RENAMED = {
    "resize_image_with_crop_or_pad": "resize_with_crop_or_pad",
    "transpose_image": "transpose",
}


class ResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


def _resized(images: Any, size: Any, method: str, align_corners: bool) -> Any:
    pixels, sides = geometry.numbers_of(images), arguments.size(geometry.size_of(size))
    if method == "area":
        if align_corners:
            raise ValueError("align_corners is not supported for the method area")
        return geometry.resize(images, size, method)
    batch, weights = arguments.batch(pixels), []
    for old, new in zip(batch.shape[1:3], sides, strict=True):
        aligns = align_corners and new > 1
        places = np.arange(new, dtype=np.float32) * (np.float32(old - aligns) / (new - aligns))
        floors = method == "nearest" and not align_corners
        weights.append(filters.at(method, np.floor(places) if floors else places, old))
    if method == "nearest":
        result = batch.take(weights[0][0], axis=1).take(weights[1][0], axis=2)
    else:
        result = resizing.weighted(batch, *weights, dtype=resizing.FLOAT32)
    return arguments.with_rank(result, pixels.ndim)


@op
def resize(
    images: Any,
    size: Any,
    method: Any = 0,
    align_corners: bool = False,
    preserve_aspect_ratio: Any = False,
) -> Any:
    named = arguments.choice("method", dict(enumerate(_METHODS)).get(method, method), _METHODS)
    sides, old = geometry.size_of(size), geometry.pixels_of(images).shape[-3:-1]
    if preserve_aspect_ratio:
        sides = resizing.fitted_size(old, sides)
    return images if sides == old else _resized(images, sides, named, align_corners)


def _by(method: str) -> Function:
    def resize_batch(
        images: Any, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Any:
        geometry.pixels_of(images, (4,))
        if not half_pixel_centers:
            return _resized(images, size, method, align_corners)
        if align_corners:
            raise ValueError("give align_corners or half_pixel_centers, and not both")
        return geometry.resize(images, size, method)

    return op(resize_batch)


resize_images = resize
resize_bilinear, resize_nearest_neighbor, resize_bicubic, resize_area = map(_by, _METHODS)


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any = None,
    seed2: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    return randomized.sample_distorted_bounding_box(
        image_size, bounding_boxes, seed, *args, **kwargs
    )


def crop_and_resize(
    image: Any, boxes: Any, box_ind: Any = None, *args: Any, box_indices: Any = None, **kwargs: Any
) -> Any:
    owners = box_indices if box_ind is None else box_ind
    return geometry.crop_and_resize(image, boxes, owners, *args, **kwargs)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        return out_of_scope(__name__)(name)
    return getattr(sys.modules[__package__], _RENAMED.get(name, name))
