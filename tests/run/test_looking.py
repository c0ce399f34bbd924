"""`at`, an iterator's place, `set_seed`, users' own sources and `check_resume`."""

import itertools

import numpy as np
import pytest
from support import RowError, fail_on, restored, saved, stream, values
from support.contract_rows.extending import Resumable

import headrace as hr
from headrace import Dataset


@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_at_gives_an_element_of_any_epoch_and_uses_none_up(source):
    dataset = source(9).shuffle(4, seed=1).prefetch(1)
    looked = [[dataset.at(index, epoch=epoch) for index in range(9)] for epoch in range(2)]
    assert looked == [values(dataset), values(dataset)]
    with pytest.raises(IndexError, match="has 9 elements"):
        dataset.at(9)


def test_at_computes_only_its_element(tmp_path):
    (path := tmp_path / "lines").write_text("".join(f"{n}\n" for n in range(3000)))
    for rows in Dataset.range(3000), hr.TextLineDataset(path):
        calls = []
        dataset = rows.map(lambda x, calls=calls: calls.append(x) or int(x), 2).shuffle(99, seed=0)
        assert dataset.at(2500) == int(*calls) == values(dataset)[2500]


def test_at_counts_from_the_end_and_raises_a_failed_element():
    assert Dataset.range(5).at(-1) == 4
    with pytest.raises(IndexError):
        Dataset.range(5).at(-6)
    with pytest.raises(ValueError, match="index must not be negative"):
        stream(5).at(-1)
    with pytest.raises(RowError):
        Dataset.range(5).map(fail_on(2)).at(2)


@pytest.mark.parametrize("build", [lambda: Dataset.range(9), lambda: stream(9).shuffle(3)])
def test_an_iterator_knows_its_position_and_epoch(build):
    dataset = build()
    values(dataset)
    iterator = iter(dataset)
    assert (iterator.position, iterator.epoch) == (0, 1)
    values(iterator, 4)
    later = build()
    resumed = restored(later, saved(iterator))
    next(resumed)
    assert (iterator.position, resumed.position, resumed.epoch) == (4, 5, 1)
    assert (iter(later).epoch, dataset.iterator(7).epoch) == (2, 7)


def test_set_seed_fixes_the_operators_built_afterwards():
    def run(seed):
        hr.set_seed(seed)
        nested = Dataset.range(3).interleave(lambda _: Dataset.range(20).shuffle(20), 2, 1, 2)
        found = [values(nested)] + [values(Dataset.range(20).shuffle(20)) for _ in range(2)]
        return [*found, values(Dataset.range(20).shuffle(20).batch(4).shard_batches(2, 0))]

    try:
        first = run(1)
        assert first == run(1) and first[1] != first[2]
        assert all(a != b for a, b in zip(first, run(2), strict=True))
    finally:
        hr.set_seed(None)
    assert values(Dataset.range(99).shuffle(99)) != values(Dataset.range(99).shuffle(99))


def test_from_indexable_asks_for_many_items_at_once():
    class Source(list):
        def __getitems__(self, positions):
            requests.append(positions)
            return [np.full(2, self[position]) for position in positions]

    requests = []
    batches = values(Dataset.from_indexable(Source(range(400))).shuffle(400).batch(100))
    assert sorted(row[0] for batch in batches for row in batch) == list(range(400))
    assert sorted(itertools.chain(*requests)) == list(range(400)) and len(requests) < 10


def test_from_stateful_resumes_without_replay():
    made = []
    dataset = Dataset.from_stateful(lambda: Resumable(lambda row: made.append(row) or row["id"]))
    with iter(dataset.batch(3)) as iterator:
        next(iterator), next(iterator)
        state = saved(iterator)
    made.clear()
    assert values(restored(dataset.batch(3), state)) == [[6, 7, 8]] and len(made) == 3


def test_from_stateful_names_what_its_iterator_lacks():
    class Opaque(Resumable):
        def state_dict(self):
            return {"generator": np.random.default_rng()}

    with pytest.raises(TypeError, match="state_dict and load_state_dict"):
        next(iter(Dataset.from_stateful(lambda: iter([1]))))
    with pytest.raises(TypeError, match="JSON values"):
        next(iter(Dataset.from_stateful(Opaque)))


def test_check_resume_passes_an_exact_pipeline_and_finds_hidden_state():
    def exact():
        rows = stream(40).map(fail_on(5)).random_map(lambda x, rng: {"x": rng.random(x % 3)})
        return rows.shuffle(7).ragged_batch(2).repeat()

    def counting():
        count = itertools.count()
        return Dataset.range(10).map(lambda x: next(count))

    hr.testing.check_resume(exact, steps=50)
    with pytest.raises(AssertionError, match="restore at element 1, element 1 is"):
        hr.testing.check_resume(counting)
