"""What you get is yours: no array aliases a source, a cache or another element."""

import itertools

import numpy as np
import pytest
from support import scribble, values, with_optimizer

import headrace as hr
from headrace import Dataset

# Each keeps the order of its input, or is sorted afterwards.
FOLLOWERS = pytest.mark.parametrize(
    "follow",
    [
        pytest.param(lambda d: d, id="nothing"),
        pytest.param(lambda d: d.prefetch(8), id="prefetch"),
        pytest.param(lambda d: d.shuffle(8), id="shuffle"),
        pytest.param(lambda d: d.batch(3).unbatch(), id="batch"),
        pytest.param(lambda d: d.cache(), id="cache"),
        pytest.param(lambda d: d.map(lambda x: x, 2).batch(3).unbatch(), id="threads"),
        pytest.param(lambda d: d.filter(lambda _: True).batch(3).unbatch(), id="filter"),
    ],
)


@FOLLOWERS
@pytest.mark.parametrize("signature", [None, hr.TensorSpec((2,), np.int64)])
@pytest.mark.parametrize("view", [False, True])
def test_a_generator_may_refill_one_array(follow, signature, view):
    def refill():
        buffer = np.zeros(2, np.int64)
        for value in (1, 2, 3):
            buffer[:] = value
            yield buffer[:] if view else buffer

    dataset = follow(Dataset.from_generator(refill, output_signature=signature))
    assert sorted(values(dataset)) == [[1, 1], [2, 2], [3, 3]]


@FOLLOWERS
@pytest.mark.parametrize("kind", ["map", "random_map", "from_indexable"])
@pytest.mark.parametrize(
    "expose",
    [
        pytest.param(lambda buffer: buffer, id="itself"),
        pytest.param(lambda buffer: buffer[:2], id="view"),
        pytest.param(lambda buffer: np.frombuffer(buffer.data, buffer.dtype), id="frombuffer"),
    ],
)
def test_a_function_may_refill_one_array(follow, kind, expose):
    buffer = np.zeros(2, np.int64)

    def refill(value, *_):
        buffer[:] = value + 1
        return expose(buffer)

    class Refilled:
        __getitem__ = staticmethod(refill)

        def __len__(self):
            return 3

    if kind == "from_indexable":
        dataset = Dataset.from_indexable(Refilled())
    else:
        dataset = getattr(Dataset.range(3), kind)(refill)
    assert sorted(values(follow(dataset))) == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("container", [dict, list])
def test_a_function_may_refill_one_container(container):
    shared = {0: None} if container is dict else [None]

    def refill(value):
        shared[0] = np.full(1, value)
        return shared

    (batch,) = Dataset.range(3).map(refill).batch(3)
    assert batch[0].tolist() == [[0], [1], [2]]


def test_an_array_inside_a_kept_tuple_is_copied():
    kept = (np.zeros(1), 0)

    def refill(value):
        kept[0][:] = value
        return kept

    ((column, _),) = Dataset.range(3).map(refill).batch(3)
    assert column.tolist() == [[0], [1], [2]]


def test_a_function_may_keep_and_change_its_argument():
    earlier = []

    def spoil_earlier(row):
        for array in earlier:
            array[:] = -1
        earlier.append(row)
        return row

    data = np.arange(8).reshape(4, 2)
    assert values(Dataset.from_tensor_slices(data).map(spoil_earlier).batch(4)) == [data.tolist()]


def test_an_array_returned_twice_is_delivered_as_two():
    def twice(value):
        array = np.full(2, value)
        return array, array

    for first, second in Dataset.range(2).map(twice):
        assert not np.shares_memory(first, second)


