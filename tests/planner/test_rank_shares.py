"""shard_batches without partitions: every row once, in equal steps, and each rank's work."""

import contextlib
import random
import warnings

import numpy as np
import PIL.Image
import pytest
from support import RowError, fail_on, restored, saved, stream, values, with_optimizer

import headrace as hr
from headrace import DataError, Dataset
from headrace._core.planner.data_parallel import with_equal_slices


def record(n):
    return {"id": n, "tokens": np.full(n % 7 + 1, n)}


def collate(batch):
    """Its batches differ in width, and nothing says how to pad them."""
    return {"id": batch["id"], "wide": np.zeros((len(batch["id"]), batch["id"].max() + 1))}


def ids(rows):
    return rows.map(lambda n: {"id": n})


def halves(count, load):
    return load(stream(count // 2)), load(Dataset.range(count // 2, count).filter(lambda _: True))


# Each gives the ids 0 to count - 1 once, through `load`.
SOURCES = {
    "by position": lambda count, load: load(Dataset.range(count).shuffle(99, seed=1)),
    "stream": lambda count, load: load(stream(count).shuffle(5, seed=1)),
    "filter": lambda count, load: load(Dataset.range(2 * count).filter(lambda n: n < count)),
    "sample": lambda count, load: Dataset.sample_from_datasets(halves(count, load), seed=2),
    "concatenate": lambda count, load: Dataset.concatenate(*halves(count, load)),
    "take": lambda count, load: load(stream(count)).repeat().take(count),
}
OF_ROWS = {
    "batch": lambda rows, size: ids(rows).batch(size),
    "prefetch": lambda rows, size: ids(rows).prefetch(5).batch(size),
    "padded": lambda rows, size: rows.map(record).padded_batch(size),
    "ragged": lambda rows, size: rows.map(record, 2).ragged_batch(size),
}
BATCHINGS = OF_ROWS | {
    "collate": lambda rows, size: ids(rows).batch(size).map(collate),
    "rebatch": lambda rows, size: ids(rows).batch(5).rebatch([size, 2 * size]),
    "bucket": lambda rows, size: rows.map(record).bucket_by_sequence_length(
        lambda row: len(row["tokens"]), [2, 3, 5], [size] * 4
    ),
    "groups": lambda rows, size: ids(rows).group_by_window(
        lambda row: row["id"] % 3, lambda _, group: group.batch(size), size
    ),
    "window": lambda rows, size: rows.window(size).flat_map(lambda w: ids(w).batch(size)),
    "tokens": lambda rows, size: rows.map(record).batch_by_tokens(size + 3, buffer_size=20),
}


def run(datasets, state=None):
    """Each step's ids by rank, and the state after it."""
    steps, states = [], []
    with contextlib.ExitStack() as stack:
        iterators = [stack.enter_context(dataset.iterator(0)) for dataset in datasets]
        for iterator in iterators if state else ():
            iterator.load_state_dict(state)
        for step in zip(*iterators, strict=True):
            steps.append([batch["id"].tolist() for batch in step])
            states.append(saved(iterators[-1]))
    return steps, states


def flat(steps):
    return [n for step in steps for own in step for n in own]


def model(order, size, ranks):
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    if len(batches[-1]) < ranks:
        batches[-2:] = [batches[-2] + batches[-1]]
    return [[part.tolist() for part in np.array_split(batch, ranks)] for batch in batches]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", BATCHINGS)
def test_every_row_comes_once_on_any_ranks_and_after_any_restore(kind, seed):
    draw = random.Random(f"{kind} {seed}")
    size, count = draw.choice([4, 8, 12]), draw.randint(4, 50)
    source, optimize = draw.choice(list(SOURCES.values())), draw.random() < 0.5
    first, second = (draw.choice([n for n in (1, 2, 3, 4) if size % n == 0]) for _ in range(2))
    threads = draw.choice([None, 2])

    def batches(calls):
        rows = source(count, lambda rows: rows.map(lambda n: calls.append(n) or n, threads))
        return with_optimizer(BATCHINGS[kind](rows, size), optimize)

    def job(ranks, calls):
        return [batches(calls[n]).shard_batches(ranks, n) for n in range(ranks)]

    order = [n for batch in batches([]) for n in batch["id"].tolist()]
    datasets = job(first, calls := [[] for _ in range(first)])
    steps, states = run(datasets)
    assert flat(steps) == order and sorted(order) == list(range(count))
    assert all(map(all, steps))
    assert datasets[0].cardinality() in (len(steps), hr.UNKNOWN_CARDINALITY)
    if kind in OF_ROWS:
        assert steps == model(order, size, first)
        for rank, called in enumerate(calls if first > 1 else ()):
            assert sorted(called) == sorted(n for step in steps for n in step[rank])
    for done, state in list(enumerate(states, 1))[-4:]:
        assert run(job(first, calls), state)[0] == steps[done:]
        left, others = flat(steps[done:]), job(second, [[]] * second)
        if 0 < len(left) < second:
            with pytest.raises(DataError, match=f"at most {len(left)} ranks"):
                run(others, state)
        else:
            rest = run(others, state)[0]
            assert flat(rest) == left and all(map(all, rest))


@pytest.mark.parametrize("rows", [3, 5, 16, 17, 19, 20, 103])
@pytest.mark.parametrize("remainder", [None, "drop", "pad"])
@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.map(abs), lambda d: d.repeat(5)])
def test_the_length_is_the_number_of_steps(rows, remainder, after):
    rank = after(Dataset.range(rows).batch(16)).shard_batches(4, 3, remainder)
    with warnings.catch_warnings(action="ignore"):
        assert len(rank) == len(values(rank))
        assert values(rank.skip(1)) == values(rank)[1:]


