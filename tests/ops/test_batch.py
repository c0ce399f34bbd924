"""What batch and rebatch make of rows that differ in type, order or shape."""

import numpy as np
from support import (
    assert_same,
    values,
)

from headrace import Dataset


def test_batch_widens_python_ints_that_need_it():
    dataset = Dataset.range(2).map(lambda i: 2 ** (40 * int(i))).batch(2)
    assert_same(list(dataset), [np.int64([1, 2**40])])


def test_batch_matches_dict_entries_by_key():
    dataset = Dataset.range(2).map(lambda i: {"a": 1, "b": 2} if i else {"b": 2, "a": 1})
    assert values(dataset.batch(2)) == [{"a": [1, 1], "b": [2, 2]}]


def test_a_whole_number_among_python_floats_stays_float32():
    assert Dataset.from_generator(lambda: [0, 1.5]).batch(2).get_single_element().dtype == "f4"


def test_rebatch_stacks_only_the_rows_of_one_batch():
    batches = Dataset.range(1, 3).map(lambda n: np.ones((n, n), int))
    assert values(batches.rebatch([1, 2])) == [[[1]], [[1, 1], [1, 1]]]