def test_read_only_results_are_delivered_writable():
    dataset = Dataset.range(2).map(
        lambda x: (np.frombuffer(bytes(4), np.uint8), np.broadcast_to(x, (3,)))
    )
    assert [array.flags.writeable for row in dataset for array in row] == [True] * 4


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "build",
    [
        lambda data: Dataset.from_tensor_slices(data),
        lambda data: Dataset.from_tensor_slices(data).batch(2),
        lambda data: Dataset.from_tensor_slices(data).batch(100),
        lambda data: Dataset.from_tensor_slices((data, data)).map(lambda a, b: b),
        lambda data: Dataset.from_tensors(data).repeat(2),
        lambda data: Dataset.from_tensors(data).repeat(2).unbatch(),
        lambda data: Dataset.from_indexable(data),
        lambda data: Dataset.from_generator(lambda: iter(data)),
        lambda data: Dataset.range(4).map(lambda i: data[i]),
        lambda data: Dataset.range(2).map(lambda _: data, 2),
        lambda data: Dataset.range(2).flat_map(lambda _: Dataset.from_tensor_slices(data)),
        lambda data: Dataset.from_tensor_slices(data).cache().repeat(3),
        lambda data: Dataset.range(4).map(lambda i: data[i] + 1).cache().repeat(3),
    ],
)
def test_delivered_arrays_share_no_memory(build, optimize):
    data = np.arange(12.0).reshape(4, 3)
    dataset = with_optimizer(build(data), optimize)
    arrays = [*dataset, *dataset]
    assert arrays
    assert all(array.flags.writeable for array in arrays)
    for first, second in itertools.combinations([data, *arrays], 2):
        assert not np.shares_memory(first, second)


def spoil_and_return(result):
    def spoil(row, *_):
        scribble(row)
        return result

    return spoil


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    "follow",
    [
        lambda d: d.map(spoil_and_return(0)),
        lambda d: d.map(spoil_and_return(0), 2),
        lambda d: d.random_map(spoil_and_return(0)),
        lambda d: d.filter(spoil_and_return(True)),
        lambda d: d.flat_map(spoil_and_return(Dataset.range(1))),
    ],
)
def test_functions_may_write_to_their_arguments(follow, cached):
    data = np.arange(6).reshape(3, 2)
    source = Dataset.from_tensor_slices({"x": data})
    source = source.map(lambda row: row).cache() if cached else source
    assert len(list(follow(source.repeat(2)))) == 6
    assert data.tolist() == [[0, 1], [2, 3], [4, 5]]
    assert values(source) == [{"x": row} for row in data.tolist()]


@pytest.mark.parametrize("mapped", [False, True])
def test_a_predicate_that_changes_its_argument_does_not_change_the_row(mapped):
    dataset = Dataset.from_tensor_slices({"x": [[1, 2], [3, 4]]})
    dataset = dataset.map(lambda row: row) if mapped else dataset
    assert values(dataset.filter(spoil_and_return(True))) == [{"x": [1, 2]}, {"x": [3, 4]}]


def test_rows_of_a_read_only_memmap_are_plain_writable_arrays(tmp_path):
    np.save(tmp_path / "data.npy", np.ones((4, 2)))
    dataset = Dataset.from_tensor_slices(np.load(tmp_path / "data.npy", mmap_mode="r"))
    for array in [*dataset, *dataset.batch(2)]:
        assert type(array) is np.ndarray
        scribble(array)
    assert values(dataset) == [[1, 1]] * 4


def test_buffers_inside_lists_are_copied():
    def rows():
        short, long, raw = np.zeros(1), np.zeros(2), bytearray(1)
        for value in range(3):
            short[0] = raw[0] = value
            yield {"list": [short, long], "raw": raw}

    found = [(row["list"][0][0], row["raw"][0]) for row in list(Dataset.from_generator(rows))]
    assert found == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("owner", [lambda dataset: dataset, iter])
def test_a_spec_is_its_receivers_to_change(owner):
    dataset = Dataset.from_tensor_slices({"x": [1], "y": [2]}).map(dict)
    owner(dataset).element_spec.pop("y")
    assert set(dataset.element_spec) == {"x", "y"}


def test_a_later_change_to_padded_shapes_does_not_reach_the_dataset():
    shape = [3]
    batches = Dataset.range(2).map(np.arange).padded_batch(2, shape)
    shape[0] = 5
    assert batches.get_single_element().shape == (2, 3)
