"""Datasets that were saved."""

import os

from headrace import Dataset
from support.contract_rows import Row, indexed, uneven


def loaded():
    if not os.path.exists("saved"):
        uneven(indexed()).save("saved")
    return Dataset.load("saved")


NOT_OPERATORS = {"save"}
TABLE = [
    Row("load", 9, lambda: loaded()),
    Row("load/global_shuffle", 9, lambda: loaded().global_shuffle(1)),
    Row("snapshot", 9, lambda: indexed().snapshot("snapshots")),
]
