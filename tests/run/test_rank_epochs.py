"""Ranks run the same epoch, whatever one of them has looked at."""

import pytest
from support import restored, saved, values

from headrace import Dataset

DIVIDE = {
    "shard": lambda d, rank: d.shard(2, rank),
    "shard_batches": lambda d, rank: d.shard_batches(2, rank),
}
each_division = pytest.mark.parametrize("divide", DIVIDE.values(), ids=DIVIDE)


def batches():
    return Dataset.range(64).shuffle(64, seed=0).batch(4)


@each_division
def test_a_look_uses_up_no_epoch(divide):
    whole = batches()
    rank = divide(whole, 0)
    looks = [
        lambda: next(iter(rank)),
        lambda: (held := iter(rank), next(held)),
        lambda: list(rank.take(3)),
        lambda: next(iter(rank.map(abs).prefetch(4))),
        lambda: list(whole),
    ]
    for epoch, look in enumerate(looks):
        _kept = look()
        assert values(rank) == values(rank.iterator(epoch)), epoch


@each_division
def test_ranks_of_one_dataset_count_their_own_epochs(divide):
    whole = batches()
    for epoch in range(3):
        found = [values(divide(whole, rank)) for rank in range(2)]
        assert found == [values(divide(batches(), rank).iterator(epoch)) for rank in range(2)]
        assert sorted(row for own in found for batch in own for row in batch) == list(range(64))


@each_division
def test_a_pass_that_is_left_or_short_still_uses_up_its_epoch(divide):
    rank = divide(batches(), 1)
    values(iter(rank), 2)
    assert iter(rank).epoch == 1
    short = rank.take(1)
    assert next(iter(short)).tolist() != next(iter(short)).tolist()


@each_division
def test_a_state_from_the_first_step_is_followed_by_the_next_epoch(divide):
    iterator, later = iter(divide(batches(), 0)), divide(batches(), 0)
    next(iterator)
    assert values(restored(later, saved(iterator))) == values(iterator)
    assert iter(later).epoch == 1


def test_without_ranks_a_look_is_an_epoch():
    whole = batches()
    next(iter(whole))
    assert values(whole) == values(whole.iterator(1))


@pytest.mark.parametrize("batch_size", [None, 8])
def test_a_look_through_a_dataloader_uses_up_no_epoch(batch_size):
    data = pytest.importorskip("torch.utils.data")
    rank = Dataset.range(64).shuffle(64, seed=0).shard(2, 0)
    loader = data.DataLoader(rank.to_torch(), batch_size=batch_size)
    for epoch in range(2):
        next(iter(loader))
        rows = [row for batch in loader for row in batch.reshape(-1).tolist()]
        assert rows == values(rank.iterator(epoch))


def test_dataloader_workers_count_the_epochs_of_their_own_rank():
    data = pytest.importorskip("torch.utils.data")
    whole = Dataset.range(16).shuffle(16, seed=0)
    ranks = [whole.shard(2, rank) for rank in range(2)]
    loaders = [data.DataLoader(rank.to_torch(), None, num_workers=1) for rank in ranks]
    for epoch in range(2):
        for rank, loader in zip(ranks, loaders, strict=True):
            assert list(map(int, loader)) == values(rank.iterator(epoch))
