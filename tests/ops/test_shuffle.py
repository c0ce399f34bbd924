"""Shuffles are complete, uniform and fresh each epoch."""

import collections
import itertools
import math
import warnings

import numpy as np
import pytest
from support import restored, saved, stream, values, with_optimizer

from headrace import Dataset

SOURCES = pytest.mark.parametrize("source", [Dataset.range, stream], ids=["indexed", "stream"])


def order(dataset):
    return np.concatenate(list(dataset.batch(1 << 20)))


def is_uniform(counts):
    """A two-sided chi-square test that a fair draw fails about once in 100,000."""
    counts = np.asarray(counts, float).ravel()
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    spread = 2 / (9 * (counts.size - 1))  # Wilson and Hilferty's normal approximation.
    score = ((statistic / (counts.size - 1)) ** (1 / 3) - 1 + spread) / math.sqrt(spread)
    return abs(score) < 4.4


def test_the_uniformity_check_sees_a_classic_bias():
    rng, counts = np.random.default_rng(0), collections.Counter()
    for picks in rng.integers(4, size=(2400, 4)):
        rows = list(range(4))
        for i, j in enumerate(picks):  # Swapping with any slot, not just a later one.
            rows[i], rows[j] = rows[j], rows[i]
        counts[tuple(rows)] += 1
    assert not is_uniform(list(counts.values()))


@pytest.mark.parametrize("across", ["seeds", "epochs", "repeats"])
def test_full_shuffle_makes_every_order_equally_likely(across):
    draws, rows = 2400, Dataset.range(4)
    if across == "seeds":
        orders = [values(rows.shuffle(4, seed=seed)) for seed in range(draws)]
    elif across == "epochs":
        dataset = rows.shuffle(4, seed=0)
        orders = [values(dataset) for _ in range(draws)]
    else:
        orders = values(rows.shuffle(4, seed=0).repeat(draws).batch(4))
    counts = collections.Counter(map(tuple, orders))
    assert set(counts) == set(itertools.permutations(range(4)))
    assert is_uniform(list(counts.values()))


@SOURCES
def test_sliding_shuffle_makes_every_reachable_order_equally_likely(source):
    orders = values(source(5).shuffle(3, seed=1).repeat(2700).batch(5))
    counts = collections.Counter(map(tuple, orders))
    reachable = {
        rows
        for rows in itertools.permutations(range(5))
        if all(row < position + 3 for position, row in enumerate(rows))
    }
    assert set(counts) == reachable
    assert is_uniform(list(counts.values()))


def test_rows_wait_in_a_sliding_buffer_for_a_geometric_time():
    size, count = 1000, 200_000
    rows = order(Dataset.range(count).shuffle(size, seed=2))
    waits = (np.arange(count) - rows + size - 1)[(rows >= size) & (rows < count - 30 * size)]
    assert waits.min() == 0
    # Spreading each whole step over its interval makes the distribution continuous.
    steps = waits + np.random.default_rng(0).random(len(waits))
    assert is_uniform(np.histogram((1 - 1 / size) ** steps, bins=50, range=(0, 1))[0])


