"""Draws small pictures of shapes, so that the image examples need no download."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ["cross", "disc", "ring"]
PALETTE = [0, 0, 0, 128, 0, 0]  # Of a mask: the background, and the shape.


def write_shapes(folder: Path, count: int = 400) -> Path:
    """Write images/SHAPE/N.jpg and masks/N.png, unless `folder` has images already."""
    if (folder / "images").exists():
        return folder
    for name in ["masks", *(f"images/{shape}" for shape in SHAPES)]:
        (folder / name).mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(count):
        shape, (x, y), radius = SHAPES[number % 3], rng.integers(26, 38, 2), rng.integers(16, 24)
        mask = Image.new("P", (rng.integers(64, 80), 64))
        mask.putpalette(PALETTE)
        pen = ImageDraw.Draw(mask)
        if shape == "cross":
            pen.line((x - radius, y, x + radius, y), 1, width=8)
            pen.line((x, y - radius, x, y + radius), 1, width=8)
        else:
            pen.circle((x, y), radius, fill=int(shape == "disc"), outline=1, width=6)
        colours = np.array([rng.integers(0, 80, 3), rng.integers(140, 220, 3)])
        pixels = colours[np.array(mask)] + rng.integers(0, 32, (mask.height, mask.width, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/{shape}/{number}.jpg")
        mask.save(folder / f"masks/{number}.png")
    return folder
