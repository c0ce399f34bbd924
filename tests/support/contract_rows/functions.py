"""Operators that call a function on each row."""

import numpy as np

import headrace as hr
from support.contract_rows import (
    UNKNOWN,
    Row,
)


def double_in_place(row):
    row["x"] *= 2
    return row.pop("id"), row


def jitter(row, rng):
    return row["id"], row["x"] + rng.random(2)


def running_sum(total, row):
    total += np.asarray(row["x"])
    return total, (row["id"], total)


# fmt: off
TABLE = [
    Row("map", 9, lambda d: d.map(double_in_place)),
    Row("map/threads", 9, lambda d: d.map(double_in_place, 3)),
    Row("map/autotune", 9, lambda d: d.map(double_in_place, hr.AUTOTUNE)),
    Row("random_map", 9, lambda d: d.random_map(jitter, seed=1)),
    Row("random_map/threads", 9, lambda d: d.random_map(jitter, seed=1, num_parallel_calls=2)),
    Row("filter", UNKNOWN, lambda d: d.filter(lambda row: row["id"] % 3 != 1)),
    Row("scan", 9, lambda d: d.scan(np.zeros(2, np.float32), running_sum)),
    Row("unique", UNKNOWN, lambda d: d.map(lambda row: row["id"] ** 2 % 7).unique()),
    Row("take_while", UNKNOWN, lambda d: d.take_while(lambda row: row["id"] != 6)),
]
# fmt: on
