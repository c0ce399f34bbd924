"""Types, missing values and bad cells."""

import warnings

import numpy as np
import pytest
from support import block_rows, outcomes, values
from support.csv_files import cells, in_order, table, write

import headrace as hr

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("column", "dtype", "last"),
    [
        (["1", "-2147483648"], "int32", -(2**31)),
        (["1", "5000000000"], "int64", 5_000_000_000),
        (["1"] * 200 + ["0.5"], "float32", 0.5),
        (["1", "nan", "-inf"], "float32", -np.inf),
        (["1", "1e300"], "float64", 1e300),
        (["0.5", "1e-300"], "float64", 1e-300),
        (["1", "9223372036854775808"], "object", "9223372036854775808"),
        (["10115", "02134"], "object", "02134"),
        (["Oslo", "NA"], "object", "NA"),
    ],
)
def test_inferred_types(tmp_path, column, dtype, last):
    found = table(write(tmp_path, "\n".join(["a", *column])))["a"]
    assert (found.dtype, found.tolist()[-1]) == (dtype, last)


def test_inference_looks_at_every_file_unless_limited(tmp_path):
    paths = [write(tmp_path, "a\n1\n2\n", "1.csv"), write(tmp_path, "a\n0.5\n", "2.csv")]
    assert cells(paths) == {"a": [1, 2, 0.5]}
    *good, bad = outcomes(in_order(paths, num_rows_for_inference=2))
    assert len(good) == 2
    assert "2.csv, line 2, column 1 ('a'): '0.5' is not valid as the inferred int32" in bad.message


def test_missing_numbers_are_nan(tmp_path):
    path = write(tmp_path, "a,b\n100100037,0.5\nNA,\nN/A,1\nnull,1\n#N/A,1\n,1\n")
    found = table(path)
    np.testing.assert_array_equal(found["a"], np.array([100100037] + [np.nan] * 5), strict=True)
    np.testing.assert_array_equal(found["b"], np.float32([0.5, np.nan, 1, 1, 1, 1]), strict=True)
    zeros = table(path, column_defaults=[0, 0.0])
    np.testing.assert_array_equal(zeros["a"], np.int32([100100037] + [0] * 5), strict=True)
    np.testing.assert_array_equal(zeros["b"], np.float32([0.5, 0, 1, 1, 1, 1]), strict=True)
    assert cells(path, column_defaults={"a": -1})["a"] == [100100037, -1, -1, -1, -1, -1]


@pytest.mark.parametrize(("first", "sample"), [(1, 1), (2**53 + 1, None)])
def test_a_gap_among_integers_that_stay_integers_is_an_error(tmp_path, first, sample):
    path = write(tmp_path, f"a,b\n{first},x\n,y\n")
    with pytest.raises(hr.DataError, match=r"line 3.*missing value.*column_defaults"):
        table(path, num_rows_for_inference=sample)
    assert cells(path, column_defaults={"a": np.int64(-1)})["a"] == [first, -1]


def test_codes_among_numbers_make_text(tmp_path):
    assert cells(write(tmp_path, "a\n" + "1\n" * 20 + "C536379\n"))["a"][-2:] == ["1", "C536379"]


def test_a_word_beside_a_number_is_no_code(tmp_path):
    with pytest.raises(hr.DataError, match=r"line 22.*'about 12'.*column_defaults"):
        table(write(tmp_path, "a\n" + "1\n" * 20 + "about 12\n"))


def test_a_file_with_both_decimal_marks_is_refused_if_a_column_reads_either_way(tmp_path):
    path = write(tmp_path, "price;n;time\n1.234,5;12.000;0.25\n0,5;3;1.5\n")
    with pytest.raises(hr.DataError, match=r"column 2 are ambiguous.*decimal="):
        table(path)
    assert cells(path, decimal=",")["n"] == [12000, 3]
    assert cells(path, decimal=".")["n"] == [12, 3]


@pytest.mark.parametrize("mark", ["?", "-999"])
def test_spaces_round_the_na_value_of_a_number(tmp_path, mark):
    path = write(tmp_path, f"a, b\nx, 1\ny, {mark}\n")
    assert cells(path, na_value=mark, column_defaults={"b": 7})["b"] == [1, 7]


def test_a_stray_cell_that_would_make_text_is_refused(tmp_path):
    path = write(tmp_path, "a\n" + "1\n" * 20 + "#DIV/0!\n")
    with pytest.raises(hr.DataError, match=r"line 22: column 'a'.*'#DIV/0!'.*na_value"):
        in_order(path)
    assert cells(path, column_defaults={"a": ""})["a"][-1] == "#DIV/0!"


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_integers_fit_up_to_their_bounds(tmp_path, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    path = write(tmp_path, f"{low}\n{high}\n{low - 1}\n{high + 1}\n")
    found = values(hr.CsvDataset(path, [np.dtype(dtype)]))
    assert found == [(low,), (high,), hr.DataError, hr.DataError]


@pytest.mark.parametrize("block", [1, None])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,5000000000", ", column 2 ('n'): '5000000000' does not fit int32"),
        ("x,five", ", column 2 ('n'): 'five' is not valid as int32"),
        ("x,", ", column 2 ('n'): '' is a missing value"),
        ("x,1,2", ": the row has 3 fields, not 2"),
        ('"x"y,1', ": a quote is not closed, or text follows"),
        ('"x,1', ": a quote is not closed, by the end of the file"),
    ],
)
def test_a_bad_row_is_an_error_in_its_place(tmp_path, row, message, end, block):
    text = f'My report\n\ns,n\n"two\nlines",1\n\ny,2\n{row}\nz,3\n'
    path = write(tmp_path, text.replace("\n", end))
    with block_rows(block):
        first, second, bad, last = outcomes(hr.CsvDataset(path, ["", np.int32], header=True))
    assert [first, second, last] == [(f"two{end}lines", 1), ("y", 2), ("z", 3)]
    assert bad.kind is hr.DataError
    assert bad.message.startswith(f"{path}, line 8{message}")


def test_ignore_errors_says_how_many_rows_it_dropped(tmp_path):
    path = write(tmp_path, "a,b\n1,2\n3\n4,x\n5,6,7\n8,9\n")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert cells(path, column_defaults=[0, 0], ignore_errors=True) == {"a": [1, 8], "b": [2, 9]}
    assert "dropped 3 " in str(caught[-1].message)


@pytest.mark.parametrize(
    "arguments",
    [
        {"field_delim": "::"},
        {"encoding": "hex"},
        {"compression_type": "RAR"},
        {"decimal": ";"},
        {"skip_rows": -1},
        {"label_name": "c"},
        {"select_columns": [2]},
        {"column_names": ["a", "a"]},
        {"column_defaults": [0]},
        {"column_defaults": {"c": 0}},
        {"num_rows_for_inference": 0},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(tmp_path, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        in_order(write(tmp_path, "a,b\n1,2\n"), **arguments)


def test_only_an_error_in_the_first_line_suggests_a_header(tmp_path):
    (tmp_path / "t.csv").write_text("id\n1\nx\n")
    first, _, last = outcomes(hr.CsvDataset(tmp_path / "t.csv", [0]))
    assert "header=True" in first.message and "header" not in last.message.rpartition("/")[2]
