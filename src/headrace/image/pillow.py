"""WebP, GIF and BMP, through Pillow. An animation gives its first frame."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headrace._core.data.errors import DataError
from headrace._core.data.machine import check_fits
from headrace.image.arguments import check_header_size
from headrace.image.geometry import Box
from headrace.image.libraries import pillow

# What Pillow raises on a malformed file.
PROBLEMS = (OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error)
IDENTITY_PALETTE = bytes(level for level in range(256) for _ in "RGB")
_PLUGINS = {"WebP": "WebP", "GIF": "Gif", "BMP": "Bmp"}


def kind_of(data: bytes) -> str | None:
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return "WebP"
    if data.startswith((b"GIF87a", b"GIF89a")):
        return "GIF"
    return "BMP" if data.startswith(b"BM") else None


class Picture:
    """A file whose header has been read and checked."""

    def __init__(self, data: bytes, kind: str) -> None:
        self.kind, plugin = kind, _PLUGINS[kind]
        # Not `Image.open`, which has a size limit of its own.
        reader = getattr(pillow(f"{plugin}ImagePlugin"), f"{plugin}ImageFile")
        with self._reading():
            self._image = image = reader(io.BytesIO(data))
        self.width, self.height = image.size
        check_header_size(kind, self.height, self.width)
        self.exif: bytes = image.info.get("exif", b"")
        with self._reading():
            image.load()
            self.palette = bytes(image.getpalette() or ()) if image.mode == "P" else b""
        if kind == "GIF" and image.mode == "L":  # Pillow drops a palette that changes nothing.
            self.palette = IDENTITY_PALETTE

    @property
    def is_animated(self) -> bool:
        with self._reading():
            return bool(getattr(self._image, "is_animated", False))

    def frames(self) -> Iterator[Self]:
        """This picture, turned to each frame of its animation."""
        with self._reading():
            count = getattr(self._image, "n_frames", 1)
        check_fits(
            8 * count * self.height * self.width, "the animation", "decode only its first frame"
        )
        for number in range(count):
            with self._reading():
                self._image.seek(number)
            yield self

    def part(self, box: Box, channels: int, most: float) -> NDArray[Any]:
        return box.of(self.pixels(channels))

    def pixels(self, channels: int, *, fast_dct: bool = False) -> NDArray[Any]:
        """Unless alpha is wanted, a GIF is RGB and black where transparent, as in TensorFlow."""
        image, is_gif = self._image, self.kind == "GIF"
        if is_gif and channels != 4 and image.has_transparency_data:
            with_alpha = self.pixels(4)
            return np.asarray(with_alpha[..., :3] & with_alpha[..., 3:])
        if channels == 4 or (image.mode == "RGBA" and not is_gif):
            mode = "RGBA"
        else:
            mode = "L" if image.mode in ("1", "L") and not is_gif else "RGB"
        with self._reading():
            return np.atleast_3d(np.array(image if mode == image.mode else image.convert(mode)))

    def indices(self) -> NDArray[Any]:
        return np.array(self._image)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*PROBLEMS, pillow("Image").DecompressionBombError) as error:
            raise DataError(
                f"data is a damaged or unsupported {self.kind} ({error}); encode it anew, or "
                "skip it with ignore_errors"
            ) from None
