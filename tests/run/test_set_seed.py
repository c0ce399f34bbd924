"""`hr.set_seed`."""

from support import values

import headrace as hr
from headrace import Dataset


def test_set_seed_fixes_the_operators_built_afterwards():
    def run(seed):
        hr.set_seed(seed)
        nested = Dataset.range(3).interleave(lambda _: Dataset.range(20).shuffle(20), 2, 1, 2)
        found = [values(nested)] + [values(Dataset.range(20).shuffle(20)) for _ in range(2)]
        return [*found, values(Dataset.range(20).shuffle(20).batch(4).shard_batches(2, 0))]

    try:
        first = run(1)
        assert first == run(1) and first[1] != first[2]
        assert all(a != b for a, b in zip(first, run(2), strict=True))
    finally:
        hr.set_seed(None)
    assert values(Dataset.range(99).shuffle(99)) != values(Dataset.range(99).shuffle(99))
