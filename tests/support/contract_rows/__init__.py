"""The table that test_contract.py runs. Each module here adds the rows of one subject.

A module defines `TABLE`, a list of `Row`, and may name in `NOT_OPERATORS` the public methods of
Dataset that need no row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from headrace import Dataset
from support import RowError

ROWS = 9
UNKNOWN = -2


class Row(NamedTuple):
    name: str  # The public name, then "/" and a remark if it has several rows.
    cardinality: int  # Of a source, or of an operator over `indexed()`.
    build: Callable  # A source takes nothing; an operator takes a dataset of records.
    counts_errors: bool = True  # False if errors add to the number of outcomes.


def columns(count=ROWS, start=0):
    ids = np.arange(start, start + count)
    return {
        "id": ids,
        "name": np.array(["n" * (i % 3) + str(i) for i in ids], dtype=object),
        "x": np.stack([ids, -ids], axis=1).astype(np.float32),
    }


def records(count=ROWS, start=0):
    data = columns(count, start)
    return [{key: data[key][i] for key in data} for i in range(count)]


def indexed(count=ROWS, start=0):
    return Dataset.from_tensor_slices(columns(count, start))


def generated(count=ROWS, start=0):
    rows = records(count, start)
    return Dataset.from_generator(lambda: iter(rows))


def fail_some(row):
    if row["id"] in (2, 3, ROWS - 1):
        raise RowError(f"bad row {row['id']}")
    return row


def uneven(dataset):
    return dataset.map(lambda row: (row["name"], np.arange(row["id"] % 4)))
