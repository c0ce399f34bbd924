"""Randomness that would repeat, overlap or leak is made right, or refused."""

import sys

import numpy as np
import pytest
from support import restored, saved, stream, values, with_optimizer

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("error")


def rows():
    return Dataset.range(20)


def noise(x, rng):
    return x + rng.random()


def twice(dataset, each=lambda d: d):
    return Dataset.zip(each(dataset), each(dataset))


def shuffled():
    return Dataset.range(100).shuffle(100, seed=0)


def fixed_order(seed):
    return Dataset.range(100).shuffle(100, seed, reshuffle_each_iteration=False)


def of_class(label):
    return shuffled().filter(lambda x: x % 2 == label)


def sampled(second):
    return Dataset.sample_from_datasets([rows(), second], seed=0, stop_on_empty_dataset=True)


def uneven(each=lambda d: d, source=Dataset.range):
    return Dataset.mix({"a": each(source(10)), "b": each(source(100))}, {"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("build", "remedy"),
    [
        (lambda d: twice(d), "paired with itself"),
        (lambda _: twice(rows().random_map(noise), lambda d: d.batch(2).prefetch(1)), "MixUp"),
        (lambda _: twice(rows(), lambda d: d.shuffle(9, seed=1).map(abs)), "different seeds"),
        (lambda _: twice(None, lambda _: rows().random_map(noise, seed=1)), "seed of its own"),
        (lambda d: (d.take(80), d.skip(80)), "split"),
        (lambda d: (d.skip(1), d.take(1)), "split"),
        (lambda d: (d.take(70), d.skip(85)), "split"),
        (lambda d: (d.map(abs).take(80), d.prefetch(1).skip(80)), "split"),
        (lambda d: (d.batch(8).skip(10), d.take(80)), "split"),
        (lambda d: (d.take(90).skip(80), d.take(80)), "split"),
        (
            lambda d: (d.filter(lambda x: x > 3).take(80), d.filter(lambda y: y > 3).skip(80)),
            "split",
        ),
        (lambda d: (d.ignore_errors().take(80), d.ignore_errors().skip(80)), "split"),
        (lambda d: (d.take(80), shuffled().skip(80)), "split"),
        (lambda d: (d.map(abs).batch(8).skip(10), shuffled().take(80, name="train")), "split"),
        (lambda d: (d.filter(bool).take(80), d.skip(80)), "split"),
        (lambda d: (d.take(80), d.cache().skip(80)), "split"),
        (lambda d: (Dataset.range(100).take(20), d.skip(20)), "split"),
        (lambda _: (fixed_order(None).take(80), fixed_order(None).skip(80)), "one seed"),
        (lambda _: (fixed_order(1).take(80), fixed_order(2).skip(80)), "one seed"),
        (lambda _: (of_class(1).take(9), of_class(1).skip(9)), "split"),
        (lambda _: uneven().skip(5).repeat(), "'b'; repeat each input"),
        (lambda _: uneven().split([0.8, 0.2])[0].repeat(), "'b'; repeat each input"),
        (lambda _: sampled(Dataset.range(200)).batch(2).repeat(), r"datasets\[1\]; repeat each"),
        (lambda d: Dataset.mix({"a": rows(), "b": d.cache()}, {"a": 1e6, "b": 1}).repeat(), "'b'"),
        (lambda _: uneven().cache().repeat(), "'b'; repeat each input"),
        (lambda _: uneven(source=stream).batch(2).repeat(3), "repeat each input"),
    ],
)
def test_is_refused_with_the_remedy(build, remedy):
    with pytest.raises(ValueError, match=remedy):
        build(shuffled())


def test_an_order_inside_a_function_is_refused_once_it_shows():
    hidden = inside(shuffled)
    hidden.take(80)
    with pytest.raises(ValueError, match=r"skip\(80\) would overlap"):
        list(hidden.skip(80))
    with pytest.raises(ValueError, match="paired with itself"):
        list(twice(hidden))
    for fixed in inside(lambda: Dataset.range(100)), inside(shuffled).cache():
        assert sorted([*fixed.take(80), *fixed.skip(80)]) == list(range(100))
    assert values(twice(inside(rows))) == [(n, n) for n in range(20)]


def test_cuts_of_other_rows_are_no_split():
    dataset = shuffled()
    odd, even = dataset.filter(lambda x: x % 2 == 1), dataset.filter(lambda x: x % 2 == 0)
    assert len({*odd.take(30), *even.skip(30)}) == 50


@pytest.mark.parametrize("source", ["array", "files", "generator"])
def test_a_split_that_is_built_twice_is_told_from_cuts_of_other_data(tmp_path, source):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.txt").write_text("x\n" * 30)

    def load(name):
        if source == "array":
            return Dataset.from_tensor_slices(np.full(30, ord(name))).shuffle(9)
        if source == "files":
            return Dataset.list_files(tmp_path / name / "*").interleave(hr.TextLineDataset)
        return Dataset.from_generator(lambda: name * 30).shuffle(9)

    train = load("a").take(20)
    assert len(values(train) + values(load("b").skip(20))) == 30
    with pytest.raises(ValueError, match=r"skip\(20\) would overlap"):
        load("a").skip(20)


def test_cuts_that_are_built_apart_and_are_no_leak():
    for build in lambda: fixed_order(1), lambda: shuffled().cache():
        train, valid = build().take(80), build().skip(80)
        assert sorted([*train, *valid]) == list(range(100))
    for seed in 1, 2, None, None:
        order = fixed_order(seed)
        valid, train, train_again = order.skip(80), order.take(80), order.take(80)
        assert sorted([*train_again, *valid]) == list(range(100))
    odd, even = of_class(1).take(30), of_class(0).skip(30)
    assert len({*odd, *even}) == 50
    look, resumed = shuffled().take(10), shuffled().skip(42)
    assert (len(look), len(resumed)) == (10, 58)
    first_steps, later_steps = shuffled().repeat().take(50), shuffled().repeat().skip(50)
    assert sorted(values(first_steps) + values(later_steps, 50)) == list(range(100))


def test_a_sample_repeats_if_all_its_rows_can_come():
    assert len(set(sampled(shuffled()).repeat(60))) == 100
    assert values(sampled(rows()).repeat(), 50)


def test_a_keyed_split_of_a_saved_part_needs_another_seed(tmp_path):
    Dataset.range(500).split([0.8, 0.2], key=int)[0].save(tmp_path / "part")
    part = Dataset.load(tmp_path / "part")
    with pytest.raises(hr.DataError, match="give this split another seed"):
        list(part.split([0.8, 0.2], key=int)[1])
    assert 50 < len(values(part.split([0.8, 0.2], key=int, seed=1)[1])) < 110
    assert values(Dataset.range(500).split([1 - 1e-9, 1e-9], key=int)[1]) == []
    assert sorted(len(values(p)) for p in rows().split([0.5, 0.5], key=lambda _: 1)) == [0, 20]


def test_a_look_or_one_range_is_no_split():
    assert len(shuffled().take(7).skip(7)) == 0
    dataset = shuffled()
    assert [len(d) for d in (dataset.take(1), dataset.skip(30).take(20), dataset.take(3))] == [
        1,
        20,
        3,
    ]

    def episode(_):
        order = rows().shuffle(20)
        return order.take(8).concatenate(order.skip(8))

    assert sorted(Dataset.range(1).flat_map(episode)) == list(range(20))


@pytest.mark.parametrize("each", [lambda d: d, lambda d: d.map(abs), lambda d: d.shuffle(5, 0)])
def test_a_repeated_mixture_goes_on_with_its_inputs(each):
    def build():
        return uneven(each).repeat(2).repeat(15)

    got = values(build())
    assert len(set(got)) > 95 and got == values(with_optimizer(build(), False))
    with iter(with_optimizer(build(), False)) as iterator:
        values(iterator, 77)
        state = saved(iterator)
    for optimize in True, False:
        assert values(restored(with_optimizer(build(), optimize), state)) == got[77:]


AFTER_A_MIXTURE = {
    "nothing": lambda d: d,
    "repeat": lambda d: d.map(abs).repeat(2),
    "ranks": lambda d: d.map(abs).batch(2).shard_batches(1, 0).prefetch(2).unbatch(),
    "partitions": lambda d: d.batch(2).shard_batches(1, 0, "pad", partitions=2).unbatch(),
}


@pytest.mark.parametrize("after", AFTER_A_MIXTURE)
def test_the_epochs_of_a_finite_mixture_go_on_like_its_passes(after):
    def build(optimize=True):
        dataset = AFTER_A_MIXTURE[after](uneven())
        dataset = dataset.filter(lambda _, real: real) if after == "partitions" else dataset
        return with_optimizer(dataset.map(lambda row, *_: row), optimize)

    dataset = build()
    epochs = [values(dataset) for _ in range(12)]
    got = [row for epoch in epochs for row in epoch]
    assert got == values(uneven().repeat(), len(got)) and len(set(got)) == 100
    with build(False).iterator(epoch=3) as iterator:
        assert values(iterator, 6) == epochs[3][:6]
        assert values(restored(build(), saved(iterator))) == epochs[3][6:]


def test_the_parts_of_a_finite_mixture_keep_their_rows():
    mixed = uneven()
    nested = inside(uneven)
    for part in mixed.take(9), mixed.skip(9), mixed.split([0.5, 0.5])[0], mixed.cache(), nested:
        assert values(part) == values(part)


def test_a_later_epoch_of_a_finite_mixture_takes_no_new_stage():
    def build(*stages):
        inputs = {"a": Dataset.range(100), "b": Dataset.range(900)}
        return Dataset.mix(inputs, [(0, {"a": 1, "b": 1}), *stages])

    with build().iterator(epoch=1) as iterator:
        next(iterator)
        with pytest.raises(hr.CheckpointError, match="keep it as it was"):
            restored(build((100, {"a": 1, "b": 3})), saved(iterator))


def test_a_mixture_without_lengths_refuses_to_leave_out_the_same_rows_again():
    mixed = uneven(source=stream)
    next(iter(mixed))
    first = values(mixed)
    with pytest.raises(ValueError, match="same last rows of 'b'; repeat each input"):
        list(mixed)
    for same in mixed.cache(), mixed.take(1000):
        assert values(same) == values(same) == first
    even = Dataset.mix({"a": stream(50), "b": stream(50)}, {"a": 1, "b": 1})
    assert len(values(even)) == len(values(even)) == 100
    filled_up = Dataset.mix({"a": stream(50), "b": stream(5).repeat()}, {"a": 1, "b": 1})
    assert values(filled_up) == values(filled_up)


@pytest.mark.parametrize("seed", range(8))
def test_each_input_of_a_repeated_mixture_comes_round_in_order(seed):
    rng = np.random.default_rng(seed)
    sizes, weights = rng.integers(30, 70, 3).tolist(), rng.integers(1, 5, 3).tolist()
    inputs = {str(n): Dataset.range(100 * n, 100 * n + size) for n, size in enumerate(sizes)}
    mixed = Dataset.mix(inputs, dict(zip(inputs, weights, strict=True)), seed=seed)
    got = values(mixed.repeat().take(1000))
    for n, size in enumerate(sizes):
        own = [row % 100 for row in got if row // 100 == n]
        assert own == [step % size for step in range(len(own))] and len(own) > size


@pytest.mark.parametrize("partitions", [None, 2])
def test_ranks_meet_all_rows_of_a_repeated_mixture(partitions):
    batches = uneven().repeat().batch(4)
    ranks = [batches.shard_batches(2, n, partitions=partitions).take(120) for n in range(2)]
    assert {row for rank in ranks for step in rank for row in step} == set(range(100))


def test_a_mixture_repeats_if_all_its_rows_come():
    assert len(set(uneven(lambda d: d.shuffle(100, seed=0)).repeat(150))) == 100
    assert len(Dataset.mix({"a": rows()}, {"a": 1}).repeat(2)) == 40
    assert len(uneven().take(4).repeat(2)) == 8


def inside(build):
    return Dataset.range(1).flat_map(lambda _: build())


@pytest.mark.parametrize(
    "build",
    [
        lambda n: rows().shuffle(9).shard(3, n),
        lambda n: rows().global_shuffle().shard(3, n),
        lambda n: rows().block_shuffle(2, 2).shard(3, n),
        lambda n: Dataset.sample_from_datasets([rows().take(9), rows().skip(9)]).shard(3, n),
        lambda n: inside(lambda: rows().shuffle(9)).shard(3, n),
        lambda n: inside(lambda: inside(lambda: rows().shuffle(9))).shard(3, n),
        lambda n: inside(lambda: rows().shuffle(9).shard(3, n)),
    ],
)
def test_shards_of_an_order_without_a_seed_have_every_row_once(build):
    shards = [build(n) for n in range(3)]
    first, second = ([row for shard in shards for row in values(shard)] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(20)) and first != second


def test_shards_of_files_and_of_csv_rows_without_a_seed(tmp_path):
    for n in range(8):
        (tmp_path / f"{n}.csv").write_text(f"x\n{2 * n}\n{2 * n + 1}\n")
    files = [Dataset.list_files(tmp_path / "*").shard(2, n) for n in range(2)]
    assert len({name for shard in files for name in shard}) == 8
    tables = [hr.make_csv_dataset(tmp_path / "*", 1, num_epochs=1).shard(2, n) for n in range(2)]
    assert sorted(row["x"][0] for shard in tables for row in shard) == list(range(16))


def test_the_parts_of_a_fixed_order_stay_apart_when_one_is_sharded():
    order = rows().shuffle(20, reshuffle_each_iteration=False)
    valid, shards = order.skip(15), [order.take(15).shard(2, n) for n in range(2)]
    assert sorted(row for part in (valid, *shards) for row in part) == list(range(20))
    read = rows().shuffle(20, reshuffle_each_iteration=False)
    list(read)
    with pytest.raises(ValueError, match="read already; give it a seed"):
        read.shard(2, 0)


def drawing(dataset):
    return dataset.random_map(lambda _, rng: rng.integers(2**40), seed=0)


@pytest.mark.parametrize("draw", [drawing, lambda d: d.flat_map(lambda _: drawing(stream(1)))])
def test_each_shard_has_its_own_draws(draw):
    shards = [values(draw(rows().shard(2, a).shard(2, b))) for a in range(2) for b in range(2)]
    assert len(set().union(*shards)) == 20
    assert shards[0] == values(draw(rows()), 5)


def test_chained_maps_of_one_seed_have_their_own_draws():
    once = drawing(rows())
    chains = [once, drawing(once), drawing(drawing(once))]
    assert len({row for chain in chains for row in chain.iterator(epoch=0)}) == 60
    with iter(chains[2]) as iterator:
        next(iterator)
        assert values(restored(chains[2], saved(iterator))) == values(iterator)


def test_a_keyed_split_of_a_part_has_its_fractions():
    part = Dataset.range(2000)
    for size in 1600, 1280, 1024:
        whole = values(part)
        part, rest = part.map(abs).split([0.8, 0.2], key=int)
        assert abs(len(values(part)) - size) < 70
        assert sorted(values(part) + values(rest)) == whole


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
    assert values(stream(0).shuffle(2).repeat()) == []
    assert values(stream(3).shuffle(2).filter(lambda x: x < 0).batch(2).repeat()) == []
    assert values(stream(3).shuffle(2).shard(4, 3).repeat()) == []
    first = stream(9).shuffle(9, seed=0).take(1)
    assert values(first.filter(lambda x: x == 4).repeat(), 3) == [4] * 3
    assert values(first.filter(lambda x: x < 0).repeat()) == [hr.DataError]


def test_repeat_sees_the_chance_in_datasets_that_functions_return():
    drawn = Dataset.range(1).random_map(lambda _, rng: rng.random(), seed=0)

    def inside(dataset):
        return Dataset.range(1).flat_map(lambda _: dataset)

    threaded = Dataset.range(1).interleave(lambda _: drawn, 2, num_parallel_calls=2)
    for nested in inside(drawn), inside(inside(drawn)), threaded:
        rare = nested.filter(lambda x: x < 0.01)
        assert list(rare.iterator(epoch=0)) == []
        assert len(values(rare.repeat().iterator(epoch=0), 3)) == 3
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
