"""A bad argument raises at the call, with its name and its value."""

import inspect

import numpy as np
import pytest
from support import values

import headrace as hr
from headrace import Dataset

D = Dataset.range(6)


def cases(kind, call, argument, *bad):
    return [pytest.param(kind, call, argument, value, id=f"{argument}={value!r}") for value in bad]


def bucket(boundaries=(3,), sizes=(2, 2)):
    return D.bucket_by_sequence_length(abs, boundaries, sizes)


SIZES = [
    (D.window, "size"),
    (lambda v: D.window(2, v), "shift"),
    (lambda v: D.window(2, 1, v), "stride"),
    (lambda v: D.interleave(Dataset.range, v), "cycle_length"),
    (lambda v: D.interleave(Dataset.range, 2, v), "block_length"),
    (lambda v: D.interleave(Dataset.range, 2, 1, v), "num_parallel_calls"),
    (lambda v: D.group_by_window(abs, max, v), "window_size"),
    (lambda v: bucket(boundaries=[v]), "bucket_boundaries"),
    (lambda v: bucket(sizes=[2, v]), "bucket_batch_sizes"),
    (D.padded_batch, "batch_size"),
    (D.ragged_batch, "batch_size"),
    (D.batch(2).rebatch, "batch_size"),
    (lambda v: D.batch(2).rebatch([2, v]), "batch_size"),
]
NOT_INTEGERS = (1.5, "3", float("nan"), True, [2])
BAD = [
    *(case for size in SIZES for case in cases(ValueError, *size, 0, -3)),
    *(case for size in SIZES for case in cases(TypeError, *size, 1.5, "3", True)),
    *cases(ValueError, lambda v: D.batch(2).padded_batch(2, [v]), "padded_shapes", -3, 2**63),
    *cases(TypeError, lambda v: D.batch(2).padded_batch(2, [v]), "padded_shapes", 1.5, "3"),
    *cases(ValueError, lambda v: D.batch(2).padded_batch(2, v), "padded_shapes", [2, 2]),
    *cases(ValueError, lambda v: D.batch(2).padded_batch(2, None, v), "padding_values", 0.5, "a"),
    *cases(ValueError, lambda v: bucket(boundaries=[v]), "bucket_boundaries", 2**63, 10**30),
    *cases(ValueError, lambda v: bucket(v, [1, 1, 1]), "bucket_boundaries", [3, 3], [3, 2]),
    *cases(TypeError, D.interleave, "map_func", 17),
    *cases(TypeError, lambda v: D.scan(0, v), "scan_func", 17),
    *cases(TypeError, lambda v: D.reduce(0, v), "reduce_func", 17),
    *cases(TypeError, D.take_while, "predicate", 17),
    *cases(TypeError, D.global_shuffle, "seed", 1.5),
    *cases(TypeError, lambda v: Dataset.choose_from_datasets([D], v), "choice_dataset", 17),
    *cases(ValueError, D.batch, "batch_size", 0, -3),
    *cases(TypeError, D.batch, "batch_size", None, *NOT_INTEGERS),
    *cases(TypeError, lambda v: D.batch(2, v), "drop_remainder", "no"),
    *cases(ValueError, D.shuffle, "buffer_size", 0, -3),
    *cases(TypeError, D.shuffle, "buffer_size", None, *NOT_INTEGERS),
    *cases(TypeError, lambda v: D.shuffle(2, v), "seed", 1.5, "3"),
    *cases(TypeError, lambda v: D.shuffle(2, 1, v), "reshuffle_each_iteration", "no"),
    *cases(ValueError, D.prefetch, "buffer_size", -3),
    *cases(TypeError, D.prefetch, "buffer_size", *NOT_INTEGERS),
    *cases(TypeError, D.take, "count", None, *NOT_INTEGERS),
    *cases(TypeError, D.skip, "count", None, *NOT_INTEGERS),
    *cases(TypeError, D.repeat, "count", *NOT_INTEGERS),
    *cases(ValueError, lambda v: D.shard(v, 0), "num_shards", 0, -3),
    *cases(TypeError, lambda v: D.shard(v, 0), "num_shards", *NOT_INTEGERS),
    *cases(ValueError, lambda v: D.shard(4, v), "index", -1, 4, 17),
    *cases(TypeError, D.enumerate, "start", 1.5, "3"),
    *cases(ValueError, D.enumerate, "start", 2**64),
    *cases(TypeError, D.map, "map_func", 17, None),
    *cases(ValueError, lambda v: D.map(abs, v), "num_parallel_calls", 0, -3),
    *cases(TypeError, lambda v: D.map(abs, v), "num_parallel_calls", *NOT_INTEGERS),
    *cases(TypeError, D.random_map, "fn", 17),
    *cases(TypeError, lambda v: D.random_map(max, seed=v), "seed", 1.5),
    *cases(TypeError, D.filter, "predicate", 17),
    *cases(TypeError, D.flat_map, "map_func", 17),
    *cases(TypeError, D.apply, "transformation_func", 17),
    *cases(TypeError, D.concatenate, "dataset", 17),
    *cases(TypeError, D.cache, "filename", 17),
    *cases(TypeError, D.with_options, "options", 17),
    *cases(TypeError, lambda v: D.take(1, name=v), "name", 17),
    *cases(ValueError, lambda v: D.iterator(epoch=v), "epoch", -3),
    *cases(TypeError, lambda v: D.iterator(epoch=v), "epoch", 1.5),
    *cases(ValueError, lambda v: Dataset.range(0, 5, v), "step", 0),
    *cases(TypeError, Dataset.counter, "start", "3"),
    *cases(TypeError, Dataset.from_generator, "generator", 17),
    *cases(TypeError, Dataset.list_files, "file_pattern", 17),
    *cases(ValueError, lambda v: hr.Options(max_threads=v), "max_threads", 0, -3),
    *cases(ValueError, lambda v: hr.Options(memory_budget=v), "memory_budget", 0, -3),
    *cases(TypeError, lambda v: hr.Options(memory_budget=v), "memory_budget", "1GB"),
    *cases(TypeError, lambda v: hr.Options(optimize=v), "optimize", "no"),
]


