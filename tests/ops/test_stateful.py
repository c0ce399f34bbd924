"""reduce and unique."""

import functools

import numpy as np
import pytest
from support import (
    RowError,
    fail_on,
    stream,
)

from headrace import Dataset


def test_the_deepest_plan_can_be_reduced_and_a_deeper_one_is_refused():
    dataset = functools.reduce(Dataset.skip, [0] * 149, Dataset.range(7, 8))
    assert dataset.get_single_element() == dataset.reduce(0, max) == 7
    with pytest.raises(ValueError, match="at most 150 operators deep"):
        dataset.skip(0)


def test_reduce_refuses_an_endless_input_of_unknown_length():
    with pytest.raises(ValueError, match="never end"):
        Dataset.counter().filter(bool).reduce(0, max)


def test_unique_compares_foreign_arrays_by_value():
    class Tensor:
        def __init__(self, value):
            self.value = value

        def __array__(self, dtype=None, copy=None):
            return np.array([self.value % 2])

    assert [row.value for row in Dataset.range(5).map(Tensor).unique()] == [0, 1]


def test_reduce_leaves_its_initial_state_alone():
    def add(total, x):
        total += x
        return total

    zeros = np.zeros(2)
    assert stream(5).reduce(zeros, add).tolist() == [10, 10]
    assert zeros.tolist() == [0, 0]
    with pytest.raises(RowError):
        stream(5).map(fail_on(3)).reduce(0, add)
