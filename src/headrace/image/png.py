"""PNG: pypng checks the chunks, and libpng, through imagecodecs, decodes the pixels.

libpng alone passes over a missing end, some wrong checksums and indices beyond the palette.
Plain 8-bit files have a faster path, which leaves anything unusual to libpng.
"""

import io
import logging
import struct
from contextvars import ContextVar
from typing import Any

import numpy as np
import png as pypng
from isal import isal_zlib
from numpy.typing import NDArray

from headrace._core.data import _native
from headrace._core.data.errors import DataError
from headrace.image.arguments import check_header_size
from headrace.image.geometry import Box
from headrace.image.libraries import imagecodecs

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_HEADER = struct.Struct(">IIBB3s")
_GREY, _RGB, _PALETTE = 0, 2, 3
_CHANNELS = {_GREY: 1, _RGB: 3, 4: 2, 6: 4}
_complaints: ContextVar[list[str] | None] = ContextVar("complaints", default=None)


def _divert_complaint(record: logging.LogRecord) -> bool:
    """imagecodecs logs libpng's warnings. Those about our files are collected instead."""
    complaints = _complaints.get()
    if complaints is not None and "Interlace handling" not in record.getMessage():
        complaints.append(record.getMessage())
    return complaints is None


logging.getLogger("imagecodecs").addFilter(_divert_complaint)


def _damaged(problem: str) -> DataError:
    return DataError(
        f"data is a damaged PNG ({problem}); replace the file, or skip it with ignore_errors"
    )


class Png:
    """A file whose size and checksums have been checked."""

    kind = "PNG"

    def __init__(self, data: bytes) -> None:
        try:
            chunks = list(pypng.Reader(bytes=data).chunks())
        except pypng.Error as error:
            raise _damaged(" ".join(error.args).rstrip(".")) from None
        kind, header = chunks[0]
        if kind != b"IHDR" or len(header) != _HEADER.size:
            raise _damaged("it has no header")
        self.width, self.height, self._depth, self._colour, self._methods = _HEADER.unpack(header)
        check_header_size("PNG", self.height, self.width)
        bodies = dict(chunks)
        self.palette = bodies.get(b"PLTE", b"") if self._colour == _PALETTE else b""
        self.exif, self._alpha = bodies.get(b"eXIf", b""), bodies.get(b"tRNS", b"")
        # A capital marks a chunk that cannot be ignored. Faults in the others must not count.
        self._needed = [c for c in chunks[1:] if c[0][:1].isupper() and c[0] != b"PLTE"]
        self._data, self._is_bare = data, len(self._needed) == len(chunks) - 1

    def part(self, box: Box, channels: int, most: float) -> NDArray[Any]:
        return box.of(self.pixels(channels))

    def pixels(self, channels: int, *, fast_dct: bool = False) -> NDArray[Any]:
        """The file's own channels, as uint8 or uint16."""
        if self._colour == _PALETTE:
            return self._look_up(self.indices())
        pixels = self._decode(self._colour)
        return self._with_alpha(pixels) if self._alpha and self._colour in (_GREY, _RGB) else pixels

    def indices(self) -> NDArray[Any]:
        indices = self._decode(_GREY)[..., 0]
        if self._stretch > 1:
            indices //= self._stretch
        count, remainder = divmod(len(self.palette), 3)
        if remainder or self._depth > 8 or int(indices.max()) >= count:
            raise _damaged("a pixel's colour is not in its palette")
        return indices

    @property
    def _stretch(self) -> int:
        """What libpng multiplies samples of under 8 bits by."""
        return max(1, 255 // ((1 << int(self._depth)) - 1))

    def _with_alpha(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Add a channel that is 0 where a pixel has the one transparent colour."""
        if len(self._alpha) != 2 * pixels.shape[2]:
            raise _damaged("its transparent colour has the wrong length")
        key = np.frombuffer(self._alpha, ">u2").astype(np.int64) * self._stretch
        opaque = (pixels != key).any(axis=2).astype(pixels.dtype)
        return np.dstack((pixels, opaque * np.iinfo(pixels.dtype).max))

    def _look_up(self, indices: NDArray[Any]) -> NDArray[np.uint8]:
        count = len(self.palette) // 3
        table = np.frombuffer(self.palette, np.uint8).reshape(count, 3)
        if self._alpha:
            alpha = np.frombuffer(self._alpha.ljust(count, b"\xff"), np.uint8, count)
            table = np.column_stack((table, alpha))
        return table.take(indices, axis=0)

    def _decode(self, colour: int) -> NDArray[Any]:
        pixels = self._decode_plain(colour)
        if pixels is None:
            pixels = self._decode_with_libpng(colour)
        return pixels.reshape(self.height, self.width, -1)

    def _decode_plain(self, colour: int) -> NDArray[np.uint8] | None:
        """ISA-L inflates several times as fast as the zlib that libpng calls."""
        *parts, end = self._needed
        is_plain = self._depth == 8 and not any(self._methods) and end == (b"IEND", b"")
        size = self.height * self.width * _CHANNELS.get(colour, 0)
        if not (is_plain and size and all(kind == b"IDAT" for kind, _ in parts)):
            return None
        stream = isal_zlib.decompressobj()
        try:
            rows = stream.decompress(b"".join(body for _, body in parts), size + self.height + 1)
        except isal_zlib.error:  # type: ignore[misc]  # Its stub declares an instance.
            return None
        pixels = np.empty((1, self.height, self.width, _CHANNELS[colour]), np.uint8)
        is_sound = stream.eof and not stream.unused_data and _native.unfilter_png(rows, pixels)
        return pixels if is_sound else None

    def _decode_with_libpng(self, colour: int) -> NDArray[Any]:
        data = self._data
        if not self._is_bare or colour != self._colour:
            header = _HEADER.pack(self.width, self.height, self._depth, colour, self._methods)
            pypng.write_chunks(file := io.BytesIO(), [(b"IHDR", header), *self._needed])
            data = file.getvalue()
        complaints: list[str] = []
        token = _complaints.set(complaints)
        try:
            pixels: NDArray[Any] = imagecodecs().png_decode(data)
        except (imagecodecs().PngError, ValueError):  # The error's text can be garbled.
            complaints.append("its header or its compressed rows are invalid")
        finally:
            _complaints.reset(token)
        if complaints:
            raise _damaged(complaints[0])
        return pixels
