"""concatenate and repeat."""

import functools

import pytest
from support import values, with_optimizer

from headrace import Dataset


def test_concatenate_matches_dict_entries_by_key():
    first = Dataset.from_tensor_slices({"a": [1], "b": [2]})
    second = Dataset.from_tensor_slices({"b": [4], "a": [3]})
    assert values(first.concatenate(second).batch(2)) == [{"a": [1, 3], "b": [2, 4]}]


def test_a_finite_repeat_goes_on_after_an_empty_pass():
    firsts = Dataset.range(4).shuffle(4, seed=1).take(1)
    want = [x for x in values(firsts.repeat(40).iterator(epoch=0)) if x == 0]
    assert len(want) > 3
    assert values(firsts.filter(lambda x: x == 0).repeat(40).iterator(epoch=0)) == want


@pytest.mark.parametrize("optimize", [True, False])
def test_each_dict_keeps_its_key_order(optimize):
    first, second = ({key: [1] for key in keys} for keys in ("ab", "ba"))
    both = Dataset.from_tensor_slices(first).concatenate(Dataset.from_tensor_slices(second))
    for dataset in both, both.map(dict).cache():
        for _ in range(2):
            assert ["".join(row) for row in with_optimizer(dataset, optimize)] == ["ab", "ba"]


def test_a_pass_that_is_empty_by_chance_does_not_end_repeat():
    lucky = Dataset.range(10).shuffle(10, 1).take(2).filter(lambda x: x > 2)
    assert len(values(lucky.repeat().take(1000))) == 1000


def test_a_long_run_of_concatenate_is_one_operator():
    whole = functools.reduce(Dataset.concatenate, (Dataset.range(n, n + 1) for n in range(3000)))
    assert values(whole) == list(range(3000))
