"""What is particular to text files, and to records of one length."""

import errno
import gzip
import os
import zlib

import numpy as np
import pytest
from support import block_rows, outcomes, values
from support.records import COMPRESSORS, flipped, stored

import headrace as hr
from headrace._core.formats import text_lines
from headrace._core.run.context import Context

LINES = ["café", "", " a\rb ", "\0\f\x1c", "x" * 100, "last"]


@pytest.mark.parametrize("rows", [1, None])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("ends_with_break", [False, True])
@pytest.mark.parametrize(
    ("actual", "given"),
    [
        ("utf-8", "utf-8"),
        ("utf-8-sig", "utf-8"),
        ("utf-16", "utf-8"),
        ("utf-32", "utf-8"),
        ("utf-16-be", "utf-16-be"),
        ("cp1252", "cp1252"),
        ("gb18030", "gb18030"),
    ],
)
def test_line_ends_and_encodings(tmp_path, rows, end, ends_with_break, actual, given):
    path = stored(tmp_path / "a", (end.join(LINES) + end * ends_with_break).encode(actual))
    dataset = hr.TextLineDataset(path, encoding=given)
    with block_rows(rows):
        assert list(dataset) == LINES
        if actual.startswith(("utf-8", "cp")):
            assert sorted(dataset.global_shuffle(1)) == sorted(LINES)
        else:
            with pytest.raises(ValueError, match="as UTF-8"):
                dataset.global_shuffle(1)


@pytest.mark.parametrize(
    ("data", "lines"),
    [(b"\n", [""]), (b"\xef\xbb\xbf", []), (b"a\r", ["a"]), (b"x^2\n", ["x^2"]), (b"BZh", ["BZh"])],
)
def test_tiny_files(tmp_path, data, lines):
    dataset = hr.TextLineDataset(stored(tmp_path / "a", data))
    assert list(dataset) == list(dataset.global_shuffle(1)) == lines


def test_an_invalid_line_is_an_error_in_its_place(tmp_path):
    path = stored(tmp_path / "a", b"one\ncaf\xe9\nthree\n")
    first, error, third = outcomes(hr.TextLineDataset(path))
    assert (first, error.kind, third) == ("one", hr.DataError, "three")
    assert f"{path}, line 2 (offset 4)" in error.message
    shuffled = outcomes(hr.TextLineDataset(path).global_shuffle(1))
    assert {getattr(found, "message", found) for found in shuffled} == {first, error.message, third}
    assert list(hr.TextLineDataset(path, encoding=None)) == [b"one", b"caf\xe9", b"three"]


@pytest.mark.parametrize("rows", [1, None])
@pytest.mark.filterwarnings("ignore:global_shuffle leaves out")
def test_carriage_returns_alone_do_not_pass_for_one_line(tmp_path, rows):
    path = stored(tmp_path / "a", b"one\rtwo\r" * 9)
    with block_rows(rows):
        for dataset in (hr.TextLineDataset(path), hr.TextLineDataset(path).global_shuffle(1)):
            (error,) = outcomes(dataset)
            assert r"has \r but no \n" in error.message
        assert len(list(hr.TextLineDataset(path, encoding=None))) == 1


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a path for a pipe")
def test_a_pipe_does_not_pass_for_an_empty_file():
    reading, writing = os.pipe()
    os.write(writing, b"one\n")
    os.close(writing)
    with open(reading), pytest.raises(OSError, match="pipe"):
        list(hr.TextLineDataset(f"/dev/fd/{reading}"))


def test_a_line_over_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text_lines._LineCursor, "max_record_bytes", 50)
    first, error = outcomes(hr.TextLineDataset(stored(tmp_path / "a", b"a\n" + b"b" * 99 + b"\n")))
    assert first == "a"
    assert "line 2 (offset 2): a line is longer" in error.message


@pytest.mark.parametrize(("name", "kind"), [("a.gz", "GZIP"), ("a.zlib", "ZLIB")])
def test_compressed_text_cut_anywhere_gives_whole_lines_and_an_error(tmp_path, name, kind):
    data = COMPRESSORS[kind]("\n".join(LINES).encode())
    for offset in range(len(data)):
        found = values(hr.TextLineDataset(stored(tmp_path / name, data[:offset])))
        assert found == [*LINES[: len(found) - 1], hr.DataError]


