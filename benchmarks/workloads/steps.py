"""A TFRecord file of SequenceExamples, parsed one at a time and padded, as for speech or video."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.workload import (
    HEADRACE,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

ROWS, WIDTH = 10_000, 16
BATCH_SIZE, SHUFFLE_SIZE = 64, 1_000

SINGLY = "SequenceExamples, parsed singly"


def steps_of(row: int) -> NDArray[np.float32]:
    rng = np.random.default_rng(row)
    return rng.standard_normal((rng.integers(20, 61), WIDTH), np.float32)


def write(path: Path) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in range(ROWS):
            example = tf.train.SequenceExample()
            example.context.feature["label"].int64_list.value.append(row)
            frames = example.feature_lists.feature_list["frames"].feature
            for step in steps_of(row).tolist():
                frames.add().float_list.value.extend(step)
            writer.write(example.SerializeToString())


class Sequences:
    rows, batch_size, shuffle_size = ROWS, BATCH_SIZE, SHUFFLE_SIZE

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        frames, rows = (np.asarray(part) for part in batch)
        expected = [steps_of(row) for row in rows]
        require(frames.shape[1] == max(map(len, expected)), f"frames are {frames.shape}")
        for padded, steps in zip(frames, expected, strict=True):
            require(np.array_equal(padded[: len(steps)], steps), "wrong steps")
            require(not padded[len(steps) :].any(), "wrong padding")
        return rows


def measure(data: Any, io: Any, calls: int | None) -> Measurement:
    context_features = {"label": io.FixedLenFeature([], "int64")}
    sequence_features = {"frames": io.FixedLenSequenceFeature([WIDTH], "float32")}

    def parse(record: Any) -> Batch:
        context, lists = io.parse_single_sequence_example(
            record, context_features, sequence_features
        )
        return lists["frames"], context["label"]

    records = data.TFRecordDataset(str(cached_file("steps.tfrecord", write)), buffer_size=8 << 20)
    rows = records.shuffle(SHUFFLE_SIZE, seed=0).map(parse, calls)
    dataset = rows.padded_batch(BATCH_SIZE).prefetch(data.AUTOTUNE)
    return measure_epochs(lambda: dataset, Sequences())


def headrace(calls: int | None) -> Measurement:
    import headrace as hr

    return measure(hr, hr.io, calls)


def tf_data(calls: int | None) -> Measurement:
    import tensorflow as tf

    return measure(tf.data, tf.io, calls)


WORKLOAD = Workload(
    description="10,000 SequenceExamples of 20 to 60 steps of 16 floats; padded_batch 64",
    contenders=[
        Contender(HEADRACE, "map, AUTOTUNE", partial(headrace, -1)),
        Contender(HEADRACE, "map", partial(headrace, None)),
        Contender(TF_DATA, "map, AUTOTUNE", partial(tf_data, -1), SINGLY),
        Contender(TF_DATA, "map", partial(tf_data, None), SINGLY),
    ],
    targets=[Speedup(1, SINGLY)],
)
