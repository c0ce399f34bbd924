"""from_tensor_slices and from_tensors."""

import collections

import numpy as np
import pytest
from support import assert_same, outcomes, restored, saved, values

from headrace import Dataset

Point = collections.namedtuple("Point", "x y")
GRID = np.arange(120).reshape(10, 4, 3)
ARRAYS = {
    **{str(np.dtype(code)): GRID.astype(code) for code in "?BhiQefdFD"},
    "big-endian": GRID.astype(">i4"),
    "dates": GRID.astype("M8[s]"),
    "structured": np.array([(i, i / 2) for i in range(10)], [("a", "i2"), ("b", "f8")]),
    "fortran": np.asfortranarray(GRID),
    "reversed": GRID[::-1],
    "strided": GRID[::2, 1:, ::2],
    "one-column": GRID[:, 2, 1],
    "broadcast": np.broadcast_to(GRID[0], (10, 4, 3)),
    "unaligned": np.frombuffer(b"\0" + GRID.tobytes(), GRID.dtype, offset=1),
    "empty-rows": np.zeros((10, 0)),
    "odd-width": np.arange(70, dtype=np.uint8).reshape(10, 7),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_slices_match_numpy_for_any_dtype_and_layout(kind):
    array = ARRAYS[kind]
    dataset = Dataset.from_tensor_slices((np.arange(len(array)), array))
    assert_same([row for _, row in dataset], list(array))
    batches = list(dataset.shuffle(100, seed=1).batch(4))
    assert sum(len(ids) for ids, _ in batches) == len(array)
    for ids, batch in batches:
        assert_same(batch, array[ids])


@pytest.mark.parametrize("kind", ["array", "strided", "memmap"])
def test_arrays_are_borrowed(kind, tmp_path):
    array = {
        "array": np.zeros(3),
        "strided": np.zeros((3, 2))[:, 0],
        "memmap": np.memmap(tmp_path / "data", np.float64, "w+", shape=3),
    }[kind]
    dataset = Dataset.from_tensor_slices({"x": array})
    array[1] = 5
    assert values(dataset.batch(3)) == [{"x": [0, 5, 0]}]


def test_nesting_is_kept():
    dataset = Dataset.from_tensor_slices({"z": Point([1, 2], ([0.5, 1.5],)), "a": ["p", "q"]})
    assert_same(next(iter(dataset)), {"z": Point(np.int32(1), (np.float32(0.5),)), "a": "p"})
    assert type(next(iter(dataset.batch(2)))["z"]) is Point


@pytest.mark.parametrize("rows", [["a\0", "", "ž"], [b"a\0\0", b"", b"\xff"]])
def test_strings_keep_every_character(rows):
    dataset = Dataset.from_tensor_slices(rows)
    assert_same(list(dataset), rows)
    assert values(dataset.batch(3)) == values(dataset.map(lambda s: s).batch(3)) == [rows]


def test_columns_of_different_lengths_are_named():
    with pytest.raises(ValueError, match=r"(?s)(?=.*weight)(?=.*3)(?=.*2)"):
        Dataset.from_tensor_slices({"age": [1, 2, 3], "weight": [4, 5]})


def test_masked_values_are_not_passed_off_as_data():
    with pytest.raises((TypeError, ValueError), match="mask"):
        Dataset.from_tensor_slices(np.ma.masked_array([1, 2], [False, True]))


def test_a_pandas_frame_gives_dicts_with_its_dtypes():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {"n": np.int16([1, 2]), "x": [0.5, 1.5], "s": ["a", "b"], "c": pd.Categorical(["u", "v"])},
        index=[9, 3],
    )
    want = {"n": np.int16(2), "x": np.float64(1.5), "s": "b", "c": "v"}
    for data in (frame, dict(frame)):
        assert_same(list(Dataset.from_tensor_slices(data))[1], want)


@pytest.mark.parametrize("dtype", [None, object, "string"])
@pytest.mark.parametrize("wrap", [lambda frame: frame, dict])
def test_a_missing_text_cell_is_named_by_column_and_row(dtype, wrap):
    pd = pytest.importorskip("pandas")
    cities = pd.Series(["Oslo"] * 17 + [None, "Lima"], dtype=dtype)
    with pytest.raises(ValueError, match=r"(?s)(?=.*city)(?=.*\b17\b)"):
        list(Dataset.from_tensor_slices(wrap(pd.DataFrame({"city": cities}))))


def test_a_torch_tensor_is_borrowed_and_gives_arrays():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(2, 2)
    dataset = Dataset.from_tensor_slices(tensor)
    tensor[1] = 1
    assert_same(list(dataset), list(np.float32([[0, 0], [1, 1]])))


def test_from_tensors_is_one_element():
    got = list(Dataset.from_tensors({"list": [1, 2], "pair": (0.5, b"x")}))
    assert_same(got, [{"list": np.int32([1, 2]), "pair": (np.float32(0.5), b"x")}])


def test_slices_of_a_list_of_datasets():
    parts = [Dataset.range(3), Dataset.range(10, 14).shuffle(4, seed=1)]
    mixed = Dataset.from_tensor_slices(parts).interleave(lambda part: part, cycle_length=2)
    with mixed.iterator(epoch=0) as iterator:
        start = outcomes(iterator, 3)
        state = saved(iterator)
        rest = outcomes(iterator)
    assert sorted(start + rest) == [0, 1, 2, 10, 11, 12, 13] and start[::2] == [0, 1]
    assert outcomes(restored(mixed, state)) == rest
