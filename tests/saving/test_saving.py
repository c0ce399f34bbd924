import collections
import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from golden.pipelines import saved_element
from support import TESTS, RowError, assert_same, fail_on, finish, start_python, stream, values

import headrace as hr
from headrace import Dataset

Pair = collections.namedtuple("Pair", "left right")
ELEMENTS = {
    "scalars": lambda n: (
        n,
        n / 2,
        n % 2 == 0,
        np.uint64(2**63 + int(n)),
        f"ž{n}",
        b"\0" * (n % 3),
    ),
    "odd-dtypes": lambda n: (
        np.float16(n),
        np.datetime64(int(n), "D"),
        np.full(2, n, np.complex64),
    ),
    "arrays": lambda n: Pair(
        np.full((2, 3), n, np.uint8), {"z": np.arange(n % 4), "a": np.ones(0)}
    ),
    "uneven": lambda n: (
        np.full((n % 3, 2), n),
        np.full((n % 2, n % 3, 2), n),
        np.ones((n % 2, 0)),
    ),
    "words": lambda n: np.array(["a", "", "bc"][: n % 3 + 1], object),
    "composites": lambda n: {
        "ragged": hr.Ragged.from_rows([[[1]], [[n, 2], []]] * (n % 2 + 1), np.int64),
        "sparse": hr.Sparse([[n % 3, 0]], [1.5], [3, n + 1]),
    },
    "python": lambda n: {
        "chat": [{"role": "user", "turn": int(n)}],
        "maybe": "x" if n % 2 else None,
    },
    "clashing-names": lambda n: {"a": np.ones((1, 1)), "a.shape": n},
}


@pytest.mark.parametrize("name", ELEMENTS)
def test_loads_what_was_saved(tmp_path, name):
    dataset = Dataset.range(700).map(ELEMENTS[name])
    dataset.save(tmp_path, "zstd")
    loaded = Dataset.load(tmp_path)
    assert len(loaded) == 700 and loaded.element_spec
    assert_same(list(loaded), list(dataset))
    assert_same(list(loaded.global_shuffle(1).take(50)), list(dataset.global_shuffle(1).take(50)))


def test_the_stored_format_is_read_by_headrace_and_by_others():
    folder = TESTS / "golden" / "saved"
    assert_same(list(Dataset.load(folder)), list(Dataset.range(5).map(saved_element)))
    assert pq.read_table(next(folder.glob("*.parquet")))["0.tokens"].to_pylist()[3] == [0, 1, 2]


def test_rows_of_a_ragged_source_still_batch_as_ragged(tmp_path):
    ragged = hr.Ragged.from_rows([[1, 2], [3, 4]])
    assert Dataset.from_tensor_slices(ragged).snapshot(tmp_path).batch(2).at(0) == ragged


def test_a_killed_save_goes_on_and_the_old_dataset_stays_until_then(tmp_path):
    Dataset.range(3).save(tmp_path)
    code = """
        def work(n):
            if n == 3000:
                os.kill(os.getpid(), 9)
            return n
        hr.Dataset.range(5000).shuffle(1, seed=0).map(work).save(sys.argv[1], version=1)
    """
    assert finish(start_python(code, args=[tmp_path])).returncode == -9
    assert values(Dataset.load(tmp_path)) == [0, 1, 2]
    mapped = []
    rows = Dataset.range(5000).shuffle(1, seed=0).map(lambda n: mapped.append(n) or n)
    rows.save(tmp_path, version=1)
    assert values(Dataset.load(tmp_path)) == list(range(5000))
    assert 1024 <= mapped[0] <= 3000 and len(mapped) == 5000 - mapped[0]
    assert not (tmp_path / "unfinished.json").exists()


def test_a_failed_save_goes_on_with_ignore_errors_but_not_as_another_pipeline(tmp_path):
    failing = stream(1000).map(fail_on(600))
    for path in "same", "other":
        with pytest.raises(RowError):
            failing.save(tmp_path / path)
    with pytest.raises(FileNotFoundError, match="unfinished"):
        Dataset.load(tmp_path / "same")
    with pytest.warns(UserWarning, match="dropped 1 of"):
        failing.ignore_errors().save(tmp_path / "same")
    assert values(Dataset.load(tmp_path / "same")) == [n for n in range(1000) if n != 600]
    with pytest.warns(UserWarning, match="starts again"):
        Dataset.range(4).save(tmp_path / "other")
    assert len(list((tmp_path / "other").glob("*.parquet"))) == 1


