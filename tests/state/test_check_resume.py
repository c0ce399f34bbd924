"""`hr.testing.check_resume`."""

import itertools

import pytest
from support import fail_on, stream

import headrace as hr
from headrace import Dataset


def test_check_resume_passes_an_exact_pipeline_and_finds_hidden_state():
    def exact():
        rows = stream(40).map(fail_on(5)).random_map(lambda x, rng: {"x": rng.random(x % 3)})
        return rows.shuffle(7).ragged_batch(2).repeat()

    def counting():
        count = itertools.count()
        return Dataset.range(10).map(lambda x: next(count))

    hr.testing.check_resume(exact, steps=50)
    with pytest.raises(AssertionError, match="restore at element 1, element 1 is"):
        hr.testing.check_resume(counting)