@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.map(abs)])
@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_fewer_rows_than_ranks_are_an_error_on_every_rank(source, after):
    for rank in range(4):
        with pytest.raises(DataError, match=r"has only 3.*'pad'"):
            list(after(source(3).batch(4)).shard_batches(4, rank))


@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.map(abs)])
@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_a_state_that_leaves_fewer_rows_than_ranks_is_that_error_too(source, after):
    def going_on(ranks, rank, remainder=None):
        return restored(after(source(11).batch(4)).shard_batches(ranks, rank, remainder), state)

    with iter(after(source(11).batch(4)).shard_batches(1, 0)) as iterator:
        values(iterator, 2)
        state = saved(iterator)
    for rank in range(4):
        with going_on(4, rank) as iterator:
            with pytest.raises(DataError, match=r"at most 3 ranks, or pass remainder='drop'"):
                next(iterator)
            assert values(iterator) == []
        assert values(going_on(4, rank, "drop")) == []
    assert [values(going_on(2, rank)) for rank in range(2)] == [[[8, 9]], [[10]]]


@pytest.mark.parametrize("threads", [None, 3])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_random_draws_are_those_of_the_undivided_pipeline(source, threads):
    def load(rows):
        return rows.map(abs).random_map(
            lambda n, rng: n + rng.random(), seed=3, num_parallel_calls=threads
        )

    batches = load(source(21, load).repeat(2)).batch(8)
    steps = zip(*(values(batches.shard_batches(4, n).iterator(0)) for n in range(4)), strict=True)
    assert flat(steps) == flat([values(batches.iterator(0))])


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_failed_map_takes_one_step_of_one_rank(source):
    def job(function):
        batches = source(16, lambda rows: rows.map(function)).batch(4)
        return [values(batches.shard_batches(2, n)) for n in range(2)]

    expected = [[RowError if 5 in step else step for step in rank] for rank in job(abs)]
    assert job(fail_on(5)) == expected


@pytest.mark.parametrize("bad", range(9))
def test_an_error_that_all_ranks_meet_is_a_step_of_each_and_comes_once(bad):
    def rank(index):
        rows = stream(10).filter(lambda n: fail_on(bad)(n) >= 0)
        return rows.map(abs).batch(4).shard_batches(2, index)

    ours, theirs = values(rank(0)), values(rank(1))
    assert ours.index(RowError) == theirs.index(RowError)
    good = [step for step in zip(ours, theirs, strict=True) if RowError not in step]
    assert flat(good) == [n for n in range(10) if n != bad] and len(good) == 2
    for done in range(len(ours) + 1):
        with iter(rank(1)) as iterator:
            values(iterator, done)
            assert values(restored(rank(0), saved(iterator))) == ours[done:]


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
@pytest.mark.parametrize("source", [Dataset.range, stream])
class TestIgnoreErrorsAfterTheRanks:
    def test_it_drops_rows_and_keeps_the_steps(self, source):
        batches = source(8).map(fail_on(1)).batch(4)
        ranks = [batches.shard_batches(2, n).prefetch(1).ignore_errors() for n in range(2)]
        assert list(map(values, ranks)) == [[[0], [4, 5]], [[2, 3], [6, 7]]]
        padded = batches.shard_batches(2, 0, "pad").ignore_errors()
        assert values(padded)[0] == ([0, 0], [True, False])

    @pytest.mark.parametrize(
        "rank",
        [
            lambda d: d.map(fail_on(4, 5)).batch(4).shard_batches(2, 0),
            lambda d: d.map(fail_on(4)).batch(4, drop_remainder=True).shard_batches(2, 0),
            lambda d: d.batch(4).shard_batches(2, 0).map(lambda b: fail_on(4)(b[0]) + b),
        ],
    )
    def test_it_refuses_to_drop_a_step_of_one_rank(self, source, rank):
        with iter(rank(source(8)).ignore_errors()) as iterator:
            assert next(iterator).tolist() == [0, 1]
            with pytest.raises(DataError, match="ignore_errors before batch"):
                next(iterator)


