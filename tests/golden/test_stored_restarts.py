"""Stored states with take-overs must keep working. Fix the code, never the records."""

import ast

import pytest
from golden.pipelines import SAVED_AFTER
from golden.restarts import AFTER_A_LOOK, CHANGES, FOLLOWING, data_loader, following, read_restarts
from golden.write import read_records
from support import restored, values

import headrace as hr


@pytest.mark.parametrize("name", CHANGES)
def test_a_stored_state_from_after_a_change_restores(name):
    record = read_restarts()[name]
    assert values(restored(CHANGES[name](1), record["state"]), FOLLOWING) == record["following"]


def test_a_stored_state_of_the_data_loader_restores():
    record, loader = read_restarts()["DataLoader"], data_loader()
    loader.load_state_dict(record["state"])
    assert following(loader) == record["following"]


@pytest.mark.parametrize("name", AFTER_A_LOOK)
def test_a_stored_state_from_after_a_look_restores(name):
    record, loader = read_restarts()[name], AFTER_A_LOOK[name]()
    loader.load_state_dict(record["state"])
    assert loader.epoch == 0 and following(loader) == record["following"] and loader.epoch == 1


def test_a_released_state_goes_on_with_another_batch_size():
    record = read_records()["sliding-shuffle"]
    rest = [row for batch in record["epochs"][1][SAVED_AFTER:] for row in ast.literal_eval(batch)]
    iterator = iter(hr.Dataset.range(30).shuffle(5, seed=2).batch(10))
    iterator.load_state_dict(record["state"], strict=False)
    assert values(iterator) == [rest[:10], rest[10:]]
