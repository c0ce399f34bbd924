"""A released state ends its epoch as it began. Fix the code, never the records."""

import pytest
from golden.released import records
from golden.released.finite_mixtures import CASES, EPOCH
from support import restored, saved, values, with_optimizer

RECORDS = records.read("finite_mixtures")


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_the_epoch_ends_as_it_would_have_also_after_another_restart(name, optimize):
    def build():
        return with_optimizer(CASES[name](), optimize)

    with restored(build(), RECORDS[name]["state"]) as iterator:
        got, state = values(iterator, 2), saved(iterator)
    dataset = build()
    assert repr(got + values(restored(dataset, state))) == RECORDS[name]["rest"]
    if name != "without-lengths":
        assert values(dataset) == values(build().iterator(epoch=EPOCH + 1))


def test_workers_end_that_epoch_alike():
    record, dataset = RECORDS["shuffled"], CASES["shuffled"]().prefetch(2, executor="process")
    assert repr(values(restored(dataset, record["state"]))) == record["rest"]
