"""What every source and operator promises. A new one joins with a row in TABLE."""

import itertools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    Failure,
    RowError,
    assert_same,
    block_rows,
    each_outcome,
    frozen,
    leaves,
    no_leaked_threads,
    outcomes,
    restored,
    saved,
    scribble,
    stream,
    with_optimizer,
)

import headrace as hr
from headrace import Dataset, _native

# Caches warn about passes with errors, and `ignore_errors` may report its losses.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = 9
UNKNOWN = -2


def columns(count=ROWS, start=0):
    ids = np.arange(start, start + count)
    return {
        "id": ids,
        "name": np.array(["n" * (i % 3) + str(i) for i in ids], dtype=object),
        "x": np.stack([ids, -ids], axis=1).astype(np.float32),
    }


def records(count=ROWS, start=0):
    data = columns(count, start)
    return [{key: data[key][i] for key in data} for i in range(count)]


def indexed(count=ROWS, start=0):
    return Dataset.from_tensor_slices(columns(count, start))


def generated(count=ROWS, start=0):
    rows = records(count, start)
    return Dataset.from_generator(lambda: iter(rows))


def fail_some(row):
    if row["id"] in (2, 3, ROWS - 1):
        raise RowError(f"bad row {row['id']}")
    return row


def broken_generator():
    yield from records(4)
    raise RowError("the generator broke")


class Flaky:
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return fail_some(records()[index])


def double_in_place(row):
    row["x"] *= 2
    return row.pop("id"), row


def jitter(row, rng):
    return row["id"], row["x"] + rng.random(2)


def expand(row):
    return Dataset.from_tensors(row).repeat(row["id"] % 3)


def expand_shuffled(row):
    return stream(3).shuffle(2, seed=row["id"]).take(row["id"] % 3)


def new_cache_path():
    return Path(tempfile.mkdtemp(dir="."), "cache")


def text_files():
    for i in range(5):
        Path(f"{i}.txt").touch()
    return "*.txt"


def csv_files():
    for part in range(2):
        rows = (f"{i},{i / 2},n{i}\n" for i in range(5 * part, 5 * part + 5))
        Path(f"{part}.csv").write_text("id,x,name\n" + "".join(rows))
    return "*.csv"


def record_files(frame):
    for part, count in enumerate([4, 2, 3]):
        Path(f"{part}.data").write_bytes(b"".join(frame(b"%d%d" % (part, i)) for i in range(count)))
    return "*.data"


def tfrecords(**options):
    return hr.TFRecordDataset(record_files(_native.frame_tfrecord), **options)


def lines(**options):
    return hr.TextLineDataset(record_files(lambda line: line + b"\n"), **options)


def fixed_length(**options):
    return hr.FixedLengthRecordDataset(record_files(bytes), 2, **options)


def sample(dataset, **options):
    return Dataset.sample_from_datasets([dataset, indexed(4, 100)], [0.6, 0.4], seed=5, **options)


def table(count=ROWS, start=0):
    ids = range(start, start + count)
    return pa.table(
        {"id": ids, "name": [f"n{i}" for i in ids], "tokens": [[i] * (i % 3) for i in ids]}
    )


def parquet_files():
    for part in range(2):
        pq.write_table(table(4, 4 * part), f"{part}.parquet", row_group_size=3)
    return "*.parquet"


def ragged():
    return {
        "words": hr.Ragged.from_rows([["a", "bc"], [], [], ["def"], ["", "g"]]),
        "nested": hr.Ragged.from_rows([[[1], []], [], [[2, 3]], [[]], [[4], [5, 6]]]),
        "pairs": hr.Ragged(np.arange(8.0).reshape(4, 2), [0, 0, 3, 3, 4, 4]),
    }


def sparse():
    return hr.Sparse([[3, 1], [0, 0], [0, 2], [4, 2]], [1.5, 2.5, 3.5, 4.5], [5, 3])


def uneven(dataset):
    return dataset.map(lambda row: (row["name"], np.arange(row["id"] % 4)))


def joined(windows):
    return windows.flat_map(lambda window: Dataset.zip(window).batch(100))


