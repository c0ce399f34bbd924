"""Operators that reorder by block, or keep rows by key or by class."""

from support.sample_calls import sample


def samples():
    return {
        "Dataset.block_shuffle": sample(block_size=2, window_blocks=2),
        "Dataset.assert_cardinality": sample(expected_cardinality=6),
        "Dataset.rejection_resample": sample(class_func=lambda x: x % 2, target_dist=[0.5, 0.5]),
    }
