"""Compression, damage, resuming and limits."""

import bz2
import contextlib
import gzip
import tracemalloc
import zlib

import pyarrow
import pytest
from support import assert_same, outcomes, plain, restored, saved, values
from support.csv_files import in_order, table, write

import headrace as hr
from headrace._core.storage import local

ROWS = [(n, f"row {n}") for n in range(20)]
TEXT = "".join(f"{n},{s}\n" for n, s in [("n", "s"), *ROWS]).encode()
CODECS = {
    "GZIP": (".gz", gzip.compress),
    "ZLIB": (".zlib", zlib.compress),
    "BZ2": (".bz2", bz2.compress),
    "ZSTD": (".zst", lambda data: pyarrow.compress(data, "zstd", asbytes=True)),
}
each_codec = pytest.mark.parametrize("codec", CODECS)


def rows_of(path, **arguments):
    return hr.CsvDataset(path, [0, ""], header=True, **arguments)


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    """Lists the files that are opened, and checks that every test leaves them closed."""
    files, open_file = [], local._Descriptor

    def recording(path):
        files.append(open_file(path))
        return files[-1]

    monkeypatch.setattr(local, "_Descriptor", recording)
    yield files
    assert not any(file in local._descriptors.values() for file in files)


@each_codec
@pytest.mark.parametrize("given", [False, True])
def test_compressed_files_give_the_plain_result(tmp_path, codec, given):
    pack = CODECS[codec][1]
    path = write(tmp_path, pack(TEXT[:50]) + pack(TEXT[50:]), "no-suffix")
    found = table(path, compression_type=codec if given else None)
    assert_same(found, table(write(tmp_path, TEXT)))


def test_a_name_alone_does_not_make_a_file_compressed(tmp_path):
    assert values(rows_of(write(tmp_path, TEXT, "t.csv.gz"))) == ROWS
    assert plain(table(write(tmp_path, "x^2,y\n1,2\n"))) == {"x^2": [1], "y": [2]}


@each_codec
def test_a_file_cut_anywhere_gives_whole_rows_and_then_an_error(tmp_path, codec):
    suffix, pack = CODECS[codec]
    packed = pack(TEXT)
    for length in range(len(packed)):
        *good, last = values(rows_of(write(tmp_path, packed[:length], f"t{suffix}")))
        assert (good, last) == (ROWS[: len(good)], hr.DataError), length


@each_codec
def test_a_changed_byte_is_never_silent(tmp_path, codec):
    suffix, pack = CODECS[codec]
    packed = pack(TEXT)
    for at in range(len(packed)):
        damaged = packed[:at] + bytes([packed[at] ^ 0x55]) + packed[at + 1 :]
        found = values(hr.CsvDataset(write(tmp_path, damaged, f"t{suffix}"), ["", ""], header=True))
        assert {outcome for outcome in found if isinstance(outcome, type)} <= {hr.DataError}, at
        if codec != "ZSTD" or at < 4:  # Arrow writes zstd without a checksum.
            assert found[-1] is hr.DataError or found == [(str(n), s) for n, s in ROWS], at


def test_ignore_errors_goes_on_to_the_file_after_a_cut_one(tmp_path):
    write(tmp_path, gzip.compress(TEXT)[:-4], "1.csv.gz")
    write(tmp_path, TEXT, "2.csv")
    with pytest.warns(UserWarning, match=r"dropped 1 .*1\.csv\.gz"):
        assert table(tmp_path / "*", ignore_errors=True)["n"].tolist() == list(range(20)) * 2


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("reads", [None, 2])
def test_resume_gives_the_rest(tmp_path, pack, shuffle, reads):
    for part in range(2):
        lines = "".join(f'{n},"a\nb"\n' for n in range(part, 5000, 2))
        write(tmp_path, pack(f"n,s\n{lines}".encode()), f"{part}.csv")

    def build():
        return hr.make_csv_dataset(
            tmp_path / "*.csv",
            100,
            num_epochs=1,
            shuffle=shuffle,
            shuffle_buffer_size=300,
            num_parallel_reads=reads,
        )

    iterator = iter(build())
    first, state, rest = values(iterator, 10), saved(iterator), values(iterator)
    assert values(restored(build(), state)) == rest
    assert sorted(n for batch in first + rest for n in batch["n"]) == list(range(5000))


