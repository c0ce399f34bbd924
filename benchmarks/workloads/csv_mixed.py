"""A long CSV file of integers, floats and categories."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.tables import Table, csv_workload

ROWS = 500_000
BATCH_SIZE = 1024
VOCABULARY_SIZES = (2, 7, 16, 40, 1000)


def make_table() -> Table:
    rng = np.random.default_rng(0)
    features: dict[str, NDArray[Any]] = {}
    for number in range(4):
        features[f"count{number}"] = rng.integers(0, 10 ** (number + 2), ROWS, dtype=np.int32)
        features[f"measure{number}"] = rng.normal(0, 100, ROWS).round(3).astype(np.float32)
    for number, size in enumerate(VOCABULARY_SIZES):
        words = np.array([f"kind-{word}" for word in range(size)])
        features[f"category{number}"] = rng.choice(words, ROWS)
    return Table("csv_mixed", features, BATCH_SIZE)


WORKLOAD = csv_workload(
    "500,000 rows, 9 numeric and 5 categorical columns; shuffle 10,000; batch 1,024",
    make_table,
    factor=4,
)
