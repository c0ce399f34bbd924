"""CSV files whose label is the row's number, and each system's way to read them.

Tuned tf.data batches lines before `decode_csv`, and is told the column types and that there are no
quotes. headrace infers the types before the timed epochs. The bare loop is `pyarrow.csv.read_csv`
of the whole file on every core, with the types given and no shuffle or batches.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import MIN_TIMED_SECONDS, Batch, Epoch, measure_epochs, measure_sample
from benchmarks.peers import BARE_LOOP, TF_DATA
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

LABEL = "label"
SHUFFLE_SIZE = 10_000
SAMPLED_BATCHES = 30

TUNED = "tuned tf.data"
MAKE_CSV_DATASET = "tf.data's make_csv_dataset"
ARROW_READ = "bare Arrow read"

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Table:
    """The data, and the answer key for batches of it: one matrix if `stacked`, else a dict."""

    name: str
    features: Columns
    batch_size: int
    stacked: bool = False
    shuffle_size: int = SHUFFLE_SIZE

    @property
    def rows(self) -> int:
        return len(next(iter(self.features.values())))

    @property
    def columns(self) -> Columns:
        return {LABEL: np.arange(self.rows, dtype=np.int32), **self.features}

    @property
    def path(self) -> Path:
        return cached_file(f"{self.name}.csv", self.write)

    def write(self, path: Path) -> None:
        import pyarrow as pa
        from pyarrow import csv

        with path.open("wb") as file:
            file.write(",".join(self.columns).encode() + b"\n")
            options = csv.WriteOptions(include_header=False, quoting_style="none")
            csv.write_csv(pa.table(self.columns), file, options)

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        features, labels = batch
        ids = np.asarray(labels).astype(np.int64)
        require(ids.min() >= 0 and ids.max() < self.rows, "wrong labels")
        if self.stacked:
            features = dict(zip(self.features, np.asarray(features).T, strict=True))
        require(features.keys() == self.features.keys(), "wrong columns")
        for name, column in self.features.items():
            found = np.asarray(features[name])
            if column.dtype.kind == "U":
                # TensorFlow's text is bytes, and headrace's is str.
                found = np.array(found.tolist(), dtype=np.str_)
            else:
                require(found.dtype == column.dtype, f"column {name} is {found.dtype}")
            require(np.array_equal(found, column[ids]), f"column {name} does not match the labels")
        return ids


def csv_arguments(batch_size: int) -> dict[str, Any]:
    """What both libraries' `make_csv_dataset` is given."""
    return {
        "batch_size": batch_size,
        "label_name": LABEL,
        "num_epochs": 1,
        "shuffle_buffer_size": SHUFFLE_SIZE,
        "shuffle_seed": 0,
    }


def headrace(table: Table) -> Epoch:
    import headrace as hr

    dataset = hr.make_csv_dataset(table.path, **csv_arguments(table.batch_size))
    if table.stacked:
        dataset = dataset.map(lambda columns, y: (np.stack(list(columns.values()), axis=1), y))
    return lambda: dataset


def tf_data_tuned(table: Table, autotune: bool) -> Epoch:
    import tensorflow as tf

    defaults = [
        tf.constant([], tf.string if column.dtype.kind == "U" else column.dtype)
        for column in table.columns.values()
    ]

    def decode(lines: Any) -> Batch:
        # The files have no quotes, and tf.data is spared looking for them.
        labels, *features = tf.io.decode_csv(lines, defaults, use_quote_delim=False)
        if table.stacked:
            return tf.stack(features, axis=1), labels
        return dict(zip(table.features, features, strict=True)), labels

    dataset = (
        tf.data.TextLineDataset(str(table.path), buffer_size=2**22)
        .skip(1)
        .shuffle(table.shuffle_size, seed=0)
        .batch(table.batch_size)
        .map(decode, num_parallel_calls=tf.data.AUTOTUNE if autotune else None)
        .prefetch(tf.data.AUTOTUNE)
    )
    return lambda: dataset


def measure_tf_make_csv_dataset(table: Table) -> Measurement:
    import tensorflow as tf

    arguments = csv_arguments(table.batch_size)
    dataset = tf.data.experimental.make_csv_dataset(str(table.path), **arguments)
    if table.stacked:
        dataset = dataset.map(lambda columns, y: (tf.stack(list(columns.values()), axis=1), y))
    return measure_sample(dataset, table, SAMPLED_BATCHES)


def measure_arrow_read(table: Table) -> Measurement:
    """Parse the whole file on every core, with no shuffle, no batches and no NumPy."""
    import pyarrow as pa
    from pyarrow import csv

    expected = pa.table(table.columns)
    options = csv.ConvertOptions(column_types=expected.schema)
    read = partial(csv.read_csv, table.path, convert_options=options)
    require(read().equals(expected), "wrong table")
    seconds, rows = 0.0, 0
    while seconds < MIN_TIMED_SECONDS:
        started = time.perf_counter()
        rows += read().num_rows
        seconds += time.perf_counter() - started
    return {ROWS_PER_SECOND: rows / seconds}


def csv_workload(description: str, make_table: Callable[[], Table], factor: float) -> Workload:
    def whole_epochs(build: Callable[[Table], Epoch]) -> Callable[[], Measurement]:
        def measure() -> Measurement:
            table = make_table()
            return measure_epochs(build(table), table)

        return measure

    serial = whole_epochs(partial(tf_data_tuned, autotune=False))
    parallel = whole_epochs(partial(tf_data_tuned, autotune=True))
    return Workload(
        description,
        contenders=[
            Contender(HEADRACE, "make_csv_dataset", whole_epochs(headrace)),
            Contender(TF_DATA, "decode_csv, serial map", serial, TUNED),
            Contender(TF_DATA, "decode_csv, AUTOTUNE map", parallel, TUNED),
            Contender(
                TF_DATA,
                f"make_csv_dataset, {SAMPLED_BATCHES} batches",
                lambda: measure_tf_make_csv_dataset(make_table()),
                MAKE_CSV_DATASET,
            ),
            Contender(BARE_LOOP, "read_csv", lambda: measure_arrow_read(make_table()), ARROW_READ),
        ],
        targets=[
            Speedup(factor, TUNED),
            Speedup(None, MAKE_CSV_DATASET),
            Speedup(0.8, ARROW_READ),
        ],
    )
