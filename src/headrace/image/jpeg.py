"""JPEG, through libjpeg-turbo, whose warnings are taken as damage unless no pixel is lost."""

import struct
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._core.data import _native
from headrace._core.data.errors import DataError
from headrace.image.arguments import check_header_size
from headrace.image.geometry import Box
from headrace.image.jpeg_segments import SCAN, segments, tidied
from headrace.image.libraries import opencv, simplejpeg

SIGNATURE = b"\xff\xd8\xff"

_FRAME = struct.Struct(">BHHB")
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Baseline, extended and progressive, then the last two with arithmetic coding.
_SUPPORTED_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_EXIF, _EXIF_NAME = 0xE1, b"Exif\0\0"
# Cutting takes almost a quarter of the time of decoding, so it pays only if more is left out.
_LARGEST_CUT_SHARE = 0.75
_NARROWEST = 5


def _unreadable(problem: object) -> DataError:
    return DataError(
        f"data is a damaged or unsupported JPEG ({problem}); encode it anew, or skip it with "
        "ignore_errors"
    )


def _read_frame(data: bytes) -> tuple[int, int, int, int]:
    """Bits a sample, height, width and components. simplejpeg's own reader fails on 4:4:1."""
    for marker, start, end in segments(data):
        if marker in _SUPPORTED_FRAMES and end - start >= 4 + _FRAME.size:
            return _FRAME.unpack_from(data, start + 4)
        if marker in _FRAME_MARKERS and marker not in _SUPPORTED_FRAMES:
            raise _unreadable("it is lossless or hierarchical")
        if marker == SCAN:
            break
    raise _unreadable("its header breaks off")


class Jpeg:
    """A file whose header has been read and checked."""

    kind, palette = "JPEG", b""

    def __init__(self, data: bytes, frame: tuple[int, int, int, int] | None = None) -> None:
        self._data = data
        bits, self.height, self.width, self.components = frame or _read_frame(data)
        if bits != 8 or not (self.height and self.width):
            raise _unreadable(f"{self.height} x {self.width} pixels of {bits}-bit samples")
        check_header_size("JPEG", self.height, self.width)

    @property
    def exif(self) -> bytes:
        for marker, start, end in segments(self._data):
            if marker == _EXIF and self._data.startswith(_EXIF_NAME, start + 4):
                return self._data[start + 4 : end]
            if marker == SCAN:
                break
        return b""

    def part(self, box: Box, channels: int, most: float) -> NDArray[Any]:
        """The pixels in `box`, smaller by a factor of up to `most` where that is quicker."""
        reduction = 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1
        # A pixel's colour is interpolated from its neighbours', though not in a very narrow file.
        across = max(reduction, _NARROWEST * reduction - box.columns)
        file, box = self._around(box, reduction, across, _LARGEST_CUT_SHARE)
        return box.of(file.pixels(channels, reduction), reduction)

    def cropped(self, box: Box, channels: int, fast_dct: bool) -> NDArray[Any]:
        """As libjpeg crops: the colours at the sides are interpolated from inside alone."""
        file, box = self._around(box, 1, 0, _LARGEST_CUT_SHARE if box.columns == self.width else 1)
        return box.of(file.pixels(channels, fast_dct=fast_dct))

    def _around(self, box: Box, down: int, across: int, largest_share: float) -> tuple["Jpeg", Box]:
        """A smaller file, if there can be one, with `box` and these margins; and the box there."""
        top, left, rows, columns = box
        edges = top - down, left - across, top + rows + down, left + columns + across
        cut = _native.cut_jpeg(self._data, *edges, largest_share)
        if cut is None:
            return self, box
        data, cut_top, cut_left = cut
        height, width = min(edges[2], self.height) - cut_top, min(edges[3], self.width) - cut_left
        smaller = Jpeg(data, (8, height, width, self.components))
        return smaller, Box(top - cut_top, left - cut_left, rows, columns)

    def pixels(
        self,
        channels: int,
        reduction: int = 1,
        *,
        fast_dct: bool = False,
        fast_upsampling: bool = False,
    ) -> NDArray[Any]:
        """Grey or RGB. `channels` only saves a conversion where the codec can do without it."""
        if self.components == 4:  # CMYK, or YCCK, which the codec turns into CMYK.
            # Adobe's convention, which Pillow and OpenCV also assume: 255 is no ink.
            inks = self._decode("CMYK", reduction, fast_dct, fast_upsampling)
            cv2 = opencv()
            colours = cv2.cvtColor(inks, cv2.COLOR_RGBA2RGB)
            black = cv2.cvtColor(np.ascontiguousarray(inks[..., 3]), cv2.COLOR_GRAY2RGB)
            return np.asarray(cv2.multiply(colours, black, scale=1 / 255))
        is_grey = channels == 1 or self.components == 1
        return self._decode("GRAY" if is_grey else "RGB", reduction, fast_dct, fast_upsampling)

    def _decode(
        self, colorspace: str, reduction: int, fast_dct: bool, fast_upsampling: bool
    ) -> NDArray[np.uint8]:
        # Zeros ask for the full size.
        height = -(-self.height // reduction) if reduction > 1 else 0
        width = -(-self.width // reduction) if reduction > 1 else 0
        problems = []
        for data in chain([self._data], tidied(self._data)):
            try:
                pixels: NDArray[np.uint8] = simplejpeg().decode_jpeg(
                    data, colorspace, fast_dct, fast_upsampling, height, width, strict=True
                )
                return pixels
            except ValueError as error:
                problems.append(str(error))
        raise _unreadable(problems[-1])