def grouped(dataset, **size):
    return dataset.group_by_window(lambda row: row["id"] % 3, lambda _, rows: rows.batch(9), **size)


def bucketed(dataset, **options):
    return uneven(dataset).bucket_by_sequence_length(
        lambda _, tokens: len(tokens), [2, 5], [3, 2, 1], **options
    )


def choose(dataset, stop):
    choices = Dataset.from_tensor_slices([0, 1, 0, 0, 1]).repeat(3)
    return Dataset.choose_from_datasets([dataset, indexed(3, 100)], choices, stop)


def from_device(dataset):
    """Tensors become arrays again, so that the checks for all operators apply."""
    return dataset.map(
        lambda row: {key: x.numpy() if hasattr(x, "numpy") else x for key, x in row.items()}
    )


def running_sum(total, row):
    total += row["x"]
    return total, (row["id"], total)


class Row(NamedTuple):
    name: str  # The public name, then "/" and a remark if it has several rows.
    cardinality: int  # Of a source, or of an operator over `indexed()`.
    build: Callable  # A source takes nothing; an operator takes a dataset of records.
    counts_errors: bool = True  # False if errors add to the number of outcomes.


# fmt: off
TABLE = [
    Row("from_tensor_slices", 9, lambda: indexed()),
    Row("from_tensor_slices/bytes", 3, lambda: Dataset.from_tensor_slices([b"a\0", b"", b"c"])),
    Row("from_tensor_slices/empty", 0, lambda: Dataset.from_tensor_slices(np.zeros((0, 2)))),
    Row("from_tensors", 1, lambda: Dataset.from_tensors(columns())),
    Row("range", 7, lambda: Dataset.range(20, 0, -3)),
    Row("counter", 7, lambda: Dataset.counter(2**60, 3).take(7)),
    Row("from_generator", UNKNOWN, lambda: generated()),
    Row("from_generator/signature", UNKNOWN, lambda: stream(7)),
    Row("from_generator/raises", UNKNOWN, lambda: Dataset.from_generator(broken_generator)),
    Row("from_indexable", 9, lambda: Dataset.from_indexable(records())),
    Row("from_indexable/raises", 9, lambda: Dataset.from_indexable(Flaky())),
    Row("list_files", 5, lambda: Dataset.list_files(text_files(), seed=1)),
    Row("numpy_input_fn", 5, lambda: hr.numpy_input_fn(
        columns(), np.arange(9), 4, 2, shuffle=False)()),
    Row("one_host_numpy_dataset", 9,
        lambda: from_device(hr.one_host_numpy_dataset(columns(), "cpu"))),
    Row("make_csv_dataset", UNKNOWN, lambda: hr.make_csv_dataset(
        csv_files(), 3, label_name="id", num_epochs=2, shuffle_buffer_size=4, shuffle_seed=1)),
    Row("make_csv_dataset/parallel", UNKNOWN, lambda: hr.make_csv_dataset(
        csv_files(), 3, num_epochs=1, shuffle_buffer_size=4, shuffle_seed=1, num_parallel_reads=2)),
    Row("CsvDataset", UNKNOWN, lambda: hr.CsvDataset(csv_files(), [0, 0.0, ""], header=True)),
    Row("ParquetDataset", UNKNOWN, lambda: hr.ParquetDataset(parquet_files())),
    Row("TFRecordDataset", UNKNOWN, lambda: tfrecords()),
    Row("TFRecordDataset/parallel", UNKNOWN, lambda: tfrecords(num_parallel_reads=2)),
    Row("TFRecordDataset/global_shuffle", 9, lambda: tfrecords().global_shuffle(1)),
    Row("TextLineDataset", UNKNOWN, lambda: lines()),
    Row("TextLineDataset/parallel", UNKNOWN, lambda: lines(num_parallel_reads=2)),
    Row("TextLineDataset/global_shuffle", 9, lambda: lines().global_shuffle(1)),
    Row("FixedLengthRecordDataset", UNKNOWN, lambda: fixed_length()),
    Row("FixedLengthRecordDataset/parallel", UNKNOWN, lambda: fixed_length(num_parallel_reads=2)),
    Row("FixedLengthRecordDataset/global_shuffle", 9, lambda: fixed_length().global_shuffle(1)),
    Row("TFRecordDataset/batches", UNKNOWN, lambda: tfrecords().shuffle(4, seed=1).batch(2)),
    Row("from_arrow", 9, lambda: Dataset.from_arrow(table())),
    Row("from_tensor_slices/ragged", 5, lambda: Dataset.from_tensor_slices(ragged())),
    Row("from_tensor_slices/ragged-batches", 3,
        lambda: Dataset.from_tensor_slices(ragged()).batch(2)),
    Row("from_tensor_slices/sparse", 5, lambda: Dataset.from_tensor_slices(sparse())),
    Row("from_tensors/composite", 1, lambda: Dataset.from_tensors((ragged(), sparse()))),
    Row("map", 9, lambda d: d.map(double_in_place)),
    Row("map/threads", 9, lambda d: d.map(double_in_place, 3)),
    Row("map/autotune", 9, lambda d: d.map(double_in_place, hr.AUTOTUNE)),
    Row("random_map", 9, lambda d: d.random_map(jitter, seed=1)),
    Row("random_map/threads", 9, lambda d: d.random_map(jitter, seed=1, num_parallel_calls=2)),
    Row("filter", UNKNOWN, lambda d: d.filter(lambda row: row["id"] % 3 != 1)),
    Row("flat_map", UNKNOWN, lambda d: d.flat_map(expand)),
    Row("flat_map/shuffled", UNKNOWN, lambda d: d.flat_map(expand_shuffled)),
    Row("interleave", UNKNOWN, lambda d: d.interleave(expand, 3)),
    Row("interleave/blocks", UNKNOWN, lambda d: d.interleave(expand_shuffled, 2, 2)),
    Row("interleave/threads", UNKNOWN, lambda d: d.interleave(expand, 3, num_parallel_calls=2)),
    Row("choose_from_datasets", UNKNOWN, lambda d: choose(d, stop=False)),
    Row("choose_from_datasets/stop", UNKNOWN, lambda d: choose(d, stop=True)),
    Row("window", UNKNOWN, lambda d: joined(d.window(3, 2))),
    Row("window/gaps", UNKNOWN, lambda d: joined(d.window(2, 4, 2, drop_remainder=True))),
    Row("group_by_window", UNKNOWN, lambda d: grouped(d, window_size=2)),
    Row("group_by_window/sizes", UNKNOWN, lambda d: grouped(d, window_size_func=lambda k: k + 2)),
    Row("bucket_by_sequence_length", UNKNOWN, lambda d: bucketed(d)),
    Row("bucket_by_sequence_length/boundary", UNKNOWN,
        lambda d: bucketed(d, pad_to_bucket_boundary=True, drop_remainder=True)),
    Row("padded_batch", 3, lambda d: uneven(d).padded_batch(4), counts_errors=False),
    Row("ragged_batch", 3, lambda d: uneven(d).ragged_batch(4), counts_errors=False),
    Row("rebatch", UNKNOWN, lambda d: d.batch(4).rebatch(3)),
    Row("rebatch/sizes", UNKNOWN, lambda d: d.batch(2).rebatch([1, 3])),
    Row("scan", 9, lambda d: d.scan(np.zeros(2, np.float32), running_sum)),
    Row("unique", UNKNOWN, lambda d: d.map(lambda row: row["id"] ** 2 % 7).unique()),
    Row("take_while", UNKNOWN, lambda d: d.take_while(lambda row: row["id"] != 6)),
    Row("global_shuffle", 9, lambda: indexed().global_shuffle(1)),
    Row("global_shuffle/errors", 9, lambda: indexed().map(fail_some, 2).global_shuffle(1)),
    Row("batch", 3, lambda d: d.batch(4), counts_errors=False),
    Row("batch/drop", 4, lambda d: d.batch(2, drop_remainder=True), counts_errors=False),
    Row("batch/unstackable", 2, lambda d: d.repeat(2).take(7).batch(2).batch(2),
        counts_errors=False),
    Row("shard_batches", 2, lambda d: d.batch(4).shard_batches(2, 1), counts_errors=False),
    Row("shard_batches/pad", 3, lambda d: d.batch(4).shard_batches(3, 2, "pad"),
        counts_errors=False),
    Row("unbatch", UNKNOWN, lambda d: d.batch(4).unbatch()),
    Row("shuffle/sliding", 9, lambda d: d.shuffle(3, seed=1)),
    Row("shuffle/full", 9, lambda d: d.shuffle(10**12, seed=1)),
    Row("shuffle/fixed", 9, lambda d: d.shuffle(4, seed=1, reshuffle_each_iteration=False)),
    Row("shuffle/endless", 12, lambda d: d.repeat().shuffle(4, seed=1).take(12)),
    Row("repeat", 18, lambda d: d.repeat(2)),
    Row("repeat/endless", 12, lambda d: d.repeat().take(12)),
    Row("take", 5, lambda d: d.take(5)),
    Row("skip", 6, lambda d: d.skip(3)),
    Row("shard", 3, lambda d: d.shard(3, 2)),
    Row("split", 6, lambda d: d.split([2 / 3, 1 / 3], seed=1)[0]),
    Row("zip", 7, lambda d: Dataset.zip((d, Dataset.range(7)))),
    Row("zip/itself", 8, lambda d: Dataset.zip({"a": d, "b": d.skip(1)})),
    Row("concatenate", 12, lambda d: d.concatenate(indexed(3, 100))),
    Row("concatenate/second", 12, lambda d: indexed(3, 100).concatenate(d)),
    Row("enumerate", 9, lambda d: d.enumerate(5)),
    Row("sample_from_datasets", UNKNOWN, lambda d: sample(d, rerandomize_each_iteration=True)),
    Row("sample_from_datasets/stop", UNKNOWN, lambda d: sample(d, stop_on_empty_dataset=True)),
    Row("cache", 9, lambda d: d.cache()),
    Row("cache/file", 9, lambda d: d.cache("cache")),
    Row("cache/unwritten-file", 9, lambda d: d.cache(new_cache_path())),
    Row("prefetch", 9, lambda d: d.prefetch(2)),
    Row("prefetch/autotune", 9, lambda d: d.prefetch(hr.AUTOTUNE)),
    Row("prefetch_to_device", 9, lambda d: from_device(d.prefetch_to_device("cpu"))),
    Row("ignore_errors", UNKNOWN, lambda d: d.ignore_errors()),
    Row("apply", 8, lambda d: d.apply(lambda inner: inner.skip(1))),
    Row("with_options", 9, lambda d: d.with_options(hr.Options(max_threads=1))),
]
# fmt: on

