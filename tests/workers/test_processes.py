"""map(executor="process") on real worker processes."""

import gc
import os
import platform
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from support import (
    assert_same,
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
)

import headrace as hr
from headrace import Dataset


def in_processes(dataset, function, workers=2):
    return dataset.map(function, workers, executor="process")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_closures_errors_and_large_arrays_equal_the_serial_run():
    Pair, scale = namedtuple("Pair", "big name"), 3

    def build(**options):
        rows = stream(60).map(fail_on(5)).shuffle(7, seed=1).map(fail_on(9), **options)
        return rows.random_map(
            lambda x, rng: {"p": Pair(np.full(20_000, x * scale), f"n{x}"), "r": rng.random()},
            seed=2,
            **options,
        )

    serial, parallel = build(), build(num_parallel_calls=2, executor="process")
    with no_leaked_threads():
        for _ in range(2):
            got = outcomes(parallel)
            assert_same(got, outcomes(serial))
    assert all(row["p"].big.flags.writeable for row in got if isinstance(row, dict))

    for saving, loading in (serial, parallel), (parallel, serial):
        with iter(saving) as iterator:
            outcomes(iterator, 25)
            assert_same(outcomes(restored(loading, saved(iterator))), outcomes(iterator))


def test_workers_last_across_epochs_see_new_values_and_go_with_their_dataset():
    setting = [0]
    dataset = in_processes(Dataset.range(20), lambda _: (os.getpid(), setting[0]), 1)
    ((pid, _),) = set(values(dataset))
    assert pid != os.getpid()
    setting[0] = 1
    assert values(dataset.take(1)) == [(pid, 1)]
    del dataset
    gc.collect()
    assert wait_until(lambda: not is_running(pid))


def test_an_exception_keeps_its_type_and_brings_its_traceback():
    class PickyError(Exception):
        def __init__(self, code, text):
            super().__init__(f"{code}: {text}")
            self.code = code

    def deep_inside(x):
        if x == 1:
            raise PickyError(7, "no")
        return threading.Lock() if x == 2 else x

    iterator = iter(in_processes(Dataset.range(4), deep_inside))
    assert next(iterator) == 0
    with pytest.raises(PickyError, match="7: no") as raised:
        next(iterator)
    assert raised.value.code == 7 and "in deep_inside" in str(raised.value.__cause__)
    with pytest.raises(TypeError, match="cannot leave its worker"):
        next(iterator)
    assert next(iterator) == 3


def test_a_killed_worker_is_replaced_and_its_rows_redone(tmp_path):
    def die_once(x):
        if x == 30 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        print("this must not disturb the pipe")
        return x

    assert values(in_processes(Dataset.range(60), die_once)) == list(range(60))
    assert (tmp_path / "died").exists()


def test_a_row_that_always_kills_its_worker_is_given_up():
    dataset = in_processes(Dataset.range(1), lambda _: os._exit(3), 1)
    with pytest.raises(RuntimeError, match=r"died 3 times on elements 0 to 0 \(exit status 3\)"):
        list(dataset.ignore_errors())


def test_bad_arguments_are_refused_at_the_call():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="must pickle the function"):
        in_processes(Dataset.range(1), lambda x: lock)
    with pytest.raises(ValueError, match="executor must be"):
        Dataset.range(1).map(abs, executor="fork")


