"""Writes a picture for TensorBoard or a notebook, without the `image` extra."""

import io
import struct
import zlib

import numpy as np
import png as pypng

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
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(rows.tobytes())), (b"IEND", b"")]
    pypng.write_chunks(file := io.BytesIO(), chunks)
    return file.getvalue()
