"""Mixtures, and agreement among ranks."""

from support.sample_calls import numbers, sample


def samples():
    return {
        "Dataset.mix": sample(datasets={"a": numbers(), "b": numbers()}, weights={"a": 1, "b": 2}),
        "torch.any_rank": sample(has_rows=True),
    }
