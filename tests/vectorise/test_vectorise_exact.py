"""A vectorised function gives what the row path gives: bytes, types, errors and warnings."""

import functools
import gc
import pickle
import weakref

import numpy as np
import pytest
from support.random_functions import by_row, is_vectorised, outcome, random_case

import headrace as hr
from benchmarks.row_cases import LARGE_OR_TEXT, SMALL
from headrace import Dataset

ROWS = 300
VALUES = np.random.default_rng(0).normal(size=(ROWS, 6)).astype(np.float32)
LABELS = np.arange(ROWS) % 5


def rows():
    return Dataset.from_tensor_slices((VALUES, LABELS))


def scale(x, y):
    return {"x": x * 2, "weight": 2.0 if y == 1 else 0.5}, y


def keep(x, y):
    return y in (1, 3)


def assert_exact(build, note=""):
    dataset = build()
    seen = outcome(dataset)
    assert seen == outcome(by_row(build())), note
    return is_vectorised(dataset)


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_random_functions(first_seed):
    vectorised = 0
    for seed in range(first_seed, first_seed + 100):
        source, function, columns = random_case(seed, rows=64)
        before = pickle.dumps(columns)
        build = functools.partial(Dataset.from_tensor_slices(columns).map, function)
        vectorised += assert_exact(build, source)
        assert pickle.dumps(columns) == before
    assert vectorised > 50


@pytest.mark.parametrize("case", [*SMALL, *LARGE_OR_TEXT[:2]], ids=lambda case: case.name)
def test_typical_functions(case):
    source = Dataset.from_tensor_slices(case.columns()).take(300)
    apply = source.filter if case.is_filter else source.map
    assert assert_exact(lambda: apply(case.function).batch(128))


WEIGHTS = np.random.default_rng(1).normal(size=(40, 7)).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[0, 0] ** 2 + abs(x[0, 1]) ** 1.7,
        lambda x: np.exp(x[::-1, ::-1]),
        lambda x: (x.sum(), x.T.sum(), x.T.mean(axis=0), x[:, ::2].std(), (x.T * 2).sum(axis=1)),
        lambda x: (x[0] @ WEIGHTS.astype(x.dtype), x @ WEIGHTS, x[0] @ x[1], x @ x.T),
        lambda x: (np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(x[:, 0])),
        lambda x: x * float(x[0, 0]),
        lambda x: (np.tile(x, (2, 1)).sum(), np.tile(x, (2, 1)).astype(np.int16).std()),
    ],
)
def test_where_a_batch_would_give_other_bits(function, dtype):
    values = np.random.default_rng(0).normal(size=(100, 30, 40)).astype(dtype)
    assert assert_exact(lambda: Dataset.from_tensor_slices(values).map(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ((x * 2 - 1) / 3, y),
        lambda x, y: ((twice := x * 2) - 1, twice),
        lambda x, y: (twice := x * 2) * twice + twice,
        lambda x, y: ((twice := x * 2)[1:] - 1, twice),
        lambda x, y: [(twice := x * 2) + 1, twice + 2][int(y) % 2],
        lambda x, y: (x * 2 > 0) + x,
    ],
)
def test_a_result_is_written_over_its_operand_only_if_that_is_not_read_again(function):
    assert assert_exact(lambda: rows().map(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (filled := np.zeros(x.shape), np.add(x * 2, 1, filled))[0],
        lambda x: (third := x / 3, np.multiply(x.astype(np.float32), third, dtype=np.float32)),
    ],
)
def test_a_ufunc_of_a_temporary_heeds_its_output_and_dtype(function):
    values = np.random.default_rng(0).random((100, 7))
    assert_exact(lambda: Dataset.from_tensor_slices(values).map(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x / y,
        lambda x, y: np.uint8(y) * np.uint8(100),
        lambda x, y: np.log(x),
        lambda x, y: x[y + 2],
        lambda x, y: 1 / int(y),
        lambda x, y: int(y) * 2**30,
        lambda x, y: float(y) * 2**24 + 1,
        lambda x, y: 1 if y else 0.5,
        lambda x, y: x[x > 0].mean(),
        lambda x, y: x[:y].mean(),
        lambda x, y: {1: "one"}[y],
    ],
)
@pytest.mark.parametrize("errors", ["warn", "ignore", "raise"])
def test_warnings_errors_and_dtypes_that_depend_on_values(function, errors):
    with np.errstate(all=errors):
        assert_exact(lambda: rows().map(function))


