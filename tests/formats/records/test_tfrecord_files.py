"""The TFRecord format: checksums, compression, damage and the writer."""

import gzip
import itertools
import tracemalloc
import types
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import block_rows, outcomes, values
from support.records import COMPRESSORS, flipped, framed, header, masked, stored, written

import headrace as hr

RECORDS = [b"first", b"", b"\0nul\0", b"x" * 40, b"last"]
DATA = framed(RECORDS)
EDGES = [0, *itertools.accumulate(len(record) + 16 for record in RECORDS)]


@pytest.mark.parametrize(
    ("data", "crc"),
    [  # The usual check value, and RFC 3720, appendix B.4.
        (b"", 0),
        (b"123456789", 0xE3069283),
        (bytes(32), 0x8A9136AA),
        (b"\xff" * 32, 0x62A8AB43),
        (bytes(range(32)), 0x46DD794E),
        (bytes(range(31, -1, -1)), 0x113FDB5C),
    ],
)
def test_known_checksums(tmp_path, data, crc):
    assert written(tmp_path / "a", [data]).read_bytes()[-4:] == masked(crc)


def test_records_of_every_short_length_are_framed_as_the_format_says(tmp_path):
    records = [np.random.default_rng(size).bytes(size) for size in range(70)]
    assert written(tmp_path / "a", records).read_bytes() == framed(records)
    assert list(hr.TFRecordDataset(tmp_path / "a")) == records


@pytest.mark.parametrize("kind", COMPRESSORS)
@pytest.mark.parametrize("records", [RECORDS, []])
def test_compression_is_given_or_detected(tmp_path, kind, records):
    path = stored(tmp_path / "a", COMPRESSORS[kind](framed(records)))
    assert list(hr.TFRecordDataset(path)) == list(hr.TFRecordDataset(path, kind)) == records


@pytest.mark.parametrize("length", [0x9C78, 0x0178, 0x088B1F])
def test_a_length_that_looks_like_a_signature(tmp_path, length):
    assert list(hr.TFRecordDataset(written(tmp_path / "a", [bytes(length)]))) == [bytes(length)]


@pytest.mark.parametrize(("actual", "given"), [("", "GZIP"), ("GZIP", ""), ("GZIP", "ZLIB")])
def test_the_wrong_compression_is_named(tmp_path, actual, given):
    with pytest.raises(hr.DataError, match="compression_type"):
        list(hr.TFRecordDataset(stored(tmp_path / "a", COMPRESSORS[actual](DATA)), given))


def assert_stops_at(path, offset):
    good = np.searchsorted(EDGES, offset, "right") - 1
    *records, error = outcomes(hr.TFRecordDataset(path))
    assert (records, error.kind) == (RECORDS[:good], hr.DataError)
    assert f"{path}, offset {EDGES[good]} (record {good})" in error.message


@pytest.mark.parametrize("rows", [1, None])
def test_a_plain_file_cut_or_damaged_at_every_offset(tmp_path, rows):
    with block_rows(rows):
        for offset in range(len(DATA)):
            assert_stops_at(stored(tmp_path / "damaged", flipped(DATA, offset)), offset)
            cut = stored(tmp_path / "cut", DATA[:offset])
            if offset in EDGES:
                assert list(hr.TFRecordDataset(cut)) == RECORDS[: EDGES.index(offset)]
            else:
                assert_stops_at(cut, offset)


@pytest.mark.parametrize("kind", ["GZIP", "ZLIB", "BZ2", "ZSTD"])
def test_a_compressed_file_cut_or_damaged_at_every_offset(tmp_path, kind):
    data, path = COMPRESSORS[kind](DATA), tmp_path / "a"
    for offset in range(len(data)):
        for given in [kind, None] if offset else [kind]:
            *records, error = outcomes(hr.TFRecordDataset(stored(path, data[:offset]), given))
            assert (records, error.kind) == (RECORDS[: len(records)], hr.DataError)
            assert str(path) in error.message and "offset" in error.message
        found = values(hr.TFRecordDataset(stored(path, flipped(data, offset))))
        if found != RECORDS:  # Some bits of a header do not matter.
            assert found == [*RECORDS[: len(found) - 1], hr.DataError]


