"""A click log laid out like Criteo's: counts with gaps, and ids as text that is hashed.

tf.data batches lines, and then calls `decode_csv`.
"""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.tables import LABEL, SHUFFLE_SIZE, TUNED, csv_arguments
from benchmarks.workload import (
    HEADRACE,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

ROWS = 200_000
BATCH_SIZE = 4096
BUCKETS = 1_000_000
COUNTS = [f"count{number}" for number in range(13)]
IDS = [f"id{number}" for number in range(26)]
GAP_SHARE = 0.1
KNOWN_BUCKET = 470598  # TensorFlow's for "68fd1e64".


class Clicks:
    """The data, and the answer key. `bucket_of` is the system's hash of a vector of text."""

    rows, batch_size, shuffle_size = ROWS, BATCH_SIZE, SHUFFLE_SIZE

    def __init__(self, bucket_of: Callable[[Any], Any]) -> None:
        self._bucket_of = bucket_of
        rng = np.random.default_rng(0)
        self._counts = rng.geometric(0.02, (ROWS, len(COUNTS)))
        self._counts[rng.random(self._counts.shape) < GAP_SHARE] = 0
        # From three values to ten million, of which a few are common.
        sizes = np.geomspace(3, 1e7, len(IDS))
        ranks = (sizes ** rng.random((ROWS, len(IDS)))).astype(np.int64)
        self._ids = (ranks + (np.arange(len(IDS)) << 24)) * 2654435761 % 2**32
        self._ids[rng.random(ranks.shape) < GAP_SHARE] = 0

    @cached_property
    def _words(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The distinct ids as text, and the place of each cell's among them."""
        distinct, places = np.unique(self._ids, return_inverse=True)
        words = [f"{number:08x}" if number else "" for number in distinct.tolist()]
        return np.array(words, object), places

    @cached_property
    def _buckets(self) -> NDArray[np.int64]:
        words, places = self._words
        buckets = np.asarray(self._bucket_of(words))
        require(np.asarray(self._bucket_of(["68fd1e64"]))[0] == KNOWN_BUCKET, "another hash")
        return buckets[places]

    @property
    def path(self) -> Path:
        return cached_file("clicks.tsv", self._write)

    def _write(self, path: Path) -> None:
        words, places = self._words
        with path.open("w", encoding="ascii") as file:
            for row, (counts, ids) in enumerate(zip(self._counts.tolist(), places, strict=True)):
                print(row, *(count or "" for count in counts), *words[ids], sep="\t", file=file)

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        (counts, ids), labels = batch
        rows = np.asarray(labels).astype(np.int64)
        require(rows.min() >= 0 and rows.max() < ROWS, "wrong labels")
        require(np.allclose(counts, np.log1p(self._counts[rows])), "wrong counts")
        require(np.array_equal(ids, self._buckets[rows]), "wrong buckets")
        return rows


def measure_headrace() -> Measurement:
    import headrace as hr

    bucket_of = hr.layers.Hashing(BUCKETS)
    clicks = Clicks(bucket_of)

    def prepare(columns: Any, labels: Any) -> Batch:
        counts = np.log1p(np.stack([columns[name] for name in COUNTS], axis=1))
        return (counts, np.stack([bucket_of(columns[name]) for name in IDS], axis=1)), labels

    dataset = hr.make_csv_dataset(
        clicks.path,
        column_names=[LABEL, *COUNTS, *IDS],
        column_defaults=[0, *[0.0] * len(COUNTS), *[""] * len(IDS)],
        field_delim="\t",
        header=False,
        **csv_arguments(BATCH_SIZE),
    ).map(prepare)
    return measure_epochs(lambda: dataset, clicks)


def measure_tf_data(autotune: bool) -> Measurement:
    import tensorflow as tf

    bucket_of = partial(tf.strings.to_hash_bucket_fast, num_buckets=BUCKETS)
    clicks = Clicks(bucket_of)
    defaults = [0, *[0.0] * len(COUNTS), *[""] * len(IDS)]

    def prepare(lines: Any) -> Batch:
        labels, *cells = tf.io.decode_csv(lines, defaults, "\t", use_quote_delim=False)
        counts = tf.math.log1p(tf.stack(cells[: len(COUNTS)], axis=1))
        return (counts, tf.stack(list(map(bucket_of, cells[len(COUNTS) :])), axis=1)), labels

    dataset = (
        tf.data.TextLineDataset(str(clicks.path), buffer_size=2**22)
        .shuffle(SHUFFLE_SIZE, seed=0)
        .batch(BATCH_SIZE)
        .map(prepare, num_parallel_calls=tf.data.AUTOTUNE if autotune else None)
        .prefetch(tf.data.AUTOTUNE)
    )
    return measure_epochs(lambda: dataset, clicks)


WORKLOAD = Workload(
    "200,000 rows of 13 counts and 26 hashed text columns; shuffle 10,000; batch 4,096",
    contenders=[
        Contender(HEADRACE, "make_csv_dataset, Hashing", measure_headrace),
        Contender(TF_DATA, "decode_csv, serial map", partial(measure_tf_data, False), TUNED),
        Contender(TF_DATA, "decode_csv, AUTOTUNE map", partial(measure_tf_data, True), TUNED),
    ],
    targets=[Speedup(2, TUNED)],
)
