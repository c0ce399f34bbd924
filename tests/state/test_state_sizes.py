"""A state stays small, however many rows an operator holds."""

import json

import numpy as np
import pytest
from support import (
    outcomes,
    restored,
    saved,
    stream,
    values,
)

from headrace import Dataset


def first_of(rows):
    return rows.take(1)


LARGE_BUFFERS = {
    "window": lambda d: d.window(2000, 7).flat_map(first_of),
    "large-groups": lambda d: d.group_by_window(lambda x: x % 60, lambda _, rows: rows, 100),
    "many-groups": lambda d: d.group_by_window(lambda x: x % 300, lambda _, rows: rows, 9),
    "buckets": lambda d: d.bucket_by_sequence_length(lambda x: x % 9, [3], [900, 999]).unbatch(),
    "interleave": lambda d: d.interleave(lambda _: stream(99).shuffle(50, seed=1), 16),
    "threads": lambda d: d.interleave(lambda _: stream(99).shuffle(50, seed=1), 16, 3, 2),
    "unique": lambda d: d.unique(),
    "scan": lambda d: d.scan(np.zeros(2000), lambda state, x: (state, x)),
    "global_shuffle": lambda d: d.global_shuffle(1),
}


@pytest.mark.parametrize("name", LARGE_BUFFERS)
def test_the_state_holds_no_rows(name):
    dataset = LARGE_BUFFERS[name](Dataset.range(10**9, 10**9 + 20_000))
    with iter(dataset) as iterator:
        assert len(outcomes(iterator, 333)) == 333
        state, want = saved(iterator), values(iterator, 50)
    assert len(json.dumps(state)) < 2048
    with restored(dataset, state) as iterator:
        assert values(iterator, 50) == want
