"""Sources other than CSV."""

import collections
import itertools

import numpy as np
import pytest
from support import assert_same, outcomes, plain, restored, run_python, saved, values

import headrace as hr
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


@pytest.mark.parametrize(
    "bounds",
    [(0,), (-3,), (5,), (2, 9), (9, 2), (2, 9, 3), (9, 2, -3), (-(2**63), 2**63 - 1, 2**62)],
    ids=str,
)
def test_range_matches_pythons(bounds):
    assert_same(list(Dataset.range(*bounds)), [np.int64(i) for i in range(*bounds)])
    assert len(Dataset.range(*bounds)) == len(range(*bounds))


def test_far_rows_are_reached_without_walking():
    assert values(Dataset.range(10**18).skip(10**18 - 1)) == [10**18 - 1]
    assert values(Dataset.counter(5, -2).skip(10**15), 1) == [5 - 2 * 10**15]
    assert values(Dataset.range(7).repeat().shard(10**15, 3), 2) == [3, (10**15 + 3) % 7]


def test_a_counter_does_not_wrap_round_silently():
    got = values(Dataset.counter(126, dtype=np.int8), 3)
    assert got == [126, 127, hr.DataError]


def test_a_generator_without_a_signature_follows_the_rules_for_constants():
    dataset = Dataset.from_generator(lambda: iter([(1, 0.5, "a", {"x": np.uint8([1])})]))
    assert_same(list(dataset), [(np.int32(1), np.float32(0.5), "a", {"x": np.uint8([1])})])


def test_a_generator_gets_its_arguments_anew_for_each_pass():
    assert values(Dataset.from_generator(range, args=(1, 3)).repeat(2)) == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "row", [[1, 2, 3], [[1, 2]], ["a", "b"], {"x": 1}, None, [1, 2**40], [0.5, 1]], ids=str
)
def test_a_row_that_breaks_the_signature_is_an_error_in_its_place(row):
    dataset = Dataset.from_generator(
        lambda: iter([[1, 2], row, [3, 4]]), output_signature=hr.TensorSpec((2,), np.int32)
    )
    assert values(dataset) == [[1, 2], hr.DataError, [3, 4]]


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (hr.Ragged.from_rows([[1], [2, 3]]), hr.RaggedSpec),
        (hr.Sparse([[0, 0]], [1], (2, 3)), hr.SparseSpec),
    ],
)
def test_the_signature_holds_for_the_shapes_of_ragged_and_sparse_rows(row, kind):
    def read(*shape):
        return values(
            Dataset.from_generator(lambda: [row], output_signature=kind(shape, row.dtype))
        )

    assert read(2, None) == read(None, 3) == [plain(row)]
    assert read(5, None) == read(None, None, None) == [hr.DataError]


@pytest.mark.parametrize("count", [3, None])
@pytest.mark.parametrize("follow", [lambda d: d, lambda d: d.prefetch(1)])
def test_a_spent_generator_is_explained(count, follow):
    spent = (i for i in range(2))
    first, second, failure = outcomes(
        follow(Dataset.from_generator(lambda: spent)).repeat(count), 3
    )
    assert (first, second) == (0, 1)
    assert issubclass(failure.kind, ValueError)
    assert "generator" in failure.message


@pytest.mark.timeout(10)
def test_a_spent_generator_does_not_spin_under_ignore_errors():
    spent = (i for i in range(2))
    with pytest.raises(ValueError, match="generator"):
        list(Dataset.from_generator(lambda: spent).repeat().ignore_errors())


def test_a_spent_generator_is_explained_in_the_second_epoch():
    spent = iter([1, 2])
    dataset = Dataset.from_generator(lambda: spent)
    assert list(dataset) == [1, 2]
    with pytest.raises(ValueError, match="generator"):
        list(dataset)


def test_a_factory_may_return_the_same_list():
    rows = [1, 2]
    assert values(Dataset.from_generator(lambda: rows).repeat(2)) == [1, 2, 1, 2]


def test_an_endless_generator_can_be_cut():
    assert values(Dataset.from_generator(itertools.count).skip(2).take(2)) == [2, 3]


