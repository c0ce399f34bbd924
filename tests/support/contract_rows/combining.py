"""Operators that join datasets."""

from headrace import Dataset
from support.contract_rows import UNKNOWN, Row, indexed


def sample(dataset, **options):
    return Dataset.sample_from_datasets([dataset, indexed(4, 100)], [0.6, 0.4], seed=5, **options)


def choose(dataset, stop):
    choices = Dataset.from_tensor_slices([0, 1, 0, 0, 1]).repeat(3)
    return Dataset.choose_from_datasets([dataset, indexed(3, 100)], choices, stop)


# fmt: off
TABLE = [
    Row("choose_from_datasets", UNKNOWN, lambda d: choose(d, stop=False)),
    Row("choose_from_datasets/stop", UNKNOWN, lambda d: choose(d, stop=True)),
    Row("zip", 7, lambda d: Dataset.zip((d, Dataset.range(7)))),
    Row("zip/itself", 8, lambda d: Dataset.zip({"a": d, "b": d.skip(1)})),
    Row("concatenate", 12, lambda d: d.concatenate(indexed(3, 100))),
    Row("concatenate/second", 12, lambda d: indexed(3, 100).concatenate(d)),
    Row("enumerate", 9, lambda d: d.enumerate(5)),
    Row("sample_from_datasets", UNKNOWN, lambda d: sample(d, rerandomize_each_iteration=True)),
    Row("sample_from_datasets/stop", UNKNOWN, lambda d: sample(d, stop_on_empty_dataset=True)),
]
# fmt: on
