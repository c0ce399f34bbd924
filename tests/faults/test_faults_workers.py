"""prefetch(executor="process") when its parent is killed or interrupted, or runs for long."""

import gc
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from support import (
    finish,
    no_leaked_threads,
    restored,
    run_python,
    start_python,
    values,
    wait_until,
)

from headrace import Dataset


def descendants(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for task in tasks for child in task.read_text().split()]
    return children + [later for child in children for later in descendants(child)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


# How each pipeline ends, and its processes. With partitions, a third one collates.
DIVISIONS = {
    "by position": (".batch(2)", 2),
    "partitions": (".batch(2).shard_batches(1, 0, partitions=2)", 3),
}
each_division = pytest.mark.parametrize(("batched", "processes"), DIVISIONS.values(), ids=DIVISIONS)


@each_division
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_job_leaves_no_worker_and_resumes_without_any(how, batched, processes):
    pipeline = "Dataset.range(300).repeat().shuffle(9, seed=0).map(work)" + batched
    parent = start_python(f"""
        import itertools, time
        from headrace import Dataset
        calls = [0]

        def work(x):
            calls[0] += 1
            time.sleep(0.005)
            return sum(itertools.count()) if calls[0] > 60 else x  # It never releases the GIL.

        iterator = iter({pipeline}.prefetch(2, workers=2, executor="process"))
        for step, _ in enumerate(iterator):
            if step == 4:
                print(json.dumps(iterator.state_dict()))
    """)
    state, workers = json.loads(parent.stdout.readline()), descendants(parent.pid)
    assert len(workers) == processes
    parent.send_signal(how)
    result = finish(parent, 20)
    assert result.stderr.count("Traceback") == (how == signal.SIGINT)
    assert wait_until(lambda: not any(map(is_running, workers)))
    alone = eval(pipeline, {"Dataset": Dataset, "work": lambda x: x})
    assert values(restored(alone, state), 9) == values(alone.iterator(0), 14)[5:]


@each_division
def test_interrupts_at_any_moment_lose_and_repeat_nothing(batched, processes):
    interrupts, is_right = run_python(f"""
        import random, signal
        rows = hr.Dataset.range(99).repeat().map(lambda x: np.full(150_000, x, np.int32)){batched}
        iterator, got = iter(rows.prefetch(2, workers=2, executor="process").take(60)), []
        chance, interrupts, armed = random.Random(0), 0, False

        def interrupt(_, frame):
            if armed and frame.f_code.co_name not in ("_remove", "__del__", "remove"):
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        for _ in range(3):
            got.append(next(iterator))
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 2e-3))
                for row in iterator:
                    got.append(row)
                break
            except KeyboardInterrupt:
                interrupts += 1
            finally:
                armed = False
        got += iterator
        is_right = np.array_equal(got, list(rows.take(60)))
        print(json.dumps([interrupts, is_right]))
    """)
    assert interrupts >= 2
    assert is_right


@each_division
def test_epochs_whole_or_abandoned_leak_nothing(batched, processes):
    def held():
        gc.collect()
        pids = [os.getpid(), *descendants(os.getpid())]
        files = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
        maps = sum(Path(f"/proc/{pid}/maps").read_text().count("memfd:") for pid in pids)
        return np.array([len(pids), files, maps])

    def epochs(count):
        for epoch in range(count):
            assert len(list(map(len, dataset.take(1 + epoch % 9)))) == min(1 + epoch % 9, 8)

    before = held()
    rows = Dataset.range(16).map(lambda x: np.full(20_000, x))
    rows = rows.repeat() if "partitions" in batched else rows
    dataset = eval("rows" + batched).prefetch(2, workers=2, executor="process").take(8)
    with no_leaked_threads():
        epochs(9)
        early = held()
        epochs(27)
    assert all(held() <= early + np.array([0, 0, 16]))  # Timing decides how many buffers are used.
    assert early[0] == before[0] + processes
    dataset = None
    assert wait_until(lambda: all(held() <= before))
