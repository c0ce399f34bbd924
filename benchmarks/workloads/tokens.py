"""Sequences of different lengths, shuffled and padded into batches of similar lengths.

tf.data can pad the rows of a ragged source only after a `map`, so a `cache` moves that cost into
the warm-up epoch. Its by-hand form works out each row's bucket beforehand, groups row numbers with
`group_by_window`, and makes each batch with one `tf.gather`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.workload import HEADRACE, Contender, Measurement, Speedup, Workload, require

ROWS = 60_000
BATCH_SIZE = 64
BOUNDARIES = [64, 128, 256]
BATCH_SIZES = [BATCH_SIZE] * (len(BOUNDARIES) + 1)

BY_ROW = "row at a time"
BY_HAND = "batched by hand"


@dataclass(frozen=True)
class Sequences:
    """The data, and the answer key for batches of it. A label is its row's number."""

    values: NDArray[np.int32]
    offsets: NDArray[np.int64]
    rows: int = ROWS
    shuffle_size: int = ROWS
    batch_size: int = BATCH_SIZE

    @property
    def labels(self) -> NDArray[np.int64]:
        return np.arange(self.rows, dtype=np.int64)

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        tokens, ids = (np.asarray(part) for part in batch)
        require(tokens.dtype == np.int32, f"tokens are {tokens.dtype}")
        require(ids.min() >= 0 and ids.max() < self.rows, "wrong labels")
        lengths = self.offsets[ids + 1] - self.offsets[ids]
        require(np.ptp(np.digitize(lengths, BOUNDARIES)) == 0, "a batch mixes buckets")
        expected = np.zeros((len(ids), lengths.max()), np.int32)
        for row, start, length in zip(expected, self.offsets[ids], lengths, strict=True):
            row[:length] = self.values[start : start + length]
        require(np.array_equal(tokens, expected), "tokens or padding do not match the labels")
        return ids


def make_sequences() -> Sequences:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(mean=4.5, sigma=0.8, size=ROWS).clip(4, 512).astype(np.int64)
    offsets = np.append(0, lengths.cumsum())
    # No token is 0, so that none can pass for padding.
    return Sequences(rng.integers(1, 32_000, offsets[-1], dtype=np.int32), offsets)


def headrace(data: Sequences) -> Epoch:
    import headrace as hr

    dataset = (
        hr.Dataset.from_tensor_slices((hr.Ragged(data.values, data.offsets), data.labels))
        .shuffle(data.rows, seed=0)
        .bucket_by_sequence_length(lambda tokens, _: len(tokens), BOUNDARIES, BATCH_SIZES)
    )
    return lambda: dataset


def tf_data(data: Sequences, prefetch: bool = False) -> Epoch:
    import tensorflow as tf

    ragged = tf.RaggedTensor.from_row_splits(data.values, data.offsets)
    # Padding refuses the rows of a ragged source until a map has made them dense. The cache moves
    # that cost into the warm-up epoch.
    dataset = (
        tf.data.Dataset.from_tensor_slices((ragged, data.labels))
        .map(lambda tokens, label: (tokens, label))
        .cache()
        .shuffle(data.rows, seed=0)
        .bucket_by_sequence_length(lambda tokens, _: tf.shape(tokens)[0], BOUNDARIES, BATCH_SIZES)
    )
    if prefetch:
        dataset = dataset.prefetch(tf.data.AUTOTUNE)
    return lambda: dataset


def tf_data_by_hand(data: Sequences) -> Epoch:
    """Group row numbers by buckets that are worked out beforehand, then gather whole batches."""
    import tensorflow as tf

    ragged = tf.RaggedTensor.from_row_splits(data.values, data.offsets)
    buckets = np.digitize(np.diff(data.offsets), BOUNDARIES)

    def gather(ids: Any, _: Any) -> Batch:
        return tf.gather(ragged, ids).to_tensor(), ids

    dataset = (
        tf.data.Dataset.from_tensor_slices((data.labels, buckets))
        .shuffle(data.rows, seed=0)
        .group_by_window(lambda _, key: key, lambda _, rows: rows.batch(BATCH_SIZE), BATCH_SIZE)
        .map(gather, num_parallel_calls=tf.data.AUTOTUNE)
        .prefetch(tf.data.AUTOTUNE)
    )
    return lambda: dataset


def whole_epochs(build: Callable[[Sequences], Epoch]) -> Callable[[], Measurement]:
    def measure() -> Measurement:
        data = make_sequences()
        return measure_epochs(build(data), data, short_batches=len(BATCH_SIZES))

    return measure


WORKLOAD = Workload(
    description="60,000 int32 sequences of 4 to 512 tokens; full shuffle; 4 buckets; batch 64",
    contenders=[
        Contender(HEADRACE, "Ragged, shuffle, bucket", whole_epochs(headrace)),
        Contender(TF_DATA, "cache, shuffle, bucket", whole_epochs(tf_data), BY_ROW),
        Contender(TF_DATA, "with prefetch", whole_epochs(partial(tf_data, prefetch=True)), BY_ROW),
        Contender(TF_DATA, "group indices, gather", whole_epochs(tf_data_by_hand), BY_HAND),
    ],
    targets=[Speedup(8, BY_ROW), Speedup(None, BY_HAND)],
)
