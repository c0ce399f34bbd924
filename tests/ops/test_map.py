"""map and random_map, beyond the contract, the model and the conformance cases."""

import collections

import numpy as np
from support import assert_same, values

import headrace as hr
from headrace import Dataset

Point = collections.namedtuple("Point", "x y")


def test_map_passes_other_objects_untouched():
    token = object()
    dataset = Dataset.range(2).map(lambda _: (token, None)).map(lambda a, b: {"a": a, "b": b})
    assert list(dataset.shuffle(2).prefetch(1)) == [{"a": token, "b": None}] * 2


def test_map_keeps_a_named_tuple_whole():
    dataset = Dataset.range(2).map(lambda i: Point(i, -i)).map(lambda p: Point(p.y, p.x))
    assert_same(list(dataset.batch(2)), [Point(np.int64([0, -1]), np.int64([0, 1]))])


def draws(workers=None, seed=1):
    return Dataset.range(40).random_map(
        lambda _, rng: rng.integers(2**62), seed=seed, num_parallel_calls=workers
    )


def test_random_map_draws_differ_by_element_and_epoch_but_not_by_worker_count():
    runs = [values(dataset) + values(dataset) for dataset in map(draws, (None, 1, 4, hr.AUTOTUNE))]
    assert len(set(runs[0])) == 80
    assert runs == [runs[0]] * 4


def test_random_map_draws_differ_by_seed_and_repeat():
    datasets = [draws(seed=seed).repeat(2) for seed in (0, 1, None, None)]
    assert len({x for dataset in datasets for _ in range(2) for x in dataset}) == 640


def test_random_map_draws_do_not_depend_on_earlier_draws():
    def greedy(i, rng):
        first = rng.integers(2**62)
        rng.random(i, np.float32)
        return first

    assert values(Dataset.range(40).random_map(greedy, seed=1)) == values(draws())
    assert values(draws().skip(30)) == values(draws())[30:]


def test_random_map_hands_out_generators_that_may_be_kept():
    kept = list(Dataset.range(40).random_map(lambda _, rng: rng, seed=1))
    assert all(isinstance(rng, np.random.Generator) for rng in kept)
    assert [rng.integers(2**62) for rng in kept] == values(draws())


def test_random_map_unpacks_tuples_before_the_generator():
    dataset = Dataset.range(5, 7).enumerate().random_map(lambda i, x, rng: i + x + rng.integers(1))
    assert values(dataset) == [5, 7]