@pytest.mark.parametrize("kind, call, argument, value", BAD)
def test_the_error_names_the_argument_and_the_value(kind, call, argument, value):
    with pytest.raises(kind) as caught:
        call(value)
    assert argument in str(caught.value)
    assert str(value) in str(caught.value)


@pytest.mark.parametrize(
    "fractions", [[], [0.5, 0.6], [0.5, 0.4], [1.5, -0.5], [float("nan"), 1], 0.8, ["a"]], ids=str
)
def test_split_checks_its_fractions(fractions):
    with pytest.raises((TypeError, ValueError), match="fractions"):
        D.split(fractions)


@pytest.mark.parametrize(
    "weights",
    [[1], [1, 1, 1], [-1, 2], [0, 0], [float("nan"), 1], [float("inf"), 1], ["a", "b"]],
    ids=str,
)
def test_sampling_checks_its_weights(weights):
    with pytest.raises((TypeError, ValueError), match="weights"):
        Dataset.sample_from_datasets([D, D], weights)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Dataset.range(),
        lambda: Dataset.range(1, 2, 3, 4),
        lambda: Dataset.range("5"),
        lambda: Dataset.range(2**70),
        lambda: Dataset.range(300, output_type=np.uint8),
        lambda: Dataset.range(3, output_type="no such type"),
        lambda: Dataset.counter(2**70),
        lambda: Dataset.zip(),
        lambda: Dataset.zip(()),
        lambda: Dataset.zip((D, 17)),
        lambda: Dataset.sample_from_datasets([]),
        lambda: Dataset.sample_from_datasets([D, 17]),
        lambda: Dataset.sample_from_datasets([D, D.enumerate()]),
        lambda: Dataset.from_tensor_slices(()),
        lambda: Dataset.from_tensor_slices({}),
        lambda: Dataset.from_tensor_slices("text"),
        lambda: Dataset.from_tensor_slices(np.float32(1)),
        lambda: Dataset.from_tensor_slices([1, "a"]),
        lambda: Dataset.from_tensor_slices([2**70]),
        lambda: Dataset.from_generator(iter([1])),
        lambda: Dataset.from_generator(list, output_signature=17),
        lambda: Dataset.from_indexable(iter([1])),
        lambda: Dataset.from_indexable({1, 2}),
        lambda: Dataset.choose_from_datasets([], D),
        lambda: Dataset.choose_from_datasets([D], D.batch(2)),
        lambda: D.group_by_window(abs, max),
        lambda: D.bucket_by_sequence_length(abs, [3], [2]),
        lambda: D.batch(2).rebatch([]),
        lambda: D.rebatch(2),
        lambda: D.ragged_batch(2, row_splits_dtype=np.int8),
        lambda: Dataset.counter().reduce(0, max),
        lambda: D.apply(lambda _: 17),
        lambda: hr.TensorSpec((-5,), np.int32),
        lambda: hr.numpy_input_fn(np.zeros(3), np.zeros(4), shuffle=False)(),
        lambda: hr.numpy_input_fn(np.zeros(3), batch_size=0, shuffle=False),
        lambda: hr.numpy_input_fn(np.zeros(3), shuffle=None),
    ],
    ids=lambda call: inspect.getsource(call).strip()[len("lambda: ") : -1],
)
def test_nonsense_is_refused_at_the_call(call):
    with pytest.raises((TypeError, ValueError)):
        call()


def test_numpy_integers_are_integers():
    dataset = Dataset.range(np.int32(9)).skip(np.uint8(1)).shard(np.int64(2), np.int64(0))
    dataset = dataset.shuffle(np.int16(1), seed=np.uint64(3)).batch(np.array(3))
    assert values(dataset) == [[1, 3, 5], [7]]


def test_every_operator_accepts_a_name():
    plumbing = {"apply", "as_numpy_iterator", "cardinality", "explain", "iterator", "options"}
    plumbing |= {"at", "save", "show", "to_keras", "to_torch"}
    missing = [
        name
        for name, method in inspect.getmembers(Dataset, inspect.isroutine)
        if not name.startswith("_")
        and name not in plumbing
        and "name" not in inspect.signature(method).parameters
    ]
    assert missing == []


def test_error_classes_fit_the_builtin_ones():
    assert issubclass(hr.DataError, ValueError)
    assert issubclass(hr.CheckpointError, ValueError)
    assert issubclass(hr.MemoryBudgetError, MemoryError)
