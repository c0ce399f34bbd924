"""Folders, their key=value columns and filters, against pyarrow."""

import pickle
import random
import runpy
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace._core.formats.parquet.file import ParquetFile

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def write(path, columns, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **settings)
    return path


@pytest.fixture
def lake(tmp_path):
    root = tmp_path / "run=1" / "lake"
    places = [(day, place) for day in (2, 3, 10) for place in ("New%20York", "Oslo")]
    for n, (day, place) in enumerate(places):
        ids = range(20 * n, 20 * n + 20)
        columns = {"id": ids, "x": [i % 7 / 2 for i in ids], "tags": [[i] * (i % 3) for i in ids]}
        write(root / f"day={day}" / f"place={place}" / "0.parquet", columns, row_group_size=6)
    for name in ["_SUCCESS", "day=2/.0.parquet.crc", "day=3/_started_1"]:
        (root / name).write_text("no table")
    write(root / "_temporary" / "day=2" / "0.parquet", {"id": [-1]})
    return root


def rows(dataset):
    return [{k: np.asarray(v).tolist() for k, v in row.items()} for row in dataset]


def ids(dataset):
    return [int(row["id"]) for row in dataset]


def test_a_folder_is_read_as_pyarrow_reads_it(lake):
    expected = pq.read_table(lake).to_pylist()
    files = hr.Dataset.list_files(lake / "day=*/*/*.parquet", shuffle=False)
    patterns = [lake / tail for tail in ["**/*.parquet", "**", "day=*", "*"]]
    for source in [lake, f"{lake}/", *patterns, sorted(lake.glob("day=*")), files]:
        assert rows(hr.ParquetDataset(source)) == expected, source
    assert list(hr.ParquetDataset(lake, as_python=True)) == expected
    assert hr.ParquetDataset(lake).element_spec["day"].dtype == np.int32
    assert rows(hr.ParquetDataset(lake / "day=3")) == pq.read_table(lake / "day=3").to_pylist()
    assert rows(hr.ParquetDataset(lake, ["day"])) == [{"day": row["day"]} for row in expected]
    assert rows(hr.ParquetDataset(lake, column_defaults={"day": str}))[0]["day"] == "10"


def random_filters(rng):
    tests = [
        ("day", rng.choice(["=", "!=", "<", ">="]), rng.choice([2, 3, 4, 10])),
        ("place", rng.choice(["in", "not in"]), {"Oslo", "Rome"}),
        ("id", rng.choice(["<", ">", "=="]), rng.randrange(130)),
        ("x", rng.choice([">", "!="]), rng.choice([0.5, 2.0])),
    ]
    lists = [rng.sample(tests, rng.randint(1, 2)) for _ in range(2)]
    return rng.choice([lists, lists[0], pq.filters_to_expression(lists)])


@pytest.mark.parametrize("seed", range(6))
def test_filters_keep_pyarrows_rows_however_they_are_read(lake, seed):
    rng = random.Random(seed)
    filters = random_filters(rng)
    expected = pq.read_table(lake, filters=filters)["id"].to_pylist()
    dataset = hr.ParquetDataset(lake, ["id", "tags"], filters=filters)
    assert ids(dataset) == ids(pickle.loads(pickle.dumps(dataset))) == expected
    assert sorted(ids(dataset.global_shuffle(seed=0))) == sorted(expected)
    if expected:
        ranks = [dataset.repeat().batch(6).shard_batches(2, r, partitions=6) for r in range(2)]
        assert {int(i) for rank in ranks for b in rank.take(120) for i in b["id"]} == set(expected)
    iterator, cut = iter(dataset), rng.randint(0, len(expected))
    for _ in range(cut):
        next(iterator)
    resumed = iter(hr.ParquetDataset(lake, ["id", "tags"], filters=filters))
    resumed.load_state_dict(iterator.state_dict())
    assert ids(resumed) == expected[cut:]


def test_filters_skip_files_and_row_groups(lake, monkeypatch):
    (lake / "day=2" / "place=Oslo" / "0.parquet").write_text("never opened")
    read, real = [], ParquetFile.blocks
    monkeypatch.setattr(ParquetFile, "blocks", lambda f, n, c: read.append(n) or real(f, n, c))
    dataset = hr.ParquetDataset(lake, filters=[("day", "=", 3), ("id", "in", [47, 48])])
    assert (ids(dataset), read) == ([47, 48], [1])
    other = iter(hr.ParquetDataset(lake, filters=[("day", "=", 3), ("id", "in", [47, 49])]))
    with pytest.raises(hr.CheckpointError):
        other.load_state_dict(iter(dataset).state_dict())


