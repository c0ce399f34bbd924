"""TokenDataset and ArrayRecordDataset, whose files state their lengths."""

import contextlib
import gzip
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import Failure, block_rows, outcomes, values, with_optimizer
from support.corpora import array_record_file, llm_c_file, write_megatron
from support.file_server import serving
from support.records import flipped, stored

import headrace as hr
from headrace._core.run.context import Context

TOKENS = list(range(300, 323))
DOCUMENTS = [[], [[1, 2], [3]], [], [], [[4, 5, 6]], [[7], [], [8]], []]
JOINED = [[token for sequence in document for token in sequence] for document in DOCUMENTS]


def streamed(dataset, path, count=1):
    format, rows = dataset._plan.format, []
    for part in format.divide(str(path), count):
        cursor = format.stream(Context.start(hr.Options(), {}), str(path), part)
        with contextlib.closing(cursor):
            while block := cursor.next(1):
                assert not block.errors
                rows += values(block.elements())
    return rows


@pytest.mark.parametrize("kind", ["raw", "llm.c", "megatron"])
@pytest.mark.parametrize(
    ("length", "stride"), [(1, None), (4, None), (5, 4), (6, 1), (2, 7), (3, 99), (23, 1)]
)
def test_windows(tmp_path, kind, length, stride):
    if kind == "megatron":
        path = write_megatron(tmp_path / "a", [[TOKENS[:9]], [TOKENS[9:]]], "<i4")
    else:
        path = stored(tmp_path / "a.bin", llm_c_file(TOKENS)[1024 * (kind == "raw") :])
    dtype = "uint16" if kind == "raw" else None
    dataset = hr.TokenDataset([path, path], length, dtype=dtype, stride=stride)
    want = [TOKENS[at : at + length] for at in range(0, 24 - length, stride or length)]
    assert len(dataset) == 2 * len(want) and values(dataset) == 2 * want
    assert dataset.element_spec == hr.TensorSpec([length], "i4" if kind == "megatron" else "u2")
    order = values(hr.Dataset.range(2 * len(want)).shuffle(9, seed=1))
    assert values(dataset.shuffle(9, seed=1)) == [want[at % len(want)] for at in order]
    for count in (1, 2, 5):
        with block_rows(count):
            assert streamed(dataset, path, count) == want


@pytest.mark.parametrize("dtype", ["u1", "<u2", "<i4", "<i8"])
def test_megatron_documents(tmp_path, dtype):
    path = write_megatron(tmp_path / "a", DOCUMENTS, dtype)
    dataset = hr.TokenDataset(path, None)
    assert len(dataset) == 7 and values(dataset) == JOINED
    assert dataset.at(4).dtype == dtype and dataset.at(4).flags.writeable
    for count in range(1, 9):
        assert streamed(dataset, path, count) == JOINED


def test_megatron_over_http(tmp_path):
    write_megatron(tmp_path / "a", DOCUMENTS)
    with serving({path.name: path.read_bytes() for path in tmp_path.iterdir()}, "ranges") as server:
        dataset = hr.TokenDataset(f"{server.url}/a.bin", None)
        assert len(dataset) == 7 and values(dataset) == JOINED


@pytest.mark.parametrize("start", [[0x8B1F, 0x0408], [0x8B1F, 0x0008], [0x9C78, 17]])
def test_raw_tokens_may_begin_like_compressed_data(tmp_path, start):
    data = np.array(start + TOKENS, "<u2").tobytes()
    for name, content in {"a.bin": data, "a.bin.gz": gzip.compress(data)}.items():
        dataset = hr.TokenDataset(stored(tmp_path / name, content), 25, dtype=np.uint16)
        assert values(dataset) == [start + TOKENS]


def test_arguments_that_do_not_fit_the_files(tmp_path):
    raw, marked = stored(tmp_path / "a.bin", bytes(8)), stored(tmp_path / "b", llm_c_file(TOKENS))
    write_megatron(tmp_path / "m", DOCUMENTS)
    for path, length, dtype, message in [
        (raw, 2, None, "pass dtype"),
        (raw, None, "uint16", "no documents; pass a length"),
        (marked, 2, "int32", "holds uint16, as its llm.c header says, but dtype is int32"),
        (tmp_path / "m.idx", 2, None, "name the .bin file"),
    ]:
        with pytest.raises(ValueError, match=message):
            hr.TokenDataset(path, length, dtype=dtype)
    wide = stored(tmp_path / "c", llm_c_file(TOKENS, "<u4"))
    row, error = outcomes(hr.TokenDataset([marked, wide], 23))
    assert row.tolist() == TOKENS and "the first file has uint16" in error.message


