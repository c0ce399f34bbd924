"""Labelled uint8 images that carry their own row number, so that any batch can be checked."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.workload import Contender, Measurement, cached_file, require

ROWS = 60_000
BATCH_SIZE = 128


def stamp_row_numbers(pixels: NDArray[np.uint8], numbers: NDArray[Any]) -> None:
    """Write each image's number into its first four pixels."""
    pixels[:, 0, :4].view("<u4")[:, 0] = numbers


def read_row_numbers(pixels: NDArray[Any]) -> NDArray[np.int64]:
    return pixels[:, 0, :4].astype(np.uint8, order="C").view("<u4")[:, 0].astype(np.int64)


@dataclass(frozen=True)
class Images:
    """The data, and the answer key for batches of it: divided by 255 if `scaled`."""

    pixels: NDArray[np.uint8]
    labels: NDArray[np.int64]
    scaled: bool = False
    batch_size: int = BATCH_SIZE

    @property
    def rows(self) -> int:
        return len(self.labels)

    @property
    def shuffle_size(self) -> int:
        return self.rows

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        features, labels = (np.asarray(part) for part in batch)
        dtype = np.float32 if self.scaled else np.uint8
        require(features.dtype == dtype, f"features are {features.dtype}")
        require(features.shape[1:] == self.pixels.shape[1:], f"features are {features.shape}")
        pixels = features * 255 if self.scaled else features
        ids = read_row_numbers(np.rint(pixels[:, :1]))
        require(ids.max() < self.rows, "wrong features")
        error = np.subtract(pixels, self.pixels[ids], dtype=np.float32)
        require(np.abs(error).max() < 1e-3, "wrong features")
        require(np.array_equal(labels, self.labels[ids]), "labels do not match their features")
        return ids


def write_images(path: Path) -> None:
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (ROWS, 28, 28), dtype=np.uint8)
    stamp_row_numbers(pixels, np.arange(ROWS))
    np.savez(path, pixels=pixels, labels=rng.integers(0, 10, ROWS))


def load_images(*, scaled: bool) -> Images:
    with np.load(cached_file("images.npz", write_images)) as arrays:
        return Images(arrays["pixels"], arrays["labels"], scaled)


def image_contender(
    system: str,
    form: str,
    build: Callable[[Images], Epoch],
    group: str = "",
    *,
    scaled: bool = False,
) -> Contender:
    def measure() -> Measurement:
        images = load_images(scaled=scaled)
        return measure_epochs(build(images), images)

    return Contender(system, form, measure, group)


class ImageRows:
    """The row-at-a-time source that DataLoader and Grain read."""

    def __init__(self, images: Images) -> None:
        self.pixels = images.pixels
        self.labels = images.labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.pixels[index], self.labels[index]