def test_nan_passes_a_negated_filter(tmp_path):
    path = write(tmp_path / "t.parquet", {"id": [0, 1], "x": [1.0, np.nan]})
    for filters in [[("x", "!=", 1.0)], ~(pc.field("x") < 5), pc.field("x").is_nan()]:
        assert ids(hr.ParquetDataset(path, filters=filters)) == [1]


@pytest.mark.parametrize(
    "filters",
    ["day > 2", [], [("day", "~", 1)], [("dya", "=", 1)], [("day", "=", "x")], pc.field("id"), 3],
)
def test_bad_filters(lake, filters):
    with pytest.raises(ValueError, match="filters"):
        hr.ParquetDataset(lake, filters=filters)


def test_a_remote_folder(lake):
    system = fsspec.filesystem("memory")
    system.put(str(lake), "/remote-lake", recursive=True)
    try:
        for url in ["memory://remote-lake", "memory://remote-lake/", "memory://remote-lake/day=*"]:
            for filters in [None, [("day", "<", 10), ("x", ">", 1.0)]]:
                dataset = hr.ParquetDataset(url, filters=filters)
                assert rows(dataset) == pq.read_table(lake, filters=filters).to_pylist()
                assert sorted(ids(dataset.global_shuffle(seed=0))) == sorted(ids(dataset))
    finally:
        system.rm("/remote-lake", recursive=True)


def test_a_column_of_only_some_days(tmp_path):
    write(tmp_path / "day=1/0.parquet", {"id": [1]})
    write(tmp_path / "day=2/0.parquet", {"id": [2], "n": [5], "rare": ["a"]})
    write(tmp_path / "day=3/0.parquet", {"id": [3], "n": [6]})
    [batch] = hr.ParquetDataset(tmp_path, column_defaults={"rare": ""}).batch(3)
    assert np.array_equal(batch["n"], [np.nan, 5, 6], equal_nan=True)
    assert batch["rare"].tolist() == ["", "a", ""]
    [batch] = hr.ParquetDataset(tmp_path, ["n"], column_defaults={"n": -1}).batch(3)
    assert (batch["n"].dtype, batch["n"].tolist()) == (np.int64, [-1, 5, 6])
    assert ids(hr.ParquetDataset(tmp_path, ["id"], filters=[("n", ">", 5)])) == [3]
    with pytest.raises(hr.DataError, match=r"'rare'.*column_defaults"):
        list(hr.ParquetDataset(tmp_path))


def test_null_integers(tmp_path):
    write(tmp_path / "day=1/0.parquet", {"n": [1, None], "ids": [2**60 + 1, 2], "late": [1, 2]})
    write(tmp_path / "day=2/0.parquet", {"n": [2**53 + 1, 4], "ids": [1, 2], "late": [3, None]})
    last = tmp_path / "day=__HIVE_DEFAULT_PARTITION__/0.parquet"
    write(last, {"n": [5], "ids": pa.array([None], pa.int64()), "late": [5]})
    [batch] = hr.ParquetDataset(tmp_path, ["day"]).batch(5)
    assert np.array_equal(batch["day"], [1, 1, 2, 2, np.nan], equal_nan=True)
    [batch] = hr.ParquetDataset(tmp_path, ["n"]).take(2).batch(2)
    assert np.array_equal(batch["n"], [1, np.nan], equal_nan=True)
    for name, problem in [("n", "whole part"), ("ids", "null"), ("late", "null")]:
        with pytest.raises(hr.DataError, match=f"{name}.*{problem}.*column_defaults"):
            list(hr.ParquetDataset(tmp_path, [name]))


@pytest.mark.parametrize("damage", ["a short value", "another type"])
def test_damaged_statistics_do_not_end_the_process(tmp_path, damage):
    path = write(tmp_path / "t.parquet", {"id": [2**40, 2**41]}, store_schema=False)
    data, least = path.read_bytes(), (2**40).to_bytes(8, "little")
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8].replace(b"\x08" + least, b"\x02" + least[:2])
    if damage == "another type":  # The first field of the chunk's description.
        footer = data[start:-8].replace(b"\x1c\x15\x04", b"\x1c\x15\x06", 1)
    assert footer != data[start:-8]
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    for filters in [None, [("id", ">", 1)]]:
        with pytest.raises(hr.DataError, match="row group 0"):
            list(hr.ParquetDataset(path, filters=filters))


def test_a_table_with_a_log_is_refused(lake):
    (lake / "_delta_log").mkdir()
    (lake / "_delta_log" / "0.json").touch()
    with pytest.raises(ValueError, match=r"Delta Lake.*from_arrow"):
        hr.ParquetDataset(lake)


def test_the_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/lake_clicks.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.8
