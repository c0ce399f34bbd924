"""Windows that are cut many at once are those that are batched one by one."""

import random

import numpy as np
import pytest

import headrace as hr
import headrace.tensorflow as tf

Dataset = tf.data.Dataset


def odd_rows(x, y):
    tf.debugging.assert_none_equal(y % 17, tf.constant(9, tf.int64))
    return x, y


SOURCES = [
    lambda rows: rows,
    lambda rows: rows.map(lambda x, y: (x * 2, tf.strings.as_string(y))),
    lambda rows: rows.map(lambda x, y: (x[: 1 + y // 30], y)),
    lambda rows: rows.map(odd_rows),
    lambda rows: rows.filter(lambda x, y: y % 5 > 0),
]
FUNCTIONS = [
    lambda n, drop: lambda x, y: x.batch(n, drop),
    lambda n, drop: (
        lambda x, y: Dataset.zip({"b": y.batch(n), "a": (x.batch(n, drop), y.batch(n))})
    ),
    lambda n, drop: lambda x, y: Dataset.zip((y, x)).batch(n, drop),
    lambda n, drop: lambda x, y: x.batch(x.cardinality()),
    lambda n, drop: (
        lambda x, y: x.batch(n + x.reduce(0.0, lambda a, b: b[0]).numpy().astype(int) % 2 * 9)
    ),
    lambda n, drop: lambda x, y: x.batch(tf.random.uniform([], n - 1, n + 2, tf.int64)),
    lambda n, drop: lambda x, y: y.skip(1).batch(n),
]


def read(iterator, most=1000):
    found = []
    while len(found) < most:
        try:
            found.append(repr(next(iterator)))
        except StopIteration:
            break
        except (tf.errors.OpError, ValueError) as error:
            found.append(type(error))
    return found


@pytest.mark.parametrize("seed", range(35))
def test_optimising_changes_no_window_and_no_resume(seed):
    rng = random.Random(seed)
    size, shift, stride = rng.randint(1, 6), rng.choice([1, 1, 2, 7]), rng.choice([1, 1, 3])
    rows = Dataset.from_tensor_slices((np.arange(80, dtype="f4").reshape(40, 2), np.arange(40)))
    windows = SOURCES[seed % 5](rows).window(size, shift, stride, rng.random() < 0.5)
    function = FUNCTIONS[seed % 7](size + rng.choice([0, 0, 0, 1, -1]), rng.random() < 0.5)
    dataset = windows.flat_map(function)
    if rng.random() < 0.5:
        dataset = dataset.batch(4).unbatch()
    plain = dataset.with_options(hr.Options(optimize=False))
    iterator = dataset.iterator(epoch=0)
    first, state = read(iterator, rng.randint(0, 20)), iterator.state_dict()
    rest = read(iterator)
    assert first + rest == read(plain.iterator(epoch=0))
    for other in (dataset, plain):
        (resumed := iter(other)).load_state_dict(state)
        assert read(resumed) == rest


def test_a_function_that_only_batches_runs_once_for_many_windows():
    calls = []
    windows = Dataset.range(500).window(5, 1, drop_remainder=True)
    dataset = windows.flat_map(lambda window: calls.append(0) or window.batch(5)).batch(500)
    assert np.array_equal(next(iter(dataset)), np.arange(496)[:, None] + np.arange(5))
    assert len(calls) < 10


def test_a_changed_variable_shows_at_the_next_window():
    size = tf.Variable(4, dtype=tf.int64)
    iterator = iter(Dataset.range(20).window(4, 1).flat_map(lambda window: window.batch(size)))
    assert [len(next(iterator)) for _ in range(3)] == [4, 4, 4]
    size.assign(2)
    assert [len(next(iterator)) for _ in range(3)] == [2, 2, 2]


@pytest.mark.parametrize(
    "effect", [lambda: tf.print("seen"), lambda: tf.py_function(lambda: print("seen"), [], [])]
)
def test_the_effects_of_operations_happen_for_every_window(effect, capsys):
    windows = Dataset.range(20).window(4, 1, drop_remainder=True)
    [batch] = windows.flat_map(lambda w: (effect(), w.batch(4))[1]).batch(100)
    assert len(batch) == 17
    assert "".join(capsys.readouterr()).count("seen") == 17
