"""A rank's draws, caches and padding are its own."""

import gzip

import pytest
from support import values
from support.file_server import serving

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("error")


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
