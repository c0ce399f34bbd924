"""prefetch(workers=...): how the work is divided, and what crosses between the processes."""

import functools
import gc
import os
import random
import signal
import time

import numpy as np
import pytest
from support import RowError, assert_same, each_outcome, outcomes, restored, saved

import headrace as hr
from headrace import Dataset
from headrace._core.workers import serving, shared_lists

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:ignore_errors dropped 5 of 40"
)


def in_processes(dataset, workers=2):
    return dataset.prefetch(2, workers=workers, executor="process")


def pids(dataset, count=None):
    return {int(pid) for batch in outcomes(dataset, count) for pid in batch}


def pid_of(_):
    return os.getpid()


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def all_end(processes):
    deadline = time.monotonic() + 10
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not any(map(is_running, processes))


def by_position(function):
    return Dataset.range(48).map(function).batch(4)


def in_partitions(function):
    rows = Dataset.range(48).filter(lambda x: x % 5 != 0).map(function).repeat()
    return rows.batch(4).shard_batches(1, 0, partitions=4)


def streamed(function):
    return Dataset.range(48).filter(lambda x: x % 5 != 0).map(function).batch(4)


SHAPES = [by_position, in_partitions, streamed]


@pytest.mark.parametrize(
    ("shape", "count", "remark"),
    [
        (by_position, 2, "workers divide the elements by position"),
        (in_partitions, 2, "workers divide the partitions"),
        (streamed, 1, "one worker runs it all: more need partitions or positions, but filter"),
    ],
)
def test_workers_divide_the_work_and_last_as_long_as_their_dataset(shape, count, remark):
    dataset = in_processes(shape(pid_of))
    assert remark in dataset.explain()
    first = pids(dataset, 12)
    assert len(first) == count
    assert os.getpid() not in first
    assert pids(dataset, 2) | pids(dataset, 12) == first
    del dataset
    gc.collect()
    assert all_end(first)


def test_workers_before_shard_batches_run_it_too():
    rows = in_processes(Dataset.range(48).map(pid_of))
    dataset = rows.batch(8).shard_batches(2, 0)
    assert dataset.explain().splitlines()[-1].startswith("prefetch(2, workers=2")
    assert len(pids(dataset) - {os.getpid()}) == 2


@pytest.mark.parametrize("seed", range(6))
def test_errors_move_later_batches_as_they_do_without_workers(seed):
    chance = random.Random(seed)
    bad = set(chance.sample(range(60), chance.randint(1, 12)))
    size, drops = chance.randint(1, 7), chance.random() < 0.5

    def load(x):
        if x in bad:
            raise RowError(f"row {x}")
        return x

    def build():
        rows = Dataset.range(60).shuffle(60, seed=seed).map(load, 2)
        return rows.batch(size, drops).map(lambda batch: batch + 1).repeat(2)

    want = outcomes(build())
    executor = "thread" if seed else "process"
    with iter(build().prefetch(2, workers=3, executor=executor)) as iterator:
        got, states = zip(*((x, saved(iterator)) for x in each_outcome(iterator)), strict=True)
    assert_same(list(got), want)
    for position in range(0, len(want), 5):
        for dataset in build(), build().prefetch(1, workers=2):
            with restored(dataset, states[position]) as iterator:
                assert_same(outcomes(iterator), want[position + 1 :], position)


def test_no_function_runs_twice_for_a_row():
    seen = []
    rows = Dataset.range(100).map(lambda x: seen.append(int(x)) or x, 2).prefetch(8)
    assert len(list(rows.batch(7).map(lambda x: x, 2).prefetch(2, workers=3))) == 15
    assert sorted(seen) == list(range(100))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_dead_worker_is_replaced_with_no_row_lost_or_repeated(shape, tmp_path):
    def dies_once(x):
        if x == 27 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    assert_same(outcomes(in_processes(shape(dies_once)), 30), outcomes(shape(lambda x: x), 30))
    assert (tmp_path / "died").exists()


def test_a_worker_that_always_dies_is_an_error():
    dataset = in_processes(streamed(lambda x: os._exit(7)))
    with pytest.raises(RuntimeError, match=r"died 3 times after element 0 \(exit status 7\)"):
        next(iter(dataset))


def large_batches(count=40):
    return Dataset.range(count).map(lambda x: np.full(50_000, x, np.int32)).batch(1)