def test_snapshot_runs_each_pipeline_once_also_at_a_url():
    mapped, calls, url = [], [], f"memory://snapshots-{os.getpid()}"
    for count in 5, 5, 6:
        dataset = stream(9).take(count).map(lambda n: mapped.append(n) or n).snapshot(url)
        assert values(dataset) == list(range(count))
        calls.append(len(mapped))
        mapped.clear()
    assert calls == [5, 0, 6]


@pytest.mark.parametrize("partitions", [None, 2])
def test_each_rank_has_a_snapshot_of_its_own(tmp_path, partitions):
    batches = Dataset.range(8).repeat().batch(4)
    for rank in range(2):
        own = batches.shard_batches(2, rank, partitions=partitions).take(2)
        assert values(own.snapshot(tmp_path)) == values(own)


def test_snapshots_of_other_data_of_one_shape_stay_apart(tmp_path):
    for folder in "train", "valid":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "0.txt").write_text(folder)
    for _ in range(2):
        for n, folder in enumerate(["train", "valid"]):
            for source in (
                Dataset.from_tensor_slices([0, n, 0]),
                Dataset.from_tensor_slices(hr.Ragged.from_rows([[n], [2, 3]])),
                Dataset.from_arrow(pa.table({"text": [folder]})),
                hr.TextLineDataset(tmp_path / folder / "0.txt"),
            ):
                assert values(source.snapshot(tmp_path / "kept")) == values(source)
    assert len(os.listdir(tmp_path / "kept")) == 8


def test_a_failed_save_does_not_go_on_over_other_arrays(tmp_path):
    with pytest.raises(RowError):
        Dataset.from_tensor_slices(np.arange(700)).map(fail_on(600)).save(tmp_path)
    with pytest.warns(UserWarning, match="other arrays"):
        Dataset.from_tensor_slices(-np.arange(700)).map(fail_on(600)).save(tmp_path)
    assert values(Dataset.load(tmp_path)) == list(range(0, -700, -1))


def test_a_file_url_is_a_local_folder(tmp_path):
    Dataset.range(3).save(f"file://{tmp_path}/new")
    assert values(Dataset.load(tmp_path / "new")) == [0, 1, 2]


def test_empty_lists_at_the_start_have_no_say_in_the_dtype(tmp_path):
    Dataset.range(700).map(lambda n: {"ids": [2**24 + 1] * int(n > 600)}).save(tmp_path)
    assert_same(Dataset.load(tmp_path).at(699), {"ids": np.array([2**24 + 1], np.int32)})


@pytest.mark.parametrize(
    ("late", "problem"), [(2**40, "int32, which cannot hold"), ("a", "int32"), ([1], "nest alike")]
)
def test_a_later_row_that_does_not_fit_is_refused(tmp_path, late, problem):
    with pytest.raises(hr.DataError, match=problem):
        Dataset.range(512).map(lambda n: late if n > 255 else int(n)).save(tmp_path)


def test_a_damaged_folder_is_refused_by_name(tmp_path):
    folder = shutil.copytree(TESTS / "golden" / "saved", tmp_path / "saved")
    manifest, shard = folder / "manifest.json", next(folder.glob("*.parquet"))
    content = json.loads(manifest.read_text())
    shard.write_bytes(shard.read_bytes()[:-1])
    for change, problem in [
        ({}, f"{shard.name} has"),
        ({"version": 2}, "upgrade"),
        ({"fields": []}, "damaged"),
        ({"shards": [{"name": "../x", "rows": 1, "bytes": 1}]}, "damaged"),
    ]:
        manifest.write_text(json.dumps(content | change))
        with pytest.raises(hr.DataError, match=problem):
            Dataset.load(folder)


def test_partitions_divide_a_loaded_dataset(tmp_path):
    batches = Dataset.range(600).snapshot(tmp_path).block_shuffle(5, 4, seed=0).batch(8)
    steps = values(batches.shard_batches(1, 0, "pad", partitions=4))
    rows = [row for batch, mask in steps for row, real in zip(batch, mask, strict=True) if real]
    assert sorted(rows) == list(range(600))


def test_empty_and_endless_datasets(tmp_path):
    assert values(Dataset.range(0).snapshot(tmp_path)) == []
    with pytest.raises(ValueError, match="take"):
        Dataset.counter().save(tmp_path)
