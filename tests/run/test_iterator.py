"""An iterator's position, its epoch and its end."""

import pytest
from support import restored, saved, stream, values

from headrace import Dataset


def test_an_ended_iterator_stays_ended():
    iterator = iter(stream(1))
    assert iter(iterator) is iterator
    assert iterator.get_next() == 0
    assert [next(iterator, "end") for _ in range(3)] == ["end"] * 3


@pytest.mark.parametrize("build", [lambda: Dataset.range(9), lambda: stream(9).shuffle(3)])
def test_an_iterator_knows_its_position_and_epoch(build):
    dataset = build()
    values(dataset)
    iterator = iter(dataset)
    assert (iterator.position, iterator.epoch) == (0, 1)
    values(iterator, 4)
    later = build()
    resumed = restored(later, saved(iterator))
    next(resumed)
    assert (iterator.position, resumed.position, resumed.epoch) == (4, 5, 1)
    assert (iter(later).epoch, dataset.iterator(7).epoch) == (2, 7)
