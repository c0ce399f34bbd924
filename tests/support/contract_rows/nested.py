"""Operators over datasets of datasets."""

from headrace import Dataset
from support import stream
from support.contract_rows import UNKNOWN, Row


def expand(row):
    return Dataset.from_tensors(row).repeat(row["id"] % 3)


def expand_shuffled(row):
    return stream(3).shuffle(2, seed=row["id"]).take(row["id"] % 3)


def joined(windows):
    return windows.flat_map(lambda window: Dataset.zip(window).batch(100))


def grouped(dataset, **size):
    return dataset.group_by_window(lambda row: row["id"] % 3, lambda _, rows: rows.batch(9), **size)


# fmt: off
TABLE = [
    Row("flat_map", UNKNOWN, lambda d: d.flat_map(expand)),
    Row("flat_map/shuffled", UNKNOWN, lambda d: d.flat_map(expand_shuffled)),
    Row("interleave", UNKNOWN, lambda d: d.interleave(expand, 3)),
    Row("interleave/blocks", UNKNOWN, lambda d: d.interleave(expand_shuffled, 2, 2)),
    Row("interleave/threads", UNKNOWN, lambda d: d.interleave(expand, 3, num_parallel_calls=2)),
    Row("window", UNKNOWN, lambda d: joined(d.window(3, 2))),
    Row("window/gaps", UNKNOWN, lambda d: joined(d.window(2, 4, 2, drop_remainder=True))),
    Row("group_by_window", UNKNOWN, lambda d: grouped(d, window_size=2)),
    Row("group_by_window/sizes", UNKNOWN, lambda d: grouped(d, window_size_func=lambda k: k + 2)),
]
# fmt: on
