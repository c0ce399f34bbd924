"""Keras's image classification example: a folder of JPEGs, flipped and rotated in batches.

The labels are given as the files' numbers, so that every row can be checked.
"""

from collections.abc import Callable
from typing import Any

from benchmarks.epochs import Epoch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.photographs import FILES, Augmented, jpeg_folder
from benchmarks.workload import HEADRACE, Contender, Measurement, Speedup, Workload

SIDE, BATCH_SIZE = 180, 32


def load(from_directory: Callable[..., Any]) -> Any:
    return from_directory(
        jpeg_folder(),
        labels=list(range(FILES)),
        image_size=(SIDE, SIDE),
        batch_size=BATCH_SIZE,
        seed=0,
        verbose=False,
    )


def headrace() -> Epoch:
    import headrace as hr

    augment = hr.layers.Pipeline(
        [hr.layers.RandomFlip("horizontal"), hr.layers.RandomRotation(0.1)]
    )
    dataset = (
        load(hr.image_dataset_from_directory)
        .random_map(lambda x, y, rng: (augment(x, rng), y), seed=0, num_parallel_calls=hr.AUTOTUNE)
        .prefetch(hr.AUTOTUNE)
    )
    return lambda: dataset


def tf_data() -> Epoch:
    import keras
    import tensorflow as tf

    layers = keras.layers
    augment = layers.Pipeline([layers.RandomFlip("horizontal"), layers.RandomRotation(0.1)])
    dataset = (
        load(keras.utils.image_dataset_from_directory)
        .map(lambda x, y: (augment(x), y), num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
    )
    return lambda: dataset


def whole_epochs(build: Callable[[], Epoch]) -> Callable[[], Measurement]:
    return lambda: measure_epochs(build(), Augmented(FILES, SIDE, BATCH_SIZE))


WORKLOAD = Workload(
    description="A folder of 1,024 JPEG photographs of 500 x 375, resized to 180 x 180; "
    "flip and rotation on batches of 32",
    contenders=[
        Contender(HEADRACE, "image_dataset_from_directory, hr.layers", whole_epochs(headrace)),
        Contender(
            TF_DATA, "image_dataset_from_directory, keras.layers", whole_epochs(tf_data), TF_DATA
        ),
    ],
    targets=[Speedup(1, TF_DATA)],
)
