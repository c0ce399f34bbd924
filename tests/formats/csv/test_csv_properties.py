"""Random tables and numbers, against Python's csv, float and int."""

import csv
import gzip
import io
import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import block_rows, frozen, outcomes, restored, saved, values
from support.csv_files import write

import headrace as hr
from headrace._core.data.host import Host
from headrace._core.formats.csv import reader

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
CELLS = {
    str: st.text('ab1 ,;\t|"\r\né€😀', max_size=8),
    int: st.integers(-(2**63), 2**63 - 1),
    float: st.floats(),
}
DEFAULTS = {str: "", int: np.int64, float: np.float64}
BLOCKS = st.sampled_from([1, 2, 7, None])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("csv")


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4))
    rows = draw(st.lists(st.tuples(*map(CELLS.get, kinds)), max_size=12))
    while len(kinds) > 1 and rows and set(rows[-1]) == {""}:  # Those are not records.
        rows.pop()
    return kinds, rows


@quick
@given(st.lists(st.tuples(st.text('a"é ,', max_size=9), st.integers(-99, 99)), max_size=40))
def test_quotes_are_text_without_use_quote_delim(folder, rows):
    path = write(folder, "".join(f"{text}\t{number}\n" for text, number in rows))
    dataset = hr.CsvDataset(path, ["", 0], field_delim="\t", use_quote_delim=False, skip_rows=0)
    assert values(dataset) == rows


@quick
@given(
    tables(),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([bytes, gzip.compress]),
    st.tuples(BLOCKS, BLOCKS),
    st.integers(0, 12),
)
def test_round_trip(folder, table, delimiter, quoting, end, encoding, pack, blocks, stop):
    kinds, rows = table
    lines = []
    for row in [[f"c{i}" for i in range(len(kinds))], *rows]:
        line = io.StringIO()
        # The writer quotes only the line breaks that its own line end has, so that stays CRLF.
        csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + end)
    path = write(folder, pack("".join(lines).encode(encoding)))
    dataset = hr.CsvDataset(path, [DEFAULTS[k] for k in kinds], header=True, field_delim=delimiter)
    with block_rows(blocks[0]):
        assert repr(values(dataset)) == repr(rows)
        with dataset.iterator() as iterator:
            outcomes(iterator, stop)
            state = saved(iterator)
    with block_rows(blocks[1]):
        assert repr(values(restored(dataset, state))) == repr(rows[stop:])


DIGITS = st.text("0123456789", max_size=25)
SPELLINGS = st.one_of(
    st.floats().map(repr),
    st.integers(-(2**64), 2**64).map(str),
    st.text("0123456789+-.eE ", min_size=1, max_size=7).filter(str.strip),
    st.builds("{}.{}".format, DIGITS, DIGITS),
    st.builds("{}.{}e{}".format, DIGITS, DIGITS, st.integers(-350, 350)),
)


def as_python_reads(text):
    try:
        number = float(text)
    except ValueError:
        return hr.DataError
    if 2**53 <= abs(number) < 2**64:
        written = Decimal(text)
        if written.as_tuple().exponent <= 0 and int(written) != int(number):
            return hr.DataError
    return hr.DataError if math.isinf(number) and "inf" not in text else (number,)


@quick
@given(st.lists(SPELLINGS, min_size=5, max_size=15))
def test_floats_are_pythons(folder, texts):
    dataset = hr.CsvDataset(
        write(folder, "\n".join(texts)), [np.float64], decimal=".", thousands=""
    )
    assert repr(values(dataset)) == repr(list(map(as_python_reads, texts)))


@quick
@given(st.lists(st.builds("{}{}".format, st.sampled_from("+- "), DIGITS.filter(len)), min_size=1))
def test_integers_are_pythons(folder, texts):
    expected = [(n,) if -(2**63) <= n < 2**63 else hr.DataError for n in map(int, texts)]
    assert values(hr.CsvDataset(write(folder, "\n".join(texts)), [np.int64])) == expected


@quick
@given(st.lists(st.sampled_from([*'a1,,;"\r\n\n .', "\xff", "\0"]), max_size=60), st.booleans())
def test_any_bytes_give_the_same_rows_and_errors_at_any_block_size(folder, characters, header):
    path = write(folder, "".join(characters).encode("latin-1"))
    dataset = hr.CsvDataset(path, ["", 0.0], header=header)
    expected = outcomes(dataset)
    assert all(issubclass(getattr(row, "kind", hr.DataError), hr.DataError) for row in expected)
    with block_rows(1):
        assert frozen(outcomes(dataset)) == frozen(expected)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "odd", ["", "1,x", "x,y,1", '5,"two\nlines",1', "6,a,1\r7,b,2", '8,"\n1,a,1\n",1', " 9,a,1"]
)
def test_threads_read_what_one_thread_reads(folder, monkeypatch, odd, end):
    rng = np.random.default_rng(0)
    lines = [f"{n},{'w' * (n % 40)},{n / 8 if n % 97 else ''}" for n in range(15_000)]
    for at in [7_000, *rng.integers(10_000, 15_000, 30)]:
        lines[at] = odd
    path = write(folder, end.join(lines))

    def read(threads):
        monkeypatch.setattr(reader, "host", lambda: Host(threads, 1 << 32))
        found, batches = [], iter(hr.CsvDataset(path, [0, "?", -1.0]).batch(500))
        while True:
            try:
                found.append([column.tolist() for column in next(batches)])
            except hr.DataError as error:
                found.append(str(error))
            except StopIteration:
                return found

    alone = read(1)
    assert alone[0][0] == list(range(500)) and len(alone) >= 30
    assert read(3) == alone


def test_strings_that_differ_in_one_byte_are_not_shared(folder):
    texts = ["a" * at + "b" + "a" * (size - at - 1) for size in range(1, 36) for at in range(size)]
    texts += ["a" * size for size in range(1, 36)]
    assert values(hr.CsvDataset(write(folder, "\n".join(texts * 2)), [""])) == [
        (t,) for t in texts * 2
    ]
