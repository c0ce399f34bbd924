"""Positions reach through every operator that only moves or maps rows."""

import dataclasses
import itertools
import pickle
import random

import numpy as np
import pytest
from support import stream, values

import headrace as hr
from headrace import Dataset

BETWEEN = {
    "skip": lambda d: d.skip(3),
    "take": lambda d: d.take(17),
    "shard": lambda d: d.shard(2, 1),
    "split": lambda d: d.split([0.7, 0.3], seed=1)[0],
    "zip": lambda d: Dataset.zip(d, Dataset.counter()).map(lambda x, n: 1000 * n + x),
    "concatenate": lambda d: d.concatenate(d.skip(2)),
    "enumerate": lambda d: d.enumerate().map(lambda n, x: 1000 * n + x),
    "repeat": lambda d: d.repeat(2),
    "endless-repeat": lambda d: d.repeat().take(45),
    "prefetch": lambda d: d.prefetch(2),
    "with_options": lambda d: d.with_options(hr.Options(max_threads=2)),
    "cache": lambda d: d.cache(),
    "threads": lambda d: d.map(lambda x: x + 1, 2),
}


def write_files(folder, lengths):
    numbers, paths = itertools.count(), [folder / f"{n}.txt" for n in range(len(lengths))]
    for path, length in zip(paths, lengths, strict=True):
        path.write_text("".join(f"{next(numbers)}\n" for _ in range(length)))
    return paths


@pytest.fixture
def files(tmp_path):
    return write_files(tmp_path, [7, 0, 12, 5])


def numbers(files, **options):
    return hr.TextLineDataset(files, **options).map(np.int64)


@pytest.mark.parametrize("reads", [None, 3])
@pytest.mark.parametrize("name", BETWEEN)
def test_global_shuffle_permutes_the_rows_that_streaming_gives(files, name, reads):
    rows = BETWEEN[name](numbers(files, num_parallel_reads=reads))
    shuffled = rows.global_shuffle(0)
    found = values(shuffled)
    assert sorted(found) == sorted(values(rows)) and found != values(rows)
    assert len(shuffled) == len(found)


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_give_by_position_what_they_stream(tmp_path, seed):
    rng = random.Random(seed)
    files = write_files(tmp_path, [rng.choice([0, 1, 2, 9, 20]) for _ in range(7)] + [3])
    names = rng.choices([name for name in BETWEEN if name != "split"], k=3)
    reads, shuffle = rng.choice([None, 2, 3, 20]), rng.random() < 0.5

    def build():
        rows = numbers(Dataset.list_files(files, shuffle, seed), num_parallel_reads=reads)
        for name in names:
            rows = BETWEEN[name](rows)
        return rows.enumerate()

    streamed, shuffled = build(), build().global_shuffle(0)
    for _ in range(2):
        assert sorted(values(shuffled)) == values(streamed)


@pytest.mark.parametrize("name", sorted(BETWEEN.keys() - {"cache"}))
def test_a_rank_maps_only_its_own_rows_of_files(files, name):
    mapped = []
    rows = BETWEEN[name](numbers(files).map(lambda x: mapped.append(x) or x))
    whole = values(rows.batch(4, drop_remainder=True))
    for rank in range(2):
        own = rows.batch(4, drop_remainder=True).shard_batches(2, rank)
        mapped.clear()
        assert values(own) == [batch[2 * rank : 2 * rank + 2] for batch in whole]
        assert len(mapped) == 2 * len(whole)
        assert "reads only its own rows" in own.explain()


@pytest.mark.parametrize(
    ("between", "named"),
    [
        (lambda d: d.filter(lambda x: True, name="good").skip(1), "filter 'good'"),
        (lambda d: d.batch(2).unbatch(), "batch"),
        (lambda d: d.concatenate(stream(3)), "from_generator"),
    ],
)
def test_the_operator_in_the_way_is_named(files, between, named):
    rows = between(numbers(files))
    with pytest.raises(ValueError, match=f"but {named} does not allow"):
        rows.global_shuffle()
    (line,) = [line for line in rows.explain().splitlines() if "positions stop here" in line]
    assert line.lstrip("| ").startswith(named.split()[0])
    assert f"but {named} does not allow" in rows.batch(2).shard_batches(2, 0).explain()


def test_a_shuffle_after_a_whole_cache_gathers_in_the_same_order():
    def build():
        return stream(50).map(lambda x: np.full(1000, x)).cache().shuffle(20, seed=1).batch(4)

    gathering = build()
    plain = build().with_options(hr.Options(optimize=False))
    for _ in range(3):
        assert values(gathering) == values(plain)
    held = {stage.name.partition("(")[0]: stage for stage in hr.profile(gathering).stages}
    assert held["shuffle"].buffered_bytes < 8000  # Less than one row.


def test_running_and_deriving_leave_a_plan_as_it_was():
    inner = Dataset.range(4).flat_map(lambda n: Dataset.range(9).shuffle(9))
    base = inner.map(np.square, hr.AUTOTUNE).cache().prefetch(1).batch(4)

    def fields():
        return [[vars(n)[f.name] for f in dataclasses.fields(n)] for n in base._plan.walk()]

    before, first = fields(), values(base.iterator(0))
    values(base.shard_batches(2, 0))
    Dataset(base._plan, name="other")
    assert values(base.iterator(0)) == first
    assert fields() == before


def test_a_pickled_plan_leaves_its_cache_behind():
    dataset = Dataset.range(100_000).cache()
    assert len(values(dataset.batch(1000))) == 100
    assert len(pickle.dumps(dataset)) < 3000
