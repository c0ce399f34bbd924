"""User functions run once for each row that is demanded, and for no other."""

import numpy as np
import pytest
from support import outcomes, restored, saved, values, with_optimizer

from headrace import Dataset

ROWS = 1000


def from_generator(note):
    return Dataset.from_generator(lambda: (note(i) for i in range(ROWS)))


def from_indexable(note):
    class Noted:
        __getitem__ = staticmethod(note)

        def __len__(self):
            return ROWS

    return Dataset.from_indexable(Noted())


CALLERS = {
    "map": lambda note: Dataset.range(ROWS).map(note),
    "random_map": lambda note: Dataset.range(ROWS).random_map(lambda x, _: note(x)),
    "filter": lambda note: Dataset.range(ROWS).filter(lambda x: note(x) >= 0),
    "flat_map": lambda note: Dataset.range(ROWS).flat_map(lambda x: Dataset.from_tensors(note(x))),
    "from_generator": from_generator,
    "from_indexable": from_indexable,
}


@pytest.fixture(params=CALLERS)
def watched(request):
    """A dataset of 0, 1, 2, ... and the list of rows for which its function ran."""
    calls = []

    def note(row):
        calls.append(int(row))
        return np.int64(row)

    return CALLERS[request.param](note), calls


def test_nothing_runs_before_the_first_element(watched):
    dataset, calls = watched
    dataset = dataset.shuffle(5).batch(2).repeat(2).cache()
    dataset.cardinality()
    dataset.explain()
    repr(dataset)
    with iter(dataset) as iterator:
        iterator.state_dict()
    assert calls == []


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "follow, asked, needed",
    [
        pytest.param(lambda d: d, 3, 3, id="next"),
        pytest.param(lambda d: d.take(3), None, 3, id="take"),
        pytest.param(lambda d: d.take(0), None, 0, id="take-none"),
        pytest.param(lambda d: d.batch(4), 2, 8, id="batch"),
        pytest.param(lambda d: d.take(5).batch(100), None, 5, id="take-batch"),
        pytest.param(lambda d: d.batch(4).unbatch(), 5, 8, id="unbatch"),
        pytest.param(lambda d: d.filter(lambda x: x % 3 == 0).batch(3), 1, 7, id="filter"),
        pytest.param(lambda d: d.enumerate().repeat(), 2, 2, id="repeat"),
        pytest.param(lambda d: d.cache(), 2, 2, id="cache"),
        pytest.param(lambda d: d.ignore_errors(), 2, 2, id="ignore_errors"),
        pytest.param(lambda d: Dataset.zip(Dataset.range(3), d).batch(9), None, 3, id="zip"),
        pytest.param(lambda d: Dataset.sample_from_datasets([d]), 2, 2, id="sample"),
        pytest.param(
            lambda d: d.flat_map(lambda _: Dataset.range(5)).batch(7), 1, 2, id="flat_map"
        ),
    ],
)
def test_only_demanded_rows_run(watched, follow, asked, needed, optimize):
    dataset, calls = watched
    outcomes(with_optimizer(follow(dataset), optimize), asked)
    assert calls == list(range(needed))


def test_a_shuffle_reads_no_further_than_its_buffer(watched):
    dataset, calls = watched
    assert len(outcomes(dataset.shuffle(10, seed=1), 3)) == 3
    assert 3 <= len(calls) == len(set(calls)) <= 13


def test_element_spec_runs_the_function_on_one_element():
    calls = []
    dataset = Dataset.range(ROWS).map(lambda x: calls.append(x) or x / 2).batch(50)
    assert dataset.element_spec.dtype == np.float64
    assert calls == [0]


def test_restore_does_not_run_map_again_for_delivered_rows():
    calls = []

    def build():
        return Dataset.range(ROWS).map(lambda x: calls.append(x) or x).batch(10)

    iterator = iter(build())
    outcomes(iterator, 50)
    calls.clear()
    assert values(restored(build(), saved(iterator)), 1) == [list(range(500, 510))]
    assert calls == list(range(500, 510))


def test_functions_are_not_vectorised():
    shapes = Dataset.from_tensor_slices(np.zeros((6, 3))).map(lambda x: x.size).batch(6)
    assert values(shapes) == [[3] * 6]
