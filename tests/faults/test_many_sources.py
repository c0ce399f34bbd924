"""Inputs that are open side by side divide one memory budget."""

import bz2
import gzip
import json
import os
import sys
import tempfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import outcomes, run_python, with_budget

import headrace as hr
from headrace import Dataset

MIB = 1 << 20
ROWS = 12_000
READERS = {
    "jsonl": "hr.JsonLinesDataset(path)",
    "jsonl.gz": "hr.JsonLinesDataset(path)",
    "jsonl.zst": "hr.JsonLinesDataset(path)",
    "jsonl.bz2": "hr.JsonLinesDataset(path)",
    "jsonl.zlib": "hr.JsonLinesDataset(path)",
    "csv": "hr.CsvDataset(path, [0, ''])",
    "utf16.gz": "hr.TextLineDataset(path, encoding='utf-16')",
    "tfrecord": "hr.TFRecordDataset(path)",
    "parquet": "hr.ParquetDataset(path)",
}
SIDE_BY_SIDE = {
    "sample": "hr.Dataset.sample_from_datasets([rows] * count, seed=0)",
    "mix": "hr.Dataset.mix(dict.fromkeys(names, rows), dict.fromkeys(names, 1))",
    "interleave": "hr.Dataset.range(count).interleave(lambda _: rows, count, 1, 4)",
}
DECODED = ["jsonl.gz", "jsonl.zst", "jsonl.bz2", "jsonl.zlib", "utf16.gz", "parquet"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("sources"), np.random.default_rng(0)
    texts = ["x" + draw.bytes(45).hex() for _ in range(ROWS)]
    lines = "".join(json.dumps({"n": n, "text": text}) + "\n" for n, text in enumerate(texts))
    data = lines.encode()
    for name, content in {
        "jsonl": data,
        "jsonl.gz": gzip.compress(data, 1),
        "jsonl.zst": pa.compress(data, "zstd", asbytes=True),
        "jsonl.bz2": bz2.compress(data, 1),
        "jsonl.zlib": zlib.compress(data, 1),
        "csv": "".join(f"{n},{text}\n" for n, text in enumerate(texts)).encode(),
        "utf16.gz": gzip.compress(lines.encode("utf-16"), 1),
    }.items():
        (folder / f"rows.{name}").write_bytes(content)
    lists = [[n] * (n % 3) for n in range(ROWS)]
    table = pa.table({"n": range(ROWS), "text": texts, "list": lists})
    pq.write_table(table, folder / "rows.parquet", row_group_size=8000)
    with hr.io.TFRecordWriter(folder / "rows.tfrecord") as writer:
        for text in texts:
            writer.write(text.encode())
    return folder


def growth(path, rows, dataset, count, budget):
    """How far a process's resident memory grows, in bytes, over 20 rows for each input."""
    code = f"""
        def resident(name):
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) << 10 for line in status if line.startswith(name))
        path, count = {str(path)!r}, {count}
        rows, names = {rows}, list(map(str, range(count)))
        next(iter(rows))
        before = resident("VmRSS")
        dataset = {dataset}.with_options(hr.Options(memory_budget={budget}))
        assert sum(1 for _ in dataset.batch(count).take(20)) == 20
        print(resident("VmHWM") - before)
    """
    return run_python(code)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("kind", "how", "count"),
    [
        ("jsonl", "mix", 1000),
        ("jsonl.gz", "interleave", 250),
        ("jsonl.zst", "sample", 1000),
        ("csv", "interleave", 1000),
        ("tfrecord", "sample", 1000),
        ("parquet", "mix", 250),
    ],
)
def test_many_files_stay_within_twice_the_budget(folder, kind, how, count):
    budget = 64 * MIB if count == 1000 else 32 * MIB
    path = folder / f"rows.{kind}"
    assert growth(path, READERS[kind], SIDE_BY_SIDE[how], count, budget) < 2 * budget


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ahead", [", num_parallel_calls=4)", ").prefetch(1000)"])
def test_many_that_run_ahead_stay_within_twice_the_budget(folder, ahead):
    rows = f"hr.JsonLinesDataset(path).map(lambda _: np.ones(1 << 14, np.uint8){ahead}"
    assert growth(folder / "rows.jsonl", rows, SIDE_BY_SIDE["sample"], 64, 64 * MIB) < 128 * MIB


def read(kind, path):
    return eval(READERS[kind], {"hr": hr, "path": str(path)})


def crowded(rows):
    """The same rows, beside another input, with no room for a decoder."""
    return with_budget(Dataset.range(1).interleave(lambda _: rows, 2), MIB)


@pytest.mark.parametrize("kind", DECODED)
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_file_without_room_for_its_decoder_gives_the_same_rows(
    folder, tmp_path, kind, is_damaged
):
    data = bytearray((folder / f"rows.{kind}").read_bytes())
    if is_damaged and kind == "parquet":
        chunk = pq.read_metadata(folder / "rows.parquet").row_group(1).column(1)
        data[chunk.data_page_offset : chunk.data_page_offset + 9] = b"\xff" * 9
    elif is_damaged:
        del data[len(data) * 3 // 4 :]
    (path := tmp_path / f"rows.{kind}").write_bytes(data)
    expected = list(map(repr, outcomes(read(kind, path))))
    assert len(expected) > ROWS // 2
    assert (len(expected) < ROWS) == is_damaged
    assert list(map(repr, outcomes(crowded(read(kind, path))))) == expected


@pytest.mark.parametrize("kind", ["jsonl.zst", "parquet"])
def test_it_resumes_under_another_budget(folder, kind):
    dataset = crowded(read(kind, folder / f"rows.{kind}")).map(lambda row: row["n"]).batch(1000)
    first, second = iter(dataset), iter(with_budget(dataset, 1 << 30))
    for _ in range(5):
        next(first)
    second.load_state_dict(first.state_dict())
    assert next(second)[0] == 5000
    third = iter(dataset)
    third.load_state_dict(second.state_dict())
    assert np.concatenate(list(third)).tolist() == list(range(6000, ROWS))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_the_temporary_file_to_its_parent(folder):
    code = f"""
        import os
        lines = hr.JsonLinesDataset({str(folder / "rows.jsonl.gz")!r})
        rows = hr.Dataset.range(1).interleave(lambda _: lines, 2)
        iterator = iter(rows.with_options(hr.Options(memory_budget=1 << 20)))
        next(iterator)
        if child := os.fork():
            status = os.waitpid(child, 0)[1]
        is_whole = [row["n"] for row in iterator] == list(range(1, {ROWS}))
        if not child:
            os._exit(not is_whole)
        print(json.dumps([status, is_whole]))
    """
    assert run_python(code) == [0, True]


def test_a_missing_temporary_folder_is_not_ignored_as_damage(folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "missing"))
    with pytest.raises(hr.MemoryBudgetError, match="TMPDIR"):
        list(crowded(read("jsonl.gz", folder / "rows.jsonl.gz")).ignore_errors())
