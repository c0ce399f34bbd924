"""What single operators do, beyond the contract, the model and the conformance cases."""

import collections
import functools
import pickle

import numpy as np
import pytest
from support import RowError, assert_same, fail_on, stream, values, with_optimizer

import headrace as hr
from headrace import Dataset

Point = collections.namedtuple("Point", "x y")
SOURCES = pytest.mark.parametrize("source", [Dataset.range, stream], ids=["indexed", "stream"])


def test_map_passes_other_objects_untouched():
    token = object()
    dataset = Dataset.range(2).map(lambda _: (token, None)).map(lambda a, b: {"a": a, "b": b})
    assert list(dataset.shuffle(2).prefetch(1)) == [{"a": token, "b": None}] * 2


def test_map_keeps_a_named_tuple_whole():
    dataset = Dataset.range(2).map(lambda i: Point(i, -i)).map(lambda p: Point(p.y, p.x))
    assert_same(list(dataset.batch(2)), [Point(np.int64([0, -1]), np.int64([0, 1]))])


def test_batch_widens_python_ints_that_need_it():
    dataset = Dataset.range(2).map(lambda i: 2 ** (40 * int(i))).batch(2)
    assert_same(list(dataset), [np.int64([1, 2**40])])


def test_batch_matches_dict_entries_by_key():
    dataset = Dataset.range(2).map(lambda i: {"a": 1, "b": 2} if i else {"b": 2, "a": 1})
    assert values(dataset.batch(2)) == [{"a": [1, 1], "b": [2, 2]}]


def test_concatenate_matches_dict_entries_by_key():
    first = Dataset.from_tensor_slices({"a": [1], "b": [2]})
    second = Dataset.from_tensor_slices({"b": [4], "a": [3]})
    assert values(first.concatenate(second).batch(2)) == [{"a": [1, 3], "b": [2, 4]}]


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


def sampled(**options):
    return Dataset.sample_from_datasets([Dataset.range(30), Dataset.range(100, 130)], **options)


@pytest.mark.parametrize("operator", [Dataset.flat_map, Dataset.interleave])
def test_split_refuses_a_shuffle_inside_a_function_unless_a_cache_fixes_it(operator):
    rows = operator(Dataset.range(2), lambda n: Dataset.range(8 * n, 8 * n + 8).shuffle(8, seed=1))
    with pytest.raises(ValueError, match="split first"):
        list(rows.split([0.5, 0.5])[0])
    first, second = rows.cache().split([0.5, 0.5])
    assert sorted(values(first) + values(second)) == list(range(16))


def test_sampling_keeps_the_order_of_each_input_and_drains_them_all():
    rows = values(sampled(weights=[9, 1], seed=1))
    assert [x for x in rows if x < 100] == list(range(30))
    assert [x for x in rows if x >= 100] == list(range(100, 130))


def test_sampling_can_stop_at_the_first_empty_input():
    rows = values(sampled(weights=[9, 1], seed=1, stop_on_empty_dataset=True))
    assert [x for x in rows if x < 100] == list(range(30))
    assert len(rows) < 45


def test_sampling_follows_the_weights():
    inputs = [Dataset.from_tensors(i).repeat() for i in range(4)]
    dataset = Dataset.sample_from_datasets(inputs, [5, 0, 3, 2], seed=1)
    counts = np.bincount(next(iter(dataset.batch(10_000))))
    assert counts[1] == 0
    assert np.allclose(counts, [5000, 0, 3000, 2000], atol=200)


def test_seeded_sampling_repeats_its_choices_unless_told_not_to():
    fixed, fresh = sampled(seed=1), sampled(seed=1, rerandomize_each_iteration=True)
    assert values(fixed) == values(fixed) != values(sampled(seed=2))
    assert values(fresh) != values(fresh)


def test_a_finite_repeat_goes_on_after_an_empty_pass():
    firsts = Dataset.range(4).shuffle(4, seed=1).take(1)
    want = [x for x in values(firsts.repeat(40).iterator(epoch=0)) if x == 0]
    assert len(want) > 3
    assert values(firsts.filter(lambda x: x == 0).repeat(40).iterator(epoch=0)) == want


def test_a_long_chain_of_operators_works_or_is_refused():
    dataset = Dataset.range(1)
    try:
        for _ in range(2000):
            dataset = dataset.concatenate(Dataset.range(1))
    except ValueError as error:
        assert "flat_map" in str(error) or "operators" in str(error)
    assert values(dataset) == [0] * len(dataset)


def test_an_ended_iterator_stays_ended():
    iterator = iter(stream(1))
    assert iter(iterator) is iterator
    assert iterator.get_next() == 0
    assert [next(iterator, "end") for _ in range(3)] == ["end"] * 3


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


def test_a_whole_number_among_python_floats_stays_float32():
    assert Dataset.from_generator(lambda: [0, 1.5]).batch(2).get_single_element().dtype == "f4"


def test_a_long_run_of_concatenate_is_one_operator():
    whole = functools.reduce(Dataset.concatenate, (Dataset.range(n, n + 1) for n in range(3000)))
    assert values(whole) == list(range(3000))


def test_the_deepest_plan_can_be_reduced():
    dataset = functools.reduce(Dataset.skip, [0] * 149, Dataset.range(7, 8))
    assert dataset.get_single_element() == dataset.reduce(0, max) == 7


def test_reduce_refuses_an_endless_input_of_unknown_length():
    with pytest.raises(ValueError, match="never end"):
        Dataset.counter().filter(bool).reduce(0, max)


def test_a_dataset_pickles_if_its_functions_do():
    dataset = Dataset.range(3).flat_map(Dataset.range).interleave(Dataset.from_tensors)
    assert values(pickle.loads(pickle.dumps(dataset))) == [0, 0, 1]


def test_unique_compares_foreign_arrays_by_value():
    class Tensor:
        def __init__(self, value):
            self.value = value

        def __array__(self, dtype=None, copy=None):
            return np.array([self.value % 2])

    assert [row.value for row in Dataset.range(5).map(Tensor).unique()] == [0, 1]
