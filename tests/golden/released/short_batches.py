"""Pipelines whose short batches `shard_batches` left out by default. Never change or remove one."""

import contextlib

import numpy as np
from golden.released import records
from support import saved, stream, with_optimizer

from headrace import Dataset

RANKS, BATCH = 2, 8
STEPS = 18  # Recorded of an endless pipeline.


def uneven(rows):
    return rows.map(lambda n: {"id": n, "tokens": np.full(n % 5, n)})


def shuffled(count):
    return Dataset.range(count).shuffle(count, seed=1)


def bucketed(rows):
    return rows.bucket_by_sequence_length(lambda row: len(row["tokens"]), [2], [4, BATCH])


def with_id(rows):
    return rows.map(lambda n: {"id": n})


_BATCHINGS = {
    "batch-by-position": lambda count: with_id(shuffled(count)).batch(BATCH),
    "batch-streamed": lambda count: with_id(stream(count).shuffle(5, seed=2)).batch(BATCH),
    "padded_batch": lambda count: uneven(shuffled(count)).padded_batch(BATCH),
    "padded_batch-streamed": lambda count: uneven(stream(count)).padded_batch(BATCH),
    "ragged_batch": lambda count: uneven(shuffled(count)).ragged_batch(BATCH),
    "bucket": lambda count: bucketed(uneven(shuffled(count))),
    "repeat": lambda count: with_id(Dataset.range(count)).batch(BATCH).repeat(),
    "repeat-streamed": lambda count: with_id(stream(count)).batch(BATCH).repeat(),
    "repeat-thrice": lambda count: with_id(Dataset.range(count)).batch(BATCH).repeat(3),
}
# The short batch has fewer rows than there are ranks, or more.
CASES = {
    f"{name}-{count}": (make, count) for name, make in _BATCHINGS.items() for count in (41, 43)
}


@contextlib.contextmanager
def job(name, ranks, state=None, optimize=True):
    """The iterators of all ranks."""
    (make, count), iterators = CASES[name], []
    with contextlib.ExitStack() as stack:
        for rank in range(ranks):
            dataset = make(count).shard_batches(ranks, rank)
            dataset = dataset if optimize else with_optimizer(dataset, False)
            iterators.append(stack.enter_context(iter(dataset)))
            if state:
                iterators[-1].load_state_dict(state)
        yield iterators


def steps(iterators, count):
    """The ids of all ranks, for each of the next steps."""
    each = [
        [batch["id"].tolist() for _, batch in zip(range(count), iterator, strict=False)]
        for iterator in iterators
    ]
    return [[n for ids in step for n in ids] for step in zip(*each, strict=True)]


def _record(name):
    """`states` are by step: in mid-pass, and on both sides of a short batch."""
    with job(name, RANKS) as iterators:
        whole = steps(iterators, STEPS)
    states, end = {}, len(whole)
    for step in (2, 5, 7, 10) if name.startswith("repeat") else (2, end - 1, end):
        with job(name, RANKS) as iterators:
            steps(iterators, step)
            states[step] = saved(iterators[-1])
        with job(name, RANKS, states[step]) as iterators:
            assert steps(iterators, STEPS - step) == whole[step:]
    return {"steps": whole, "states": states}


def store_missing():
    records.add_missing("short_batches", CASES, _record)
