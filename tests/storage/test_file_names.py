"""Ways to name files, what a state knows of them, and the bound on how many are open."""

import os

import fsspec
import pytest
from support.records import stored

import headrace as hr


def test_paths_globs_ranges_and_the_home_folder(tmp_path, monkeypatch):
    paths = [stored(tmp_path / f"{n:02}.txt", b"%d" % n) for n in (8, 9, 10)]
    monkeypatch.setenv("HOME", str(tmp_path))
    for names in (paths, tmp_path.glob("*.txt"), tmp_path / "{08..10}.txt", "~/*.txt"):
        assert list(hr.TextLineDataset(names)) == ["8", "9", "10"]
    assert list(hr.TextLineDataset(stored(tmp_path / "{1..2}", b"literal"))) == ["literal"]


def test_a_range_without_end_is_refused():
    with pytest.raises(ValueError, match="at most 10,000,000 files"):
        hr.TextLineDataset("{0..9999}-{0..9999}")


def test_a_name_with_brackets_gets_a_hint(tmp_path):
    (tmp_path / "run[1]").mkdir()
    stored(tmp_path / "run[1]" / "a", b"1")
    with pytest.raises(FileNotFoundError, match=r"write \[\[\]"):
        hr.TextLineDataset(tmp_path / "run[1]" / "*")
    assert list(hr.TextLineDataset(tmp_path / "run[[]1]" / "*")) == ["1"]


@pytest.mark.parametrize("calls", [None, 2])
def test_a_state_knows_the_files_that_threads_read(tmp_path, calls):
    names = hr.Dataset.from_tensor_slices([stored(tmp_path / n, b"1\n" * 50) for n in "ab"])
    dataset = names.interleave(hr.TextLineDataset, 2, num_parallel_calls=calls)
    with iter(dataset) as iterator:
        next(iterator)
        state = iterator.state_dict()
    stored(tmp_path / "a", b"2\n" * 60)
    with pytest.raises(hr.CheckpointError, match="from 100 to 120 bytes"):
        iter(dataset).load_state_dict(state)


def test_open_files_have_one_bound(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace._core.storage.local._MOST_OPEN_FILES", 10)
    paths = [stored(tmp_path / str(n), b"%d\n" % n * 3) for n in range(30)]
    readers = [hr.TextLineDataset(paths).global_shuffle(seed) for seed in range(5)]
    readers.append(hr.TextLineDataset(paths, num_parallel_reads=30))
    before, most, rows = len(os.listdir("/dev/fd")), 0, []
    for row in hr.Dataset.zip(*readers):
        most = max(most, len(os.listdir("/dev/fd")) - before)
        rows += row
    assert sorted(map(int, rows)) == sorted(list(range(30)) * 18)
    assert 0 < most <= 10 + 30 // 3  # A thread may still be reading one that has made room.


def test_a_misplaced_collection_of_signed_urls_is_not_quoted():
    with pytest.raises(TypeError, match=r"must be a path, got a set$"):
        hr.TextLineDataset({"http://127.0.0.1:9/a?signature=secret"})


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_lists_in_braces(tmp_path, scheme):
    for name in ("b-0", "b-1", "a-0", "a-1", "{x,y}", "$a\\b", "{z"):
        with fsspec.open(f"{scheme}{tmp_path}/{name}", "w") as file:
            file.write(name)
    for pattern, names in {
        "{b,a}-0": ["b-0", "a-0"],
        "{b-{0..1},a-1}": ["b-0", "b-1", "a-1"],
        "{b,a}-*": ["b-0", "b-1", "a-0", "a-1"],
        "{x,y}": ["{x,y}"],
        "${a..a}\\b": ["$a\\b"],
        "{z": ["{z"],
    }.items():
        assert list(hr.TextLineDataset(f"{scheme}{tmp_path}/{pattern}")) == names


def test_a_query_has_no_lists():
    url = 'http://127.0.0.1:9/%s?q={"x":1,"y":2}'
    assert list(hr.Dataset.list_files(url % "{a,b}", shuffle=False)) == [url % "a", url % "b"]
