"""A CSV file with so many columns that any work done for each column shows."""

import numpy as np

from benchmarks.tables import Table, csv_workload


def make_table() -> Table:
    values = np.random.default_rng(0).integers(0, 1000, (300, 40_000), dtype=np.int32)
    features = {f"x{number}": column for number, column in enumerate(values)}
    return Table("csv_wide", features, batch_size=256, stacked=True)


WORKLOAD = csv_workload(
    "40,000 rows, a label and 300 integer columns; shuffle 10,000; batch 256; map stacks them",
    make_table,
    factor=2,
)
