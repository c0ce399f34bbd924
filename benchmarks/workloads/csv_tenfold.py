"""What a CSV file ten times larger costs in peak memory and in time.

Each epoch runs in a new process. The targets, the same memory and ten times the time, each allow a
tenth for noise. The checks, a count of rows and one column's sum, are on the clock.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.memory import peak_mebibytes
from benchmarks.tables import csv_arguments
from benchmarks.workload import (
    HEADRACE,
    PEAK_MEBIBYTES,
    SECONDS,
    Contender,
    Growth,
    Measurement,
    Workload,
    cached_file,
    require,
)
from benchmarks.workloads.csv_mixed import BATCH_SIZE, ROWS, make_table

CHECKED_COLUMN = "count3"


def write_copies(source: Path, copies: int, path: Path) -> None:
    header, newline, rows = source.read_bytes().partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header, newline, *[rows] * copies])


def read_once(path: Path, copies: int, expected_sum: int) -> Measurement:
    import headrace as hr

    # The first batch pays for the imports, a fixed cost that would flatter the ratio of times.
    dataset = hr.make_csv_dataset(path, **csv_arguments(BATCH_SIZE))
    next(iter(dataset))

    times_seen = np.zeros(ROWS, dtype=np.int64)
    total = 0
    started = time.perf_counter()
    for features, labels in dataset:
        np.add.at(times_seen, labels, 1)
        total += int(features[CHECKED_COLUMN].sum())
    seconds = time.perf_counter() - started

    require((times_seen == copies).all(), "did not yield every row once")
    require(total == expected_sum, "wrong features")
    return {PEAK_MEBIBYTES: peak_mebibytes(), SECONDS: seconds}


def measure(copies: int) -> Measurement:
    table = make_table()
    path = table.path
    if copies > 1:
        path = cached_file(f"csv_mixed_x{copies}.csv", partial(write_copies, path, copies))
    expected_sum = copies * int(table.features[CHECKED_COLUMN].sum())
    # A process has only one peak, and this one has held the whole table.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(read_once, path, copies, expected_sum).result()


SMALL = Contender(HEADRACE, "500,000 rows", partial(measure, 1))
LARGE = Contender(HEADRACE, "5,000,000 rows", partial(measure, 10))

WORKLOAD = Workload(
    description="one epoch of csv_mixed, and one of a file ten times larger",
    contenders=[SMALL, LARGE],
    # The same memory and ten times the time, each with a tenth to spare for noise.
    targets=[
        Growth("peak memory", PEAK_MEBIBYTES, SMALL, LARGE, most=1.1),
        Growth("time", SECONDS, SMALL, LARGE, most=11),
    ],
)
