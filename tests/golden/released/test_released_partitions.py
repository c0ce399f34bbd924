"""A released state finishes each partition's current pass. Fix the code, never the records.

Which share a partition reads in its later passes is left open.
"""

from collections import Counter

import pytest
from golden.released import records
from golden.released.partitions import (
    CASES,
    COUNT,
    PARTITIONS,
    SOURCE,
    job,
    moments,
    of_partition,
    steps,
)
from support import saved

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:the state has no")

RECORDS = records.read("partitions")
ENDLESS = [(name, moment) for name in CASES if CASES[name].passes for moment in moments(name)]
FINITE = [(name, moment) for name in CASES if not CASES[name].passes for moment in moments(name)]
JOBS = [(1, True), (2, False), (4, True)]  # Ranks, and whether to optimise.


def recorded(name, moment):
    """The states, and the steps before and after them."""
    epoch, step, _ = moments(name)[moment]
    whole = RECORDS[name]["epochs"][str(epoch)]
    return RECORDS[name]["states"][moment], whole[:step], whole[step:]


def of_source(steps, partition, source):
    return [n for n in of_partition(steps, partition) if n % COUNT // SOURCE == source]


def assert_pass_is_finished(before, after, got, length, in_order):
    passes = -(-len(before) // length)
    if in_order:
        left = passes * length - len(before)
        assert len(after) >= left
        assert got[:left] == after[:left]
        return
    owed = Counter(dict.fromkeys(before + after, passes)) - Counter(before)
    # Any later, and a lost row could be mistaken for its copy from another pass.
    deadline = next(n for n in range(len(after)) if owed <= Counter(after[:n]))
    assert not owed - Counter(got[:deadline])


@pytest.mark.parametrize(("name", "moment"), ENDLESS)
def test_each_partition_finishes_its_pass(name, moment):
    states, before, after = recorded(name, moment)
    results = []
    for ranks, optimize in JOBS:
        with job(name, ranks, states=states, optimize=optimize) as iterators:
            results.append(steps(iterators, len(after)))
    got = results[0]
    assert [pair for pair, other in zip(JOBS, results, strict=True) if other != got] == []
    for k in range(PARTITIONS):
        for source, lengths in enumerate(RECORDS[name]["pass_lengths"]):
            rows = [of_source(part, k, source) for part in (before, after, got)]
            assert_pass_is_finished(*rows, lengths[k], CASES[name].in_order)
        counts = [[n // COUNT for n in of_partition(part, k)] for part in (got, after)]
        assert counts[0] == counts[1]


@pytest.mark.parametrize(("name", "moment"), FINITE)
def test_a_finite_pass_goes_on_as_recorded(name, moment):
    states, _, after = recorded(name, moment)
    for ranks, optimize in JOBS:
        with job(name, ranks, states=states, optimize=optimize) as iterators:
            assert steps(iterators, len(after) + (ranks == 1)) == after, (ranks, optimize)


@pytest.mark.parametrize(("name", "moment"), ENDLESS + FINITE)
def test_a_state_saved_after_the_load_resumes_exactly(name, moment):
    states, _, after = recorded(name, moment)
    with job(name, 1, states=states) as iterators:
        want = steps(iterators, len(after))
    got = []
    # At once, within the pass that was loaded, and beyond it.
    for ranks, count in (2, 0), (4, 1), (1, 13), (2, len(want)):
        with job(name, ranks, states=states) as iterators:
            got += steps(iterators, min(count, len(want) - len(got)))
            states = list(map(saved, iterators))
    assert got == want
