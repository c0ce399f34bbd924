"""Datasets without a seed: inside a map's function, and before shard_batches."""

import pytest
from support import restored, saved, stream, values, with_optimizer

import headrace as hr
from headrace import Dataset


def pick(_):
    return next(iter(Dataset.range(2**40).global_shuffle()))


def picking():
    yield from Dataset.range(2**40).global_shuffle().take(3)
    yield from map(pick, range(5))


class Picks:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return pick(index)

    def __getitems__(self, indices):
        return list(map(pick, indices))


BUILDS = {
    "generator": lambda: Dataset.from_generator(picking).map(lambda x: x - pick(x)).repeat(2),
    "factory": lambda: Dataset.from_generator(lambda: Dataset.range(2**40).shuffle(2**40).take(8)),
    "indexable": lambda: Dataset.from_indexable(Picks()).repeat(3),
    "group keys": lambda: stream(8).group_by_window(pick, lambda k, _: Dataset.from_tensors(k), 1),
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


DECIDED_BY_CHANCE = {
    "size": lambda d: d.group_by_window(
        int, lambda _, w: w.batch(9), None, lambda k: pick(k) % 3 + 1
    ),
    "bucket": lambda d: d.bucket_by_sequence_length(lambda x: pick(x) % 2, [1], [3, 3]),
    "tokens": lambda d: d.batch_by_tokens(9, buffer_size=8, size=lambda x: pick(x) % 9),
    "resample": lambda d: d.rejection_resample(lambda x: pick(x) % 2, [0.5, 0.5], seed=0),
}


@pytest.mark.parametrize("each", DECIDED_BY_CHANCE.values(), ids=DECIDED_BY_CHANCE)
def test_functions_that_sort_rows_decide_alike_after_a_restart(each):
    def build():
        return each(Dataset.range(40).map(lambda n: n % 7))

    with iter(build()) as iterator:
        values(iterator, 4)
        assert values(restored(build(), saved(iterator))) == values(iterator)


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
