"""The budget holds when rows suddenly grow, whatever holds their bytes."""

import collections
import dataclasses
import sys
import traceback
import types
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import restored, run_python, saved, stream, traced, values, with_budget

import headrace as hr
from headrace import Dataset

MIB = 1 << 20
BUDGET = 4 * MIB
SMALL, ROWS = 600, 800  # The large rows take six times the budget.


def grow(number):
    return np.full(128 << 10 if number >= SMALL else 8, number % 251, np.uint8)


def grown(count=ROWS):
    return Dataset.range(count).map(grow)


class Growing:
    def __len__(self):
        return ROWS

    def __getitem__(self, number):
        return grow(number)


def cached():
    dataset = grown().cache()
    values(dataset.map(len))
    return dataset


def two_tables():
    small, large = np.zeros((SMALL, 8), np.uint8), np.ones((ROWS - SMALL, 128 << 10), np.uint8)
    return Dataset.from_tensor_slices(small).concatenate(Dataset.from_tensor_slices(large))


def records():
    with hr.io.TFRecordWriter("records") as writer:
        for number in range(ROWS):
            writer.write(grow(number).tobytes())
    return hr.TFRecordDataset("records")


def table():
    return pa.Table.from_batches(
        pa.record_batch({"x": [grow(number).tobytes() for number in range(start, start + 4)]})
        for start in range(0, ROWS, 4)
    )


def parquet():
    pq.write_table(table(), "rows.parquet", row_group_size=2)
    return hr.ParquetDataset("rows.parquet").map(lambda row: row["x"])


def array_record():
    library = pytest.importorskip("array_record.python.array_record_module")
    writer = library.ArrayRecordWriter("records", "group_size:1")
    for number in range(ROWS):
        writer.write(grow(number).tobytes())
    writer.close()
    return hr.ArrayRecordDataset("records")


