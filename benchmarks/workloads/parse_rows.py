"""Examples parsed one by one, by a function that declares its features, as tf.data programs do."""

from functools import partial
from typing import Any

from benchmarks.epochs import Batch, Epoch
from benchmarks.tables import LABEL, Table
from benchmarks.workload import HEADRACE, Contender, Workload
from benchmarks.workloads import tfrecord
from benchmarks.workloads.row_functions import MeanSpeedup
from benchmarks.workloads.tfrecord import BATCH_FIRST, BATCH_SIZE, whole_epochs


def by_row(table: Table, path: str) -> Epoch:
    import headrace as hr

    dtypes = {LABEL: "int64", **{name: c.dtype.name for name, c in table.features.items()}}

    def parse(record: Any) -> Batch:
        specs = {name: hr.io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()}
        features = hr.io.parse_single_example(record, specs)
        label = features.pop(LABEL)
        return features, label

    records = hr.TFRecordDataset(path).shuffle(table.shuffle_size, seed=0)
    dataset = records.map(parse).batch(BATCH_SIZE)
    return lambda: dataset


BY_ROW = Contender(HEADRACE, "parse_single_example, then batch", whole_epochs(by_row))
BY_BATCH = Contender(
    HEADRACE, BATCH_FIRST, whole_epochs(partial(tfrecord.headrace, prefetch=False)), BATCH_FIRST
)

WORKLOAD = Workload(
    description="200,000 Examples of 40 features, declared and parsed for each row; batch 1,024",
    contenders=[BY_ROW, BY_BATCH],
    targets=[MeanSpeedup("row by row", [(BY_ROW, BY_BATCH)], 0.6)],
)
