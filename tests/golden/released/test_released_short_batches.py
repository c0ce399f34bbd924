"""After a released state the ranks lose no row and repeat none. Fix the code, never the records."""

import itertools

import pytest
from golden.released import records
from golden.released.short_batches import CASES, RANKS, STEPS, job, steps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RECORDS = records.read("short_batches")


def rows(name, steps):
    """Each id with the number of its pass. The pipelines that repeat begin each pass with 0."""
    ids = [n for step in steps for n in step]
    passes = itertools.accumulate(name.startswith("repeat") and n == 0 for n in ids)
    return list(zip(passes, ids, strict=True))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_the_ranks_deliver_every_row_that_was_left(name, optimize):
    whole = RECORDS[name]["steps"]
    for step, state in RECORDS[name]["states"].items():
        with job(name, RANKS, state, optimize) as iterators:
            got = rows(name, whole[: int(step)] + steps(iterators, 2 * STEPS))
        assert len(got) == len(set(got)), step
        assert not set(rows(name, whole)) - set(got), step
