"""Random pipelines against the row-at-a-time model. A new step joins in `steps`."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support import (
    Failure,
    RowError,
    block_rows,
    model,
    no_leaked_threads,
    outcomes,
    restored,
    saved,
    values,
    with_optimizer,
)
from support import model_nested as nested

import headrace as hr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MOST_ROWS = 400
kinds = st.sampled_from(["range", "slices", "generator", "indexable"])
seeds = st.integers(0, 2**63 - 1)
sizes = st.integers(1, 6)
flags = st.booleans()
threads = st.sampled_from([None, 2, hr.AUTOTUNE])
# Long enough for a streaming shuffle to move its bookmark.
counts = st.sampled_from([9, 20, 100, 3, 1, 0])
plain_sources = st.builds(model.Source, kinds, st.integers(0, 50), counts)
indexed_kinds = st.sampled_from(["range", "slices", "indexable"])
indexed_sources = st.builds(model.Source, indexed_kinds, st.integers(0, 50), counts)
sources = plain_sources | st.builds(nested.GlobalShuffle, indexed_sources, seeds, flags)
stages = st.sampled_from([[(0, 4)], [(0, 6)], [(0, 7), (3, 2)], [(0, 3), (5, 0), (7, 6)]])
engine_settings = st.tuples(st.sampled_from([None, 1, 2, 3, 7]), flags)


def steady_steps(source):
    """Steps that keep delivering, and so are safe over an endless input."""
    return [
        st.builds(model.Map, source, st.sampled_from([None, 2, 5, 13]), threads),
        st.builds(model.Shuffle, source, sizes, seeds, flags),
        st.builds(model.Batch, source, sizes, flags, flags),
        st.builds(model.Skip, source, st.integers(0, 8)),
        st.builds(model.Shard, source, st.integers(1, 3), st.integers(0, 2)),
        st.builds(model.Enumerate, source, st.integers(-2, 2)),
        st.builds(model.Prefetch, source, sizes),
        st.builds(nested.Window, source, sizes, sizes, st.integers(1, 3), flags),
        st.builds(nested.GroupByWindow, source, st.sampled_from([3, 1, 80]), st.none() | sizes),
        st.builds(nested.Bucket, source, sizes, sizes, flags),
        st.builds(nested.UnevenBatch, source, sizes, flags, flags),
        st.builds(nested.BatchByTokens, source, st.integers(4, 12), sizes),
        st.builds(nested.Rebatch, source, st.lists(sizes, min_size=1, max_size=3), flags),
        st.builds(nested.Scan, source),
    ]


def steps(source, other):
    endless = st.builds(model.Repeat, source, st.none())
    return st.one_of(
        *steady_steps(source),
        st.builds(model.Map, source, st.integers(3, 7), st.none()),
        st.builds(model.Filter, source, st.integers(2, 4)),
        st.builds(model.FlatMap, source, kinds),
        st.builds(model.IgnoreErrors, source),
        st.builds(model.Shuffle, source, st.sampled_from([9, 20, 10**9]), seeds, flags),
        st.builds(model.Repeat, source, st.sampled_from([2, 3, 1, 0])),
        st.builds(model.Take, source, st.integers(0, 30)),
        st.builds(model.Take, st.one_of(endless, *steady_steps(endless)), st.integers(0, 60)),
        st.builds(model.Zip, source, other),
        st.builds(model.Concatenate, source, other),
        st.builds(model.Sample, source, other, seeds, flags, flags),
        st.builds(model.Mix, source, other, seeds, stages),
        st.builds(model.Pack, source, sizes),
        st.builds(model.Cache, source),
        st.builds(nested.Interleave, source, kinds, sizes, st.integers(1, 3), threads),
        st.builds(nested.Choose, source, other, st.lists(st.integers(0, 1), min_size=1), flags),
        st.builds(nested.Unique, source),
        st.builds(nested.TakeWhile, source, st.sampled_from([17, 50, 5])),
    )


# Strategies are slow to build, so steps are drawn without their input and then wired up.
INPUT = object()
branches = st.one_of(sources, steps(sources, sources))
loose_steps = steps(st.just(INPUT), branches)


def wire(source, chain):
    for step in chain:
        first = step
        while first.source is not INPUT:
            first = first.source
        first.source, source = source, step
    return source


def repeats_a_mixture(step, is_repeated=False):
    """The model begins every pass afresh. `planner/test_hazards.py` has these pipelines."""
    stops_early = isinstance(step, model.Sample) and step.stop_on_empty
    if is_repeated and (stops_early or isinstance(step, model.Mix)):
        return True
    is_repeated = isinstance(step, model.Repeat) or (is_repeated and type(step) is not model.Take)
    inputs = [getattr(step, name) for name in ("source", "other") if hasattr(step, name)]
    return any(repeats_a_mixture(each, is_repeated) for each in inputs)


chains = st.builds(wire, sources, st.lists(loose_steps, min_size=2, max_size=7))
pipelines = chains.filter(lambda pipeline: not repeats_a_mixture(pipeline))


def as_model_rows(got):
    assert all(
        o.kind is RowError if isinstance(o, Failure) else type(o) is np.int64 for o in got
    ), got
    return [model.Bad(o.message) if isinstance(o, Failure) else int(o) for o in got]


seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)


@settings(seeded, max_examples=300)
@given(
    pipelines,
    st.lists(st.tuples(st.integers(0, MOST_ROWS), engine_settings), min_size=3, max_size=3),
)
def test_pipelines_match_the_model_across_restarts(pipeline, legs):
    want = list(itertools.islice(pipeline.rows(model.Run()), MOST_ROWS + 1))
    assume(len(want) <= MOST_ROWS)
    state, got = None, []
    with no_leaked_threads():
        for leg, (distance, (rows, optimize)) in enumerate(legs, 1):
            dataset = with_optimizer(pipeline.build(), optimize)
            count = None if leg == len(legs) else distance % (len(want) - len(got) + 1)
            with block_rows(rows), restored(dataset, state) if state else iter(dataset) as iterator:
                got += as_model_rows(outcomes(iterator, count))
                state = saved(iterator)
        assert got == want
        if repeats_a_mixture(pipeline, is_repeated=True):  # An epoch is one more pass.
            return
        with block_rows(rows):
            assert as_model_rows(outcomes(dataset)) == list(pipeline.rows(model.Run(epoch=1)))


@settings(seeded, max_examples=30, suppress_health_check=list(HealthCheck))
@given(pipelines, st.integers(0, 7))
def test_partitions_give_the_same_batches_when_two_ranks_become_one(pipeline, steps_before):
    assume("generator" not in repr(pipeline))  # It cannot be divided.

    def share(ranks, rank):
        batches = pipeline.build().ignore_errors().repeat().batch(4)
        return batches.shard_batches(ranks, rank, partitions=2)

    try:
        with iter(share(1, 0)) as whole:
            want = [next(whole).tolist() for _ in range(8)]
    except ValueError as error:
        assume(not re.search("has run out of rows|was empty in|never reach", str(error)))
        raise
    with iter(share(2, 0)) as first, iter(share(2, 1)) as second:
        got = [[*next(first), *next(second)] for _ in range(steps_before)]
        states = [saved(first), saved(second)]
    with restored(share(1, 0), states) as whole:
        got += [next(whole).tolist() for _ in range(8 - steps_before)]
    assert got == want


def test_the_models_hash_is_splitmix64():
    assert [model.hash64(0, step) for step in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize("kind", ["range", "generator"])
@pytest.mark.parametrize("size", [100, 10**9])
def test_long_shuffles_match_the_model(kind, size):
    pipeline = model.Shuffle(model.Source(kind, 0, 70_000), size, seed=1, reshuffle=True)
    batches = values(pipeline.build().batch(1000))
    assert list(itertools.chain(*batches)) == list(pipeline.rows(model.Run()))