def test_resume_seeks_and_keeps_line_numbers(tmp_path):
    row = b"1," + b"x" * 97 + b"\n"
    path = write(tmp_path, b"n,s\n" + row * 50_000 + b"bad,x\n")
    with rows_of(path).batch(1000).iterator() as iterator:
        outcomes(iterator, 49)
        state = saved(iterator)
    with path.open("r+b") as file:  # Replaying the file would now count other rows and lines.
        file.seek(1_000_000)
        file.write(b"\n" * 100_000)
    good, bad = outcomes(restored(rows_of(path).batch(1000), state))
    assert good[0].tolist() == [1] * 1000
    assert "line 50002," in bad.message


def test_a_changed_file_refuses_the_state(tmp_path):
    path = write(tmp_path, TEXT)
    with in_order(path).iterator() as iterator:
        next(iterator)
        state = saved(iterator)
    write(tmp_path, TEXT + b"20,more\n")
    with pytest.raises(hr.CheckpointError, match=r"t\.csv"):
        restored(in_order(path), state)


def test_a_huge_shuffle_buffer_over_one_wide_row(tmp_path):
    names = [f"c{n}" for n in range(301)]
    path = write(tmp_path, ",".join(names) + "\n" + ",".join(map(str, range(301))))
    dataset = hr.make_csv_dataset(path, 1, num_epochs=1, shuffle_buffer_size=2 * 10**17)
    assert values(dataset) == [{name: [n] for n, name in enumerate(names)}]


@contextlib.contextmanager
def memory_below(mebibytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < mebibytes << 20
    finally:
        tracemalloc.stop()


def repeated(folder, start, unit, mebibytes):
    """A small gzip file of `start` and then much of `unit`."""
    piece = gzip.compress(unit * ((1 << 20) // len(unit)), 1)
    return write(folder, gzip.compress(start) + piece * mebibytes)


@pytest.mark.parametrize("opening", [b"2,", b'2,"'])
def test_a_row_past_the_limit_is_refused_without_reading_on(tmp_path, opening):
    path = repeated(tmp_path, b"n,s\n" + b"1,a\n" * 3 + opening, b"x", 1000)
    with memory_below(300):
        *good, bad = outcomes(rows_of(path))
    assert good == [(1, "a")] * 3
    assert "line 5: a row is longer than the limit of 64 MiB" in bad.message


def test_rows_go_on_after_a_quote_that_is_open_for_more_than_the_limit(tmp_path):
    path = repeated(tmp_path, b'n,s\n1,"a\n', b"2," + b"x" * 1021 + b"\n", 70)
    with rows_of(path).iterator() as iterator:
        bad, good = outcomes(iterator, 2)
    assert "line 2: a quote is not closed" in bad.message
    assert good == (2, "x" * 1021)


@pytest.mark.parametrize("unit", [b",", b"\n", b"," * 99_999 + b"\n"], ids=len)
def test_a_file_without_cells_does_not_swell(tmp_path, unit):
    path = repeated(tmp_path, b"", unit, 8)
    with memory_below(40), pytest.raises(hr.DataError, match="is empty"):
        in_order(path)


def test_more_empty_rows_at_the_end_than_a_row_may_hold(tmp_path):
    path = repeated(tmp_path, (b"1" + b",x" * 99 + b"\n") * 3, b"," * 99 + b"\n", 70)
    with memory_below(20):
        assert values(hr.CsvDataset(path, [0], select_cols=[0])) == [(1,)] * 3
