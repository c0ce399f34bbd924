"""Compressed files as streams, against the standard library's compressors."""

import bz2
import gzip
import lzma
import random
import zlib

import pyarrow
import pytest

import headrace as hr
from headrace._core.storage.streams import open_stream

PACK = {
    "GZIP": gzip.compress,
    "ZLIB": zlib.compress,
    "BZ2": bz2.compress,
    "ZSTD": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
    "XZ": lambda data: lzma.compress(data, preset=0),
    "LZ4": lambda data: pyarrow.compress(data, "lz4", asbytes=True),
}
SHORT = b"one\ntwo\n" * 10
LONG = random.Random(0).randbytes(300_000).hex().encode()
each_but_lz4 = pytest.mark.parametrize("codec", [codec for codec in PACK if codec != "LZ4"])


def read(folder, packed, codec, size=1 << 20):
    """The bytes, and the error that follows them."""
    (folder / "f").write_bytes(packed)
    pieces = []
    with open_stream(str(folder / "f"), codec) as stream:
        try:
            while piece := stream.read(size):
                pieces.append(piece)
        except hr.DataError as error:
            return b"".join(pieces), str(error)
    return b"".join(pieces), None


@each_but_lz4
@pytest.mark.parametrize("zeros", [0, 1, 200_000])
def test_members_may_be_empty_and_padded_with_zeros(tmp_path, codec, zeros):
    packed = b"".join(PACK[codec](part) + bytes(zeros) for part in [SHORT, b"", LONG])
    assert read(tmp_path, packed, codec) == (SHORT + LONG, None)


@each_but_lz4
@pytest.mark.parametrize("tail", ["junk", "cut", "changed"])
def test_a_bad_later_member_is_an_error_after_the_first(tmp_path, codec, tail):
    packed = PACK[codec](SHORT)
    bad = {"junk": b"junk" * 9, "cut": packed[:1], "changed": packed[:1] + b"?" + packed[2:]}
    data, error = read(tmp_path, packed + bad[tail], codec)
    assert data == SHORT and f"at uncompressed offset {len(SHORT)}" in error


@pytest.mark.parametrize(("codec", "window"), [("GZIP", 31), ("ZLIB", 15)])
def test_a_cut_loses_next_to_nothing_before_it(tmp_path, codec, window):
    packed = PACK[codec](LONG)[:250_000]
    data, error = read(tmp_path, packed, codec)
    assert "cut short" in error and LONG.startswith(data)
    assert len(data) >= len(zlib.decompressobj(window).decompress(packed)) - 8


@pytest.mark.parametrize("codec", PACK)
def test_what_is_recovered_does_not_depend_on_the_size_of_reads(tmp_path, codec):
    packed = PACK[codec](LONG)
    for damaged in [packed + packed[:200_000], packed + packed[:20] + b"\xff" * 999]:
        [(data, error)] = {read(tmp_path, damaged, codec, size) for size in [999, 70_000, 1 << 22]}
        assert error and len(data) > len(LONG) // 2


@pytest.mark.parametrize("codec", PACK)
def test_every_codec_is_detected_in_token_files(tmp_path, codec):
    (tmp_path / "a.bin").write_bytes(PACK[codec](bytes(range(8))) * 2)
    rows = hr.TokenDataset(tmp_path / "a.bin", 8, dtype="uint8")
    assert [row.tolist() for row in rows] == [list(range(8))] * 2


def test_zstd_with_the_longest_window(tmp_path):
    # A frame that asks for 2 GiB, as `zstd --long=31` writes to a pipe, with one raw block.
    packed = b"\x28\xb5\x2f\xfd\0\xa8" + (len(SHORT) << 3 | 1).to_bytes(3, "little") + SHORT
    assert read(tmp_path, packed, None) == (SHORT, None)
