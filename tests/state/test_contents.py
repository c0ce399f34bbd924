"""A state notices other rows in memory, and refuses what JSON would change."""

import numpy as np
import pytest
from support import values

import headrace as hr
from headrace import Dataset

PATHS = [f"/data/{kind}/0.png" for kind in "abcd"]


def state_of(rows):
    with iter(rows) as iterator:
        next(iterator)
        return iterator.state_dict()


@pytest.mark.parametrize("rows", [PATHS, np.arange(4), np.arange(24.0).reshape(4, 2, 3)])
@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, Dataset.from_indexable])
def test_another_order_is_refused_unless_strict_is_false(source, rows):
    state, other = state_of(source(rows)), source(rows[::-1])
    with iter(other) as iterator:
        with pytest.raises(hr.CheckpointError, match=r"another order.*strict=False"):
            iterator.load_state_dict(state)
        iterator.load_state_dict(state, strict=False)
        assert values(iterator) == values(other)[1:]


def test_paths_may_move_together():
    moved = [path.replace("/data", "/mnt/copy") for path in PATHS]
    with iter(Dataset.from_tensor_slices(moved)) as iterator:
        iterator.load_state_dict(state_of(Dataset.from_tensor_slices(PATHS)))
        assert values(iterator) == moved[1:]


def test_nested_integer_keys_are_refused():
    class Counter:
        def __iter__(self):
            return self

        def __next__(self):
            return 0

        def state_dict(self):
            return {"shards": [{3: 10}]}

        def load_state_dict(self, state):
            raise AssertionError

    with pytest.raises(TypeError, match="keys must be strings, but one is 3"):
        state_of(Dataset.from_stateful(Counter))
