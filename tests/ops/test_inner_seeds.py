"""Datasets without a seed: inside a map's function, and before shard_batches."""

import pytest
from support import restored, saved, stream, values, with_optimizer

import headrace as hr
from headrace import Dataset


def pick(_):
    return next(iter(Dataset.range(2**40).global_shuffle()))


BUILDS = {
    "repeat": lambda: Dataset.range(3).map(pick).repeat(4),
    "threads": lambda: stream(12).map(pick, num_parallel_calls=3),
    "two in a row": lambda: Dataset.range(6).map(lambda x: pick(x) - pick(x)),
    "chained": lambda: stream(6).map(pick).map(lambda x: x - pick(x)),
    "flat_map": lambda: Dataset.range(4).flat_map(lambda _: Dataset.range(3).map(pick)),
    "flat_map's own": lambda: stream(6).flat_map(lambda x: Dataset.from_tensors(pick(x))).repeat(2),
    "scan": lambda: stream(6).scan(0, lambda state, x: (state, pick(x))).map(lambda x: x - pick(x)),
    "zip": lambda: Dataset.zip(stream(6).map(pick), stream(6).map(pick)).map(lambda a, b: a - b),
    "shards": lambda: stream(8).shard(2, 0).map(pick).concatenate(stream(8).shard(2, 1).map(pick)),
}


@pytest.mark.parametrize("unseeded", BUILDS.values(), ids=BUILDS)
def test_it_follows_from_the_place_and_resumes(unseeded):
    def build():
        hr.set_seed(0)  # Or flat_map draws a seed, which a state holds.
        try:
            return unseeded()
        finally:
            hr.set_seed(None)

    dataset = build()
    first, second = values(dataset), values(dataset)
    assert len(set(first + second)) == 2 * len(first)
    assert values(with_optimizer(build(), False)) == first
    with dataset.iterator(epoch=1) as iterator:
        values(iterator, 4)
        assert values(restored(build(), saved(iterator))) == second[4:]


def test_it_follows_from_the_seeds_before_it_and_from_set_seed():
    ones, twos = (values(stream(3).shuffle(3, seed).map(pick)) for seed in (1, 2))
    assert not set(ones) & set(twos)
    plain = values(stream(3).map(pick))
    hr.set_seed(7)
    try:
        assert not set(plain) & set(values(stream(3).map(pick)))
    finally:
        hr.set_seed(None)


def test_repeat_sees_a_single_random_row():
    dataset = Dataset.range(5).map(lambda x: pick(x) if x == 4 else x).repeat(9)
    assert len(set(values(dataset))) == 4 + 9


@pytest.mark.parametrize("partitions", [None, 2])
def test_ranks_agree_on_an_order_without_a_seed(partitions):
    def rank(index):
        batches = Dataset.range(24).global_shuffle().repeat().batch(4)
        return values(batches.shard_batches(2, index, partitions=partitions), 6)

    assert sorted(row for n in range(2) for step in rank(n) for row in step) == list(range(24))


@pytest.mark.parametrize("operator", ["filter", "take_while"])
def test_a_predicate_draws_alike_after_a_restart(operator):
    def build(draws):
        return getattr(stream(12), operator)(lambda x: draws.append(pick(x)) is None)

    whole, resumed = [], []
    values(build(whole))
    with iter(build([])) as iterator:
        values(iterator, 4)
        values(restored(build(resumed), saved(iterator)))
    assert len(set(whole)) == 12 and resumed[-8:] == whole[4:]
