"""Memory is taken as rows arrive, never from a size argument, and within a budget."""

import itertools
import platform
import sys
import time
import tracemalloc

import numpy as np
import pytest
from support import (
    outcomes,
    restored,
    run_python,
    saved,
    stream,
    traced,
    values,
    with_budget,
    with_optimizer,
)

import headrace as hr
from headrace import Dataset

MIB = 1 << 20
HUGE = [10**8, 2**30, 2 * 10**17, 2**63, 10**30]


def peak_bytes(work):
    work()  # The first run imports modules.
    return traced(work)[1]


def flat(windows):
    return windows.flat_map(lambda rows: rows)


def grouped(dataset, size, key=lambda _: 0):
    return dataset.group_by_window(key, lambda _, rows: rows, size)


def bucketed(dataset, size):
    return dataset.bucket_by_sequence_length(lambda _: 0, [2 * 10**17], [size, size])


@pytest.mark.parametrize("source", [Dataset.range, stream])
@pytest.mark.parametrize(
    "follow, want",
    [
        pytest.param(lambda d, n: d.shuffle(n), [0], id="shuffle"),
        pytest.param(lambda d, n: d.batch(n), [[0]], id="batch"),
        pytest.param(lambda d, n: d.batch(n, drop_remainder=True), [], id="batch-drop"),
        pytest.param(lambda d, n: d.prefetch(n), [0], id="prefetch"),
        pytest.param(lambda d, n: d.take(n), [0], id="take"),
        pytest.param(lambda d, n: d.skip(n), [], id="skip"),
        pytest.param(lambda d, n: d.shard(n, 0), [0], id="shard"),
        pytest.param(lambda d, n: d.shard(n, n - 1), [], id="last-shard"),
        pytest.param(lambda d, n: d.map(abs, n), [0], id="num_parallel_calls"),
        pytest.param(lambda d, n: d.repeat(n).repeat(n).take(2), [0, 0], id="repeat"),
        pytest.param(lambda d, n: d.take(0).repeat(n), [], id="repeat-empty"),
        pytest.param(lambda d, n: d.shuffle(n).batch(n).batch(n).prefetch(n), [[[0]]], id="all"),
        pytest.param(lambda d, n: flat(d.window(n)), [0], id="window"),
        pytest.param(lambda d, n: flat(d.window(n, 1, n)), [0], id="window-stride"),
        pytest.param(lambda d, n: flat(d.window(1, n)), [0], id="window-shift"),
        pytest.param(lambda d, n: flat(d.window(n, n, n, True)), [], id="window-drop"),
        pytest.param(lambda d, n: d.interleave(Dataset.from_tensors, n), [0], id="cycle_length"),
        pytest.param(lambda d, n: d.interleave(Dataset.from_tensors, n, n, n), [0], id="threads"),
        pytest.param(grouped, [0], id="group_by_window"),
        pytest.param(bucketed, [[0]], id="bucket"),
        pytest.param(lambda d, n: d.padded_batch(n), [[0]], id="padded_batch"),
        pytest.param(lambda d, n: d.ragged_batch(n), [[0]], id="ragged_batch"),
        pytest.param(lambda d, n: d.batch(1).rebatch(n), [[0]], id="rebatch"),
        pytest.param(lambda d, n: d.batch(1).rebatch([n, 1]), [[0]], id="rebatch-sizes"),
    ],
)
def test_a_huge_size_over_one_row_costs_nothing(source, follow, want):
    def work():
        for size, optimize in itertools.product(HUGE, (True, False)):
            dataset = with_optimizer(follow(source(1), size), optimize)
            iterator = iter(dataset)
            assert values(iterator) == want, (size, optimize)
            assert values(restored(dataset, saved(iterator))) == []

    assert peak_bytes(work) < 4 * MIB


def endless_rows():
    return Dataset.from_generator(lambda: (np.zeros(1 << 15) for _ in itertools.count()))


