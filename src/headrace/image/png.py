"""PNG, through OpenCV's libpng.

libpng reports problems only on stderr, and lets some pass. So the checksums, the compressed
stream and the palette are handled here, and libpng gets a bare file that it cannot fault.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.data.errors import DataError
from headrace.image.arguments import check_header_size
from headrace.image.geometry import Box
from headrace.image.libraries import opencv

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_HEADER = struct.Struct(">IIBBBBB")
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {
    _GREY: (1, 2, 4, 8, 16),
    _RGB: (8, 16),
    _PALETTE: (1, 2, 4, 8),
    _GREY_ALPHA: (8, 16),
    _RGBA: (8, 16),
}
# Each pass of an interlaced image: first row, first column, row step, column step.
_ADAM7 = (
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
)
_LAST_FILTER = 4
_CHUNK_BYTES = 2**20


def _damaged(problem: str) -> DataError:
    return DataError(
        f"data is a damaged PNG ({problem}); replace the file, or skip it with ignore_errors"
    )


def _read_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    view, start = memoryview(data), len(SIGNATURE)
    while True:
        end = start + 8 + int.from_bytes(view[start : start + 4])
        if end + 4 > len(data):
            raise _damaged(f"it ends within the chunk at byte {start}")
        if zlib.crc32(view[start + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise _damaged(f"wrong checksum in the chunk at byte {start}")
        kind = bytes(view[start + 4 : start + 8])
        if kind == b"IEND":
            return
        yield kind, view[start + 8 : end]
        start = end + 4


def _chunk(kind: bytes, body: bytes) -> bytes:
    checksum = zlib.crc32(body, zlib.crc32(kind))
    return b"".join((len(body).to_bytes(4), kind, body, checksum.to_bytes(4)))


class Png:
    """A file whose header and checksums have been read and checked."""

    def __init__(self, data: bytes) -> None:
        chunks = _read_chunks(data)
        kind, header = next(chunks, (b"", b""))
        if kind != b"IHDR" or len(header) != _HEADER.size:
            raise _damaged("it has no header")
        width, height, depth, colour, compression, filtering, interlace = _HEADER.unpack(header)
        known_methods = compression == filtering == 0 and interlace in (0, 1)
        if not (width and height and known_methods and depth in _DEPTHS.get(colour, ())):
            raise _damaged("its header is invalid")
        check_header_size("PNG", height, width)
        self.height: int = height
        self.width: int = width
        self._depth, self._colour, self._interlace = depth, colour, interlace

        self._stream = bytearray()
        self._palette = self._transparency = b""
        for kind, body in chunks:
            if kind == b"IDAT":
                self._stream += body
            elif kind == b"PLTE":
                self._palette = bytes(body)
            elif kind == b"tRNS":
                self._transparency = bytes(body)
            elif kind[:1].isupper():  # The format's mark of a chunk that cannot be ignored.
                raise _damaged(f"unexpected chunk {kind!r}")

    def part(self, box: Box, channels: int, most: float) -> NDArray[Any]:
        return box.of(self.pixels(channels))

    def pixels(self, channels: int) -> NDArray[Any]:
        """The file's own channels, as uint8 or uint16."""
        cv2 = opencv()
        decoded = cv2.imdecode(np.frombuffer(self._bare_file(), np.uint8), cv2.IMREAD_UNCHANGED)
        if decoded is None:
            raise _damaged("libpng refused it")
        pixels: NDArray[Any] = decoded.reshape(self.height, self.width, -1)
        if self._colour == _PALETTE:
            return self._look_up(pixels[..., 0] // self._stretch)
        if self._colour == _GREY_ALPHA:
            return pixels.take([0, -1], axis=2)
        if self._colour == _RGBA:
            return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA))
        if self._colour == _RGB:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        return self._with_alpha(pixels) if self._transparency else pixels

    @property
    def _stretch(self) -> int:
        """What libpng multiplies samples of under 8 bits by."""
        return max(1, 255 // ((1 << int(self._depth)) - 1))

    def _bare_file(self) -> bytes:
        colour = _GREY if self._colour == _PALETTE else self._colour
        header = _HEADER.pack(self.width, self.height, self._depth, colour, 0, 0, self._interlace)
        stored = zlib.compress(self._scanlines(), level=0)  # So it is inflated only once.
        starts = range(0, len(stored), _CHUNK_BYTES)
        body = (_chunk(b"IDAT", stored[start : start + _CHUNK_BYTES]) for start in starts)
        return b"".join((SIGNATURE, _chunk(b"IHDR", header), *body, _chunk(b"IEND", b"")))

    def _scanlines(self) -> bytes:
        passes, size = [], 0
        for top, left, row_step, column_step in _ADAM7 if self._interlace else ((0, 0, 1, 1),):
            rows = len(range(top, self.height, row_step))
            columns = len(range(left, self.width, column_step))
            if rows and columns:
                line_bytes = 1 + (columns * _SAMPLES[self._colour] * self._depth + 7) // 8
                passes.append(slice(size, size + rows * line_bytes, line_bytes))
                size += rows * line_bytes

        inflater = zlib.decompressobj()
        try:
            lines = inflater.decompress(self._stream, size + 1)
        except zlib.error as error:
            raise _damaged(str(error)) from None
        if len(lines) != size or not inflater.eof:
            raise _damaged(f"its pixels do not make {self.height} rows of {self.width}")
        if any(max(lines[line_starts]) > _LAST_FILTER for line_starts in passes):
            raise _damaged("a row has an unknown filter")
        return lines

    def _look_up(self, indices: NDArray[Any]) -> NDArray[np.uint8]:
        count, remainder = divmod(len(self._palette), 3)
        if remainder or int(indices.max()) >= count:
            raise _damaged("a pixel's colour is not in its palette")
        table = np.frombuffer(self._palette, np.uint8).reshape(count, 3)
        if self._transparency:
            alpha = np.frombuffer(self._transparency.ljust(count, b"\xff"), np.uint8, count)
            table = np.column_stack((table, alpha))
        return table.take(indices, axis=0)

    def _with_alpha(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Add a channel that is 0 where a pixel has the one transparent colour."""
        if len(self._transparency) != 2 * pixels.shape[2]:
            raise _damaged("its transparent colour has the wrong length")
        key = np.frombuffer(self._transparency, ">u2").astype(np.int64) * self._stretch
        opaque = (pixels != key).any(axis=2).astype(pixels.dtype)
        return np.dstack((pixels, opaque * np.iinfo(pixels.dtype).max))
