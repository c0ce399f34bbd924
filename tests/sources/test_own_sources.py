"""from_indexable and from_stateful, over sources that users write."""

import itertools

import numpy as np
import pytest
from support import restored, saved, values
from support.contract_rows.extending import Resumable

from headrace import Dataset


def test_from_indexable_asks_for_many_items_at_once():
    class Source(list):
        def __getitems__(self, positions):
            requests.append(positions)
            return [np.full(2, self[position]) for position in positions]

    requests = []
    batches = values(Dataset.from_indexable(Source(range(400))).shuffle(400).batch(100))
    assert sorted(row[0] for batch in batches for row in batch) == list(range(400))
    assert sorted(itertools.chain(*requests)) == list(range(400)) and len(requests) < 10


def test_from_stateful_resumes_without_replay():
    made = []
    dataset = Dataset.from_stateful(lambda: Resumable(lambda row: made.append(row) or row["id"]))
    with iter(dataset.batch(3)) as iterator:
        next(iterator), next(iterator)
        state = saved(iterator)
    made.clear()
    assert values(restored(dataset.batch(3), state)) == [[6, 7, 8]] and len(made) == 3


def test_from_stateful_names_what_its_iterator_lacks():
    class Opaque(Resumable):
        def state_dict(self):
            return {"generator": np.random.default_rng()}

    with pytest.raises(TypeError, match="state_dict and load_state_dict"):
        next(iter(Dataset.from_stateful(lambda: iter([1]))))
    with pytest.raises(TypeError, match="JSON values"):
        next(iter(Dataset.from_stateful(Opaque)))