@pytest.mark.timeout(20)
@pytest.mark.parametrize("operator", ["shuffle", "batch", "cache"])
@pytest.mark.parametrize(
    "source",
    [
        pytest.param(Dataset.counter, id="counter"),
        pytest.param(lambda: Dataset.range(3).repeat(), id="repeat"),
        pytest.param(lambda: Dataset.counter().map(lambda _: np.zeros(1 << 15)), id="map"),
        pytest.param(lambda: Dataset.counter().filter(lambda _: True), id="filter"),
        pytest.param(endless_rows, id="generator"),
        pytest.param(
            lambda: Dataset.from_generator(lambda: itertools.repeat("x" * 9999)), id="text"
        ),
    ],
)
def test_gathering_an_endless_input_is_a_quick_error(source, operator):
    sizes = [] if operator == "cache" else [10**15]
    with pytest.raises((hr.MemoryBudgetError, ValueError), match=operator) as caught:
        for _ in with_budget(getattr(source(), operator)(*sizes), MIB):
            pass
    assert any(word in str(caught.value) for word in ("memory_budget", "take", "repeat"))


GATHERERS = {
    "window": lambda d: d.window(10**15),
    "group_by_window": lambda d: grouped(d, 10**15),
    "bucket_by_sequence_length": lambda d: bucketed(d, 10**15),
    "padded_batch": lambda d: d.padded_batch(10**15),
    "ragged_batch": lambda d: d.ragged_batch(10**15),
    "rebatch": lambda d: d.map(np.atleast_2d).rebatch([10**15, 1]),
    "interleave": lambda d: d.interleave(Dataset.from_tensors, 10**15),
}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("operator", GATHERERS)
@pytest.mark.parametrize("source", [Dataset.counter, endless_rows])
def test_windows_and_groups_respect_the_budget(source, operator):
    def work():
        with pytest.raises(hr.MemoryBudgetError, match=operator):
            for _ in with_budget(GATHERERS[operator](source()), 4 * MIB):
                pass

    assert peak_bytes(work) < 12 * MIB


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "build",
    [
        lambda: grouped(Dataset.counter(), 2, key=lambda x: x),
        lambda: grouped(stream(10**9), 10**9, key=lambda x: x % 500),
        lambda: Dataset.counter().unique(),
        lambda: Dataset.counter().interleave(Dataset.counter, 10**15, None, 2),
    ],
    ids=["many-groups", "small-pieces", "unique", "read-ahead"],
)
def test_many_small_things_respect_the_budget(build):
    def work():
        with pytest.raises(hr.MemoryBudgetError):
            for _ in with_budget(build(), MIB):
                pass

    assert peak_bytes(work) < 4 * MIB


@pytest.mark.parametrize("shape", [[2 * 10**17, 1], [2**62, 2**62], [0, 2**62]], ids=str)
def test_an_absurd_padded_shape_is_refused(shape):
    with pytest.raises(hr.MemoryBudgetError, match="pad less"):
        next(iter(Dataset.from_tensors(np.zeros((0, 1))).padded_batch(2, shape)))


def test_caching_an_endless_input_is_refused_at_the_call(tmp_path):
    for filename in ("", tmp_path / "cache"):
        with pytest.raises(ValueError, match="cache"):
            Dataset.range(3).repeat().cache(filename)


def test_ignore_errors_does_not_swallow_the_budget():
    with pytest.raises(hr.MemoryBudgetError):
        next(iter(with_budget(endless_rows().shuffle(10**9).ignore_errors(), MIB)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(10**15).shuffle(10**14),
        lambda: Dataset.range(10**15).batch(10**14),
        lambda: Dataset.from_tensors(np.zeros(MIB)).repeat(10**9).batch(10**9),
    ],
)
def test_a_finite_input_that_cannot_fit_is_refused(build):
    with pytest.raises(hr.MemoryBudgetError):
        next(iter(build()))


@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced RLIMIT_AS")
def test_the_default_budget_follows_the_limit_of_the_process():
    code = """
        import itertools, resource
        list(hr.Dataset.range(2).map(abs).shuffle(2))
        with open("/proc/self/statm") as status:
            limit = int(status.read().split()[0]) * resource.getpagesize() + (400 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        rows = hr.Dataset.from_generator(lambda: (np.zeros(1 << 17) for _ in itertools.count()))
        try:
            next(iter(rows.shuffle(10**12)))
        except hr.MemoryBudgetError as error:
            print(json.dumps(str(error)))
    """
    assert "shuffle" in run_python(code)


