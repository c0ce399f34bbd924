"""AUTOTUNE's choices on simulated machines, since this one has its own cores and its own load."""

import threading
import time

import pytest

import headrace as hr
from headrace._core.data.host import Host
from headrace._core.ops.mapping import tuning
from headrace._core.workers import crew, remote
from headrace._core.workers.remote import Pace

ROW_SECONDS = 0.005


def settle(tuner, speedup, busy):
    """The choice after some minutes. `busy` is the part of a row's time that takes a core."""
    for _ in range(4000):
        if workers := tuner.workers_to_try(256):
            rows = 8 * workers
            wall, cpu = rows * ROW_SECONDS / speedup(workers), rows * ROW_SECONDS * busy
            tuner.judge(workers, rows, wall, cpu, 256)
        else:
            workers = max(1, tuner.workers)
            wall = 20 * ROW_SECONDS * workers / speedup(workers)
            tuner.record(20, wall, 20 * ROW_SECONDS * busy)
    return tuner.workers


@pytest.mark.parametrize("cores", [2, 25, 200])
def test_threads_follow_a_function_that_changes(cores, monkeypatch):
    monkeypatch.setattr(tuning, "host", lambda: Host(cores, 1 << 30))
    tuner = tuning.Tuning()
    assert cores / 1.2 <= settle(tuner, lambda n: min(n, cores), 1) <= cores
    if cores > 2:
        assert 4 <= settle(tuner, lambda n: min(n, 4), 1) < 8  # A quarter of it holds the GIL.
    assert settle(tuner, lambda n: 1, 1) == 0
    assert 100 / 1.2 <= settle(tuner, lambda n: min(n, 100), 0.001) <= 200  # It waits for a server.


def test_workers_follow_what_the_consumer_needs():
    pace = Pace()
    for working, consuming, wanted in (0.1, 0.01, 13), (1.0, 0.001, 24), (0.01, 0.1, 1):
        for _ in range(1000):
            pace.observe(working, consuming, 24)
        assert wanted <= pace.workers <= wanted + (wanted < 24)


def test_workers_that_are_added_in_mid_pass_change_no_element(monkeypatch):
    monkeypatch.setattr(crew, "host", lambda: Host(4, 1 << 30))
    monkeypatch.setattr(remote, "_WINDOW_SECONDS", 0.02)
    threads = set()

    def wait(x):
        threads.add(threading.get_ident())
        time.sleep(0.002)
        return x

    batches = hr.Dataset.range(600).map(wait).batch(4).prefetch(2, workers=hr.AUTOTUNE)
    assert [row for batch in batches for row in batch] == list(range(600))
    assert len(threads) == 4
