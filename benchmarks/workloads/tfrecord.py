"""A TFRecord file of Examples with 40 scalar features, as in click logs.

Both systems batch before they parse, end with `prefetch`, and verify the checksums.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.tables import LABEL, Table
from benchmarks.workload import HEADRACE, Contender, Measurement, Speedup, Workload, cached_file

ROWS = 200_000
BATCH_SIZE = 1024
FLOATS, INTEGERS = 13, 27  # The label is one of the integers.

BATCH_FIRST = "batch, then parse_example"


def make_table() -> Table:
    rng = np.random.default_rng(0)
    features: dict[str, NDArray[Any]] = {}
    for number in range(FLOATS):
        features[f"f{number}"] = rng.standard_normal(ROWS, np.float32)
    for number in range(INTEGERS - 1):
        features[f"c{number}"] = rng.integers(0, 10 ** (1 + number % 8), ROWS, dtype=np.int64)
    return Table("tfrecord", features, BATCH_SIZE)


def write(table: Table, path: Path) -> None:
    """With TensorFlow, so that the records are laid out as in the files that people have."""
    import tensorflow as tf

    example = tf.train.Example()
    lists = []
    for name, column in table.columns.items():
        feature = example.features.feature[name]
        lists.append((feature.float_list if column.dtype.kind == "f" else feature.int64_list).value)
        lists[-1].append(0)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in zip(*(column.tolist() for column in table.columns.values()), strict=True):
            for values, value in zip(lists, row, strict=True):
                values[0] = value
            writer.write(example.SerializeToString())


def parser(io: Any, table: Table) -> Callable[[Any], Batch]:
    """`io` is `hr.io` or `tf.io`."""
    dtypes = {LABEL: "int64", **{name: c.dtype.name for name, c in table.features.items()}}
    specs = {name: io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()}

    def parse(records: Any) -> Batch:
        features = io.parse_example(records, specs)
        label = features.pop(LABEL)
        return features, label

    return parse


def headrace(table: Table, path: str, calls: int | None = None, prefetch: bool = True) -> Epoch:
    import headrace as hr

    records = hr.TFRecordDataset(path).shuffle(table.shuffle_size, seed=0)
    batches = records.batch(BATCH_SIZE).map(parser(hr.io, table), num_parallel_calls=calls)
    dataset = batches.prefetch(hr.AUTOTUNE) if prefetch else batches
    return lambda: dataset


def tf_data(table: Table, path: str, parallel: bool = False) -> Epoch:
    import tensorflow as tf

    records = tf.data.TFRecordDataset(path, buffer_size=8 << 20).shuffle(table.shuffle_size, seed=0)
    calls = tf.data.AUTOTUNE if parallel else None
    dataset = records.batch(BATCH_SIZE).map(parser(tf.io, table), num_parallel_calls=calls)
    dataset = dataset.prefetch(tf.data.AUTOTUNE)
    return lambda: dataset


def whole_epochs(build: Callable[[Table, str], Epoch]) -> Callable[[], Measurement]:
    def measure() -> Measurement:
        table = make_table()
        path = cached_file("clicks.tfrecord", partial(write, table))
        return measure_epochs(build(table, str(path)), table)

    return measure


WORKLOAD = Workload(
    description="200,000 Examples of 13 floats and 27 integers; shuffle 10,000; batch 1,024",
    contenders=[
        Contender(HEADRACE, "serial map, prefetch", whole_epochs(headrace)),
        Contender(HEADRACE, "AUTOTUNE map, prefetch", whole_epochs(partial(headrace, calls=-1))),
        Contender(HEADRACE, "no thread", whole_epochs(partial(headrace, prefetch=False))),
        Contender(TF_DATA, "serial map, prefetch", whole_epochs(tf_data), BATCH_FIRST),
        Contender(
            TF_DATA,
            "AUTOTUNE map, prefetch",
            whole_epochs(partial(tf_data, parallel=True)),
            BATCH_FIRST,
        ),
    ],
    targets=[Speedup(8, BATCH_FIRST)],
)
