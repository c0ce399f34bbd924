"""A batch of records is an object array of bytes, for functions and operators alike."""

import functools
import json

import numpy as np
import pytest
from support import assert_same, block_rows, outcomes, restored, saved, values
from support.records import written

import headrace as hr
from headrace import Dataset
from headrace._core.data import _native, serialize

RECORDS = [hr.io.serialize_example({"n": n, "pad": bytes(n % 5)}) for n in range(23)]


def parse(batch):
    return hr.io.parse_example(batch, {"n": hr.io.FixedLenFeature([], np.int64)})["n"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return written(tmp_path_factory.mktemp("records") / "a", RECORDS)


@pytest.mark.parametrize("size", [1, 600, 20_000])
@pytest.mark.parametrize(
    "how", [{}, {"num_parallel_calls": 2}, {"num_parallel_calls": 1, "executor": "process"}]
)
def test_a_function_gets_a_real_array(tmp_path, size, how):
    def describe(batch):
        return f"{type(batch).__name__} {batch.dtype} {[type(item).__name__ for item in batch]}"

    records = [bytes([n]) * size for n in range(4)]
    (tmp_path / "fixed").write_bytes(b"".join(records))
    file = hr.TFRecordDataset(written(tmp_path / "a", records))
    fixed = hr.FixedLengthRecordDataset(tmp_path / "fixed", size)
    first, *others = (d.batch(2) for d in (file, file.shuffle(3), file.global_shuffle(1), fixed))
    batches = functools.reduce(Dataset.concatenate, others, first)
    assert list(batches.map(describe, **how)) == ["ndarray object ['bytes', 'bytes']"] * 8


def test_the_parser_takes_any_vector_of_records():
    batch = np.array(RECORDS, object)
    assert parse(batch[::-2]).tolist() == list(range(22, -1, -2))
    batch[1] = bytearray(RECORDS[9])
    assert parse(batch[:3]).tolist() == [0, 9, 2]
    batch[2] = "text"
    with pytest.raises(TypeError, match="serialized must be a vector of bytes, but holds 'text'"):
        parse(batch)


def test_the_memory_budget_counts_every_record(tmp_path):
    records = [bytes(900_000 if n % 500 == 251 else 1) for n in range(5000)]
    shuffled = hr.TFRecordDataset(written(tmp_path / "a", records)).shuffle(5000)
    with pytest.raises(hr.MemoryBudgetError, match="shuffle"):
        next(iter(shuffled.with_options(hr.Options(memory_budget=8 << 20))))


def stored(description, data):
    text = json.dumps(description).encode()
    return len(text).to_bytes(8, "little") + text + data


def test_records_in_cache_files_of_earlier_releases_load():
    edges = ["array", [2], "'<i8'"]
    rows = ["ByteStrings", ["array", [3], "'|u1'"], edges, edges]
    data = b"abc" + np.array([0, 1, 1, 3], "<i8").tobytes()
    assert serialize.load_block(stored(rows, data), 2).elements() == [b"a", b"bc"]
    batches = ["ByteBatches", ["list", ["byte strings", [2], [1, 2]]]]
    loaded = serialize.load_block(stored(batches, b"abc"), 1).elements()
    assert_same(loaded, [np.array([b"a", b"bc"], object)])


def append_in_place(batch):
    batch += b"!"
    return batch


def assert_like_arrays(path, build):
    """The same pipeline over the file, and over an object array of its records."""
    want = list(build(Dataset.from_tensor_slices(RECORDS).batch(5)))
    dataset = build(hr.TFRecordDataset(path).batch(5))
    assert_same(list(dataset), want)
    return dataset, want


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


def test_checksums_taken_together_find_the_first_damaged_record():
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for size in (40, 17, 200, 33, 1, 64, 9, 300, 25, 8, 70)]
    frames = list(map(_native.frame_tfrecord, records))
    edges = np.cumsum([0, *map(len, frames)]).tolist()
    assert _native.find_tfrecords(b"".join(frames), 99, False)[2:] == (edges[-1], "")
    for row, record in enumerate(records):
        for at in range(len(record)):
            data = bytearray(b"".join(frames))
            data[edges[row] + 12 + at] ^= 1
            data[-5] ^= 2
            starts, _, used, damage = _native.find_tfrecords(bytes(data), 99, False)
            assert (len(starts), used, damage) == (row, edges[row], "data")


def test_single_integers_of_every_length():
    numbers = [sign * (2**bits - less) for bits in range(63) for less in (0, 1) for sign in (1, -1)]
    assert parse([hr.io.serialize_example({"n": n}) for n in numbers]).tolist() == numbers


def test_long_and_empty_records_keep_their_bytes(tmp_path):
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for size in [500, 0, 1, *rng.integers(0, 3000, 400)]]
    assert list(hr.TFRecordDataset(written(tmp_path / "a", records))) == records
