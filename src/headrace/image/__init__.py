"""Decode and augment images. The functions release the GIL, so threads run them in parallel."""

from headrace.image.decoding import decode
from headrace.image.geometry import center_crop, resize
from headrace.image.randomized import decode_random_resized_crop, random_flip_left_right

__all__ = [
    "center_crop",
    "decode",
    "decode_random_resized_crop",
    "random_flip_left_right",
    "resize",
]