@pytest.mark.parametrize(
    ("data", "rows", "message"),
    [
        (llm_c_file(TOKENS)[:-10], 4, "says that it has 1070 bytes"),
        (llm_c_file(TOKENS) + bytes(40), 5, "says that it has 1070 bytes"),
        (llm_c_file(TOKENS)[1024:-1], 5, "ends inside a token"),
    ],
    ids=["cut", "grown", "odd"],
)
def test_a_file_of_the_wrong_size_is_an_error_after_its_rows(tmp_path, data, rows, message):
    *found, error = outcomes(hr.TokenDataset(stored(tmp_path / "a", data), 4, dtype="uint16"))
    assert np.concatenate(found).tolist() == TOKENS[: 4 * rows] and message in error.message


def test_no_damage_to_a_megatron_index_gives_other_tokens(tmp_path):
    path = write_megatron(tmp_path / "a", DOCUMENTS)
    index = Path(tmp_path, "a.idx").read_bytes()
    for offset in range(len(index)):
        for data in (index[:offset], flipped(index, offset))[offset % 9 > 0 :]:
            stored(tmp_path / "a.idx", data)
            with pytest.raises(hr.DataError, match=r"a\.(idx|bin)"):
                list(hr.TokenDataset(path, None))


@pytest.mark.parametrize("options", ["group_size:1", "group_size:7,brotli", "uncompressed"])
def test_array_records(tmp_path, options):
    records = [bytes([n]) * n for n in range(50)]
    path = stored(tmp_path / "a", array_record_file(records, options))
    dataset = hr.ArrayRecordDataset([path, path])
    assert len(dataset) == 100 and dataset.at(73) == records[23]
    for optimize in (True, False):
        order = values(hr.Dataset.range(100).shuffle(30, seed=1))
        shuffled = with_optimizer(dataset.shuffle(30, seed=1), optimize)
        assert list(shuffled) == [records[at % 50] for at in order]


@pytest.mark.parametrize("optimize", [True, False])
def test_the_records_after_a_damaged_chunk_still_come(tmp_path, optimize):
    records = [b"record %d" % n for n in range(9)]
    data = array_record_file(records, "group_size:3,uncompressed")
    path = stored(tmp_path / "a", flipped(data, data.index(b"record 4")))
    found = outcomes(with_optimizer(hr.ArrayRecordDataset(path), optimize))
    assert found[:3] + found[6:] == records[:3] + records[6:]
    for number in range(3, 6):
        assert isinstance(found[number], Failure)
        assert f"{path}, record {number}: Corrupted" in found[number].message


def test_the_copy_of_a_remote_file_is_removed(tmp_path, monkeypatch):
    data = array_record_file([b"a", b"b"])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with serving({"a": data}, "ranges") as server:
        with block_rows(1), iter(hr.ArrayRecordDataset(f"{server.url}/a")) as iterator:
            assert next(iterator) == b"a" and os.listdir(tmp_path)
        assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("encode", "read"),
    [
        (llm_c_file, lambda path: hr.TokenDataset(path, 1)),
        (lambda numbers: array_record_file(b"%d" % n for n in numbers), hr.ArrayRecordDataset),
    ],
    ids=["tokens", "array_record"],
)
def test_a_file_that_is_written_again_is_noticed(tmp_path, encode, read):
    dataset = read(stored(tmp_path / "a", encode(TOKENS)))
    stored(tmp_path / "a", encode(TOKENS[::-1]))
    os.utime(tmp_path / "a", (1, 1))
    with pytest.raises(hr.DataError, match="has changed"):
        next(iter(dataset))


def test_mixtures_of_token_files_go_by_position(tmp_path):
    paths = {name: stored(tmp_path / name, llm_c_file([n] * 40)) for n, name in enumerate("ab")}
    sources = {name: hr.TokenDataset(path, 4).repeat() for name, path in paths.items()}
    mixture = hr.Dataset.mix(sources, {"a": 3, "b": 1})
    assert abs(sum(int(mixture.at(10**12 + n)[0]) for n in range(40)) - 10) <= 2


def test_files_too_short_for_one_window_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no file holds length=24 tokens"):
        hr.TokenDataset(stored(tmp_path / "a.bin", llm_c_file(TOKENS)), 24)
