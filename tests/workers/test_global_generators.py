"""Draws from Python's and NumPy's global generators in worker processes."""

import random

import numpy as np
import pytest
from support import restored, saved, values

from headrace import Dataset


def draw(_=None):
    return random.random() + np.random.normal()


class Noisy:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return draw()

    def __getitems__(self, indices):
        return [draw() for _ in indices]


def in_processes(dataset, workers):
    return dataset.prefetch(2, workers=workers, executor="process")


def two_views(workers):
    view = Dataset.range(12).map(draw, 3)
    items = Dataset.from_indexable(Noisy())
    return in_processes(Dataset.zip(view, view, items).repeat(3), workers)


def streamed(workers):
    rows = Dataset.from_generator(lambda: map(draw, range(30))).filter(lambda _: draw() > 0)
    return in_processes(rows.map(lambda x: (x, draw()), 3).repeat(2), workers)


def other_functions(workers):
    rows = Dataset.range(12).flat_map(lambda _: Dataset.from_tensors(np.full(3, draw())).unbatch())
    rows = rows.scan(0, lambda state, x: (state, x + draw())).take_while(lambda _: draw() < 4)
    groups = rows.group_by_window(
        lambda _: int(draw() > 0), lambda _, group: group, None, lambda _: random.randint(1, 3)
    )
    return in_processes(groups.map(lambda x: (x,)), workers)


def mapped(workers):
    return Dataset.range(12).map(lambda _: (draw(),), workers, executor="process").repeat(3)


@pytest.mark.parametrize("build", [two_views, streamed, other_functions, mapped])
def test_draws_follow_from_the_epoch_and_the_position(build):
    before, dataset = random.getstate(), build(2)
    first = values(dataset)
    with iter(dataset) as iterator:
        second, state = values(iterator, 5), saved(iterator)
        rest = values(iterator)
    draws = [number for row in first + second + rest for number in row]
    assert len(set(draws)) == len(draws) > 40
    other = build(1)
    assert values(other) == first
    assert values(restored(other, state)) == rest
    assert random.getstate() == before


def test_a_function_that_first_draws_late_is_seeded_too():
    rows = Dataset.range(60).map(lambda x: draw() if x >= 50 else 0.0)
    dataset = in_processes(rows.cache(), 1)
    first = values(dataset.iterator(epoch=0))
    assert len(set(first)) == 11
    assert values(in_processes(rows.cache(), 1)) == first
