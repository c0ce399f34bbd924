"""HDF5 and Zarr arrays as sources, and records where arrays were wanted."""

import pickle

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from support import values

from headrace import Dataset

ROWS = np.arange(3000, dtype=np.float32).reshape(1000, 3)


@pytest.fixture(params=["hdf5", "zarr"])
def store(request, tmp_path):
    def stored(array, name="x"):
        if request.param == "zarr":
            zarr.save_array(tmp_path / name, array)
            return zarr.open_array(tmp_path / name, mode="r")
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = array
        return h5py.File(tmp_path / name)["x"]

    return stored


@pytest.mark.parametrize("source", [Dataset.from_tensor_slices, Dataset.from_indexable])
def test_only_the_rows_asked_for_are_read(store, source, monkeypatch):
    array, read = store(ROWS), []

    def counting(method):
        return lambda *a, **k: (rows := method(*a, **k), read.append(rows.size))[0]

    for name in "__getitem__", "get_orthogonal_selection":
        if hasattr(array, name):
            monkeypatch.setattr(type(array), name, counting(getattr(type(array), name)))
    monkeypatch.setattr(type(array), "__array__", None)
    rows, want = source(array).global_shuffle(0).take(5), source(ROWS).global_shuffle(0).take(5)
    assert values(rows) == values(want)
    assert 0 < sum(read) <= 2 * 5 * 3


def test_they_stand_beside_other_columns(store):
    def pipeline(x):
        columns = {"a": list(map(str, range(1000))), "b": x, "c": np.arange(1000)}
        return Dataset.from_tensor_slices(columns).repeat(2).global_shuffle(1).batch(300)

    rows, want = pipeline(store(ROWS)), pipeline(ROWS)
    assert rows.element_spec == want.element_spec
    assert values(pickle.loads(pickle.dumps(rows))) == values(want)


def test_texts_are_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = ["a", "bc"]
        assert list(Dataset.from_tensor_slices(file["x"])) == [b"a", b"bc"]


def test_a_snapshot_tells_them_apart(store, tmp_path):
    for name, array in ("a", ROWS), ("b", -ROWS):
        rows = Dataset.from_tensor_slices(store(array, name))
        assert values(rows.snapshot(tmp_path / "kept")) == array.tolist()


@pytest.mark.parametrize(
    ("rows", "remedy"),
    [
        ([1, "a"], "dict of columns"),
        (np.array([[1, "a"]], object), "dict of columns"),
        ([{"a": 1}], "dict of columns"),
        ([scipy.sparse.csr_matrix([[1, 0]])] * 2, "vstack"),
    ],
)
def test_records_are_sent_elsewhere(rows, remedy):
    with pytest.raises((TypeError, ValueError), match=f"{remedy}.*from_indexable"):
        Dataset.from_tensor_slices(rows)