@pytest.mark.parametrize(
    "follow",
    [
        lambda d: d.shuffle(8),
        lambda d: d.batch(8).unbatch(),
        lambda d: d.take(8).shuffle(8).repeat(50),
        lambda d: d.prefetch(4),
        lambda d: flat(d.window(8)),
        lambda d: grouped(d, 8),
        lambda d: bucketed(d, 8).rebatch([3, 5]).unbatch(),
    ],
)
def test_rows_that_left_a_buffer_no_longer_count(follow):
    dataset = with_budget(follow(endless_rows().take(400)), 16 * MIB)  # 100 MiB pass by.
    assert sum(1 for _ in dataset) == 400


@pytest.mark.parametrize(
    "follow", [lambda d: d.prefetch(10**30), lambda d: d.map(lambda x: x, 10**30)]
)
def test_unbounded_read_ahead_stops_by_itself(follow):
    made = []
    rows = Dataset.range(2000).map(lambda i: made.append(i) or np.zeros(1 << 15))
    with iter(with_budget(follow(rows), 8 * MIB)) as iterator:
        next(iterator)
        count = 0
        while count != len(made):
            count = len(made)
            time.sleep(0.1)
    assert count < 500


@pytest.mark.parametrize(
    "follow", [lambda d: d.shuffle(10**15, seed=1), lambda d: d.map(abs).global_shuffle(1)]
)
def test_a_full_shuffle_of_positions_needs_no_table(follow):
    dataset = follow(Dataset.range(10**15))
    assert peak_bytes(lambda: outcomes(dataset, 100)) < 4 * MIB
    assert max(values(dataset, 100)) > 10**14


def test_a_large_array_is_borrowed_not_copied():
    data = np.zeros((1 << 18, 4096), np.uint8)  # 1 GiB that is never touched.

    def work():
        dataset = Dataset.from_tensor_slices(data).shuffle(len(data)).batch(128)
        assert next(iter(dataset)).shape == (128, 4096)

    assert peak_bytes(work) < 64 * MIB


@pytest.mark.parametrize(
    "follow", [lambda d: d, lambda d: d.map(lambda x: x, 2).prefetch(2), lambda d: d.shuffle(4)]
)
@pytest.mark.parametrize("optimize", [True, False])
def test_blocks_of_large_rows_are_capped_in_bytes(follow, optimize):
    dataset = follow(Dataset.from_tensor_slices(np.zeros((512, MIB), np.uint8)))
    assert peak_bytes(lambda: outcomes(with_optimizer(dataset, optimize), 2)) < 96 * MIB


@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_a_map_that_shrinks_rows_reads_few_at_a_time(source):
    dataset = source(2000).map(lambda _: np.zeros(1 << 14)).map(lambda x: x[0]).shuffle(5000)
    tracemalloc.start()
    try:
        assert len(next(iter(dataset.batch(2000)))) == 2000
        assert tracemalloc.get_traced_memory()[1] < 64 << 20  # All rows would take 256 MiB.
    finally:
        tracemalloc.stop()


def test_finished_passes_give_back_their_copy_of_a_cache():
    megabyte = Dataset.from_tensor_slices(np.zeros((100, 10_000), np.uint8)).cache()
    batches = megabyte.global_shuffle(1).repeat(20).batch(10)
    assert len(list(batches.with_options(hr.Options(memory_budget=4 << 20)))) == 200


def test_the_variables_that_buffered_errors_let_go_of_are_not_counted():
    def fail(_):
        scratch = np.ones(1 << 20, np.uint8)
        raise KeyError(len(scratch))

    errors = stream(50).map(fail).shuffle(50).with_options(hr.Options(memory_budget=16 << 20))
    assert values(errors) == [KeyError] * 50


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_large_batches_reuse_their_memory():
    program = """
        import ctypes, resource
        ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE, so that every page counts.
        rows = hr.Dataset.from_tensor_slices(np.ones((64, 1 << 20), np.uint8))
        dataset = rows.map(lambda row: row).batch(8)
        for _ in range(3):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            assert sum(map(len, dataset)) == 64
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        print(faults * resource.getpagesize())
    """
    assert run_python(program) < 16 * MIB