def test_underflow_counts_only_if_the_user_minds_it():
    def build():
        return rows().map(lambda x, y: np.exp(-100 * abs(x)))

    assert assert_exact(build)
    with np.errstate(under="warn"):
        assert not assert_exact(build)


@pytest.mark.parametrize("predicate", [lambda x, y: y, lambda x, y: x > 0, lambda x, y: (y > 0,)])
def test_a_predicate_that_returns_no_boolean(predicate):
    assert_exact(lambda: rows().filter(predicate))


def change_then_fail(x, y):
    x += 1
    return x / np.float32(y)


def test_a_changed_argument_is_restored_for_the_row_path():
    assert_exact(lambda: rows().map(change_then_fail))
    assert assert_exact(lambda: rows().filter(lambda x, y: change_then_fail(x, y + 1)[0] > 0))


PIPELINES = {
    "threads": lambda: rows().repeat(4).map(scale, num_parallel_calls=2).batch(50),
    "autotune": lambda: rows().map(scale, hr.AUTOTUNE).batch(200).prefetch(2),
    "by position": lambda: rows().map(scale).global_shuffle(0).batch(200),
    "share": lambda: rows().repeat(2).map(scale).batch(256).shard_batches(2, 1),
    "streamed": lambda: rows().batch(300).unbatch().filter(keep).map(scale).batch(300),
    "filter": lambda: rows().shuffle(50, seed=0).filter(keep).batch(7),
    "skip": lambda: rows().map(scale).shard(7, 3),
    "padded": lambda: rows().map(scale).padded_batch(9),
    "ragged": lambda: rows().map(scale).ragged_batch(9),
    "shuffled": lambda: rows().map(scale).filter(keep).shuffle(20, seed=0).batch(9).unbatch(),
    "shapes that differ": lambda: (
        rows().concatenate(rows().map(lambda x, y: (x[:2], y))).map(scale).batch(256)
    ),
}


@pytest.mark.parametrize("build", PIPELINES.values(), ids=PIPELINES)
def test_pipelines(build):
    assert assert_exact(build)


def test_datasets_that_flat_map_returns():
    inner = rows().map(scale)
    dataset = Dataset.range(2).flat_map(lambda _: inner).batch(100)
    assert outcome(dataset) == outcome(by_row(dataset))
    assert inner.explain().endswith("; vectorised")


@pytest.mark.parametrize("build", [lambda d: d.map(scale), lambda d: d.filter(keep)])
@pytest.mark.parametrize("size", [1, 7, 100])
def test_states_are_those_of_the_row_path(build, size):
    dataset = build(rows()).batch(size)
    ours, theirs = dataset.iterator(epoch=0), by_row(dataset).iterator(epoch=0)
    for _ in range(min(20, 120 // size)):
        next(ours), next(theirs)
        assert ours.state_dict() == theirs.state_dict()
    restored = iter(dataset)
    restored.load_state_dict(ours.state_dict())
    assert outcome(restored) == outcome(theirs)
    assert is_vectorised(dataset)


@pytest.mark.parametrize("calls", [None, 2, hr.AUTOTUNE])
def test_a_stream_is_vectorised_however_few_rows_are_asked_for(calls):
    stream = rows().batch(37).unbatch()  # Its last block has four rows.
    dataset = stream.map(scale, calls).shuffle(40, seed=0).batch(3)
    expected = list(by_row(dataset).iterator(epoch=0))
    for steps in (1, 30, 90):
        for saver, loader in (dataset, by_row(dataset)), (by_row(dataset), dataset):
            iterator, restored = saver.iterator(epoch=0), iter(loader)
            assert outcome(next(iterator) for _ in range(steps)) == outcome(expected[:steps])
            restored.load_state_dict(iterator.state_dict())
            assert outcome(restored) == outcome(expected[steps:])
    assert is_vectorised(dataset)


def test_a_dataset_that_its_function_refers_to_is_freed():
    class Model:
        def __init__(self):
            self.by = 2
            self.data = rows().map(self.scale)

        def scale(self, x, y):
            return x * self.by

    model = Model()
    list(model.data)
    assert is_vectorised(model.data)
    model = weakref.ref(model)
    gc.collect()
    assert model() is None
