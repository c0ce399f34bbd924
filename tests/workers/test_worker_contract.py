"""Every source and operator gives the same in workers, and its states fit with and without them."""

import itertools

import pytest
from support import (
    assert_same,
    contract_rows,
    each_outcome,
    frozen,
    modules_of,
    outcomes,
    restored,
    saved,
    scribble,
)
from support.contract_rows import fail_some, indexed

from headrace._core.ops.partitions.exchange import Exchange
from headrace._core.ops.prefetch import WorkerPrefetch
from headrace._core.plan.node import Node
from headrace._core.run.opening import open_cursor
from headrace._core.workers.crew import Crew

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore:ignore_errors dropped",
    "ignore:cache keeps nothing from a pass that has errors",
    "ignore:.* needs all of its input, so each of the",
)

# Rows with workers of their own would only start more, and devices would import torch or JAX.
LEFT_OUT = ("prefetch_to_device", "map/process", "map/ray", "one_host_numpy_dataset")
TABLE = [
    row
    for subject in modules_of(contract_rows)
    for row in subject.TABLE
    if not row.name.startswith(LEFT_OUT)
]
UNDIVIDABLE = ("from_generator", "from_stateful", "shard_batches")


def in_words(dataset):
    return dataset.map(lambda *row: repr(frozen(row)))


VARIANTS = {
    "plain": (indexed, lambda d: d),
    "errors-in-batches": (
        lambda: indexed().map(fail_some),
        lambda d: in_words(d).batch(2).repeat(2),
    ),
    "partitions": (
        indexed,
        lambda d: in_words(d).repeat().batch(3).shard_batches(1, 0, partitions=3).take(7),
    ),
}
CASES = [
    (row, "plain" if row.name.startswith(UNDIVIDABLE) or row.cardinality == 0 else variant)
    for row, variant in zip(TABLE, itertools.cycle(VARIANTS))
]


@pytest.fixture(scope="module")
def crew():
    return Crew()


@pytest.fixture(autouse=True)
def same_workers_for_all(crew, monkeypatch, tmp_path):
    """Starting processes for each row would take minutes. So an exchange stays in this one."""
    monkeypatch.chdir(tmp_path)
    for kind in WorkerPrefetch, Exchange:
        monkeypatch.setattr(
            kind, "kept", lambda node, what: crew if what is Crew else Node.kept(node, what)
        )
    in_workers = WorkerPrefetch.stream

    def unless_exchange(node, context):
        plan = node.division.plan
        if any(isinstance(each, Exchange) and each.workers for each in plan.walk()):
            return open_cursor(plan, context)
        return in_workers(node, context)

    monkeypatch.setattr(WorkerPrefetch, "stream", unless_exchange)


@pytest.mark.parametrize(
    ("row", "variant"), CASES, ids=[f"{row.name}-{variant}" for row, variant in CASES]
)
def test_the_same_in_workers(row, variant):
    def build(executor=None):
        before, after = VARIANTS[variant]
        dataset = after(row.build(*[before()] * row.build.__code__.co_argcount))
        return dataset.prefetch(2, workers=2, executor=executor) if executor else dataset

    alone = build()
    want, second = outcomes(alone), outcomes(alone)
    dataset = build("process")
    with iter(dataset) as iterator:
        states, got = [saved(iterator)], []
        for outcome in each_outcome(iterator):
            got.append(frozen(outcome))
            states.append(saved(iterator))
            scribble(outcome)
    assert got == list(map(frozen, want))
    assert_same(outcomes(dataset), second, "the second epoch")

    executors = itertools.cycle([None, "process", "thread"])
    for position in range(1, len(states), 1 + len(states) // 2):
        with restored(build(next(executors)), states[position]) as fresh:
            assert_same(outcomes(fresh), want[position:], position)