PIPELINES = {
    "threads": lambda: stream(ROWS).map(grow, 3),
    "threads-by-position": lambda: Dataset.range(ROWS).map(grow, 3).global_shuffle(1),
    "autotune": lambda: stream(ROWS).map(grow, hr.AUTOTUNE),
    "processes": lambda: Dataset.range(ROWS).map(grow, 1, executor="process"),
    "scan": lambda: Dataset.range(ROWS).scan(0, lambda state, n: (state, grow(n))),
    "indexable": lambda: Dataset.from_indexable(Growing()),
    "ragged": lambda: Dataset.from_tensor_slices(hr.Ragged.from_rows(list(map(grow, range(ROWS))))),
    "cache": cached,
    "tables": two_tables,
    "second-of-zip": lambda: Dataset.zip(stream(ROWS), grown()).map(lambda _, row: row),
    "zip-by-position": lambda: grown().enumerate().map(lambda _, row: row).skip(1),
    "passes": lambda: grown().shuffle(5, 1).repeat(2).shuffle(7, 2),
    "parts": lambda: grown().concatenate(grown()).shuffle(7, 2),
    "batches-by-position": lambda: grown().ragged_batch(3).repeat(1).map(lambda b: b.values),
    "padding": lambda: (
        Dataset.range(8000)
        .map(lambda n: np.ones(8 << 10 if n > 5000 and n % 16 == 0 else 1))
        .padded_batch(16)
        .map(np.ravel)
    ),
    "interleave": lambda: Dataset.range(3).interleave(lambda _: grown(), 3),
    "interleave-threads": lambda: Dataset.range(3).interleave(lambda _: grown(), 3, None, 2),
    "mixture": lambda: Dataset.sample_from_datasets([grown(), grown()], seed=1),
    "shuffle": lambda: stream(ROWS).map(grow).shuffle(12, 1),
    "records": lambda: records().global_shuffle(1).map(lambda r: np.frombuffer(r, np.uint8)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_reading_and_restoring_stay_near_the_budget(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = PIPELINES[name]().map(lambda row: len(row) + int(row[0])).batch(700)
    want = values(dataset.iterator(epoch=0))
    bounded = with_budget(dataset, BUDGET)

    def work():
        with bounded.iterator(epoch=0) as iterator:
            first, state = values(iterator, 1), saved(iterator)
        return first + values(restored(bounded, state))

    got, peak = traced(work)
    assert got == want
    assert peak < 2 * BUDGET


@pytest.mark.parametrize(
    "source", [parquet, array_record, lambda: Dataset.from_arrow(table()).map(lambda row: row["x"])]
)
def test_rows_that_are_read_by_position_stay_near_the_budget(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own_rows = source().map(lambda row: len(row) + row[0]).batch(ROWS).shard_batches(1, 0)
    (got,), peak = traced(lambda: values(with_budget(own_rows, BUDGET)))
    assert got == [len(row) + int(row[0]) for row in map(grow, range(ROWS))]
    assert peak < 2 * BUDGET


@pytest.mark.parametrize("calls", [None, 2])
@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_a_block_that_ends_early_repeats_no_call_and_loses_no_error(source, calls):
    seen = []

    def check(number):
        if number % 50 == 49:
            raise KeyError(number)
        return number

    def make(number):
        seen.append(int(number))
        return number, grow(number)

    rows = source(ROWS).map(check).map(make, calls).skip(0).ignore_errors().map(lambda n, _: n)
    with pytest.warns(UserWarning, match="dropped 16 of"):
        (got,) = values(with_budget(rows.batch(ROWS), MIB))
    assert got == sorted(seen) == [n for n in range(ROWS) if n % 50 != 49]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_process_stays_within_twice_the_budget():
    code = """
        def peak():
            with open("/proc/self/status") as status:
                return next(int(x.split()[1]) << 10 for x in status if x.startswith("VmHWM"))
        def rows(count):
            grow = lambda n: np.ones(10 if n < 6000 else 2 << 20, np.uint8)
            grown = hr.Dataset.range(count).map(grow, 2)
            return grown.shuffle(8, 1).prefetch(hr.AUTOTUNE).map(len).batch(6300)
        list(rows(10))
        before = peak()
        dataset = rows(6500).with_options(hr.Options(memory_budget=50 << 20))
        iterator, later = iter(dataset), iter(dataset)
        next(iterator)
        iterator.close()
        later.load_state_dict(iterator.state_dict())
        assert len(next(later)) == 200
        print(peak() - before)
    """
    assert run_python(code) < 100 * MIB


def fail_with_a_large_local(number):
    local = np.ones(MIB, np.uint8)
    try:
        return {}[len(local)]
    except KeyError as error:
        raise ValueError(f"bad row {number}") from error


class Failing(Growing):
    __getitem__ = staticmethod(fail_with_a_large_local)


@pytest.mark.parametrize(
    "build",
    [
        lambda: stream(100).map(fail_with_a_large_local).shuffle(100),
        lambda: stream(100).map(fail_with_a_large_local, 2).shuffle(50),
        lambda: stream(100).map(fail_with_a_large_local).prefetch(100),
        lambda: stream(100).map(fail_with_a_large_local).batch(100),
        lambda: Dataset.from_indexable(Failing()).take(100).batch(100),
    ],
)
def test_a_waiting_error_keeps_its_tracebacks_text_but_no_frames(build):
    def work():
        iterator, texts = iter(build()), []
        for _ in range(100):
            try:
                next(iterator)
            except ValueError as error:
                texts.append("".join(traceback.format_exception(error)))
                traceback.clear_frames(error.__traceback__)  # It no longer waits.
        return texts

    texts, peak = traced(work)
    assert peak < 20 * MIB
    assert len(texts) == 100
    for text in texts:
        assert "in fail_with_a_large_local\n    raise ValueError(" in text
        assert "return {}[len(local)]" in text


def test_dropped_errors_are_freed_at_once():
    with pytest.warns(UserWarning, match="dropped 100"):
        _, peak = traced(lambda: list(stream(100).map(fail_with_a_large_local).ignore_errors()))
    assert peak < 5 * MIB


def test_an_error_that_is_raised_at_once_can_be_debugged():
    with pytest.raises(ValueError, match="bad row") as caught:
        next(iter(Dataset.range(9).map(fail_with_a_large_local).batch(4)))
    assert "local" in caught.traceback[-1].locals


@dataclasses.dataclass
class Sample:
    pixels: object


@dataclasses.dataclass(slots=True, weakref_slot=True)
class Slotted:
    parts: object


def circular(array):
    sample = Sample([array])
    sample.pixels.append(sample)
    return sample


def fail_with(array):
    raise ValueError(array)


@pytest.mark.parametrize(
    "wrap",
    [
        Sample,
        circular,
        fail_with,
        lambda array: Slotted({"inner": [Sample(array)]}),
        lambda array: types.SimpleNamespace(data=array.tobytes()),
        lambda array: collections.deque([array]),
        lambda array: pytest.importorskip("PIL.Image").fromarray(array).copy(),
        lambda array: pytest.importorskip("pandas").DataFrame(array),
        lambda array: pytest.importorskip("scipy.sparse").csr_matrix(array),
    ],
)
def test_the_budget_sees_the_arrays_inside_objects(wrap):
    rows = stream(100).map(lambda _: wrap(np.ones((256, 512), np.uint8)))
    with pytest.raises(hr.MemoryBudgetError):
        next(iter(with_budget(rows.shuffle(100), BUDGET)))


def test_what_all_rows_share_does_not_count():
    table = np.zeros(2 * BUDGET, np.uint8)
    table.flags.writeable = False  # Or it might be a reused buffer, and each row would get a copy.
    rows = stream(100).map(lambda _: Sample(table)).shuffle(100)
    assert len(list(with_budget(rows, BUDGET))) == 100


def test_delivered_rows_are_not_kept():
    iterator = iter(Dataset.range(9).map(Slotted).skip(1))
    row = weakref.ref(next(iterator))
    assert row() is None
