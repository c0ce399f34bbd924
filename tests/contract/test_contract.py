"""What every source and operator promises. A new one joins with a row in support/contract_rows."""

import itertools
import json
import tempfile
import zlib
from typing import NamedTuple

import numpy as np
import pytest
from support import (
    Failure,
    RowError,
    assert_same,
    block_rows,
    contract_rows,
    each_outcome,
    frozen,
    leaves,
    modules_of,
    no_leaked_threads,
    outcomes,
    restored,
    saved,
    scribble,
    with_optimizer,
)
from support.contract_rows import UNKNOWN, Row, fail_some, generated, indexed

import headrace as hr
from headrace import Dataset

# Any warning fails, but for those that tell of a cost or count the rows that were to be dropped.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore:ignore_errors dropped",
    "ignore:cache keeps nothing from a pass that has errors",
    "ignore:.* needs all of its input, so each of the",
)

SUBJECTS = modules_of(contract_rows)
TABLE = [row for subject in SUBJECTS for row in subject.TABLE]
NOT_OPERATORS = {name for subject in SUBJECTS for name in getattr(subject, "NOT_OPERATORS", ())}


def in_words(dataset):
    """Any elements can share a batch as text."""
    return dataset.map(lambda *row: repr(frozen(row)))


# Each variant is what comes before the operator, and what comes after it.
VARIANTS = {
    "indexed": (indexed, lambda d: d),
    "generator": (generated, lambda d: d),
    "errors": (lambda: indexed().map(fail_some), lambda d: d),
    "behind-prefetch": (lambda: generated().prefetch(1), lambda d: d.prefetch(3)),
    "errors-behind-threads": (
        lambda: generated().map(fail_some, 2),
        lambda d: d.map(lambda *row: row, 3),
    ),
    "inside-repeat": (indexed, lambda d: d.repeat(2)),
    "stream-inside-shuffle": (generated, lambda d: d.repeat(2).shuffle(3, seed=9)),
    "partitions": (
        indexed,
        lambda d: in_words(d).repeat().batch(2).shard_batches(1, 0, partitions=2).take(9),
    ),
    "finite-partitions": (
        indexed,
        lambda d: in_words(d).batch(3).shard_batches(1, 0, "pad", partitions=3),
    ),
}
SOURCE_VARIANTS = [name for name in VARIANTS if name not in ("generator", "errors")]

# Block size and optimiser switch.
SETTINGS = [(None, True), (1, False), (2, True), (4, False), (1, True), (None, False)]


class Case(NamedTuple):
    row: Row
    variant: str

    def build(self, optimize=True):
        before, after = VARIANTS[self.variant]
        inputs = [] if is_source(self.row) else [before()]
        return with_optimizer(after(self.row.build(*inputs)), optimize)


def is_source(row):
    return row.build.__code__.co_argcount == 0


UNDIVIDABLE = ("from_generator", "from_stateful", "shard_batches")  # They are refused.


def applies(variant, row):
    if variant == "stream-inside-shuffle" and row.name.split("/")[0] == "mix":
        return False  # `repeat` refuses a finite mixture of an input without a length.
    if "partitions" in variant:
        return not row.name.startswith(UNDIVIDABLE) and row.cardinality != 0
    return variant in SOURCE_VARIANTS or not is_source(row)


CASES = [Case(row, variant) for row in TABLE for variant in VARIANTS if applies(variant, row)]
PLAIN_VARIANTS = ("indexed", "generator")


def name_of(case):
    return f"{case.row.name}-{case.variant}"


def half_of_the_cases(half):
    """Two tests of restoring share the cases, in a pattern that no other row's place moves."""
    cases = [
        case
        for case in CASES
        if case.variant in PLAIN_VARIANTS or zlib.crc32(name_of(case).encode()) % 2 == half
    ]
    return pytest.mark.parametrize("case", cases, ids=name_of, indirect=True)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    # `tmp_path` lists all earlier folders to number a new one, which adds up over this table.
    return tmp_path_factory.mktemp("contract")


@pytest.fixture(params=CASES, ids=name_of)
def case(request, folders, monkeypatch):
    monkeypatch.chdir(tempfile.mkdtemp(dir=folders))
    with no_leaked_threads():
        yield request.param


def test_every_operator_has_a_row():
    public = {name for name in dir(Dataset) if not name.startswith("_")}
    covered = {row.name.partition("/")[0] for row in TABLE}
    assert public - NOT_OPERATORS - covered == set()
    others = {name.partition(".")[0] for name in covered} - public
    assert {name for name in others if not hasattr(hr, name)} == set()


