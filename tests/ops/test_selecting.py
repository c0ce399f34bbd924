"""split by key, rejection_resample and assert_cardinality."""

import numpy as np
import pytest
from support import stream, values

import headrace as hr
from headrace import Dataset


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


@pytest.mark.parametrize("initial", [None, [0.9, 0.1]])
def test_rejection_resample_reaches_the_target(initial):
    rows = Dataset.range(20_000).rejection_resample(lambda x: x % 10 == 0, [0.4, 0.6], initial, 0)
    classes, kept = np.array(values(rows)).T
    assert (classes == (kept % 10 == 0)).all() and classes.sum() > 1950
    assert abs(classes.mean() - 0.6) < 0.03


def test_rejection_resample_refuses_a_class_beyond_the_target():
    with pytest.raises(ValueError, match="target_dist, must be at most 1"):
        list(Dataset.range(3).rejection_resample(lambda x: x, [0.5, 0.5]))


def test_assert_cardinality_gives_a_length_and_checks_it(tmp_path):
    assert len(stream(4).assert_cardinality(4).batch(3)) == 2
    for stated, delivered in (3, [0, 1, 2]), (5, [0, 1, 2, 3]), (-1, [0, 1, 2, 3]):
        assert values(stream(4).assert_cardinality(stated).ignore_errors()) == [
            *delivered,
            hr.DataError,
        ]
    (tmp_path / "lines").write_text("a\nb\n")
    with pytest.raises(hr.DataError, match="is 3, but its input has 2"):
        hr.TextLineDataset(tmp_path / "lines").assert_cardinality(3).global_shuffle()
