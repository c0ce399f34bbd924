"""split, by position and by key."""

import numpy as np
import pytest
from support import RowError, fail_on, stream, values

from headrace import Dataset

SOURCES = pytest.mark.parametrize("source", [Dataset.range, stream], ids=["indexed", "stream"])


@SOURCES
def test_split_puts_each_row_into_one_part_in_order_and_for_good(source):
    parts = source(1000).split([0.7, 0.2, 0.1], seed=3)
    rows = [values(part) for part in parts]
    assert sorted(x for part in rows for x in part) == list(range(1000))
    assert all(part == sorted(part) for part in rows)
    assert np.allclose([len(part) for part in rows], [700, 200, 100], atol=50)
    assert 400 < np.mean(rows[2]) < 600
    assert [values(part.repeat(2)) for part in parts] == [part * 2 for part in rows]
    assert values(source(1000).split([0.7, 0.2, 0.1], seed=3)[1]) == rows[1]
    assert values(source(1000).split([0.7, 0.2, 0.1], seed=4)[1]) != rows[1]


@pytest.mark.parametrize("count", [0, 1, 7, 10, 101])
def test_split_sizes_are_exact_when_the_cardinality_is_known(count):
    fractions = [0.7, 0.2, 0.1]
    parts = Dataset.range(count).map(abs).split(fractions)
    sizes = [len(list(part)) for part in parts]
    assert sizes == [len(part) for part in parts]
    assert sum(sizes) == count
    assert all(abs(size - f * count) < 1 for size, f in zip(sizes, fractions, strict=True))


def test_split_loses_no_row_when_errors_outnumber_the_cardinality():
    parts = Dataset.range(8).map(fail_on(0, 1, 2)).batch(4).split([0.5, 0.5])
    got = [outcome for part in parts for outcome in values(part)]
    assert got.count(RowError) == 3
    assert sorted(x for x in got if x is not RowError) == [[3, 4, 5, 6], [7]]


@pytest.mark.parametrize(
    "unstable",
    [
        lambda d: d.shuffle(5, seed=1),
        lambda d: d.shuffle(5, reshuffle_each_iteration=False),
        lambda d: d.shuffle(5).cache(),
        lambda d: Dataset.zip(d, d.shuffle(5, seed=1)).map(max).batch(2),
        lambda d: Dataset.sample_from_datasets([d, d]),
    ],
)
def test_split_refuses_an_order_that_can_change(unstable):
    with pytest.raises(ValueError, match="split"):
        unstable(Dataset.range(10)).split([0.5, 0.5])


@pytest.mark.parametrize(
    "stable",
    [
        lambda d: d.shuffle(5, seed=1, reshuffle_each_iteration=False),
        lambda d: d.shuffle(5, seed=1).cache(),
        lambda d: d.random_map(lambda x, _: x),
    ],
)
def test_split_accepts_a_fixed_order(stable):
    first, second = stable(Dataset.range(10)).split([0.5, 0.5])
    assert sorted(values(first) + values(second)) == list(range(10))


@pytest.mark.parametrize("operator", [Dataset.flat_map, Dataset.interleave])
def test_split_refuses_a_shuffle_inside_a_function_unless_a_cache_fixes_it(operator):
    rows = operator(Dataset.range(2), lambda n: Dataset.range(8 * n, 8 * n + 8).shuffle(8, seed=1))
    with pytest.raises(ValueError, match="split first"):
        list(rows.split([0.5, 0.5])[0])
    first, second = rows.cache().split([0.5, 0.5])
    assert sorted(values(first) + values(second)) == list(range(16))


def test_a_row_keeps_its_part_when_others_come_and_go():
    def parts(dataset):
        return [
            set(values(p)) for p in dataset.split([0.8, 0.2], 3, key=lambda x: f"user {x // 2}")
        ]

    train, test = parts(Dataset.range(2000))
    assert train | test == set(range(2000)) and not train & test and 330 < len(test) < 470
    assert all(row ^ 1 in test for row in test)
    assert parts(stream(3000).skip(500).shuffle(99))[1] & set(range(2000)) == test - set(range(500))


def test_the_type_of_a_key_does_not_change_its_part():
    def chosen(key, seed=0):
        return values(Dataset.range(40).split([0.5, 0.5], seed, key=key)[0])

    assert chosen(int) == chosen(np.int16) == chosen(float) != chosen(int, seed=1)
    assert chosen(str) == chosen(lambda x: b"%d" % x)
    assert chosen(lambda x: None) == [TypeError] * 40
