import collections
import random

import pytest
from support import restored, saved, stream, values

import headrace as hr
from headrace import Dataset


class Counting:
    def __init__(self, length):
        self.length, self.reads = length, []

    def __len__(self):
        return self.length

    def __getitem__(self, position):
        self.reads.append(position)
        return position


@pytest.mark.parametrize("seed", range(60))
def test_each_window_is_a_permutation_of_whole_blocks(seed):
    rng = random.Random(seed)
    length, size, blocks = rng.randrange(90), rng.randint(1, 12), rng.randint(1, 5)
    order = values(Dataset.range(length).block_shuffle(size, blocks, seed=seed))
    assert sorted(order) == list(range(length))

    source = Counting(length)
    assert values(Dataset.from_indexable(source).block_shuffle(size, blocks, seed=seed)) == order
    assert sorted(source.reads) == list(range(length)), "a row was read twice"
    while order:
        chosen = list(dict.fromkeys(row // size for row in order))[:blocks]
        window = [row for row in range(length) if row // size in chosen]
        assert sorted(order[: len(window)]) == window
        order = order[len(window) :]


def test_every_epoch_is_new_and_any_row_can_come_first():
    dataset = Dataset.range(11).block_shuffle(3, 2, seed=0)
    firsts = collections.Counter(values(dataset, 1)[0] for _ in range(1100))
    assert len(firsts) == 11 and all(60 < count < 150 for count in firsts.values())


def test_a_restore_reads_one_window_and_functions_run_only_on_demand():
    source, mapped = Counting(10_000), []
    rows = Dataset.from_indexable(source).map(lambda x: mapped.append(x) or x)
    dataset = rows.block_shuffle(10, 5, seed=0)
    with iter(dataset) as iterator:
        values(iterator, 7010)
        state, expected = saved(iterator), values(iterator, 3)
    source.reads.clear()
    mapped.clear()
    assert values(restored(dataset, state), 3) == expected == mapped
    assert len(source.reads) == 50


def test_vast_sizes_take_no_memory_or_are_refused_at_once():
    assert len(values(Dataset.range(10**15).block_shuffle(10**18, 10**18), 5)) == 5
    with pytest.raises(hr.MemoryBudgetError, match="window_blocks"):
        next(iter(Dataset.from_indexable(Counting(10**13)).block_shuffle(10**7, 10**6)))
    with pytest.raises(ValueError, match=r"block_shuffle reads .* but from_generator"):
        stream(3).map(abs).block_shuffle(2, 2)
