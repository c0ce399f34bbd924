"""interleave and flat_map."""

import pickle
import threading

import pytest
from support import (
    no_leaked_threads,
    values,
)

import headrace as hr
from headrace import Dataset


def test_a_dataset_pickles_if_its_functions_do():
    dataset = Dataset.range(3).flat_map(Dataset.range).interleave(Dataset.from_tensors)
    assert values(pickle.loads(pickle.dumps(dataset))) == [0, 0, 1]


@pytest.mark.parametrize("calls", [None, 3, hr.AUTOTUNE])
def test_interleave_starts_no_thread_for_each_file(calls, tmp_path, monkeypatch):
    for i in range(1000):
        (tmp_path / f"{i:04}.csv").write_text(f"{i}\n{i + 1000}\n")
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda t: started.append(t) or start(t))
    files = Dataset.list_files(tmp_path / "*.csv", shuffle=False)
    with no_leaked_threads():
        rows = values(files.interleave(lambda path: hr.CsvDataset(path, [0]), 4, 2, calls))
    assert rows == [(x,) for i in range(1000) for x in (i, i + 1000)]
    assert len(started) <= (5 if calls else 0)