def test_buffers_are_reused_and_a_kept_batch_stays_intact():
    addresses, kept = set(), []
    for number, batch in enumerate(in_processes(large_batches(200), 1)):
        assert batch.flags.writeable
        assert not batch.flags.owndata
        addresses.add(batch.ctypes.data)
        kept += [batch[0, 5:]] * (number % 50 == 0)
    assert len(addresses) < 100
    gc.collect()
    assert [set(part.tolist()) for part in kept] == [{0}, {50}, {100}, {150}]


def test_any_number_of_batches_may_be_kept():
    descriptors = len(os.listdir("/proc/self/fd"))
    rows = Dataset.range(300).map(lambda x: np.full(1 << 20, x % 256, np.uint8))
    kept = list(in_processes(rows, 1))
    assert [(row.min(), row.max()) for row in kept] == [(x % 256,) * 2 for x in range(300)]
    assert len(os.listdir("/proc/self/fd")) < descriptors + 8


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_its_batch():
    iterator = iter(in_processes(large_batches(), 1))
    batch, (reading, writing) = next(iterator), os.pipe()
    if not (child := os.fork()):
        os.read(reading, 1)
        os._exit(int(batch.any()))
    del batch
    assert sum(1 for _ in iterator) == 39
    os.write(writing, b"x")
    assert os.waitpid(child, 0)[1] == 0
    os.close(reading)
    os.close(writing)


def test_batches_cross_without_shared_memory():
    def load(x):
        vars(os).pop("memfd_create", None)
        return np.full(200_000, x)

    got = [int(batch.sum()) for batch in in_processes(Dataset.range(8).map(load).batch(2), 1)]
    assert got == [200_000 * n for n in (1, 5, 9, 13)]


def mapped_file(array):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, stop = (int(word, 16) for word in line.split()[0].split("-"))
            if start <= array.ctypes.data < stop:
                return " ".join(line.split()[4:])


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="arrays are copied without it")
def test_workers_share_arrays_and_memmaps_and_see_changes_between_epochs(tmp_path):
    table = np.arange(100_000)
    np.save(tmp_path / "a.npy", np.arange(2000).reshape(-1, 2))
    column = np.load(tmp_path / "a.npy", mmap_mode="r")[10:, 1]
    dataset = in_processes(
        Dataset.range(4).map(
            lambda x: (table[x], column[x], mapped_file(table), mapped_file(column))
        )
    )
    first, second, tables, columns = zip(*dataset, strict=True)
    assert (first, second) == ((0, 1, 2, 3), (21, 23, 25, 27))
    assert len(set(tables)) == 1
    assert "memfd:headrace" in tables[0]
    assert all(name.endswith("a.npy") for name in columns)
    assert {row[2] for row in dataset} == set(tables)
    table[2] = 7
    assert [row[0] for row in dataset] == [0, 1, 7, 3]


class Samples:
    def __init__(self, samples):
        self.samples, self.reads = samples, 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        assert isinstance(self.samples, list)
        self.reads += 1
        return str(self.samples[index]), type(self.samples).__name__, self.reads


@pytest.mark.parametrize("make", [lambda n: (f"{n}.jpg", n), lambda n: {"label": n}])
def test_workers_get_the_plan_once_and_share_long_lists(make, monkeypatch):
    monkeypatch.setattr(shared_lists, "_SHORTEST", 1000)
    source = Samples([make(n) for n in range(1000)])
    dataset = in_processes(Dataset.from_indexable(source), 1)
    for epoch in range(2):
        assert list(dataset) == [(str(make(n)), "SharedList", 4 * epoch + n + 1) for n in range(4)]
    source.samples.reverse()
    assert next(iter(dataset))[0] == str(make(999))


def test_a_shared_list_acts_as_a_list(monkeypatch):
    monkeypatch.setattr(shared_lists, "_SHORTEST", 1)
    items = [3, "a", (1, 2), 4.5]
    shared = functools.partial(lambda: shared_lists.Packer().packed(items))
    assert (shared()[-1], shared()[1:3], list(shared())) == (4.5, items[1:3], items)
    assert (shared() + items, items + shared(), 2 * shared()) == (2 * items,) * 3
    assert shared() == shared().copy() == items
    with pytest.raises(IndexError):
        shared()[4]
    changed = shared()
    changed[0] = None
    changed.append(1)
    assert (changed[0], len(changed), list(changed)[-1]) == (None, 5, 1)


