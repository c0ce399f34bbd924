"""interleave, choose_from_datasets, windows, groups and global_shuffle."""

import collections
import json
import threading

import numpy as np
import pyarrow as pa
import pytest
from support import (
    RowError,
    fail_on,
    no_leaked_threads,
    outcomes,
    restored,
    run_python,
    saved,
    stream,
    values,
    with_optimizer,
)

import headrace as hr
from headrace import Dataset


def task_mix():
    def task(name):
        signature = hr.TensorSpec((), str), hr.TensorSpec((), np.float32)
        rows = [(f"{name} {i}", i / 4) for i in range(7)]
        return Dataset.from_generator(lambda: iter(rows), output_signature=signature).repeat()

    choices = Dataset.range(3).flat_map(lambda n: Dataset.from_tensors(n).repeat(n + 1)).repeat(10)
    return Dataset.choose_from_datasets(list(map(task, "abc")), choices).batch(4).prefetch(2)


def test_a_mix_of_tasks_resumes_in_a_new_process():
    counts, want = collections.Counter(), []
    for name in "abbccc" * 10:
        want.append((f"{name} {counts[name] % 7}", counts[name] % 7 / 4))
        counts[name] += 1
    with iter(task_mix()) as iterator:
        before, state = values(iterator, 7), saved(iterator)
    code = """
        from support import restored, values
        from ops.test_nested import task_mix
        print(json.dumps(values(restored(task_mix(), json.loads(sys.argv[1])))))
    """
    after = run_python(code, args=[json.dumps(state)])
    assert [row for batch in before + after for row in zip(*batch, strict=True)] == want


def first_of(rows):
    return rows.take(1)


LARGE_BUFFERS = {
    "window": lambda d: d.window(2000, 7).flat_map(first_of),
    "large-groups": lambda d: d.group_by_window(lambda x: x % 60, lambda _, rows: rows, 100),
    "many-groups": lambda d: d.group_by_window(lambda x: x % 300, lambda _, rows: rows, 9),
    "buckets": lambda d: d.bucket_by_sequence_length(lambda x: x % 9, [3], [900, 999]).unbatch(),
    "interleave": lambda d: d.interleave(lambda _: stream(99).shuffle(50, seed=1), 16),
    "threads": lambda d: d.interleave(lambda _: stream(99).shuffle(50, seed=1), 16, 3, 2),
    "unique": lambda d: d.unique(),
    "scan": lambda d: d.scan(np.zeros(2000), lambda state, x: (state, x)),
    "global_shuffle": lambda d: d.global_shuffle(1),
}


@pytest.mark.parametrize("name", LARGE_BUFFERS)
def test_the_state_holds_no_rows(name):
    dataset = LARGE_BUFFERS[name](Dataset.range(10**9, 10**9 + 20_000))
    with iter(dataset) as iterator:
        assert len(outcomes(iterator, 333)) == 333
        state, want = saved(iterator), values(iterator, 50)
    assert len(json.dumps(state)) < 2048
    with restored(dataset, state) as iterator:
        assert values(iterator, 50) == want


@pytest.mark.parametrize("calls", [None, 3, hr.AUTOTUNE])
def test_interleave_starts_no_thread_for_each_file(calls, tmp_path, monkeypatch):
    for i in range(1000):
        (tmp_path / f"{i:04}.csv").write_text(f"{i}\n{i + 1000}\n")
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda t: started.append(t) or start(t))
    files = Dataset.list_files(tmp_path / "*.csv", shuffle=False)
    with no_leaked_threads():
        rows = values(files.interleave(lambda path: hr.CsvDataset(path, [0]), 4, 2, calls))
    assert rows == [(x,) for i in range(1000) for x in (i, i + 1000)]
    assert len(started) <= (5 if calls else 0)


def test_an_error_takes_no_place_in_a_window_or_a_group():
    rows = stream(6).map(fail_on(1))
    windows = rows.window(2).flat_map(lambda window: window.batch(9))
    assert values(windows) == [RowError, [0, 2], [3, 4], [5]]
    groups = rows.group_by_window(lambda x: x % 2, lambda _, group: group.batch(9), 2)
    assert values(groups) == [RowError, [0, 2], [3, 5], [4]]
    assert values(rows.batch(1).rebatch([1, 3])) == [[0], RowError, [2, 3, 4], [5]]


@pytest.mark.timeout(20)
def test_the_gap_between_windows_is_not_read():
    windows = Dataset.range(10**15).window(2, 4 * 10**14).flat_map(lambda rows: rows)
    assert values(windows) == [n * 4 * 10**14 + i for n in range(3) for i in range(2)]


def test_windows_cannot_go_into_a_cache_file(tmp_path):
    with pytest.raises((TypeError, ValueError), match="Dataset"):
        list(Dataset.range(4).window(2).cache(tmp_path / "cache"))