class Squares:
    def __init__(self, count):
        self.count, self.asked = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.asked.append(index)
        return {"square": index * index}


def test_an_indexable_is_asked_with_python_ints_and_only_for_rows_in_use():
    squares = Squares(10_000)
    rows = values(Dataset.from_indexable(squares).shuffle(10_000).take(3))
    assert rows == [{"square": i * i} for i in squares.asked]
    assert [type(index) for index in squares.asked] == [int] * 3


def test_an_index_error_inside_an_indexable_is_not_the_end():
    class Short(list):
        def __len__(self):
            return 3

    assert values(Dataset.from_indexable(Short([7]))) == [7, IndexError, IndexError]


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{i:02}.txt" for i in range(20)]
    for path in paths:
        path.touch()
    return list(map(str, paths))


def test_list_files_takes_paths_globs_and_lists(files, tmp_path):
    assert_same(list(Dataset.list_files(tmp_path / "*.txt", shuffle=False)), files)
    patterns = [tmp_path / "1?.txt", files[0]]
    assert values(Dataset.list_files(patterns, shuffle=False)) == files[:1] + files[10:]


def test_list_files_reshuffles_by_default(files, tmp_path):
    dataset = Dataset.list_files(tmp_path / "*.txt", seed=1)
    first, second = values(dataset), values(dataset)
    assert sorted(first) == sorted(second) == files != first != second
    assert values(Dataset.list_files(tmp_path / "*.txt", seed=1)) == first


def test_list_files_names_a_pattern_without_matches(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"\*\.png"):
        Dataset.list_files(tmp_path / "*.png")


def test_numpy_input_fn_batches_across_epochs():
    build = hr.numpy_input_fn({"x": np.arange(3)}, np.arange(3) * 10, 4, 2, shuffle=False)
    want = [({"x": [0, 1, 2, 0]}, [0, 10, 20, 0]), ({"x": [1, 2]}, [10, 20])]
    assert values(build()) == values(build()) == want


def test_numpy_input_fn_without_labels_or_an_end():
    dataset = hr.numpy_input_fn(np.arange(3), batch_size=2, num_epochs=None, shuffle=False)()
    assert values(dataset, 4) == [[0, 1], [2, 0], [1, 2], [0, 1]]


def test_numpy_input_fn_shuffles_features_and_labels_together():
    ids = np.arange(50)
    first, second = map(plain, hr.numpy_input_fn(ids, ids, 50, 2, shuffle=True)())
    assert first[0] == first[1] != second[0] == second[1]
    assert sorted(first[0]) == sorted(second[0]) == ids.tolist()


def test_import_loads_no_heavy_library():
    loaded = run_python("print(json.dumps(list(sys.modules)))")
    heavy = {"fsspec", "jax", "optree", "pandas", "pyarrow", "rich", "tensorflow", "torch", "typer"}
    assert heavy & set(loaded) == set()


def test_slices_of_a_list_of_datasets():
    parts = [Dataset.range(3), Dataset.range(10, 14).shuffle(4, seed=1)]
    mixed = Dataset.from_tensor_slices(parts).interleave(lambda part: part, cycle_length=2)
    with mixed.iterator(epoch=0) as iterator:
        start = outcomes(iterator, 3)
        state = saved(iterator)
        rest = outcomes(iterator)
    assert sorted(start + rest) == [0, 1, 2, 10, 11, 12, 13] and start[::2] == [0, 1]
    assert outcomes(restored(mixed, state)) == rest


def test_an_indexable_cannot_hide_a_lack_of_memory():
    class Greedy:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            raise hr.MemoryBudgetError("too much")

    with pytest.raises(hr.MemoryBudgetError):
        list(Dataset.from_indexable(Greedy()).ignore_errors())


def test_masked_values_are_refused_under_a_signature():
    masked = np.ma.array([1.0, 2.0], mask=[0, 1])
    rows = Dataset.from_generator(lambda: [masked], output_signature=hr.TensorSpec([2], "f8"))
    with pytest.raises(hr.DataError, match="masked"):
        list(rows)
