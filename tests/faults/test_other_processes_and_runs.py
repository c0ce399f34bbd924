"""What one rank, or an earlier run, must not pass on to another unnoticed."""

import gzip

import pytest
from support import values
from support.file_server import serving

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("error")

GOING_BACK = {
    "shuffle": lambda rows: rows.shuffle(100, seed=0),
    "prefetched": lambda rows: rows.prefetch(2).shuffle(100, seed=0).prefetch(1),
    "window": lambda rows: rows.window(100, 1).flat_map(lambda window: window.take(1)),
}


@pytest.mark.parametrize("name", GOING_BACK)
def test_a_changed_file_that_a_restore_reads_again_is_refused(tmp_path, name):
    paths = [tmp_path / f"{n}.txt" for n in range(8)]
    for path in paths:
        path.write_text("old\n" * 30)
    dataset = GOING_BACK[name](Dataset.from_tensor_slices(paths).flat_map(hr.TextLineDataset))
    with iter(dataset) as iterator:
        values(iterator, 5)
        state = iterator.state_dict()
    with iter(dataset) as iterator:
        iterator.load_state_dict(state)
        assert iterator.state_dict() == state
    paths[2].write_text("new\n" * 30)
    with pytest.raises(hr.CheckpointError, match=r"2\.txt has changed"):
        iter(dataset).load_state_dict(state)


@pytest.mark.parametrize(
    "read",
    [
        lambda names: hr.TextLineDataset(names).global_shuffle(0),
        lambda names: hr.TextLineDataset(names).block_shuffle(2, 2, seed=0),
        lambda names: names.flat_map(lambda path: hr.TextLineDataset(path).global_shuffle(0)),
        lambda names: hr.TokenDataset(names, 2, dtype="uint16").shuffle(99, seed=0),
    ],
)
def test_a_grown_file_that_is_read_by_position_is_refused(tmp_path, read):
    path = tmp_path / "rows"
    path.write_text("old\n" * 9)
    names = Dataset.from_tensor_slices([path])
    with iter(read(names)) as iterator:
        next(iterator)
        state = iterator.state_dict()
    iter(read(names)).load_state_dict(state)
    path.write_text("old\n" * 10)
    with pytest.raises(hr.CheckpointError, match="has changed"):
        iter(read(names)).load_state_dict(state)


def test_a_file_that_a_restore_does_not_read_may_change(tmp_path):
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        path.write_text("old\n" * 2)
    dataset = Dataset.from_tensor_slices(paths).flat_map(hr.TextLineDataset).repeat(2)
    with iter(dataset) as iterator:
        values(iterator, 3)
        paths[0].write_text("new\n")
        iterator.load_state_dict(iterator.state_dict())
        assert list(iterator) == ["old", "new", "old", "old"]


def test_each_rank_has_its_own_draws_inside_a_function_too():
    def noise(_):
        return Dataset.range(2).random_map(lambda _, rng: rng.integers(2**40), seed=0)

    batches = Dataset.range(4).batch(2)
    first, second = (values(batches.shard_batches(2, r).flat_map(noise)) for r in range(2))
    assert first == values(batches.flat_map(noise)) and not set(first) & set(second)


def test_a_rank_does_not_read_the_cache_file_of_another(tmp_path):
    def cached(rank):
        return Dataset.range(4).batch(4).shard_batches(2, rank).cache(tmp_path / "cache")

    assert values(cached(0)) == values(cached(0)) == [[0, 1]]
    assert values(cached(1)) == [[2, 3]]


def test_padding_comes_from_the_share_of_the_rank():
    files = {f"{n}.gz": gzip.compress(f"{n}\n".encode() * 3) for n in range(2)}
    with serving(files) as server:
        batches = hr.TextLineDataset(server.url + "/{0..1}.gz").batch(4)
        own = batches.shard_batches(2, 1, "pad", partitions=2, agree=bool)
        server.forget()
        assert values(own) == [(["1", "1"], [True, True]), (["1", "1"], [True, False])]
        assert set(server.requests) == {"1.gz"}
