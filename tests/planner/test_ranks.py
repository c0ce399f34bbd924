"""shard_batches: data-parallel ranks, and resuming on another number of them."""

import json
import warnings

import numpy as np
import pytest
from support import RowError, fail_on, finish, restored, saved, start_python, stream, values

import headrace as hr
from headrace import Dataset

SOURCES = {
    "by position": lambda count: Dataset.range(count).shuffle(count, seed=1).map(abs),
    "streamed": lambda count: stream(count).shuffle(9, seed=1),
}
each_source = pytest.mark.parametrize("rows", SOURCES.values(), ids=SOURCES)


def joined(per_rank):
    """The global batches that the ranks' steps add up to."""
    return [[row for part in step for row in part] for step in zip(*per_rank, strict=True)]


@each_source
@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.map(abs, 2).prefetch(3)])
@pytest.mark.parametrize("ranks", [1, 2, 8])
def test_a_state_from_four_ranks_restores_on_any_number(rows, ranks, after):
    def rank(count, index):
        return after(rows(64).batch(8).shard_batches(count, index))

    whole = rows(64).batch(8)
    first, second = values(whole), values(whole)
    states, seen = [], []
    for index in range(4):
        with iter(rank(4, index)) as iterator:
            seen.append(values(iterator, 2))
            states.append(saved(iterator))
    assert joined(seen) == first[:2]
    datasets = [rank(ranks, index) for index in range(ranks)]
    for state in states[0], states[3]:
        assert joined(values(restored(dataset, state)) for dataset in datasets) == first[2:]
        assert joined(map(values, datasets)) == second


def test_every_rank_saves_the_same_state():
    def state(index):
        files = Dataset.range(4).flat_map(lambda n: Dataset.range(9 * n, 9 * n + 9).shuffle(9))
        with iter(files.batch(4).shard_batches(2, index)) as iterator:
            return values(iterator, 3), saved(iterator)

    (ours, our_state), (theirs, their_state) = state(0), state(1)
    assert our_state == their_state
    assert len({row for batch in joined([ours, theirs]) for row in batch}) == 12


def test_a_rank_maps_only_its_own_rows():
    called = []
    rows = Dataset.range(32).shuffle(32, seed=0).map(lambda x: called.append(x) or x)
    delivered = values(rows.batch(8).shard_batches(4, 1))
    assert called == [row for batch in delivered for row in batch] and len(called) == 8


def test_augmentation_does_not_depend_on_the_number_of_ranks():
    def batches():
        return Dataset.range(12).random_map(lambda _, rng: rng.random(), seed=3).batch(6)

    assert joined(values(batches().shard_batches(3, i)) for i in range(3)) == values(batches())


@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_five_items_on_two_ranks_take_equal_steps(source):
    dropped = [source(5).batch(2).shard_batches(2, index, "drop") for index in range(2)]
    assert list(map(values, dropped)) == [[[0], [2]], [[1], [3]]]
    padded = [source(5).batch(3).shard_batches(2, index, "pad") for index in range(2)]
    assert values(padded[0]) == [([0, 1], [True, True]), ([3], [True])]
    assert values(padded[1]) == [([2, 0], [True, False]), ([4], [True])]
    if source is Dataset.range:
        assert [len(dataset) for dataset in dropped + padded] == [2] * 4


@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_a_short_batch_that_only_some_rank_counts_keep_does_not_spoil_the_state(source):
    def rank(count):
        return source(6).batch(4).shard_batches(count, 0)

    with iter(rank(2)) as iterator:
        assert values(iterator) == [[0, 1], [4]]
        assert values(restored(rank(4), saved(iterator))) == []


def test_a_failed_row_takes_its_ranks_step_and_no_other():
    ranks = [Dataset.range(8).map(fail_on(1)).batch(4).shard_batches(2, i) for i in range(2)]
    assert list(map(values, ranks)) == [[RowError, [4, 5]], [[2, 3], [6, 7]]]


def test_padded_ragged_and_nested_batches_are_sliced():
    rows = Dataset.from_tensor_slices({"t": hr.Ragged.from_rows([[1, 2, 3], [4]]), "s": ["a", "b"]})
    assert values(rows.padded_batch(2).shard_batches(2, 1)) == [{"t": [[4]], "s": ["b"]}]
    (ragged,) = rows.batch(2).prefetch(1).shard_batches(2, 1)
    assert ragged["t"].to_list() == [[4]]
    spec = Dataset.range(9).batch(6, True).shard_batches(4, 0, "pad").element_spec
    assert spec == (hr.TensorSpec([2], np.int64), hr.TensorSpec([2], bool))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda d: d.batch(5).repeat().shard_batches(2, 0), "5 does not divide.*'pad'"),
        (lambda d: d.shard_batches(2, 0), "must follow batch"),
        (lambda d: d.batch(4).shard_batches(2, 2), "index"),
        (lambda d: d.batch(4).shard_batches(0, 0), "num_shards"),
        (lambda d: d.batch(4).shard_batches(2, 0, "keep"), "remainder"),
    ],
)
def test_what_would_put_ranks_out_of_step_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build(Dataset.range(9))


