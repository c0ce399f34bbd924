"""Later epochs over large rows in a memory cache, as in the image classification tutorials."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.images import Images, read_row_numbers, stamp_row_numbers
from benchmarks.peers import TF_DATA
from benchmarks.workload import HEADRACE, Contender, Measurement, Speedup, Workload, require

ROWS = 2_000
SHAPE = (180, 180, 3)
SHUFFLE_SIZE = 1_000
BATCH_SIZE = 32

CACHE_THEN_SHUFFLE = "cache, then shuffle"


@dataclass(frozen=True)
class Photos(Images):
    @property
    def shuffle_size(self) -> int:
        return SHUFFLE_SIZE

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        features, labels = (np.asarray(part) for part in batch)
        require(features.dtype == np.float32, f"features are {features.dtype}")
        require(features.shape[1:] == SHAPE, f"features are {features.shape}")
        ids = read_row_numbers(np.rint(features[:, 0].reshape(len(labels), 1, -1) * 255))
        require(ids.max() < self.rows, "wrong features")
        require(np.abs(features * 255 - self.pixels[ids]).max() < 1e-3, "wrong features")
        require(np.array_equal(labels, self.labels[ids]), "labels do not match their features")
        return ids


def make_photos() -> Photos:
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (ROWS, *SHAPE), dtype=np.uint8)
    stamp_row_numbers(pixels.reshape(ROWS, 1, -1), np.arange(ROWS))
    return Photos(pixels, rng.integers(0, 5, ROWS), scaled=True, batch_size=BATCH_SIZE)


def pipeline(data: Any, photos: Photos, scale: Callable[..., Batch], prefetch: bool) -> Epoch:
    """`data` is `hr` or `tf.data`."""
    rows = data.Dataset.from_tensor_slices((photos.pixels, photos.labels)).map(scale)
    batches = rows.cache().shuffle(SHUFFLE_SIZE, seed=0).batch(BATCH_SIZE)
    dataset = batches.prefetch(data.AUTOTUNE) if prefetch else batches
    return lambda: dataset


def headrace(photos: Photos, prefetch: bool) -> Epoch:
    import headrace as hr

    return pipeline(hr, photos, lambda x, y: (x.astype(np.float32) / 255, y), prefetch)


def tf_data(photos: Photos, prefetch: bool) -> Epoch:
    import tensorflow as tf

    return pipeline(tf.data, photos, lambda x, y: (tf.cast(x, tf.float32) / 255, y), prefetch)


def forms(system: str, build: Callable[[Photos, bool], Epoch], group: str = "") -> list[Contender]:
    def form(name: str, prefetch: bool) -> Contender:
        def measure() -> Measurement:
            photos = make_photos()
            return measure_epochs(build(photos, prefetch), photos)  # Its warm-up fills the cache.

        return Contender(system, name, measure, group)

    return [form("prefetch", True), form("no prefetch", False)]


WORKLOAD = Workload(
    description="2,000 rows of 180 x 180 x 3 float32; map, cache, shuffle 1,000, batch 32",
    contenders=[*forms(HEADRACE, headrace), *forms(TF_DATA, tf_data, CACHE_THEN_SHUFFLE)],
    targets=[Speedup(1, CACHE_THEN_SHUFFLE)],
)
