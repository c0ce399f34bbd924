"""Randomness that repeats or overlaps gets a warning, and sound pipelines get none."""

import sys

import numpy as np
import pytest
from support import stream, values

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("error")


def rows():
    return Dataset.range(20)


def noise(x, rng):
    return x + rng.random()


def twice(dataset, each=lambda d: d):
    return Dataset.zip(each(dataset), each(dataset))


@pytest.mark.parametrize(
    ("build", "remedy"),
    [
        (lambda: rows().shuffle(9).batch(2).shard(2, 0), "shuffle, which has no seed"),
        (lambda: rows().global_shuffle().shard(2, 1), "shard_batches"),
        (lambda: rows().block_shuffle(2, 2).shard(2, 1), "give it a seed"),
        (lambda: Dataset.list_files(sys.executable).shard(2, 0), "list_files"),
        (lambda: Dataset.sample_from_datasets([rows(), rows()]).shard(2, 0), "sample_from"),
        (lambda: rows().random_map(noise).filter(lambda x: x > 3).shard(2, 0), "random_map"),
        (lambda: twice(rows().shuffle(9)), "paired with itself"),
        (lambda: twice(rows().random_map(noise), lambda d: d.batch(2).prefetch(1)), "MixUp"),
        (lambda: twice(rows(), lambda d: d.shuffle(9, seed=1).map(abs)), "different seeds"),
        (lambda: rows().random_map(noise, seed=1).batch(2).random_map(noise, seed=1), "of its own"),
    ],
)
def test_warns_once_with_the_remedy(build, remedy):
    with pytest.warns(UserWarning, match=remedy) as caught:
        build()
    assert len(caught) == 1


def test_sound_pipelines_are_quiet():
    shuffled = rows().shuffle(9)
    aligned = Dataset.zip(shuffled.map(lambda x: x), shuffled.map(lambda x: -x))
    assert all(a == -b for a, b in aligned)
    assert any(a != b for a, b in twice(rows(), lambda d: d.shuffle(20)))
    twice(rows())
    rows().shuffle(9, seed=0).random_map(noise).shard(2, 0).shuffle(9)
    stream(9).random_map(noise).shard(2, 0)
    shuffled.shard(1, 0)
    rows().shuffle(9, seed=1).random_map(noise, seed=1).random_map(noise, seed=2)


def test_repeat_goes_on_through_passes_that_are_empty_by_chance():
    drawn = Dataset.range(1).random_map(lambda _, rng: rng.random(), seed=0)
    assert len(values(drawn.filter(lambda x: x < 0.003).repeat(), 8)) == 8
    assert values(drawn.filter(lambda x: x < 0).repeat()) == [hr.DataError]
    nested = Dataset.range(1).flat_map(lambda _: drawn.filter(lambda x: x < 0.99))
    assert len(values(nested.repeat(), 600)) == 600
    with pytest.warns(UserWarning, match="empty in 100 passes"):
        assert values(stream(0).shuffle(2).repeat()) == []


def test_repeat_sees_the_chance_in_datasets_that_functions_return():
    drawn = Dataset.range(1).random_map(lambda _, rng: rng.random(), seed=0)

    def inside(dataset):
        return Dataset.range(1).flat_map(lambda _: dataset)

    threaded = Dataset.range(1).interleave(lambda _: drawn, 2, num_parallel_calls=2)
    for nested in inside(drawn), inside(inside(drawn)), threaded:
        rare = nested.filter(lambda x: x < 0.01)
        assert list(rare.iterator(epoch=0)) == []
        assert len(values(rare.repeat().iterator(epoch=0), 3)) == 3
    with pytest.warns(UserWarning, match="empty in 100 passes"):
        assert values(inside(stream(0).shuffle(2)).repeat()) == []
    opened = []
    assert values(Dataset.range(1).flat_map(lambda x: opened.append(x) or stream(0)).repeat()) == []
    assert len(opened) == 1


def test_a_mixture_of_many_small_datasets_makes_a_linear_number_of_calls():
    def calls(count):
        mixture = Dataset.sample_from_datasets([Dataset.range(3) for _ in range(count)], seed=0)
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert np.sum(list(mixture)) == 3 * count
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(800) < 5 * calls(200)
