"""Operators that reorder by block, or keep rows by key or by class."""

from support.contract_rows import UNKNOWN, Row, fail_some, indexed
from support.contract_rows.files import lines


def resampled(dataset, initial):
    return dataset.rejection_resample(lambda row: row["id"] % 3 == 0, [0.5, 0.5], initial, seed=1)


TABLE = [
    Row("block_shuffle", 9, lambda: indexed().block_shuffle(2, 2, seed=1)),
    Row(
        "block_shuffle/errors",
        8,
        lambda: indexed().map(fail_some).skip(1).block_shuffle(3, 2, seed=1),
    ),
    Row("block_shuffle/files", 9, lambda: lines().map(str.upper, 2).block_shuffle(2, 2, seed=1)),
    Row("split/key", UNKNOWN, lambda d: d.split([0.7, 0.3], key=lambda row: row["name"])[0]),
    Row("rejection_resample", UNKNOWN, lambda d: resampled(d, None)),
    Row("rejection_resample/known", UNKNOWN, lambda d: resampled(d, [0.7, 0.3])),
    Row("assert_cardinality", 9, lambda d: d.assert_cardinality(9)),
]
