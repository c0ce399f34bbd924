"""Saving and loading datasets."""

from support.sample_calls import numbers, sample


def write_files():
    numbers().save("given/saved")


def samples():
    return {
        "Dataset.save": sample(path="saved"),
        "Dataset.load": sample(path="given/saved"),
        "Dataset.snapshot": sample(path="snapshots"),
    }
