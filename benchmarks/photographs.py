"""Photographs of 500 x 375 for the image workloads.

Each one's blue is replaced by its green plus a tint, which ties any part of it to its row's number.
"""

import importlib.util
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.workload import cached_file, require

HEIGHT, WIDTH = 375, 500
FILES = 1_024
# scikit-image's samples; its `data` module gives their authors and licences.
SOURCES = ["astronaut.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"]
TINTS = np.array([-24, -12, 0, 12, 24])


def photographs(count: int) -> Iterator[NDArray[np.uint8]]:
    from PIL import Image

    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise ImportError("the photographs come from scikit-image; run make bench")
    folder = Path(package.origin).parent / "data"
    sources = [np.asarray(Image.open(folder / name).convert("RGB")) for name in SOURCES]
    rng = np.random.default_rng(0)
    for row in range(count):
        source = sources[row % len(sources)]
        top, left = rng.integers(np.subtract(source.shape[:2], (HEIGHT, WIDTH)) + 1)
        pixels = source[top : top + HEIGHT, left : left + WIDTH].copy()
        pixels[..., 1] = pixels[..., 1].clip(24, 231)
        pixels[..., 2] = pixels[..., 1] + TINTS[row % len(TINTS)]
        yield pixels


def jpeg_files(count: int) -> Iterator[bytes]:
    from PIL import Image

    for pixels in photographs(count):
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=90)
        yield file.getvalue()


def jpeg_folder() -> Path:
    """`FILES` files, named by their rows' numbers."""

    def write(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for row, data in enumerate(jpeg_files(FILES)):
            (folder / f"{row:04}.jpg").write_bytes(data)

    return cached_file("photographs", write)


def check_images(images: NDArray[Any], ids: NDArray[Any], side: int, dtype: Any) -> NDArray[Any]:
    """Return a sample of the pixels."""
    require(images.dtype == dtype, f"images are {images.dtype}")
    require(images.shape == (len(ids), side, side, 3), f"images are {images.shape}")
    sample = images[:, ::4, ::4].astype(np.float32)
    tints = (sample[..., 2] - sample[..., 1]).mean(axis=(1, 2))
    require(np.abs(tints - TINTS[ids % len(TINTS)]).max() < 4, "images do not match labels")
    require(sample[..., 0].std(axis=(1, 2)).min() > 0, "an image is blank")
    return sample


class Augmented:
    """The answer key for float32 batches whose labels are their rows' numbers."""

    def __init__(self, rows: int, side: int, batch_size: int) -> None:
        self.rows = self.shuffle_size = rows
        self.side, self.batch_size = side, batch_size
        self._seen: dict[int, bytes] = {}

    def identify(self, batch: tuple[Any, Any]) -> NDArray[np.int64]:
        images, ids = (np.asarray(part) for part in batch)
        samples = check_images(images, ids, self.side, np.float32)
        for row, sample in zip(ids.tolist(), samples[:, ::4, ::4], strict=True):
            require(self._seen.get(row) != sample.tobytes(), "an image was augmented alike twice")
            self._seen[row] = sample.tobytes()
        return ids.astype(np.int64)