@pytest.mark.parametrize("rows", [1, None])
@pytest.mark.parametrize("kind", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize(("header", "footer"), [(0, 0), (50, 0), (0, 50), (1, 2)])
@pytest.mark.parametrize("count", [0, 30])
def test_headers_and_footers(tmp_path, rows, kind, header, footer, count):
    records = [b"%02d\0" % n for n in range(count)]
    data = COMPRESSORS[kind](b"h" * header + b"".join(records) + b"f" * footer)
    dataset = hr.FixedLengthRecordDataset(stored(tmp_path / "a", data), 3, header, footer)
    with block_rows(rows):
        assert list(dataset) == records
        assert kind or sorted(dataset.global_shuffle(1)) == records


@pytest.mark.parametrize("kind", ["", "GZIP"])
@pytest.mark.parametrize("size", [0, 1, 3, 5, 9])
def test_a_size_that_does_not_fit(tmp_path, kind, size):
    path = stored(tmp_path / "a", COMPRESSORS[kind](bytes(size)))
    *_, error = outcomes(hr.FixedLengthRecordDataset(path, 3, 2, 2))
    assert f"its {size} bytes are not a header of 2" in error.message


def test_raw_records_may_begin_like_zlib(tmp_path):
    for data in (b"\x78\x9c\xff\xff", zlib.compress(b"abcdef")[:4]):
        path = stored(tmp_path / "a", data)
        assert list(hr.FixedLengthRecordDataset(path, 2)) == [data[:2], data[2:]]


def test_damaged_gzip_does_not_pass_for_raw_records(tmp_path):
    data = gzip.compress(b"some records")
    for damaged in [flipped(data, len(data) - 6), *(data[:at] for at in range(2, len(data)))]:
        path = stored(tmp_path / "a", damaged)
        assert values(hr.FixedLengthRecordDataset(path, 1))[-1] is hr.DataError


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("record_bytes", 0),
        ("record_bytes", 2**40),
        ("record_bytes", 1.5),
        ("header_bytes", -1),
        ("footer_bytes", 2**40),
    ],
)
def test_bad_sizes_are_named(name, value):
    with pytest.raises((TypeError, ValueError), match=f"{name}.*{value}"):
        hr.FixedLengthRecordDataset("a", **{"record_bytes": 1, name: value})


@pytest.mark.parametrize("encoding", ["klingon", "hex", 8])
def test_a_bad_encoding_is_named(encoding):
    with pytest.raises((TypeError, ValueError), match=f"encoding.*{encoding}"):
        hr.TextLineDataset("a", encoding=encoding)


@pytest.mark.parametrize(("packing", "bad"), [("", 1_500_000), ("GZIP", 150_000)])
def test_lines_that_were_read_come_before_a_failed_read(tmp_path, monkeypatch, packing, bad):
    text = np.random.default_rng(0).bytes(800_000).hex("\n", 8).encode()
    data, ends, pread = COMPRESSORS[packing](text), [], os.pread

    def failing(descriptor, size, offset):
        if offset <= bad < offset + size:
            ends.append(offset)
            raise OSError(errno.EIO, "bad sector")
        return pread(descriptor, size, offset)

    dataset = hr.TextLineDataset(stored(tmp_path / "a", data))
    monkeypatch.setattr(os, "pread", failing)
    *lines, error = outcomes(dataset)
    text = zlib.decompressobj(31).decompress(data[: ends[0]]) if packing else data[: ends[0]]
    assert error.kind is OSError and lines == text.decode().split("\n")[:-1] != []


def lines_of_parts(path, count):
    format, found = hr.TextLineDataset(path)._plan.format, []
    for part in format.divide(str(path), count):
        cursor = format.stream(Context.start(hr.Options(), {}), str(path), part)
        while block := cursor.next(1):
            found.append(str(block.errors[0]) if block.errors else block.elements()[0])
    return found


def test_parts_of_uneven_lines_hold_every_line_once(tmp_path):
    random = np.random.default_rng(0)
    pieces = ["\n", "\n", "\r\n", "a\rb", "é", "\ufeff", "x" * 70_000]
    for _ in range(30):
        path = stored(tmp_path / "a", "".join(["\n", *random.choice(pieces, 12)]).encode())
        assert lines_of_parts(path, int(random.integers(2, 40))) == list(hr.TextLineDataset(path))


def test_a_later_part_names_a_bad_line_by_its_offset(tmp_path):
    path = stored(tmp_path / "a", b"one\ntwo\n\xff\n")
    assert f"{path}, the line at offset 8:" in lines_of_parts(path, 3)[-1]


def test_utf_16_is_one_part(tmp_path):
    path = stored(tmp_path / "a", "one\ntwo\nthree\n".encode("utf-16"))
    assert lines_of_parts(path, 3) == ["one", "two", "three"]