def test_arrays_take_the_pipe_when_shared_memory_is_short():
    # The limit on file sizes applies to shared memory too, and workers inherit it.
    assert run_python("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        rows = hr.Dataset.range(6).map(lambda i: np.full(300_000, i))
        print([int(x.sum()) for x in rows.map(lambda x: x + 1, 2, executor="process")])
    """) == [300_000 * (i + 1) for i in range(6)]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_parent_that_is_stopped(how):
    shared_before = set(os.listdir("/dev/shm"))
    parent = start_python("""
        import time
        def work(x):
            time.sleep(0 if x < 1 else 1000)
            return os.getpid(), np.zeros(100_000)
        for pid, _ in hr.Dataset.range(9).map(work, 2, executor="process"):
            print(pid)
    """)
    assert parent.stdout.readline()
    time.sleep(0.2)
    tasks = Path(f"/proc/{parent.pid}/task").glob("*/children")
    workers = [pid for task in tasks for pid in task.read_text().split()]
    assert len(workers) == 2
    parent.send_signal(how)
    assert finish(parent, 10).returncode != 0
    assert wait_until(lambda: not any(map(is_running, workers)))
    assert set(os.listdir("/dev/shm")) <= shared_before


def test_records_and_ragged_rows_travel(tmp_path):
    (tmp_path / "a.txt").write_text("a\nbb\nccc\n")
    lines = hr.TextLineDataset(tmp_path / "a.txt", encoding=None).batch(2)
    lengths = in_processes(lines, lambda batch: hr.Ragged.from_rows([list(x) for x in batch]), 1)
    assert [batch.row_lengths().tolist() for batch in lengths] == [[1, 2], [3]]


def test_closing_ends_a_worker_that_is_stuck(tmp_path):
    def stick(x):
        if x:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(1000)
        return x

    dataset = in_processes(Dataset.range(2), stick, 1)
    with no_leaked_threads(), iter(dataset) as iterator:
        next(iterator)
        assert wait_until(lambda: any(tmp_path.iterdir()))
    assert not any(is_running(path.name) for path in tmp_path.iterdir())


def test_many_epochs_whole_or_abandoned_use_one_worker_and_no_more_files():
    dataset = in_processes(Dataset.range(8), lambda _: os.getpid(), 1)
    (pid,) = set(values(dataset))
    gc.collect()
    files = len(os.listdir("/proc/self/fd"))
    with no_leaked_threads():
        for epoch in range(200):
            assert set(values(dataset.take(1 + epoch % 9))) == {pid}
    assert len(os.listdir("/proc/self/fd")) <= files


def test_relative_paths_follow_the_working_folder(tmp_path, monkeypatch):
    dataset = in_processes(Dataset.range(1), lambda _: Path("name").read_text(), 1)
    for name in "first", "second":
        (tmp_path / name).mkdir()
        (tmp_path / name / "name").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        assert values(dataset) == [name]


def test_a_function_that_exits_is_reported_with_its_status():
    with pytest.raises(RuntimeError, match=r"\(exit status 4\)"):
        list(in_processes(Dataset.range(1), lambda _: sys.exit(4), 1))


def test_a_script_needs_no_main_guard_and_may_use_its_modules_and_fork(tmp_path):
    (tmp_path / "helpers.py").write_text("def double(x): return 2 * x")
    (tmp_path / "train.py").write_text(
        "import os, headrace as hr, helpers\n"
        "dataset = hr.Dataset.range(4).map(helpers.double, 1, executor='process')\n"
        "print(sum(dataset), flush=True)\n"
        "if os.fork(): os.wait()\n"
        "print(sum(dataset))\n"
    )
    result = subprocess.run([sys.executable, tmp_path / "train.py"], capture_output=True, text=True)
    assert result.stdout.split() == ["12"] * 3, result.stderr


def test_global_shuffle_after_processes_equals_the_serial_run():
    rows = Dataset.range(50)
    serial, parallel = rows.map(fail_on(3)), in_processes(rows, fail_on(3))
    assert_same(*(outcomes(dataset.global_shuffle(seed=1)) for dataset in (parallel, serial)))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's allocator")
def test_a_worker_uses_freed_memory_again_and_gives_it_back_when_idle():
    def faults_of_a_large_temporary(_):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        assert len(b"x" * size) == size
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before, os.getpid()

    def resident():
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()

    size = 200 << 20
    dataset = in_processes(Dataset.range(4), faults_of_a_large_temporary, 1)
    (first, pid), *later = dataset
    assert sum(faults for faults, _ in later) < first / 2
    assert wait_until(lambda: resident() < size)
