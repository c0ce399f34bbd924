"""What people really pass either works, or gets a message with its cause and the remedy."""

import numpy as np
import pandas as pd
import pytest
from support import outcomes, values

import headrace as hr
from headrace import Dataset


def test_paths_are_text(tmp_path):
    paths = [tmp_path / name for name in ("b", "c", "a")]
    for path in paths:
        path.touch()
    assert values(Dataset.from_tensor_slices(paths)) == list(map(str, paths))
    assert values(Dataset.from_tensor_slices(["x", paths[0]])) == ["x", str(paths[0])]
    assert values(Dataset.from_tensors(paths[0])) == [str(paths[0])]
    assert values(Dataset.from_tensor_slices(tmp_path.glob("*"))) == sorted(map(str, paths))
    with pytest.raises(ValueError, match="pattern"):
        Dataset.from_tensor_slices(tmp_path.glob("*.jpg"))
    with pytest.raises(TypeError, match="from_generator"):
        Dataset.from_tensor_slices(n for n in range(3))


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_matrix", "lil_matrix"])
def test_a_scipy_matrix_is_a_sparse_source(form):
    sparse = pytest.importorskip("scipy.sparse")
    repeated = sparse.coo_matrix(([1.0, 2.0, 4.0], ([2, 0, 2], [1, 3, 1])), (4, 5))
    matrix = getattr(sparse, form)(repeated)
    rows, labels = Dataset.from_tensor_slices((matrix, np.arange(4))).batch(4).get_single_element()
    assert rows.to_dense().tolist() == matrix.toarray().tolist()
    assert labels.tolist() == [0, 1, 2, 3]
    assert repeated.nnz == 3
    with pytest.raises(TypeError, match="from_tensor_slices"):
        Dataset.from_indexable(matrix)
    (failure,) = outcomes(Dataset.range(2).map(lambda _: matrix).padded_batch(2))
    assert "toarray" in failure.message


@pytest.mark.parametrize("operator", ["batch", "padded_batch", "ragged_batch"])
@pytest.mark.parametrize("good", [1, np.ones(2), "a", {"x": 1}, (1, 2)], ids=repr)
@pytest.mark.parametrize("place", [0, 1])
def test_a_none_row_is_named(operator, good, place):
    rows = Dataset.range(2).map(lambda n: None if n == place else good)
    (failure,) = outcomes(getattr(rows, operator)(2))
    assert failure.kind is hr.DataError
    assert "is None" in failure.message
    assert "filter" in failure.message


@pytest.mark.parametrize("rows", [[1, None], [None, 1], [[1, 2], None], ["a", None], None])
def test_none_in_a_source_is_named(rows):
    with pytest.raises((TypeError, ValueError), match=r"None.*fill"):
        Dataset.from_tensor_slices(rows)


def test_padding_a_list_that_map_returned_names_the_remedy():
    (failure,) = outcomes(Dataset.range(3).map(lambda n: [7] * n).padded_batch(3))
    assert "return np.array(" in failure.message


def test_prefetch_takes_none():
    assert values(Dataset.range(3).prefetch(None)) == [0, 1, 2]


def test_experimental_says_where_things_are():
    with pytest.raises(AttributeError, match=r"hr\.AUTOTUNE"):
        _ = hr.experimental.AUTOTUNE


def frame():
    columns = {
        "even": [[1, 2], [3, 4], [5, 6]],
        "uneven": [[], [2**40], [1, 2]],
        "arrays": [np.ones(n, np.float16) for n in (1, 0, 2)],
        "words": [["a"], [], ["b", "c"]],
        "id": [2**60 + 1, 2, 3],
        "x": [0.5, 1.5, 2.5],
    }
    return pd.DataFrame(columns, index=[2, 0, 7])


def test_pandas_columns_of_lists_become_numbers():
    batch = Dataset.from_tensor_slices(frame()).batch(3).get_single_element()
    assert (type(batch["even"]), batch["even"].dtype) == (np.ndarray, np.int32)
    for name, dtype in {"uneven": np.int64, "arrays": np.float16, "words": object}.items():
        assert (type(batch[name]), batch[name].dtype) == (hr.Ragged, dtype)
        assert batch[name].to_list() == [list(cell) for cell in frame()[name]]


@pytest.mark.parametrize("cells", [[[1], None], [[{"a": 1}], []], [np.eye(2), np.eye(3)]], ids=str)
def test_other_cells_stay_objects(cells):
    (batch,) = Dataset.from_tensor_slices(pd.Series(cells)).batch(2)
    assert (batch.dtype, batch.shape) == (object, (2,))


def test_the_fingerprint_of_a_column_of_lists_is_that_of_objects():
    column = frame()["even"]
    iterator = iter(Dataset.from_tensor_slices(column.to_numpy()))
    next(iterator)
    restored = iter(Dataset.from_tensor_slices(column))
    restored.load_state_dict(iterator.state_dict())
    assert values(restored) == [[3, 4], [5, 6]]


def test_pandas_objects_are_read_by_position():
    table = frame()
    assert values(Dataset.from_tensor_slices(table["x"])) == [0.5, 1.5, 2.5]
    assert values(Dataset.from_indexable(table["x"])) == [0.5, 1.5, 2.5]
    assert [int(row["id"]) for row in Dataset.from_indexable(table)] == [2**60 + 1, 2, 3]
    assert hr.Ragged.from_rows(table["uneven"]).to_list() == [[], [2**40], [1, 2]]
    weights = pd.Series([0.0, 1.0], index=[1, 0])
    mixed = Dataset.sample_from_datasets([Dataset.range(1), Dataset.range(5, 7)], weights)
    assert values(mixed) == [5, 6]