def test_batches_by_tokens_are_dealt_whole():
    batches = Dataset.range(90).map(record).batch_by_tokens(16)
    whole = [batch["id"].tolist() for batch in batches]
    steps, _ = run([batches.shard_batches(4, n) for n in range(4)])
    dealt = [own for step in steps[:-2] for own in step]
    assert dealt == whole[: len(dealt)] and len(dealt) >= len(whole) - 7
    dropped, _ = run([batches.shard_batches(4, n, "drop") for n in range(4)])
    assert [own for step in dropped for own in step] == whole[: len(whole) // 4 * 4]
    padded = [values(batches.shard_batches(4, n, "pad")) for n in range(4)]
    kept = [b["id"] for step in zip(*padded, strict=True) for b, mask in step if all(mask)]
    assert kept == whole


@pytest.mark.filterwarnings("error")
def test_work_that_cannot_be_divided_is_warned_of():
    shared = Dataset.range(5000).map(abs).ignore_errors().batch(100)
    for batches in shared, shared.map(abs):
        with pytest.warns(UserWarning, match=r"4 ranks runs map \(abs\).*partitions=") as caught:
            list(batches.shard_batches(4, 0))
        assert len(caught) == 1
    list(shared.shard_batches(1, 0))
    list(Dataset.range(500).map(abs).ignore_errors().batch(100).shard_batches(4, 0))
    list(stream(5000).filter(lambda n: n > 0).map(abs).batch(100).shard_batches(4, 0))


def test_explain_shows_where_a_rank_picks_its_rows():
    rows = stream(9).map(abs).repeat(2).map(int)
    lines = rows.batch(4).shard_batches(2, 0).explain().splitlines()
    operators = [line.partition("(")[0] for line in lines[-7:]]
    assert operators == ["defer", "repeat", "own_rows", "map", "map", "batch", "shard_batches"]


@pytest.mark.parametrize("rows", [lambda: Dataset.range(10), lambda: stream(10)])
def test_a_consumer_that_joins_slices_gets_equal_ones_or_asks_for_them(rows):
    def equal(batches, *remainder):
        return Dataset(with_equal_slices(batches.shard_batches(4, 0, *remainder)._plan, "it"))

    with pytest.raises(ValueError, match=r"it needs equal slices.*drop_remainder=True"):
        equal(rows().batch(4))
    assert values(equal(rows().batch(4), "drop")) == [[0], [4]]
    assert values(equal(rows().repeat().batch(4)), 3) == [[0], [4], [8]]
    padded = equal(rows().map(record).padded_batch(4, drop_remainder=True))
    assert [batch["tokens"].shape for batch in padded] == [(1, 4), (1, 7)]
    with iter(rows().map(record).padded_batch(4, drop_remainder=True).shard_batches(4, 0)) as own:
        next(own)
        assert [batch["id"] for batch in values(restored(padded, saved(own)))] == [[4]]


def test_a_rank_decodes_only_its_own_images_of_a_mixture(tmp_path):
    for n in range(6):
        PIL.Image.new("L", (2, 2), n).save(tmp_path / f"{n}.png")
    images = hr.image_dataset_from_directory(
        tmp_path, labels=None, batch_size=None, image_size=(2, 2), shuffle=False
    )
    batches = Dataset.sample_from_datasets([images, images], seed=1).batch(4)
    ranks = [batches.shard_batches(2, n) for n in range(2)]
    assert "deferred to here" in ranks[0].explain()
    assert flat(zip(*map(values, ranks), strict=True)) == flat([values(batches)])
