"""Workers run in parallel, keep the order, and stop when they are no longer wanted."""

import gc
import itertools
import signal
import threading
import time

import pytest
from support import (
    RowError,
    fail_on,
    finish,
    no_leaked_threads,
    outcomes,
    restored,
    run_python,
    saved,
    start_python,
    stream,
    values,
    wait_until,
    worker_threads,
)

import headrace as hr
from headrace import Dataset


def slow(x):
    time.sleep(0.002)
    return x


THREADED = pytest.mark.parametrize(
    "follow",
    [
        pytest.param(lambda d: d.prefetch(2), id="prefetch"),
        pytest.param(lambda d: d.map(slow, 3), id="map"),
        pytest.param(lambda d: d.map(slow, 2).prefetch(2).map(slow, 2).prefetch(1), id="chain"),
        pytest.param(lambda d: Dataset.zip(d.prefetch(1), d.map(slow, 2)), id="zip"),
        pytest.param(lambda d: d.flat_map(lambda _: d.take(50).prefetch(1)), id="flat_map"),
    ],
)


@pytest.fixture(autouse=True)
def _no_leaks():
    with no_leaked_threads():
        yield


def running(dataset):
    before, iterator = worker_threads(), iter(dataset)
    outcomes(iterator, 2)
    threads = worker_threads() - before
    assert threads
    return iterator, threads


def all_stop(threads):
    return wait_until(lambda: not any(thread.is_alive() for thread in threads), 5)


@THREADED
def test_close_stops_the_workers(follow):
    iterator, threads = running(follow(Dataset.counter()))
    iterator.close()
    iterator.close()
    assert all_stop(threads)


@THREADED
def test_leaving_a_with_block_stops_the_workers(follow):
    iterator, threads = running(follow(Dataset.counter()))
    with pytest.raises(RowError), iterator:
        raise RowError
    assert all_stop(threads)


@THREADED
def test_dropping_the_iterator_stops_the_workers(follow):
    iterator, threads = running(follow(Dataset.counter()))
    del iterator
    assert all_stop(threads)


@THREADED
def test_collecting_a_cycle_stops_the_workers(follow):
    iterator, threads = running(follow(Dataset.counter().map(fail_on(1))))
    cycle = [iterator]
    cycle.append(cycle)
    del iterator, cycle
    gc.collect()
    assert all_stop(threads)


@THREADED
def test_reaching_the_end_stops_the_workers(follow):
    iterator, threads = running(follow(Dataset.counter()).take(5))
    assert len(list(iterator)) == 3
    assert all_stop(threads)


@THREADED
def test_loading_a_state_stops_the_old_workers(follow):
    iterator, threads = running(follow(Dataset.counter()))
    iterator.load_state_dict(saved(iterator))
    assert all_stop(threads)


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "search",
    [
        lambda d: d.filter(lambda x: x < 2),
        lambda d: d.map(lambda x: x if x < 2 else 1 // 0).ignore_errors(),
        lambda d: d.flat_map(lambda x: Dataset.range(int(x < 2))),
    ],
)
def test_close_stops_a_worker_that_finds_no_more_rows(search):
    iterator, threads = running(search(Dataset.counter()).prefetch(1))
    iterator.close()
    assert all_stop(threads)


@pytest.mark.parametrize("follow", [lambda d: d, lambda d: d.shuffle(2).prefetch(2)])
def test_close_lets_a_generator_clean_up(follow):
    cleaned = threading.Event()

    def rows():
        try:
            yield from itertools.count()
        finally:
            cleaned.set()

    iterator = iter(follow(Dataset.from_generator(rows)))
    next(iterator)
    iterator.close()
    assert cleaned.wait(5)


def test_a_closed_iterator_can_still_be_saved():
    with iter(stream(6).prefetch(2)) as iterator:
        outcomes(iterator, 2)
    assert values(restored(stream(6), saved(iterator))) == [2, 3, 4, 5]


def test_calls_overlap():
    barrier = threading.Barrier(4, timeout=5)
    dataset = Dataset.range(4).map(lambda x: (barrier.wait(), x)[1], 4)
    assert values(dataset) == [0, 1, 2, 3]


def test_order_holds_when_later_rows_finish_first():
    dataset = Dataset.range(12).map(lambda x: time.sleep(0.002 * (12 - x)) or x, 4)
    assert values(dataset) == list(range(12))


