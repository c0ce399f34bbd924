"""User functions see the consumer's context variables, wherever and whenever they run."""

import contextvars
import time

import numpy as np
import pytest
from support import restored, saved, values

import headrace as hr
from headrace import Dataset

VARIABLE = contextvars.ContextVar("variable", default=0)
WAYS = {
    "inline": lambda d, f: d.map(f),
    "prefetch": lambda d, f: d.map(f).prefetch(2),
    "threads": lambda d, f: d.map(f, 2),
    "autotune": lambda d, f: d.map(f, hr.AUTOTUNE),
    "gathered": lambda d, f: d.map(f, 2).global_shuffle(0),
    "interleave": lambda d, f: d.batch(50).interleave(
        lambda x: Dataset.from_tensor_slices(x).map(f), 4, num_parallel_calls=2
    ),
}


def zeros():
    return Dataset.from_tensor_slices(np.zeros(200))


@pytest.mark.parametrize("pause", [0, 0.002])
@pytest.mark.parametrize("way", WAYS)
def test_the_error_state_holds_for_quick_and_slow_consumers(way, pause):
    found = []
    with np.errstate(divide="raise"), iter(WAYS[way](zeros(), lambda x: 1 / x)) as iterator:
        for _ in range(20):
            found += values(iterator, 10)
            time.sleep(pause)
    assert found == [FloatingPointError] * 200


def test_the_error_state_reaches_worker_processes():
    with np.errstate(divide="raise"):
        assert (
            values(zeros().take(3).map(lambda x: 1 / x, 1, executor="process"))
            == [FloatingPointError] * 3
        )


@pytest.mark.parametrize("way", WAYS)
def test_variables_come_from_the_loop_and_not_from_the_restore(way):
    dataset = WAYS[way](zeros(), lambda x: VARIABLE.get())
    with iter(dataset) as iterator:
        values(iterator, 5)
        resumed = restored(dataset, saved(iterator))
    time.sleep(0.02)
    token = VARIABLE.set(7)
    try:
        assert values(resumed) == [7] * 195
    finally:
        VARIABLE.reset(token)
