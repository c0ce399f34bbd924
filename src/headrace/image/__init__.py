"""Decode and augment images, with tf.image's functions on NumPy arrays."""

from typing import TYPE_CHECKING, NoReturn

from headrace.image.colour import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    convert_image_dtype,
    per_image_standardization,
    rgb_to_grayscale,
)
from headrace.image.decoding import decode
from headrace.image.distorted_boxes import sample_distorted_bounding_box
from headrace.image.geometry import (
    center_crop,
    central_crop,
    crop_to_bounding_box,
    extract_patches,
    flip_left_right,
    flip_up_down,
    pad_to_bounding_box,
    resize_with_crop_or_pad,
    rot90,
)
from headrace.image.randomized import (
    decode_random_resized_crop,
    random_brightness,
    random_contrast,
    random_crop,
    random_flip_left_right,
    random_flip_up_down,
    random_hue,
    random_saturation,
)
from headrace.image.resizing import resize, resize_with_pad

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "center_crop",
    "central_crop",
    "convert_image_dtype",
    "crop_to_bounding_box",
    "decode",
    "decode_random_resized_crop",
    "extract_patches",
    "flip_left_right",
    "flip_up_down",
    "pad_to_bounding_box",
    "per_image_standardization",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_flip_left_right",
    "random_flip_up_down",
    "random_hue",
    "random_saturation",
    "resize",
    "resize_with_crop_or_pad",
    "resize_with_pad",
    "rgb_to_grayscale",
    "rot90",
    "sample_distorted_bounding_box",
]

_REMEDIES = {
    **dict.fromkeys(
        (f"decode_{kind}" for kind in ("bmp", "gif", "image", "jpeg", "png", "webp")),
        "use hr.image.decode(data, channels), which reads every format",
    ),
    **{
        f"stateless_{name}": f"use hr.image.{name}, which takes random_map's rng in place of a seed"
        for name in __all__
        if name.startswith(("random_", "sample_"))
    },
    "decode_and_crop_jpeg": "use decode_random_resized_crop, or decode and crop_to_bounding_box",
    "ResizeMethod": "pass the method's name, such as 'nearest'",
    "grayscale_to_rgb": "use image.repeat(3, axis=-1), or decode with channels=3",
    "transpose": "use image.swapaxes(-3, -2)",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        remedy = f"; {_REMEDIES[name]}" if name in _REMEDIES else ""
        raise AttributeError(f"module 'headrace.image' has no attribute {name!r}{remedy}")
