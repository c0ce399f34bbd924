"""The size on disk of an iterator's state while a streaming shuffle's buffer is full.

Only tf.data is a peer, since it has the same sliding buffer.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import check_shuffled
from benchmarks.peers import TF_DATA
from benchmarks.workload import (
    BYTES,
    HEADRACE,
    Contender,
    Limit,
    Measurement,
    Workload,
    cached_file,
    require,
)

ROWS = 30_000
FEATURES = [f"x{number}" for number in range(100)]
SHUFFLE_SIZE = 10_000
BATCH_SIZE = 256
BATCHES_BEFORE_SAVING = 20


def make_table() -> NDArray[np.int64]:
    """The first column is the label, which is the row's number."""
    features = np.random.default_rng(0).integers(0, 1000, (ROWS, len(FEATURES)))
    return np.column_stack([np.arange(ROWS), features])


def write_csv(path: Path) -> None:
    header = ",".join(["label", *FEATURES])
    np.savetxt(path, make_table(), fmt="%d", delimiter=",", header=header, comments="")


class Resumable(NamedTuple):
    """A new iterator whose batches are rows of the table."""

    batches: Iterator[Any]
    save: Callable[[str], object]
    restore: Callable[[str], object]


def headrace(csv: Path) -> Resumable:
    import headrace as hr

    dataset = hr.make_csv_dataset(
        csv, BATCH_SIZE, num_epochs=1, shuffle_buffer_size=SHUFFLE_SIZE, shuffle_seed=0
    )
    iterator = iter(dataset.map(lambda columns: np.column_stack(list(columns.values()))))
    return Resumable(iterator, iterator.save, iterator.restore)


def tf_data(csv: Path) -> Resumable:
    import tensorflow as tf

    defaults = [[0]] * (1 + len(FEATURES))
    iterator = iter(
        tf.data.TextLineDataset(str(csv))
        .skip(1)
        .shuffle(SHUFFLE_SIZE, seed=0)
        .batch(BATCH_SIZE)
        .map(lambda lines: tf.stack(tf.io.decode_csv(lines, defaults), axis=1))
    )
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    return Resumable(iterator, checkpoint.write, checkpoint.read)


def join(batches: Iterable[Any]) -> NDArray[Any]:
    return np.concatenate([np.asarray(batch) for batch in batches])


def measure_checkpoint(start: Callable[[Path], Resumable]) -> Measurement:
    csv = cached_file("checkpoint_size.csv", write_csv)
    unbroken, resumed = start(csv), start(csv)
    before = join(itertools.islice(unbroken.batches, BATCHES_BEFORE_SAVING))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "checkpoint"))
        unbroken.save(path)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        resumed.restore(path)
        after = join(resumed.batches)

    require(np.array_equal(after, join(unbroken.batches)), "the restored iterator differs")
    rows = np.concatenate([before, after])
    check_shuffled(rows[:, 0], ROWS, SHUFFLE_SIZE)
    require(np.array_equal(rows, make_table()[rows[:, 0]]), "wrong features")
    return {BYTES: size}


WORKLOAD = Workload(
    description="saved mid-epoch in a CSV of 101 columns, with a 10,000-row shuffle buffer",
    contenders=[
        Contender(HEADRACE, "make_csv_dataset", partial(measure_checkpoint, headrace)),
        Contender(TF_DATA, "TextLineDataset", partial(measure_checkpoint, tf_data)),
    ],
    targets=[Limit("size on disk", BYTES, 4000)],
)
