"""A file as people save it gives the clean file's result."""

import os

import pytest
from support import assert_same, block_rows, values
from support.csv_files import cells, in_order, table, write

import headrace as hr

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "name,n,x\nZoë,1,0.5\nBob,-2,1234.25\nAnn,3,7.75\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    **{name: CLEAN.encode(name) for name in ["utf-8-sig", "utf-16", "utf-32"]},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled-cr": CLEAN.replace("\n", "\r\r\n"),
    "no-last-line-end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal-commas": EUROPEAN,
    "thousands-commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands-points": EUROPEAN.replace("1234", "1.234"),
    "thousands-spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "blank-lines": "\n" + CLEAN.replace("\n", "\n\n \n"),
    "many-blank-lines": "\n" * 1000 + EUROPEAN.replace("\n", "\n" * 1000),
    "empty-rows": ",,\n" * 300 + CLEAN + ",,\n" * 300,
    "title": "Sales report\n" + CLEAN,
    "padded-title": "Sales;;\n;;\n" + EUROPEAN,
    "comments": "# made today, by hand\n# version 2\n" + CLEAN,
    "sep-line": "sep=;\r\n" + EUROPEAN,
    "spaces": CLEAN.replace(",1,", ", 1 ,").replace("7.75", "\t7.75 ").replace(",n,", ", n ,"),
    "no-break-spaces": CLEAN.replace(",1,", ",\xa01\xa0,"),
    "trailing-delimiter": CLEAN.replace("\n", ",\n"),
    "all-quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "end-of-file-mark": CLEAN + "\x1a",
}


@pytest.mark.parametrize("block", [1, None])
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_gives_the_clean_result(tmp_path, form, block):
    clean = table(write(tmp_path, CLEAN, "clean.csv"))
    assert clean["x"].tolist() == [0.5, 1234.25, 7.75]
    with block_rows(block):
        assert_same(table(write(tmp_path, SAVED[form])), clean)


@pytest.mark.parametrize(
    ("text", "defaults", "rows"),
    [
        ("1;0,5;1.234,25\n2;1,5;7,5\n", [0, 0.0, 0.0], [(1, 0.5, 1234.25), (2, 1.5, 7.5)]),
        ("a;1,5\nb;2,5\n", ["", 0.0], [("a", 1.5), ("b", 2.5)]),
        ("a;b,5\nc;d,6\n", ["", 0], [("a;b", 5), ("c;d", 6)]),
        ("a;b\nc;d\n", [""], [("a;b",), ("c;d",)]),
    ],
)
def test_the_delimiter_is_found_without_a_header(tmp_path, text, defaults, rows):
    assert values(hr.CsvDataset(write(tmp_path, text), defaults)) == rows


def test_a_comma_in_every_line_of_a_tab_separated_file(tmp_path):
    path = write(tmp_path, "id\tcity, land\tn\n1\tRome, Italy\t2\n")
    assert cells(path) == {"id": [1], "city, land": ["Rome, Italy"], "n": [2]}


def test_a_title_that_may_be_a_header_is_refused(tmp_path):
    path = write(tmp_path, "genres\nwar|drama\nnoir|crime\nwar|noir\n")
    with pytest.raises(hr.DataError, match=r"'genres' may be a title.*skip_rows=0"):
        table(path)
    assert cells(path, skip_rows=0) == {"genres": ["war|drama", "noir|crime", "war|noir"]}


def test_a_header_that_is_narrower_than_its_text_rows_is_not_dropped_silently(tmp_path):
    with pytest.raises(hr.DataError, match="'first name,city' may be a title"):
        table(write(tmp_path, "first name,city\nAnn,Rome,Italy\nBob,Oslo,Norway\n"))


def test_given_arguments_win(tmp_path):
    assert cells(write(tmp_path, "a;b\n1;2\n"), field_delim=",") == {"a;b": ["1;2"]}
    assert cells(write(tmp_path, "a;b\n1,5;2\n"), decimal=".")["a"] == ["1,5"]
    assert cells(write(tmp_path, "a\0b\n1\0002\n"), field_delim="\0") == {"a": [1], "b": [2]}
    assert cells(write(tmp_path, "a\né\n"), encoding="cp1252") == {"a": ["Ã©"]}
    assert cells(write(tmp_path, "x,y\na,b\n1,2\n"), skip_rows=1) == {"a": [1], "b": [2]}
    assert cells(write(tmp_path, 'a\n"b\n'), use_quote_delim=False) == {"a": ['"b']}


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1250", "żółć"),
        ("cp1251", "Привет"),
        ("shift_jis", "こんにちは"),
        ("shift_jis", "東京都"),
    ],
)
def test_other_encodings_must_be_named(tmp_path, encoding, word):
    path = write(tmp_path, f"a,b\n{word},1\n".encode(encoding))
    with pytest.raises(hr.DataError, match="encoding="):
        table(path)
    assert cells(path, encoding=encoding) == {"a": [word], "b": [1]}