NOT_OPERATORS = {
    "as_numpy_iterator",
    "cardinality",
    "element_spec",
    "explain",
    "from_handle",  # Needs a cluster; test_ray.py has its contract.
    "get_single_element",
    "iterator",
    "options",
    "reduce",
    "to_keras",
    "to_torch",
}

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


CASES = [
    Case(row, variant)
    for row in TABLE
    for variant in (SOURCE_VARIANTS if is_source(row) else VARIANTS)
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    # `tmp_path` lists all earlier folders to number a new one, which adds up over this table.
    return tmp_path_factory.mktemp("contract")


@pytest.fixture(params=CASES, ids=lambda case: f"{case.row.name}-{case.variant}")
def case(request, folders, monkeypatch):
    monkeypatch.chdir(tempfile.mkdtemp(dir=folders))
    with no_leaked_threads():
        yield request.param


def test_every_operator_has_a_row():
    public = {name for name in dir(Dataset) if not name.startswith("_")}
    covered = {row.name.partition("/")[0] for row in TABLE}
    assert public - NOT_OPERATORS - covered == set()
    assert covered - public - set(dir(hr)) == set()


def test_restores_at_every_position(case):
    """Saving and restoring go through SETTINGS at different speeds, so they mix."""
    turn = CASES.index(case)
    default = SETTINGS[:1] if case.variant in ("indexed", "generator") else []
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
    for rows, optimize in SETTINGS[:4]:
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