def test_an_item_of_a_shared_list_stays_changed(monkeypatch):
    monkeypatch.setattr(shared_lists, "_SHORTEST", 1)
    monkeypatch.setattr(shared_lists, "_MOST_LENT", 3)
    shared = shared_lists.Packer().packed([{"n": n} for n in range(10)])
    shared[1]["n"] = "new"
    assert shared[1] == {"n": "new"}
    for _ in range(2):
        assert [item["n"] for item in shared] == [0, "new", *range(2, 10)]
    assert list(shared._changed) == [1]


def test_a_cache_stays_in_its_worker():
    dataset = in_processes(Dataset.range(4).map(lambda _: time.time_ns()).cache().shuffle(4))
    assert "each would have to load all of cache" in dataset.explain()
    assert sorted(dataset) == sorted(dataset)


def test_a_changed_file_is_noticed(tmp_path):
    path = tmp_path / "lines.txt"
    path.write_text("a\n" * 50)

    def build():
        return in_processes(hr.TextLineDataset(path).filter(bool).shuffle(5, seed=0).batch(2))

    with iter(build()) as iterator:
        next(iterator)
        state = saved(iterator)
    path.write_text("b\n" * 50)
    with pytest.raises(hr.CheckpointError, match=r"lines\.txt has changed"):
        restored(build(), state)


def fails_on_fives(x):
    if x % 5 == 0:
        raise RowError(f"row {x}")
    return x


def test_warnings_reach_the_user():
    dataset = in_processes(Dataset.range(20).map(fails_on_fives).ignore_errors())
    with pytest.warns(UserWarning, match="ignore_errors dropped 4 of 20"):
        assert len(list(dataset)) == 16


def test_an_added_ignore_errors_takes_over_in_workers():
    rows = Dataset.range(40).map(fails_on_fives)
    with iter(rows.batch(2)) as iterator:
        outcomes(iterator, 8)
        state = saved(iterator)
    tolerant = rows.ignore_errors().batch(2)
    with iter(tolerant) as alone, iter(in_processes(tolerant)) as iterator:
        alone.load_state_dict(state, strict=False)
        iterator.load_state_dict(state, strict=False)
        want, first = outcomes(alone), outcomes(iterator, 3)
        assert_same(first + outcomes(restored(tolerant, saved(iterator))), want)


def test_a_new_stage_must_begin_after_what_workers_have_read():
    def build(*stages):
        inputs = {name: Dataset.range(50).filter(lambda x: x >= 0).repeat() for name in "ab"}
        return in_processes(Dataset.mix(inputs, list(stages), seed=0).filter(lambda x: x >= 0))

    first = (0, {"a": 1, "b": 1})
    with iter(build(first)) as iterator:
        outcomes(iterator, 20)
        state = saved(iterator)
    with pytest.raises(hr.CheckpointError, match="has used its rows up to"):
        restored(build(first, (10, {"a": 1, "b": 3})), state)


def test_ranks_agree_on_the_end_of_partitions_in_workers():
    def steps(wrap):
        asked = []

        def agree(has_rows):
            asked.append(has_rows)
            return has_rows or len(asked) < 8

        rows = Dataset.range(20).filter(lambda x: x != 3).batch(8)
        dataset = rows.shard_batches(2, 0, "pad", partitions=4, agree=agree)
        return outcomes(wrap(dataset)), asked

    assert_same(steps(in_processes), steps(lambda dataset: dataset))


def test_a_later_function_is_told_where_its_input_came_from(tmp_path):
    (tmp_path / "a.txt").write_text("1\n2\nx\n4\n")
    lines = hr.TextLineDataset(tmp_path / "a.txt").filter(bool)
    assert_same(outcomes(in_processes(lines).map(int)), outcomes(lines.map(int)))


def test_an_element_that_cannot_leave_its_worker_is_an_error():
    got = outcomes(
        in_processes(Dataset.range(3).map(lambda x: (y for y in ()) if x == 1 else x), 1)
    )
    assert (got[0], got[1].kind, got[2]) == (0, TypeError, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"workers": 0}, "workers must be at least 1"), ({"executor": "fork"}, "executor must be")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Dataset.range(3).prefetch(2, **arguments)


def test_tensors_travel_beside_their_pickle():
    pytest.importorskip("torch.nn")  # Without torch, the folder of its tests imports by its name.
    import torch

    large = torch.arange(40_000).reshape(200, 200)
    sent = [large, large.to(torch.bfloat16), large.T, large[1], torch.tensor(True)]
    body, *arrays = serving.packed(sent)
    assert [len(array) for array in arrays] == [320_000, 80_000]
    got = serving.opened([body, *map(bytearray, arrays)])
    assert all(a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(got, sent, strict=True))
