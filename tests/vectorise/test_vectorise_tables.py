"""Columns that ride along, streams, and rows that nobody asked for."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.random_functions import by_row, is_vectorised, outcome
from support.recorded import plain

import headrace as hr
from headrace import Dataset


@pytest.fixture
def table(tmp_path):
    ids = np.arange(600)
    columns = {
        "id": ids,
        "name": [f"n{i % 5}" for i in ids],
        "tags": [[i] * (i % 3) for i in ids],
        "nested": [[[i], []] for i in ids],
        "time": ids.astype("M8[s]"),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=250)
    return tmp_path / "t.parquet"


@pytest.mark.parametrize(
    ("keep", "vectorised"),
    [
        (lambda row: row["id"] % 3 != 1, True),
        (lambda row: row["name"] != "n1" and len(row["tags"]) > 0, True),
        (lambda row: row["tags"].size == 2 or row["tags"] is None, True),
        (lambda row: row["tags"].sum() > 50, False),
        (lambda row: row["time"] == row["time"], False),
        (lambda row: bool(row["nested"]) and isinstance(row["tags"], np.ndarray), False),
    ],
)
def test_a_filter_of_a_stream_reads_only_its_columns(table, keep, vectorised):
    def build():
        return hr.ParquetDataset(table).filter(keep)

    def ids(rows):
        return [int(row["id"]) for row in rows]

    dataset, expected = build(), ids(by_row(build()))
    assert ids(dataset) == expected
    assert is_vectorised(dataset) == vectorised
    for cut in (1, 130, len(expected) - 1):
        iterator, resumed = iter(build()), iter(build())
        for _ in range(cut):
            next(iterator)
        resumed.load_state_dict(iterator.state_dict())
        assert ids(resumed) == expected[cut:]


@pytest.mark.parametrize(
    "function",
    [
        lambda row: row | {"id": row["id"] * 2},
        lambda row: (row["tags"], row["id"] if len(row["tags"]) else -row["id"], row["tags"]),
        lambda row: row["tags"],
    ],
)
def test_a_map_passes_lists_on(table, function):
    def build():
        return hr.ParquetDataset(table, ["id", "tags"]).map(function)

    dataset = build().padded_batch(100)
    assert plain(list(dataset)) == plain(list(by_row(build().padded_batch(100))))
    assert is_vectorised(dataset)


@pytest.mark.parametrize("start", [0, 2**53, 2**62])
@pytest.mark.parametrize("dtype", [np.uint64, np.int64, np.int8, np.float32])
@pytest.mark.parametrize("blocked_dtype", [np.uint64, np.int64, np.float64])
def test_isin_as_row_by_row(start, dtype, blocked_dtype):
    values = (start + np.arange(200)).astype(dtype)
    for steps in [np.arange(5) * 7, np.arange(12) * 7, np.arange(40) ** 8]:
        blocked = (start + steps).astype(blocked_dtype)
        dataset = Dataset.from_tensor_slices(values).filter(lambda n: ~np.isin(n, blocked))  # noqa: B023
        assert outcome(dataset) == outcome(by_row(dataset))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: np.ones(n).sum(),
        lambda n: np.ones((n, 1)).sum(),
        lambda n: np.arange(0, 1, 1 / n).sum(),
        lambda n: np.ones(10**7).sum() if n > 5 else np.float64(0),
        lambda n: np.repeat(n, n).sum(),
        lambda n: np.tile(np.ones(2), n).sum(),
        lambda n: np.pad(np.ones(2), n).sum(),
        lambda n: np.bincount([n]).sum(),
        lambda n: len([0] * int(n)),
        lambda n: len("abcd" * int(n)),
        lambda n: len(list(range(n))),
        lambda n: 1 << int(n * 10) > 0,
    ],
)
def test_a_large_row_is_not_run_unasked(function):
    sizes = np.full(200, 3)
    sizes[99] = 10**7
    rows = iter(Dataset.from_tensor_slices(sizes).map(function))
    list(Dataset.range(1))  # A process's first read reserves memory that it never touches.
    tracemalloc.start()
    try:
        for _ in range(5):
            next(rows)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "cells", [[[1, 2], [], [3]], [["a"], [], ["b", "c"]], [[[1], [2, 3]], [], [[4]]]]
)
def test_ragged_takes_a_mask_or_row_numbers(cells):
    ragged = hr.Ragged.from_rows(cells)
    for rows in [[True, False, True], [False] * 3, [2, 0, -1, 1], [], slice(None, None, -2)]:
        expected = [cells[n] for n in np.arange(3)[rows]]
        assert ragged[rows].to_list() == expected
    for rows, error in [([True], IndexError), ([3], IndexError), (np.ones(2), TypeError)]:
        with pytest.raises(error, match="rows"):
            ragged[rows]


def test_a_list_that_cannot_be_batched_is_named(table):
    rows = hr.ParquetDataset(table, ["id", "tags"]).map(lambda row: row | {"id": row["id"] * 2})
    errors, _ = outcome(rows.batch(100))
    assert len(errors) == 6 and all("element['tags']" in error[1] for error in errors)
