"""Writes a picture for TensorBoard or a notebook, where no image library need be installed."""

import struct
import zlib

import numpy as np

from headrace._core.data.elements import Array

PNG_COLOR_TYPES = {1: 0, 3: 2, 4: 6}  # By the number of channels.


def as_png(pixels: Array) -> bytes:
    """`pixels` are uint8, and have the shape (height, width, channels)."""
    height, width, channels = pixels.shape
    # Each row is stored as its difference from the row above (PNG's filter 2), which packs better.
    rows = np.full((height, 1 + width * channels), 2, np.uint8)
    rows[:, 1:] = pixels.reshape(height, -1)
    rows[1:, 1:] -= pixels.reshape(height, -1)[:-1]
    header = struct.pack(">IIBBBBB", width, height, 8, PNG_COLOR_TYPES[channels], 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"):
        png += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png
