"""Random changes. Each is written once, over `tf.random.uniform` or `stateless_uniform`."""

import functools
import itertools
from typing import Any

import numpy as np

from headrace.image import distorted_boxes
from headrace.tensorflow import draws, random
from headrace.tensorflow.conversion import array, integers
from headrace.tensorflow.dtypes import float32, int32
from headrace.tensorflow.image import colour
from headrace.tensorflow.image.geometry import flip_left_right, mirrored, pixels_of
from headrace.tensorflow.tensor import Function, Tensor
from headrace.tensorflow.wrapping import op

__all__ = [
    "random_brightness", "random_contrast", "random_crop", "random_flip_left_right",
    "random_flip_up_down", "random_hue", "random_jpeg_quality", "random_saturation",
    "sample_distorted_bounding_box", "stateless_random_brightness", "stateless_random_contrast",
    "stateless_random_crop", "stateless_random_flip_left_right", "stateless_random_flip_up_down",
    "stateless_random_hue", "stateless_random_jpeg_quality", "stateless_random_saturation",
    "stateless_sample_distorted_bounding_box",
]  # fmt: skip


def _both(change: Function) -> tuple[Function, Function]:
    """The stateful and the stateless form. `change` takes `uniform` where they take `seed`."""
    count = change.__code__.co_argcount - 1

    def form(source: Function, title: str) -> Function:
        def call(*args: Any, seed: Any = None, **kwargs: Any) -> Any:
            if len(args) > count:
                args, seed = args[:count], args[count]
            return change(*args, **kwargs, uniform=functools.partial(source, seed=seed))

        call.__name__ = call.__qualname__ = title + change.__name__
        return op(call)

    return form(random.uniform, "random"), form(random.stateless_uniform, "stateless_random")


def _flipped(flip: Function, image: Any, uniform: Function) -> Any:
    if (pixels := pixels_of(image)).ndim == 3:
        return flip(pixels) if uniform([])._value < 0.5 else pixels
    result, chosen = pixels.copy(), uniform([len(pixels)])._value > 0.5
    result[chosen] = flip(pixels[chosen])
    return result


def _flip_left_right(image: Any, uniform: Function) -> Any:
    if type(image) is Tensor and image._value.ndim == 3:
        return flip_left_right(image) if uniform([])._value < 0.5 else image
    return _flipped(mirrored, image, uniform)


def _flip_up_down(image: Any, uniform: Function) -> Any:
    return _flipped(lambda pixels: np.flip(pixels, -3), image, uniform)


def _crop(value: Any, size: Any, uniform: Function) -> Any:
    values, lengths = array(value), integers(size)
    if len(lengths) != values.ndim or any(map(int.__gt__, lengths, values.shape)):
        raise ValueError(f"size must fit in value, whose shape is {values.shape}; got {lengths}")
    drawn = uniform([values.ndim], maxval=2**31 - 1, dtype=int32)._value.tolist()
    part = []
    for number, length, side in zip(drawn, lengths, values.shape, strict=True):
        start = number % (side - length + 1)
        part.append(slice(start, side if length == -1 else start + length))
    return values[tuple(part)]


def _delta(max_delta: Any, most: float, uniform: Function) -> Any:
    if not 0 <= max_delta <= most:
        raise ValueError(f"max_delta must be from 0 to {most}, got {max_delta}")
    return uniform([], minval=-max_delta, maxval=max_delta)


def _factor(lower: Any, upper: Any, uniform: Function, dtype: Any = float32) -> Any:
    if not 0 <= lower < upper:
        raise ValueError(f"the ends of the range must rise from 0 or more, got {lower} and {upper}")
    return uniform([], minval=lower, maxval=upper, dtype=dtype)


def _brightness(image: Any, max_delta: Any, uniform: Function) -> Any:
    return colour.adjust_brightness(image, _delta(max_delta, np.inf, uniform))


def _hue(image: Any, max_delta: Any, uniform: Function) -> Any:
    return colour.adjust_hue(image, _delta(max_delta, 0.5, uniform))


def _contrast(image: Any, lower: Any, upper: Any, uniform: Function) -> Any:
    return colour.adjust_contrast(image, _factor(lower, upper, uniform))


def _saturation(image: Any, lower: Any, upper: Any, uniform: Function) -> Any:
    return colour.adjust_saturation(image, _factor(lower, upper, uniform))


def _jpeg_quality(
    image: Any, min_jpeg_quality: Any, max_jpeg_quality: Any, uniform: Function
) -> Any:
    if max_jpeg_quality > 100:
        raise ValueError(f"max_jpeg_quality must be at most 100, got {max_jpeg_quality}")
    quality = _factor(min_jpeg_quality, max_jpeg_quality, uniform, int32)
    return colour.adjust_jpeg_quality(image, quality)


random_flip_left_right, stateless_random_flip_left_right = _both(_flip_left_right)
random_flip_up_down, stateless_random_flip_up_down = _both(_flip_up_down)
random_crop, stateless_random_crop = _both(_crop)
random_brightness, stateless_random_brightness = _both(_brightness)
random_hue, stateless_random_hue = _both(_hue)
random_contrast, stateless_random_contrast = _both(_contrast)
random_saturation, stateless_random_saturation = _both(_saturation)
random_jpeg_quality, stateless_random_jpeg_quality = _both(_jpeg_quality)


def _distorted_box(
    image_size: Any,
    bounding_boxes: Any,
    word: distorted_boxes.Word,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: Any = None,
    use_image_if_no_bounding_boxes: Any = None,
) -> Any:
    if (boxes := array(bounding_boxes, float32)).ndim != 3:
        raise ValueError(f"bounding_boxes must have the shape (batch, boxes, 4), got {boxes.shape}")
    sides = array(image_size)
    found = distorted_boxes.sampled(
        integers(sides),
        boxes,
        word,
        float(min_object_covered),
        aspect_ratio_range or (0.75, 1.33),
        area_range or (0.05, 1),
        100 if max_attempts is None else max_attempts,
        bool(use_image_if_no_bounding_boxes),
    )
    return found._replace(
        begin=found.begin.astype(sides.dtype), size=found.size.astype(sides.dtype)
    )


@op
def sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: Any = 0, *args: Any, **kwargs: Any
) -> Any:
    draw = draws.generator(seed or None).random
    return _distorted_box(image_size, bounding_boxes, lambda: int(draw() * 2**32), *args, **kwargs)


@op
def stateless_sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: Any, *args: Any, **kwargs: Any
) -> Any:
    words = itertools.chain.from_iterable(map(random._source(seed).block, itertools.count()))
    return _distorted_box(image_size, bounding_boxes, words.__next__, *args, **kwargs)
