"""From a file's bytes to an image of one size, as Keras's folder loader makes it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._core.data.spec import TensorSpec
from headrace.image.decoding import picture, read_header
from headrace.image.geometry import Box
from headrace.image.orientation import upright
from headrace.image.resizing import resize, resize_with_pad


@dataclass(frozen=True)
class FittingDecoder:
    channels: int
    size: tuple[int, int]
    method: str
    crops: bool
    pads: bool
    channels_first: bool
    exif_transpose: bool

    def spec(self) -> TensorSpec:
        shape = (self.channels, *self.size) if self.channels_first else (*self.size, self.channels)
        return TensorSpec(shape, np.uint8 if self.method == "nearest" else np.float32)

    def choices(self) -> str:
        """Part of stored fingerprints."""
        flags = {
            "cropped": self.crops,
            "padded": self.pads,
            "channels first": self.channels_first,
            "upright": self.exif_transpose,
        }
        shape = f"{self.size[0]} x {self.size[1]} x {self.channels}"
        return ", ".join([shape, self.method, *(name for name in flags if flags[name])])

    def __call__(self, data: bytes) -> NDArray[Any]:
        pixels = picture(file := read_header(data), self.channels)
        if self.exif_transpose:
            pixels = upright(pixels, file.exif)
        if self.crops:
            pixels = Box.shaped_like(*self.size, *pixels.shape[:2]).of(pixels)
        if self.pads:
            pixels = resize_with_pad(pixels, *self.size, self.method)
        else:
            dtype = None if self.method == "nearest" else np.float32
            pixels = resize(pixels, self.size, self.method, antialias=False, dtype=dtype)
        return pixels.transpose(2, 0, 1).copy() if self.channels_first else pixels
