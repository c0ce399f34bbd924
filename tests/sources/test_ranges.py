"""range and counter."""

import numpy as np
import pytest
from support import assert_same, values

import headrace as hr
from headrace import Dataset


@pytest.mark.parametrize(
    "bounds",
    [(0,), (-3,), (5,), (2, 9), (9, 2), (2, 9, 3), (9, 2, -3), (-(2**63), 2**63 - 1, 2**62)],
    ids=str,
)
def test_range_matches_pythons(bounds):
    assert_same(list(Dataset.range(*bounds)), [np.int64(i) for i in range(*bounds)])
    assert len(Dataset.range(*bounds)) == len(range(*bounds))


def test_far_rows_are_reached_without_walking():
    assert values(Dataset.range(10**18).skip(10**18 - 1)) == [10**18 - 1]
    assert values(Dataset.counter(5, -2).skip(10**15), 1) == [5 - 2 * 10**15]
    assert values(Dataset.range(7).repeat().shard(10**15, 3), 2) == [3, (10**15 + 3) % 7]


def test_a_counter_does_not_wrap_round_silently():
    got = values(Dataset.counter(126, dtype=np.int8), 3)
    assert got == [126, 127, hr.DataError]
