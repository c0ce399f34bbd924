"""Shuffled batches of arrays that are already in memory."""

from collections.abc import Iterator
from functools import partial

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

BY_ROW = "row at a time"
BY_HAND = "batched by hand"


def headrace(images: Images) -> Epoch:
    import headrace as hr

    dataset = hr.Dataset.from_tensor_slices((images.pixels, images.labels))
    dataset = dataset.shuffle(images.rows, seed=0).batch(images.batch_size)
    return lambda: dataset


def dataloader_numpy(images: Images, workers: int = 0) -> Epoch:
    return dataloader_epoch(ImageRows(images), images.batch_size, workers=workers)


def dataloader_tensors(images: Images) -> Epoch:
    import torch

    tensors = torch.from_numpy(images.pixels), torch.from_numpy(images.labels)
    return dataloader_epoch(torch.utils.data.TensorDataset(*tensors), images.batch_size)


class ImageBatches(ImageRows):
    def __getitems__(self, indices: list[int]) -> Batch:
        positions = np.array(indices)
        return self.pixels.take(positions, axis=0), self.labels.take(positions)


def dataloader_by_hand(images: Images) -> Epoch:
    return dataloader_epoch(ImageBatches(images), images.batch_size, collate=lambda batch: batch)


def tf_data(images: Images, prefetch: bool = False) -> Epoch:
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices((images.pixels, images.labels))
    dataset = dataset.shuffle(images.rows, seed=0).batch(images.batch_size)
    if prefetch:
        dataset = dataset.prefetch(tf.data.AUTOTUNE)
    return lambda: dataset


def tf_data_by_hand(images: Images) -> Epoch:
    import tensorflow as tf

    pixels, labels = tf.constant(images.pixels), tf.constant(images.labels)
    dataset = (
        tf.data.Dataset.range(images.rows)
        .shuffle(images.rows, seed=0)
        .batch(images.batch_size)
        .map(lambda ids: (tf.gather(pixels, ids), tf.gather(labels, ids)))
        .prefetch(tf.data.AUTOTUNE)
    )
    return lambda: dataset


def grain(images: Images) -> Epoch:
    return grain_epoch(ImageRows(images), images.batch_size)


def bare_loop(images: Images) -> Epoch:
    rng = np.random.default_rng(0)

    def epoch() -> Iterator[Batch]:
        order = rng.permutation(images.rows)
        for start in range(0, images.rows, images.batch_size):
            ids = order[start : start + images.batch_size]
            yield images.pixels.take(ids, axis=0), images.labels.take(ids)

    return epoch


WORKLOAD = Workload(
    description="60,000 x 28 x 28 uint8 images and labels; full shuffle; batch 128",
    contenders=[
        image_contender(HEADRACE, "shuffle, batch", headrace),
        image_contender(DATALOADER, "NumPy rows", dataloader_numpy, BY_ROW),
        image_contender(DATALOADER, "TensorDataset", dataloader_tensors, BY_ROW),
        image_contender(
            DATALOADER,
            f"NumPy rows, {WORKERS} workers",
            partial(dataloader_numpy, workers=WORKERS),
            BY_ROW,
        ),
        image_contender(DATALOADER, "__getitems__, no collation", dataloader_by_hand, BY_HAND),
        image_contender(TF_DATA, "shuffle, batch", tf_data, BY_ROW),
        image_contender(TF_DATA, "with prefetch", partial(tf_data, prefetch=True), BY_ROW),
        image_contender(TF_DATA, "gather batches of indices", tf_data_by_hand, BY_HAND),
        image_contender(GRAIN, "no threads", grain, BY_ROW),
        image_contender(BARE_LOOP, "NumPy take", bare_loop, BARE_LOOP),
    ],
    targets=[Speedup(10, BY_ROW), Speedup(1.2, BY_HAND), Speedup(0.8, BARE_LOOP)],
)