@pytest.mark.parametrize("plain_rows", [0, 60_000])
@pytest.mark.parametrize("word", ["Zoë", "±3°\xa0§§½", "€€€€", "«\xa0été\xa0» à côté"])
def test_windows_1252_is_read_when_named(tmp_path, plain_rows, word):
    text = "a\n" + "plain\n" * plain_rows + f"{word}\n—\n{word}"
    paths = [write(tmp_path, text.encode("cp1252"), name) for name in ["1.csv", "2.csv"]]
    expected = (["plain"] * plain_rows + [word, "", word]) * 2
    with pytest.raises(hr.DataError, match=r"1\.csv.*encoding="):
        table(paths, na_value="—")
    assert table(paths, na_value="—", encoding="cp1252")["a"].tolist() == expected


@pytest.mark.parametrize(
    ("rows", "word", "encoding"), [(0, "Łódź", "cp1250"), (60_000, "Москва", "cp1251")]
)
def test_another_code_page_is_not_misread_silently(tmp_path, rows, word, encoding):
    path = write(tmp_path, ("a\n" + "plain\n" * rows + f"{word}\n").encode(encoding))
    with pytest.raises(hr.DataError, match=f"line {rows + 2}.*encoding="):
        table(path)
    assert table(path, encoding=encoding)["a"][-1] == word
    with pytest.raises(hr.DataError, match=r"line 1.*encoding="):
        table(write(tmp_path, f"{word}\nplain\n".encode(encoding)))


def read_only_when_named(path, defaults, encoding):
    for rows in [hr.CsvDataset(path, defaults), hr.TextLineDataset(path)]:
        with pytest.raises(hr.DataError, match="encoding="):
            next(iter(rows))
    return values(hr.CsvDataset(path, defaults, encoding=encoding))


@pytest.mark.parametrize("plain_rows", [0, 60_000])
def test_a_bad_byte_in_utf_8_is_one_bad_row(tmp_path, plain_rows):
    path = write(tmp_path, b"plain\n" * plain_rows + "Zoë\n".encode() + b"\xe9\n" + "€\n".encode())
    assert values(hr.CsvDataset(path, [""]))[plain_rows:] == [("Zoë",), hr.DataError, ("€",)]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("cell", ["上 名前", "Иван да", "Größe 1\0"])
def test_unicode_without_a_mark_must_be_named(tmp_path, encoding, cell):
    path = write(tmp_path, (f"{cell},1\n" * 30).encode(encoding))
    assert read_only_when_named(path, ["", 0], encoding) == [(cell, 1)] * 30


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["Владивосток", "القاهرة", "ขอนแก่น", "नमस्ते", "東京都港区"])
def test_utf_16_without_a_mark_may_have_no_ascii_but_line_ends(tmp_path, encoding, word):
    path = write(tmp_path, (f"{word * 3}\n" * 30).encode(encoding))
    assert read_only_when_named(path, [""], encoding) == [(word * 3,)] * 30


@pytest.mark.parametrize("padding", [1, 2, 9])
def test_zeros_that_end_the_lines_are_not_utf_16(tmp_path, padding):
    cell = "Zoë from the second floor." + "\0" * padding
    assert values(hr.CsvDataset(write(tmp_path, f"{cell}\n" * 30), [""])) == [(cell,)] * 30


def test_short_ascii_lines_that_each_end_in_a_zero_are_not_utf_16(tmp_path):
    assert values(hr.CsvDataset(write(tmp_path, "ab\0\n" * 30), [""])) == [("ab\0",)] * 30


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["Bob", "Иван,1\n", "😁😂,1"])
def test_a_single_row_of_utf_16_without_a_mark(tmp_path, encoding, text):
    row = tuple(text.strip().split(","))
    assert read_only_when_named(
        write(tmp_path, text.encode(encoding)), [""] * len(row), encoding
    ) == [row]