RANK = """
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    import torch, torch.distributed as dist
    from pathlib import Path

    folder, (ranks, rank, steps) = Path(sys.argv[1]), map(int, sys.argv[2:])
    dist.init_process_group("gloo", f"file://{folder}/meet{ranks}", world_size=ranks, rank=rank)
    rows = hr.Dataset.range(64).shuffle(64, seed=5).batch(8)
    iterator = iter(rows.shard_batches(ranks, rank))
    if (folder / "state").exists():
        iterator.restore(folder / "state")
    batches = []
    for _, batch in zip(range(steps), iterator):
        parts = [torch.empty(len(batch), dtype=torch.int64) for _ in range(ranks)]
        dist.all_gather(parts, torch.from_numpy(batch))
        batches.append(torch.cat(parts).tolist())
    if rank == 0:
        iterator.save(folder / "state")
    dist.destroy_process_group()
    print(json.dumps(batches))
"""


def test_torch_distributed_resumes_from_four_ranks_on_two(tmp_path):
    def run(ranks, steps):
        started = [start_python(RANK, args=[tmp_path, ranks, rank, steps]) for rank in range(ranks)]
        results = [finish(process, 150) for process in started]
        assert [result.returncode for result in results] == [0] * ranks, results[0].stderr
        return json.loads(results[0].stdout)

    assert run(4, 2) + run(2, 99) == values(Dataset.range(64).shuffle(64, seed=5).batch(8))


@pytest.mark.parametrize(
    "between", [lambda d: d.prefetch(2), lambda d: d.with_options(hr.Options()).prefetch(0)]
)
def test_prefetch_and_options_before_shard_batches_change_no_answer(between):
    batches = Dataset.range(16).map(fail_on(1)).batch(4)
    plain, other = batches.shard_batches(2, 0), between(batches).shard_batches(2, 0, name="own")
    assert values(other) == values(plain) == [RowError, [4, 5], [8, 9], [12, 13]]
    assert len(other) == 4
    assert "name='own'" in other.explain().splitlines()[4]


def test_shard_batches_warns_if_it_drops_more_than_short_last_batches():
    batches = Dataset.range(41).batch(4)
    with warnings.catch_warnings(action="error"):
        assert len(values(batches.repeat(3).shard_batches(2, 0, "drop"))) == 30
    with pytest.warns(UserWarning, match="dropped 2 of 2 batches.*'drop'"):
        assert values(batches.map(lambda batch: batch[:3]).shard_batches(2, 0, "drop")) == []


def test_shard_batches_claims_no_length_if_buckets_may_be_short():
    buckets = Dataset.range(3).bucket_by_sequence_length(int, [], [2]).repeat().take(2)
    ranks = buckets.shard_batches(2, 0, "drop")
    assert (values(ranks), ranks.cardinality()) == ([[0]], hr.UNKNOWN_CARDINALITY)


def test_shard_batches_follows_rebatch():
    batches = Dataset.range(6).batch(3).rebatch([2, 4])
    assert values(batches.shard_batches(2, 1)) == [[1], [4, 5]]


@pytest.mark.parametrize("source, runs", [(Dataset.range, "by position"), (stream, "streamed")])
def test_explain_shows_whether_a_rank_maps_only_its_own_rows(source, runs):
    assert runs in source(8).map(abs).batch(4).shard_batches(2, 0).explain().splitlines()[2]


@pytest.mark.parametrize("partitions", [None, 3])
def test_each_rank_draws_its_own_numbers_after_shard_batches(partitions):
    def draws(batches):
        return batches.random_map(lambda _, rng: rng.random(), seed=0)

    batches = Dataset.range(12).repeat().batch(6)
    ranks = [draws(batches.shard_batches(3, n, partitions=partitions)) for n in range(3)]
    found = [values(rank.iterator(0), 4) for rank in ranks]
    assert len({number for rank in found for number in rank}) == 12
    assert found[0] == values(draws(batches), 4)
    iterator = ranks[0].iterator(0)
    next(iterator)
    assert values(restored(ranks[2], saved(iterator)), 3) == found[2][1:]
