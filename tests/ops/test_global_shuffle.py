"""global_shuffle permutes any plan that has positions, and does so uniformly."""

import collections

import numpy as np
import pyarrow as pa
import pytest
from support import (
    fail_on,
    restored,
    saved,
    stream,
    values,
    with_optimizer,
)

import headrace as hr
from headrace import Dataset

ROWS = Dataset.range(12)


INDEXED_PLANS = {
    "slices": lambda _: Dataset.from_tensor_slices(list("abcdefghijkl")),
    "indexable": lambda _: Dataset.from_indexable(range(12)),
    "ragged": lambda _: Dataset.from_tensor_slices(hr.Ragged(np.arange(12), range(13))),
    "sparse": lambda _: Dataset.from_tensor_slices(
        hr.Sparse([[i, 0] for i in range(12)], range(12), [12, 1])
    ),
    "arrow": lambda _: Dataset.from_arrow(pa.table({"x": range(12)})),
    "counter": lambda _: Dataset.counter().take(12),
    "map": lambda _: ROWS.map(fail_on(3)),
    "threads": lambda _: ROWS.map(abs, 2).prefetch(2),
    "random_map": lambda _: ROWS.random_map(lambda x, rng: rng.random(), seed=1),
    "slicing": lambda _: Dataset.range(99).skip(3).shard(4, 1).take(12),
    "repeat": lambda _: ROWS.repeat().take(30),
    "zip": lambda _: Dataset.zip(ROWS, ROWS.skip(1)).enumerate(),
    "concatenate": lambda _: ROWS.concatenate(ROWS.take(3)),
    "batch": lambda _: Dataset.range(50).batch(4),
    "ragged-batches": lambda _: Dataset.from_tensor_slices(
        hr.Ragged(np.arange(25), range(26))
    ).padded_batch(2, [3]),
    "sliding-shuffle": lambda _: Dataset.range(50).shuffle(4, seed=2),
    "twice": lambda _: ROWS.shuffle(12, seed=2).global_shuffle(3),
    "split": lambda _: Dataset.range(24).split([0.5, 0.5])[1],
    "cache": lambda _: ROWS.map(abs).cache(),
    "file-cache": lambda folder: ROWS.map(abs).cache(folder / "cache"),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", INDEXED_PLANS)
def test_global_shuffle_permutes_every_indexed_plan(name, optimize, tmp_path):
    shuffled = with_optimizer(INDEXED_PLANS[name](tmp_path).global_shuffle(1), optimize)
    with iter(shuffled) as iterator:
        got, state = values(iterator, 5), saved(iterator)
    got += values(restored(shuffled, state))
    rows = values(INDEXED_PLANS[name](tmp_path))
    order = values(Dataset.range(len(rows)).global_shuffle(1))
    assert sorted(order) == list(range(len(rows))) != order
    assert got == [rows[position] for position in order]


def test_global_shuffle_of_nothing_is_empty():
    assert values(Dataset.range(0).global_shuffle()) == []


@pytest.mark.parametrize(
    "dataset, reason",
    [
        (stream(3), "from_generator"),
        (ROWS.filter(bool), "filter"),
        (ROWS.repeat(), "no end"),
        (ROWS.repeat(10**30), "more than"),
    ],
)
def test_global_shuffle_says_why_it_cannot_run(dataset, reason):
    with pytest.raises(ValueError, match=reason):
        dataset.global_shuffle()


def chi_square(counts):
    return ((counts - np.mean(counts)) ** 2).sum() / np.mean(counts)


def test_global_shuffle_is_uniform():
    orders = Dataset.range(4).global_shuffle(1).repeat(2400).batch(4)
    counts = collections.Counter(map(tuple, values(orders)))
    assert len(counts) == 24
    assert chi_square(np.array(list(counts.values()))) < 57  # p = 0.0001, 23 degrees of freedom.
    order = next(iter(Dataset.range(300_000).global_shuffle(1).batch(300_000)))
    assert np.array_equal(np.sort(order), np.arange(300_000))
    for first, second in [(np.arange(300_000), order), (order[:-1], order[1:])]:
        assert chi_square(np.histogram2d(first, second, 10)[0]) < 138  # And 81.