def threads_used(calls, options=None, rows=60):
    dataset = Dataset.range(rows).map(lambda x: (slow(x), threading.get_ident()), calls)
    return {int(thread) for _, thread in dataset.with_options(options or hr.Options())}


def test_thread_counts_are_limits():
    assert threads_used(None) == {threading.get_ident()}
    assert 2 <= len(threads_used(3)) <= 3
    assert len(threads_used(8, hr.Options(max_threads=2))) <= 2


def test_autotune_gives_threads_to_a_function_that_waits():
    assert len(threads_used(hr.AUTOTUNE, rows=200)) > 1


def test_prefetch_works_ahead():
    made = []
    with iter(Dataset.range(100).map(lambda x: made.append(x) or x).prefetch(5)) as iterator:
        next(iterator)
        assert wait_until(lambda: len(made) >= 6)


@pytest.mark.timeout(20)
@pytest.mark.parametrize("follow", [lambda d: d.prefetch(4), lambda d: d.prefetch(1).batch(1)])
def test_prefetch_does_not_hold_back_a_row_until_the_next_is_ready(follow):
    delivered = threading.Event()

    def rows():
        yield True
        yield delivered.wait(3)

    iterator = iter(follow(Dataset.from_generator(rows)))
    next(iterator)
    delivered.set()
    assert next(iterator)


@pytest.mark.timeout(20)
def test_a_function_may_run_a_parallel_pipeline_of_its_own():
    options = hr.Options(max_threads=1)

    def total(count):
        return sum(Dataset.range(count).map(abs, 2).prefetch(1).with_options(options), count)

    assert values(Dataset.range(5).map(total, 4).with_options(options)) == [0, 1, 3, 6, 10]


def test_threads_that_share_an_iterator_get_every_row_once():
    iterator, rows = iter(stream(3000).map(abs).batch(2)), []
    readers = [threading.Thread(target=lambda: rows.extend(values(iterator))) for _ in range(3)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert sorted(rows) == [[i, i + 1] for i in range(0, 3000, 2)]


@pytest.mark.parametrize("follow", [lambda d: d.batch(4), lambda d: d.shuffle(5, seed=1).batch(4)])
def test_a_state_saved_after_an_interrupt_loses_no_row(follow):
    armed = [True]

    def interrupt(x):
        if x == 10 and armed:
            armed.clear()
            raise KeyboardInterrupt
        return x

    iterator, got = iter(follow(Dataset.range(20).map(interrupt))), []
    with pytest.raises(KeyboardInterrupt):
        for batch in iterator:
            got.append(batch.tolist())
    got += values(restored(follow(Dataset.range(20).map(interrupt)), saved(iterator)))
    assert got == values(follow(Dataset.range(20)))


STUCK = """
    import threading
    def stuck(x):
        if x == 0:
            print("stuck")
        threading.Event().wait()
"""


@pytest.mark.parametrize("stage", ["map(stuck).prefetch(2)", "map(stuck, 2)"])
def test_ctrl_c_ends_a_process_whose_workers_are_stuck(stage):
    process = start_python(STUCK, f"with iter(hr.Dataset.counter().{stage}) as it: next(it)")
    assert process.stdout.readline().strip() == "stuck"
    time.sleep(0.05)  # Lets the main thread reach its wait.
    process.send_signal(signal.SIGINT)
    result = finish(process, 15)
    assert result.returncode == -signal.SIGINT
    assert result.stderr.strip().endswith("KeyboardInterrupt")


def test_the_interpreter_exits_quietly_with_iterators_still_running():
    code = """
        rows = hr.Dataset.from_tensor_slices(np.zeros((5000, 500))).shuffle(5000).repeat()
        iterators = [iter(rows.batch(256).map(np.sin, 2).prefetch(n)) for n in (1, 50)]
        for iterator in iterators:
            next(iterator)
    """
    result = finish(start_python(code), 15)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_fork_while_another_thread_claims_an_epoch():
    status = run_python("""
        import os, signal
        import headrace as hr
        from headrace._core.plan import random

        with random._epoch_lock:
            child = os.fork()
            if not child:
                signal.alarm(20)
                os._exit(len(list(hr.Dataset.range(7).shuffle(7))))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """)
    assert status == 7


def test_iterating_imports_nothing_that_a_fork_could_interrupt():
    imported = run_python("""
        dataset = hr.Dataset.range(9).shuffle(9).map(abs, 2).batch(2).prefetch(1)
        before = set(sys.modules)
        list(dataset)
        print(json.dumps(sorted(set(sys.modules) - before)))
    """)
    assert imported == []
