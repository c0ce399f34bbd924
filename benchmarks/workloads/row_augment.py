"""Small float images in memory, each rotated, shifted, flipped and given another contrast."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Epoch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.photographs import Augmented, photographs
from benchmarks.workload import HEADRACE, Contender, Measurement, Speedup, Workload, cached_file

ROWS, SIDE, BATCH_SIZE = 2_048, 64, 32


def write_thumbnails(path: Path) -> None:
    np.save(path, [pixels[::5, ::5][:SIDE, :SIDE].copy() for pixels in photographs(ROWS)])


def augmentation(layers: Any) -> Any:
    return layers.Pipeline(
        [
            layers.RandomRotation(0.1),
            layers.RandomTranslation(0.1, 0.1),
            layers.RandomFlip("horizontal"),
            layers.RandomContrast(0.1),
        ]
    )


def headrace(images: NDArray[np.float32]) -> Epoch:
    import headrace as hr

    augment = augmentation(hr.layers)
    dataset = (
        hr.Dataset.from_tensor_slices((images, np.arange(ROWS)))
        .shuffle(ROWS, seed=0)
        .random_map(lambda x, y, rng: (augment(x, rng), y), seed=0, num_parallel_calls=hr.AUTOTUNE)
        .batch(BATCH_SIZE)
        .prefetch(hr.AUTOTUNE)
    )
    return lambda: dataset


def tf_data(images: NDArray[np.float32]) -> Epoch:
    import keras
    import tensorflow as tf

    augment = augmentation(keras.layers)
    dataset = (
        tf.data.Dataset.from_tensor_slices((images, np.arange(ROWS)))
        .shuffle(ROWS, seed=0)
        .map(lambda x, y: (augment(x), y), num_parallel_calls=tf.data.AUTOTUNE)
        .batch(BATCH_SIZE)
        .prefetch(tf.data.AUTOTUNE)
    )
    return lambda: dataset


def whole_epochs(build: Callable[[NDArray[np.float32]], Epoch]) -> Callable[[], Measurement]:
    def measure() -> Measurement:
        images = np.load(cached_file("thumbnails.npy", write_thumbnails)).astype(np.float32)
        return measure_epochs(build(images), Augmented(ROWS, SIDE, BATCH_SIZE))

    return measure


WORKLOAD = Workload(
    description="2,048 float32 images of 64 x 64 x 3 in memory; shuffle; rotation, translation, "
    "flip and contrast on each; batch 32",
    contenders=[
        Contender(HEADRACE, "hr.layers", whole_epochs(headrace)),
        Contender(TF_DATA, "keras.layers", whole_epochs(tf_data), TF_DATA),
    ],
    targets=[Speedup(1, TF_DATA)],
)
