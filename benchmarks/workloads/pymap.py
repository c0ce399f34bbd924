"""The arrays workload with a function that runs on every row before `batch`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.epochs import Batch, Epoch
from benchmarks.images import ImageRows, Images, image_contender
from benchmarks.peers import (
    BARE_LOOP,
    DATALOADER,
    GRAIN,
    TF_DATA,
    WORKERS,
    dataloader_epoch,
    grain_epoch,
)
from benchmarks.workload import HEADRACE, Speedup, Workload

USUAL = "as usually written"
BY_HAND = "collated by hand"


def scale(image: Any, label: Any) -> tuple[Any, Any]:
    return image.astype(np.float32) / 255, label


def headrace(images: Images, autotune: bool = False) -> Epoch:
    import headrace as hr

    dataset = (
        hr.Dataset.from_tensor_slices((images.pixels, images.labels))
        .shuffle(images.rows, seed=0)
        .map(scale, num_parallel_calls=hr.AUTOTUNE if autotune else None)
        .batch(images.batch_size)
    )
    return lambda: dataset


class ScaledRows(ImageRows):
    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.pixels[index].astype(np.float32) / 255, self.labels[index]


def stack_rows(rows: list[tuple[Any, Any]]) -> Batch:
    features, labels = zip(*rows, strict=True)
    return np.array(features), np.array(labels)


def dataloader(images: Images, workers: int = 0) -> Epoch:
    return dataloader_epoch(ScaledRows(images), images.batch_size, workers=workers)


def dataloader_numpy_collation(images: Images) -> Epoch:
    return dataloader_epoch(ScaledRows(images), images.batch_size, collate=stack_rows)


def tf_data(images: Images, autotune: bool = False) -> Epoch:
    import tensorflow as tf

    # Graph operations are tf.data's best form: tf.numpy_function would add a call into Python.
    dataset = (
        tf.data.Dataset.from_tensor_slices((images.pixels, images.labels))
        .shuffle(images.rows, seed=0)
        .map(
            lambda image, label: (tf.cast(image, tf.float32) / 255, label),
            num_parallel_calls=tf.data.AUTOTUNE if autotune else None,
        )
        .batch(images.batch_size)
    )
    if autotune:
        dataset = dataset.prefetch(tf.data.AUTOTUNE)
    return lambda: dataset


def grain(images: Images) -> Epoch:
    return grain_epoch(ImageRows(images), images.batch_size, transform=lambda row: scale(*row))


def bare_loop(images: Images) -> Epoch:
    rng = np.random.default_rng(0)
    pixels, labels = images.pixels, images.labels

    def epoch() -> Iterator[Batch]:
        order = rng.permutation(images.rows).tolist()
        for start in range(0, images.rows, images.batch_size):
            ids = order[start : start + images.batch_size]
            yield stack_rows([scale(pixels[row], labels[row]) for row in ids])

    return epoch


contender = partial(image_contender, scaled=True)

WORKLOAD = Workload(
    description="the same images, with x.astype(float32) / 255 on every row before batch",
    contenders=[
        contender(HEADRACE, "serial map", headrace),
        contender(HEADRACE, "AUTOTUNE map", partial(headrace, autotune=True)),
        contender(DATALOADER, "default collation", dataloader, USUAL),
        contender(DATALOADER, f"{WORKERS} workers", partial(dataloader, workers=WORKERS), USUAL),
        contender(DATALOADER, "NumPy collate_fn", dataloader_numpy_collation, BY_HAND),
        contender(TF_DATA, "serial map", tf_data, USUAL),
        contender(TF_DATA, "AUTOTUNE map, prefetch", partial(tf_data, autotune=True), USUAL),
        contender(GRAIN, "no threads", grain, USUAL),
        contender(BARE_LOOP, "call, then stack", bare_loop, BARE_LOOP),
    ],
    targets=[Speedup(10, USUAL), Speedup(4, BY_HAND), Speedup(None, BARE_LOOP)],
)