def test_ignore_errors_leaves_a_cut_file_and_reports_it(tmp_path):
    files = [stored(tmp_path / "a", DATA[: EDGES[2] + 14]), stored(tmp_path / "b", DATA)]
    with pytest.warns(UserWarning, match="offset 37"):
        assert list(hr.TFRecordDataset(files).ignore_errors()) == RECORDS[:2] + RECORDS


@pytest.mark.parametrize("kind", ["", "GZIP"])
@pytest.mark.parametrize("length", [2**30, 2**30 + 1, 2**63, 2**64 - 1])
@pytest.mark.filterwarnings("ignore:global_shuffle leaves out")
def test_a_length_that_lies_allocates_nothing(tmp_path, kind, length):
    path = stored(tmp_path / "a", COMPRESSORS[kind](framed([b"ok"]) + header(length) + bytes(99)))
    tracemalloc.start()
    try:
        found = [outcomes(hr.TFRecordDataset(path))]
        if not kind:
            shuffled = outcomes(hr.TFRecordDataset(path).global_shuffle(0))
            found.append(sorted(shuffled, key=lambda outcome: outcome != b"ok"))
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
    for record, error in found:
        assert record == b"ok"
        assert ("ends inside" if length == 2**30 else "limit of 1 GiB") in error.message


@pytest.mark.parametrize(
    ("name", "options", "unpack"),
    [
        ("a", "gzip", gzip.decompress),
        ("a", types.SimpleNamespace(compression_type="ZLIB"), zlib.decompress),
        ("a.GZ", None, gzip.decompress),
        ("a.gzip", None, gzip.decompress),
        ("a.zlib", None, zlib.decompress),
        ("a.gz", "", bytes),
    ],
)
def test_the_writer_compresses(tmp_path, name, options, unpack):
    path = written(tmp_path / name, RECORDS, options)
    assert unpack(hr.io.read_file(path)) == DATA
    assert list(hr.TFRecordDataset(path)) == RECORDS


@pytest.mark.parametrize("kind", ["", "GZIP", "ZLIB"])
def test_flush_makes_the_records_readable(tmp_path, kind):
    writer = hr.io.TFRecordWriter(tmp_path / "a", kind)
    writer.write(bytearray(b"one"))
    writer.flush()
    assert values(hr.TFRecordDataset(tmp_path / "a")) == [b"one"] + [hr.DataError] * bool(kind)
    writer.write(memoryview(b"two"))
    del writer
    assert values(hr.TFRecordDataset(tmp_path / "a")) == [b"one", b"two"]


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_a_closed_writer_stays_closed(tmp_path, protocol):
    path = f"{protocol}{tmp_path}/a.gz"
    with hr.io.TFRecordWriter(path) as writer:
        writer.write(b"one")
    writer.close()
    for use in (lambda: writer.write(b"two"), writer.flush):
        with pytest.raises(ValueError, match="closed"):
            use()
    assert list(hr.TFRecordDataset(path)) == [b"one"]


def test_threads_may_share_a_writer(tmp_path):
    records = [b"%03d" % n * 3000 for n in range(100)]
    with hr.io.TFRecordWriter(tmp_path / "a.gz") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write, records))
    assert sorted(hr.TFRecordDataset(tmp_path / "a.gz")) == records


def test_the_writer_refuses_bad_arguments_without_harming_the_file(tmp_path):
    path = written(tmp_path / "a", RECORDS)
    with pytest.raises(ValueError, match=r"options.*'LZ4'"):
        hr.io.TFRecordWriter(path, "LZ4")
    assert path.read_bytes() == DATA
    with hr.io.TFRecordWriter(path) as writer, pytest.raises(TypeError, match=r"record.*'text'"):
        writer.write("text")