@pytest.mark.parametrize("count", [65_537, 300_000])
def test_large_full_shuffle_is_uniform(count):
    """Orders built from 16-bit pieces, or from blocks, show in these tables."""
    rows = order(Dataset.range(count).shuffle(count, seed=3))
    positions = np.arange(count)
    assert np.array_equal(np.sort(rows), positions)
    for first, second in [
        (positions * 32 // count, rows * 32 // count),
        (positions % 32, rows % 32),
        (rows[:-1] * 32 // count, rows[1:] * 32 // count),
        (rows[:-1] % 32, rows[1:] % 32),
    ]:
        assert is_uniform(np.bincount(first * 32 + second, minlength=1024))


@SOURCES
@pytest.mark.parametrize("count", [10, 65_537])
def test_full_shuffle_gives_every_row_once(source, count):
    rows = order(source(count).shuffle(count, seed=4)).tolist()
    assert rows != sorted(rows) == list(range(count))


@pytest.mark.parametrize("size", [2, 100, 4999, 5000, 5001, 10**30])
def test_positions_and_rows_are_shuffled_alike(size):
    want = order(stream(5000).shuffle(size, seed=5))
    for optimize in (True, False):
        dataset = with_optimizer(Dataset.range(5000).shuffle(size, seed=5), optimize)
        assert np.array_equal(order(dataset), want)


def test_seeds_epochs_and_repeats_never_share_an_order():
    orders = []
    for seed in (0, 1, 2, 2**32, 2**63 - 1):
        dataset = Dataset.range(30).shuffle(30, seed=seed).repeat(3).repeat(2).batch(30)
        orders += [tuple(rows) for _ in range(3) for rows in values(dataset)]
    assert len(set(orders)) == len(orders) == 90


def test_unseeded_shuffles_differ():
    assert values(Dataset.range(50).shuffle(50)) != values(Dataset.range(50).shuffle(50))


@SOURCES
def test_reshuffling_can_be_turned_off(source):
    dataset = source(30).shuffle(30, reshuffle_each_iteration=False).repeat(2).batch(30)
    first, second = values(dataset)
    assert first == second != list(range(30))
    assert values(dataset) == [first, first]


@SOURCES
def test_repeat_and_shuffle_are_not_swapped(source):
    apart = values(source(20).shuffle(40, seed=1).repeat(2))
    mixed = values(source(20).repeat(2).shuffle(40, seed=1))
    assert sorted(apart[:20]) == list(range(20)) != sorted(mixed[:20])


def shuffled():
    return Dataset.range(20).shuffle(20, seed=6)


def test_an_iterator_that_is_never_advanced_uses_no_epoch():
    dataset = shuffled()
    idle = iter(dataset)
    assert values(dataset) == values(shuffled())
    assert values(idle) == values(shuffled().iterator(epoch=1))


def test_an_epoch_can_be_chosen():
    dataset = shuffled()
    epochs = [values(dataset) for _ in range(4)]
    assert [values(shuffled().iterator(epoch=e)) for e in (3, 0)] == [epochs[3], epochs[0]]


def test_derived_datasets_share_the_epoch_counter():
    dataset = shuffled()
    values(dataset.batch(4))
    assert values(dataset.prefetch(1)) == values(shuffled().iterator(epoch=1))


def test_a_shuffle_used_twice_in_a_pipeline_reads_its_epoch_once():
    dataset = shuffled()
    pairs = Dataset.zip(dataset, dataset.map(lambda x: x))
    for epoch in range(2):
        assert values(pairs) == [(x, x) for x in values(shuffled().iterator(epoch=epoch))]


def test_take_and_skip_of_a_fixed_order_do_not_warn():
    dataset = Dataset.range(20).shuffle(20, seed=1, reshuffle_each_iteration=False)
    with warnings.catch_warnings(action="error"):
        rows = values(dataset.take(15)) + values(dataset.skip(15))
    assert sorted(rows) == list(range(20))


def test_two_shuffles_of_a_long_input_agree_with_and_without_the_optimizer():
    def first(optimize):
        dataset = Dataset.range(1_200_000).shuffle(1000, 1).shuffle(10**7, 2).batch(5000).take(4)
        return values(with_optimizer(dataset, optimize))

    assert first(True) == first(False)


@pytest.mark.parametrize("with_others", [False, True])
def test_a_large_buffer_of_many_columns_keeps_each_row_whole(with_others):
    rng, rows = np.random.default_rng(0), 50_000
    dtypes = ["?", "i1", "f8", "u2", "f4", "i8", ">i4", "f2"] * 5
    table = {f"c{n}": rng.integers(0, 100, rows).astype(t) for n, t in enumerate(dtypes)}
    table["row"] = np.arange(rows)
    if with_others:
        table |= {"text": table["row"].astype(str).astype(object), "pair": rng.random((rows, 2))}
    streamed = Dataset.from_tensor_slices(table).filter(lambda row: row["row"] >= 0)
    dataset = streamed.shuffle(20_000, seed=1, reshuffle_each_iteration=False).batch(7000)
    iterator = iter(dataset)
    batches = [next(iterator), next(iterator), *restored(dataset, saved(iterator))]
    expected = order(Dataset.range(rows).shuffle(20_000, seed=1))
    for name, column in table.items():
        assert all(batch[name].flags.c_contiguous for batch in batches)
        assert np.array_equal(np.concatenate([b[name] for b in batches]), column[expected])