def test_rebatch_stacks_only_the_rows_of_one_batch():
    batches = Dataset.range(1, 3).map(lambda n: np.ones((n, n), int))
    assert values(batches.rebatch([1, 2])) == [[[1]], [[1, 1], [1, 1]]]


@pytest.mark.parametrize("choice", [-1, 2, 2**40])
def test_a_choice_out_of_range_is_an_error_in_its_place(choice):
    choices = Dataset.from_tensor_slices([0, choice, 1])
    mix = Dataset.choose_from_datasets([stream(2), Dataset.range(5, 7)], choices)
    assert values(mix) == [0, hr.DataError, 5]


def test_reduce_leaves_its_initial_state_alone():
    def add(total, x):
        total += x
        return total

    zeros = np.zeros(2)
    assert stream(5).reduce(zeros, add).tolist() == [10, 10]
    assert zeros.tolist() == [0, 0]
    with pytest.raises(RowError):
        stream(5).map(fail_on(3)).reduce(0, add)


ROWS = Dataset.range(12)
INDEXED_PLANS = {
    "slices": lambda _: Dataset.from_tensor_slices(list("abcdefghijkl")),
    "indexable": lambda _: Dataset.from_indexable(range(12)),
    "ragged": lambda _: Dataset.from_tensor_slices(hr.Ragged(np.arange(12), range(13))),
    "sparse": lambda _: Dataset.from_tensor_slices(
        hr.Sparse([[i, 0] for i in range(12)], range(12), [12, 1])
    ),
    "arrow": lambda _: Dataset.from_arrow(pa.table({"x": range(12)})),
    "counter": lambda _: Dataset.counter().take(12),
    "map": lambda _: ROWS.map(fail_on(3)),
    "threads": lambda _: ROWS.map(abs, 2).prefetch(2),
    "random_map": lambda _: ROWS.random_map(lambda x, rng: rng.random(), seed=1),
    "slicing": lambda _: Dataset.range(99).skip(3).shard(4, 1).take(12),
    "repeat": lambda _: ROWS.repeat().take(30),
    "zip": lambda _: Dataset.zip(ROWS, ROWS.skip(1)).enumerate(),
    "concatenate": lambda _: ROWS.concatenate(ROWS.take(3)),
    "batch": lambda _: Dataset.range(50).batch(4),
    "ragged-batches": lambda _: Dataset.from_tensor_slices(
        hr.Ragged(np.arange(25), range(26))
    ).padded_batch(2, [3]),
    "sliding-shuffle": lambda _: Dataset.range(50).shuffle(4, seed=2),
    "twice": lambda _: ROWS.shuffle(12, seed=2).global_shuffle(3),
    "split": lambda _: Dataset.range(24).split([0.5, 0.5])[1],
    "cache": lambda _: ROWS.map(abs).cache(),
    "file-cache": lambda folder: ROWS.map(abs).cache(folder / "cache"),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", INDEXED_PLANS)
def test_global_shuffle_permutes_every_indexed_plan(name, optimize, tmp_path):
    shuffled = with_optimizer(INDEXED_PLANS[name](tmp_path).global_shuffle(1), optimize)
    with iter(shuffled) as iterator:
        got, state = values(iterator, 5), saved(iterator)
    got += values(restored(shuffled, state))
    rows = values(INDEXED_PLANS[name](tmp_path))
    order = values(Dataset.range(len(rows)).global_shuffle(1))
    assert sorted(order) == list(range(len(rows))) != order
    assert got == [rows[position] for position in order]


def test_global_shuffle_of_nothing_is_empty():
    assert values(Dataset.range(0).global_shuffle()) == []


@pytest.mark.parametrize(
    "dataset, reason",
    [
        (stream(3), "from_generator"),
        (ROWS.filter(bool), "filter"),
        (ROWS.repeat(), "no end"),
        (ROWS.repeat(10**30), "more than"),
    ],
)
def test_global_shuffle_says_why_it_cannot_run(dataset, reason):
    with pytest.raises(ValueError, match=reason):
        dataset.global_shuffle()


def chi_square(counts):
    return ((counts - np.mean(counts)) ** 2).sum() / np.mean(counts)


def test_global_shuffle_is_uniform():
    orders = Dataset.range(4).global_shuffle(1).repeat(2400).batch(4)
    counts = collections.Counter(map(tuple, values(orders)))
    assert len(counts) == 24
    assert chi_square(np.array(list(counts.values()))) < 57  # p = 0.0001, 23 degrees of freedom.
    order = next(iter(Dataset.range(300_000).global_shuffle(1).batch(300_000)))
    assert np.array_equal(np.sort(order), np.arange(300_000))
    for first, second in [(np.arange(300_000), order), (order[:-1], order[1:])]:
        assert chi_square(np.histogram2d(first, second, 10)[0]) < 138  # And 81.
