"""Batches of records stay in one buffer for the parser, and are arrays for everyone else."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_same, block_rows, outcomes, restored, saved, values
from support.records import written

import headrace as hr
from headrace import Dataset, _native

RECORDS = [hr.io.serialize_example({"n": n, "pad": bytes(n % 5)}) for n in range(23)]


def parse(batch):
    return hr.io.parse_example(batch, {"n": hr.io.FixedLenFeature([], np.int64)})["n"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return written(tmp_path_factory.mktemp("packed") / "a", RECORDS)


@pytest.mark.parametrize("rows", [3, None])
@pytest.mark.parametrize("calls", [None, 2])
@pytest.mark.parametrize(
    "batches",
    [
        lambda d: d.batch(5),
        lambda d: d.shuffle(7, seed=1).batch(5),
        lambda d: d.shuffle(99, seed=1).batch(5).prefetch(2),
        lambda d: d.global_shuffle(1).batch(5),
    ],
)
def test_no_object_is_made_for_a_record(path, monkeypatch, rows, calls, batches):
    # The only function that turns spans of a buffer into bytes objects.
    monkeypatch.setattr(_native, "make_strings", None)
    with block_rows(rows):
        found = list(batches(hr.TFRecordDataset(path)).map(parse, calls))
        assert sorted(np.concatenate(found)) == list(range(23))
        with pytest.raises(TypeError, match="not callable"):
            list(batches(hr.TFRecordDataset(path)))


def overwrite_and_parse(batch):
    batch[0] = RECORDS[9]
    return parse(batch)


def change_a_copy(batch):
    batch[0] = b"used"
    copy.copy(batch)[0] = b"changed"
    return batch


def append_in_place(batch):
    batch += b"!"
    return batch


def assert_like_arrays(path, build):
    """The same pipeline over the file, and over an object array of its records."""
    want = list(build(Dataset.from_tensor_slices(RECORDS).batch(5)))
    dataset = build(hr.TFRecordDataset(path).batch(5))
    assert_same(list(dataset), want)
    return dataset, want


@pytest.mark.parametrize(
    "function",
    [
        lambda b: b,
        lambda b: {"a": b, "b": (b, [b, b])},
        lambda b: (len(b), b.shape, b.size, b.ndim, str(b.dtype), str(b), repr(b)),
        lambda b: (b[0], b[::-1], b[[1, 0]], b[:, None], list(reversed(b))),
        lambda b: (b.tolist(), b.reshape(-1, 1), b.copy(), b.T),
        lambda b: (np.concatenate([b, b]), np.stack([b, b]), np.sort(b), np.vectorize(len)(b)),
        lambda b: (b == b[0], b + b, b"absent" in b, b"".join(b)),
        lambda b: (copy.deepcopy(b), type(pickle.loads(pickle.dumps(b))).__name__),
        overwrite_and_parse,
        change_a_copy,
        append_in_place,
    ],
)
@pytest.mark.parametrize("calls", [None, 2])
def test_a_function_can_use_the_batch_as_an_array(path, function, calls):
    assert_like_arrays(path, lambda d: d.map(function, calls))


OPERATORS = {
    "nothing": lambda d: d,
    "prefetch": lambda d: d.prefetch(2),
    "cache": lambda d: d.cache().map(append_in_place).repeat(2),
    "zip": lambda d: Dataset.zip(d, d.skip(1)),
    "zip-map": lambda d: Dataset.zip(d, d).map(lambda a, b: (parse(a), b)),
    "enumerate": lambda d: d.enumerate(),
    "filter": lambda d: d.filter(lambda b: parse(b)[0] != 5),
    "take_while": lambda d: d.take_while(lambda b: len(b) == 5),
    "unbatch": lambda d: d.unbatch(),
    "rebatch": lambda d: d.rebatch(3),
    "batch": lambda d: d.take(4).batch(2),
    "padded_batch": lambda d: d.padded_batch(3),
    "ragged_batch": lambda d: d.ragged_batch(3),
    "shuffle": lambda d: d.shuffle(3, seed=1).prefetch(1),
    "concatenate": lambda d: d.concatenate(d.map(lambda b: b)).shuffle(4, seed=1),
    "flat_map": lambda d: d.flat_map(Dataset.from_tensor_slices),
    "from_tensors": lambda d: d.interleave(Dataset.from_tensors, 2),
    "inner": lambda d: Dataset.range(2).interleave(lambda _: d, 2),
    "window": lambda d: d.window(2).flat_map(lambda window: window),
    "group": lambda d: d.group_by_window(len, lambda _, rows: rows, 2),
    "scan": lambda d: d.scan(0, lambda count, b: (count + 1, b)),
    "sample": lambda d: Dataset.sample_from_datasets([d, d.take(2)], seed=1),
}


@pytest.mark.parametrize("rows", [2, None])
@pytest.mark.parametrize("name", OPERATORS)
def test_operators_deliver_real_arrays(path, name, rows):
    with block_rows(rows):
        dataset, want = assert_like_arrays(path, OPERATORS[name])
        with dataset.iterator(epoch=0) as iterator:
            outcomes(iterator, 1)
            state = saved(iterator)
        assert_same(list(restored(dataset, state)), want[1:])


def test_other_ways_out_give_real_arrays(path, tmp_path):
    batches, want = hr.TFRecordDataset(path).batch(99), np.array(RECORDS, object)
    assert_same(batches.get_single_element(), want)
    assert_same(batches.reduce(0, lambda _, batch: batch), want)
    for _ in range(2):
        assert_same(list(batches.cache(tmp_path / "cache")), [want])


def test_a_bad_record_spoils_only_its_batch(tmp_path):
    path = written(tmp_path / "a", [*RECORDS[:3], b"\xff", *RECORDS[4:6]])
    assert values(hr.TFRecordDataset(path).batch(2).map(parse)) == [[0, 1], hr.DataError, [4, 5]]


@pytest.mark.parametrize("rows", [3, None])
def test_large_and_small_records_mix(tmp_path, rows):
    """Runs of large records travel as objects, and others packed."""
    sizes = [20_000 if n // 70 % 2 else n % 5 for n in range(300)]
    records = [
        hr.io.serialize_example({"n": n, "pad": bytes(size)}) for n, size in enumerate(sizes)
    ]
    file = hr.TFRecordDataset(written(tmp_path / "a", records))
    order = values(Dataset.range(300).shuffle(50, 1, False))
    with block_rows(rows):
        shuffled = file.shuffle(50, 1, False)
        assert list(shuffled) == [records[n] for n in order]
        assert np.concatenate(list(shuffled.batch(16).map(parse))).tolist() == order