def test_a_bad_character_in_utf_16_is_an_error_after_the_good_rows(tmp_path):
    text = "ab\n" * 20_000 + "\ud800x\nc\n"
    path = write(tmp_path, text.encode("utf-16", "surrogatepass"))
    for encoding in [None, "utf-16"]:
        found = values(hr.CsvDataset(path, [""], encoding=encoding))
        assert found == [("ab",)] * 20_000 + [hr.DataError]


def test_an_ambiguous_comma_names_the_arguments_that_settle_it(tmp_path):
    path = write(tmp_path, "a;b\n1,234;x\n5,678;y\n")
    with pytest.raises(hr.DataError, match=r"'1,234'.*thousands=',' or decimal=','"):
        table(path)
    assert cells(path, thousands=",")["a"] == [1234, 5678]
    assert cells(path, decimal=",")["a"] == pytest.approx([1.234, 5.678])


def test_files_may_differ_in_dialect_and_column_order(tmp_path):
    write(tmp_path, "a,b\n1,0.5\n", "1.csv")
    write(tmp_path, "", "2.csv")
    write(tmp_path, "b;a\r\n1,5;2\r\n".encode("utf-16"), "3.csv")
    pattern = tmp_path / "*.csv"
    assert cells(pattern) == {"a": [1, 2], "b": [0.5, 1.5]}
    assert values(hr.CsvDataset(pattern, [0, 0.0], header=True)) == [(1, 0.5), (2, 1.5)]
    write(tmp_path, "a,c\n3,4\n", "4.csv")
    with pytest.raises(hr.DataError, match=r"4\.csv lacks the column 'b'"):
        table(pattern)
    assert cells(pattern, select_columns=["a"]) == {"a": [1, 2, 3]}


@pytest.mark.parametrize(
    "listed",
    [
        list,
        lambda paths: hr.Dataset.list_files(paths, seed=0),
        lambda paths: hr.Dataset.from_tensor_slices(paths).shuffle(3, seed=0),
    ],
)
def test_the_first_header_sets_the_order_however_the_files_are_listed(tmp_path, listed):
    texts = ["", "a,b\n1,2\n", "b,a\n4,3\n"]
    paths = [str(write(tmp_path, text, f"{n}.csv")) for n, text in enumerate(texts)]
    rows = hr.CsvDataset(listed(paths), [0, 0], header=True)
    assert sorted(values(rows.repeat(4))) == [(1, 2)] * 4 + [(3, 4)] * 4


def test_a_file_written_again_at_the_same_size_is_examined_again(tmp_path):
    path = write(tmp_path, "a,b\n1,2\n")
    os.utime(path, (0, 0))  # The clock of a file system may be coarse.
    dataset = in_order(path)
    write(tmp_path, "b,a\n2,1\n")
    assert values(dataset) == [{"a": [1], "b": [2]}]


def test_names_that_equal_the_first_row_are_data_only_when_confirmed(tmp_path):
    path, arguments = write(tmp_path, "a,b\nc,d\n"), {"header": False, "column_names": ["a", "b"]}
    with pytest.raises(ValueError, match=r"header=True.*skip_rows=0"):
        cells(path, **arguments)
    found = cells(path, skip_rows=0, **arguments)
    assert found == {"a": ["a", "c"], "b": ["b", "d"]}


@pytest.mark.parametrize(("count", "block"), [(1, None), (50, 1), (40_000, None), (40_000, 999)])
def test_empty_rows_are_records_only_in_mid_file(tmp_path, count, block):
    empty = ("," * 39 + "\n") * count
    path = write(tmp_path, "1" + ",x" * 39 + "\n" + empty + "2" + ",x" * 39 + "\n" + empty)
    with block_rows(block):
        found = values(hr.CsvDataset(path, [-1], select_cols=[0]).batch(10**6))
    assert found == [([1, *[-1] * count, 2],)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04....", "Excel"),
        (b"PAR1\x15...", "ParquetDataset"),
        (b"", "is empty"),
        (b'"a,b\n1,2\n', "line 1: the header has a quote"),
    ],
)
def test_what_is_no_table_is_refused(tmp_path, content, message):
    with pytest.raises(hr.DataError, match=message):
        in_order(write(tmp_path, content))


def test_a_pipe_is_refused_since_it_cannot_be_read_twice(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(hr.DataError, match="pipe or a device"):
        in_order(tmp_path / "pipe")
