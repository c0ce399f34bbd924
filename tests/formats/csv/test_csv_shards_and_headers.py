"""Number marks across files, names that come twice, and very many columns."""

import itertools
import tracemalloc

import pandas as pd
import pytest
from support import values
from support.csv_files import cells, table, write

import headrace as hr

pytestmark = pytest.mark.filterwarnings("error")


def shards(folder, *texts):
    return [write(folder, f"x;y\n{text};a\n", f"{n}.csv") for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    "numbers",
    [
        {"1.234,50": 1234.5, "1.234": 1234, "7": 7},
        {"1,234.50": 1234.5, "1,234": 1234, "1.125": 1.125},
        {"0,5": 0.5, "1,125": 1.125, "1.234,5": 1234.5},
    ],
)
def test_one_shard_settles_the_marks_for_all_in_any_order(tmp_path, numbers):
    for order in itertools.permutations(numbers):
        paths, expected = shards(tmp_path, *order), [numbers[text] for text in order]
        assert cells(paths)["x"] == expected
        rows = hr.CsvDataset(paths, [0.0], header=True, select_cols=[0])
        assert [x for (x,) in rows] == expected


@pytest.mark.parametrize("texts", [("1.234,50", "1.5"), ("0,5", "1.234"), ("1,234.5", "0,5")])
def test_shards_that_disagree_are_refused(tmp_path, texts):
    for order in itertools.permutations(texts):
        paths = shards(tmp_path, *order)
        with pytest.raises(hr.DataError, match=r"csv has numbers like.*csv has them.*decimal="):
            table(paths, ignore_errors=True)
        unforeseen = hr.Dataset.from_tensor_slices(paths).map(str)
        for names in [paths, unforeseen]:
            found = values(hr.CsvDataset(names, [0.0, ""], header=True))
            assert [isinstance(row, tuple) for row in found].count(False) == 1


def test_a_doubtful_file_with_another_delimiter_is_refused_not_guessed(tmp_path):
    paths = [*shards(tmp_path, "1.234,50"), write(tmp_path, "x,y\n1.234,a\n")]
    with pytest.raises(hr.DataError, match=r"t\.csv has numbers like 1\.234,"):
        table(paths)
    assert cells(paths, decimal=",", thousands=".")["x"] == [1234.5, 1234]


def test_marks_reach_the_late_rows_of_a_file_that_begins_with_whole_numbers(tmp_path):
    first = write(tmp_path, 'x,y\n"1.234,50",1\n', "1.csv")
    second = write(tmp_path, "x,y\n" + "7,1\n" * 70_000 + "1.234,1\n", "2.csv")
    assert table([first, second])["x"][-1] == 1234


def test_a_quoted_comma_may_be_a_list(tmp_path):
    path = write(tmp_path, 'x,y\n"1,5",1\n')
    with pytest.raises(hr.DataError, match="decimal=','"):
        table(path)
    assert [cells(path, decimal=mark)["x"] for mark in ",."] == [[1.5], ["1,5"]]


@pytest.mark.parametrize(
    "header", ["a,a,b,a", "a,,,b", "a,a,a.1,", ",Unnamed: 0,,a", "a.1,a,a,a.1"]
)
def test_repeated_and_blank_names_are_those_of_pandas(tmp_path, header):
    paths = [write(tmp_path, f"{header}\n1,2,3,4\n", name) for name in ["1.csv", "2.csv"]]
    found = cells(paths)
    assert list(found) == list(pd.read_csv(paths[0]))
    assert list(found.values()) == [[n, n] for n in (1, 2, 3, 4)]
    assert cells(paths, column_names=list("wxyz"))["z"] == [4, 4]


def test_a_single_blank_name_is_kept(tmp_path):
    assert cells(write(tmp_path, ",a\n0,5\n")) == {"": [0], "a": [5]}


def test_thousands_of_columns_take_memory_near_the_size_of_their_values(tmp_path):
    columns, rows = 8000, 200
    header = ",".join(f"c{n}" for n in range(columns))
    path = write(tmp_path, header + ("\n" + ",".join(["123"] * columns)) * rows)
    batches = hr.make_csv_dataset(path, 32, num_epochs=1)
    tracemalloc.start()
    try:
        assert next(iter(batches))["c7999"].tolist() == [123] * 32
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 4 * columns * rows  # An array for each cell would make that 30.