@half_of_the_cases(0)
def test_restores_at_every_position(case):
    """Saving and restoring go through SETTINGS at different speeds, so they mix."""
    turn = CASES.index(case)
    default = SETTINGS[:1] if case.variant in PLAIN_VARIANTS else []
    for rows, optimize in [*default, SETTINGS[turn % len(SETTINGS)]]:
        with block_rows(rows), iter(case.build(optimize)) as iterator:
            states, want = [saved(iterator)], []
            for outcome in each_outcome(iterator):
                want.append(outcome)
                states.append(saved(iterator))
            states.append(saved(iterator))  # Having met the end.
        assert_same(want, outcomes(case.build()), "saving changed the answer")
        for position, state in enumerate(states):
            turn += 1
            new_rows, new_optimize = SETTINGS[turn % len(SETTINGS)]
            where = (
                f"{position=}, saved with {rows, optimize}, loaded with {new_rows, new_optimize}"
            )
            assert len(json.dumps(state)) < 4096, where
            with block_rows(new_rows), restored(case.build(new_optimize), state) as fresh:
                assert saved(fresh) == state, where
                assert_same(outcomes(fresh), want[position:], where)


@half_of_the_cases(1)
def test_survives_a_restart_after_every_element(case):
    """States that a restored iterator saves are good too, and so are later epochs."""
    unbroken = case.build()
    _, second, third = (outcomes(unbroken) for _ in range(3))

    dataset = case.build()
    outcomes(dataset)
    with iter(dataset) as iterator:
        state = saved(iterator)
    settings = itertools.cycle(SETTINGS)
    for position in range(len(second) + 1):
        rows, optimize = next(settings)
        dataset = case.build(optimize)
        with block_rows(rows), restored(dataset, state) as iterator:
            assert_same(outcomes(iterator, 1), second[position : position + 1], position)
            state = saved(iterator)
    assert_same(outcomes(dataset), third, "the epoch after the restored one")


def test_one_answer_whatever_is_done_to_it(case):
    """Block size, the optimiser and writing to delivered elements change nothing."""
    untouched = case.build()
    want = [[frozen(outcome) for outcome in outcomes(untouched)] for _ in range(2)]
    first = 2 * (CASES.index(case) % 2)
    for rows, optimize in SETTINGS[:4] if case.variant in PLAIN_VARIANTS else SETTINGS[first:][:2]:
        dataset = case.build(optimize)
        for epoch in range(2):
            got = []
            with block_rows(rows):
                for outcome in each_outcome(iter(dataset)):
                    got.append(frozen(outcome))
                    scribble(outcome)
            assert got == want[epoch], f"{rows=}, {optimize=}, {epoch=}"


def test_describes_its_elements(case):
    dataset = case.build()
    if case.row.cardinality == 0 and case.variant == "errors-behind-threads":
        with pytest.raises(ValueError, match="element_spec"):  # No row to run `map` on.
            _ = dataset.element_spec
        return
    spec, cardinality = dataset.element_spec, dataset.cardinality()
    assert dataset.explain()
    got = outcomes(dataset)
    assert_same(got, outcomes(case.build()), "looking used up an epoch")

    failures = [outcome for outcome in got if isinstance(outcome, Failure)]
    expected = hr.DataError if "unstackable" in case.row.name else RowError
    assert all(issubclass(f.kind, (RowError, expected)) for f in failures), failures
    if case.variant == "indexed":
        assert cardinality == case.row.cardinality
    if cardinality != UNKNOWN and (case.row.counts_errors or "errors" not in case.variant):
        assert cardinality == len(dataset) == len(got)
    for element in got:
        if not isinstance(element, Failure):
            assert nesting(element) == nesting(spec)
            for leaf, leaf_spec in zip(leaves(element), leaves(spec), strict=True):
                assert fits(leaf, leaf_spec), (leaf, leaf_spec)


def nesting(element):
    if isinstance(element, dict):
        return {key: nesting(item) for key, item in element.items()}
    return tuple(map(nesting, element)) if isinstance(element, tuple) else None


def fits(leaf, spec):
    if isinstance(leaf, (hr.Ragged, hr.Sparse)):
        kind = hr.RaggedSpec if isinstance(leaf, hr.Ragged) else hr.SparseSpec
        same_rank = getattr(leaf, "ragged_rank", None) == getattr(spec, "ragged_rank", None)
        dense = hr.TensorSpec(spec.shape, spec.dtype)
        return type(spec) is kind and same_rank and fits(leaf.to_dense(), dense)
    if isinstance(spec, hr.SparseSpec) or getattr(spec, "ragged_rank", 0):
        return False
    array = np.asarray(leaf, dtype=object if isinstance(leaf, (str, bytes)) else None)
    if spec.dtype is str or spec.dtype is bytes:
        right_type = all(isinstance(item, spec.dtype) for item in array.flat)
    else:
        right_type = array.dtype == spec.dtype
    return (
        right_type
        and len(spec.shape) == array.ndim
        and all(want in (None, got) for want, got in zip(spec.shape, array.shape, strict=True))
    )
