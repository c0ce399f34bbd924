"""Ragged and sparse data, and batches of rows that differ in length."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, block_rows, outcomes, plain, restored, saved, scribble, values

import headrace as hr
from headrace import Dataset, Ragged, Sparse

OFFSETS = [0, 0, 2, 3, 3, 3, 7, 8, 8]
CELLS = [[6, 2], [1, 0], [1, 2], [2, 1], [5, 0]]
SOURCES = {
    "numbers": lambda: Ragged(np.arange(8, dtype=np.int16), OFFSETS),
    "strided": lambda: Ragged(np.arange(16.0)[::-2], OFFSETS),
    "text": lambda: Ragged(np.array(["a" * i for i in range(8)]), OFFSETS),
    "bytes": lambda: Ragged([b"a\0" * i for i in range(8)], OFFSETS),
    "inner-axes": lambda: Ragged(np.arange(48).reshape(8, 2, 3), OFFSETS),
    "nested": lambda: Ragged(Ragged(np.arange(8), OFFSETS), OFFSETS),
    "nested-text": lambda: Ragged(Ragged(np.array(["a" * i for i in range(8)]), OFFSETS), OFFSETS),
    "deep": lambda: Ragged(Ragged(Ragged(np.arange(16).reshape(8, 2), OFFSETS), OFFSETS), OFFSETS),
    "all-empty": lambda: Ragged(np.zeros(0, np.uint8), [0] * 9),
    "sparse": lambda: Sparse(CELLS, np.arange(1.0, 6), [8, 3]),
    "sparse-text": lambda: Sparse(CELLS, np.array(["a" * i for i in range(1, 6)]), [8, 3]),
    "sparse-cube": lambda: Sparse([[*cell, 1] for cell in CELLS], range(1, 6), [8, 3, 2]),
    "sparse-empty": lambda: Sparse([], np.zeros(0, np.int8), [8, 3]),
}


def as_stream(dataset):
    return dataset.filter(lambda _: True)


ROUTES = {
    "slices": lambda d, _: d,
    "shuffle": lambda d, _: d.shuffle(3, seed=1),
    "streaming-shuffle": lambda d, _: as_stream(d.repeat(6)).shuffle(3, seed=1),
    "batch": lambda d, _: d.batch(3).unbatch(),
    "batches-of-batches": lambda d, _: d.batch(2).batch(3).unbatch().unbatch(),
    "rebatch": lambda d, _: as_stream(d).batch(1).shuffle(4, seed=1).rebatch([3, 2]).unbatch(),
    "window": lambda d, _: d.window(3, 2).flat_map(lambda rows: rows.batch(2)).unbatch(),
    "cache": lambda d, _: d.cache().repeat(2).batch(3).unbatch(),
    "file-cache": lambda d, path: d.cache(path).repeat(2).batch(3).unbatch(),
    "cached-batches": lambda d, path: d.batch(3).cache(path).repeat(2).unbatch(),
}


def listed(value):
    return (
        value.to_dense(default_for(value)).tolist() if isinstance(value, Sparse) else plain(value)
    )


def default_for(value):
    return "" if value.dtype.kind in "OU" else 0


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", SOURCES)
def test_rows_move_like_dense_ones(name, route, tmp_path):
    data, follow = SOURCES[name](), ROUTES[route]
    order = values(follow(Dataset.range(8), tmp_path / "order"))
    want = [listed(SOURCES[name]())[position] for position in order]
    for rows in (None, 2):
        dataset = follow(Dataset.from_tensor_slices(data), tmp_path / "rows")
        with block_rows(rows), iter(dataset) as iterator:
            got, state = outcomes(iterator, 5), saved(iterator)
            got += restored(dataset, state)
        assert list(map(listed, got)) == want
        assert {row.dtype for row in got} == {data.dtype if "text" not in name else np.dtype("O")}
        scribble(tuple(got))
    assert data == SOURCES[name]()


@pytest.mark.parametrize("name", [name for name in SOURCES if "sparse" not in name])
@pytest.mark.parametrize("operator", ["batch", "ragged_batch", "padded_batch"])
def test_one_batch_of_all_rows_is_the_whole(name, operator):
    data = SOURCES[name]()
    batch = getattr(Dataset.from_tensor_slices(data), operator)(8).get_single_element()
    if operator == "padded_batch":
        assert_same(batch, data.to_dense())
    else:
        assert batch == data


@pytest.mark.parametrize("text", ["a", b"a"])
def test_strings_are_padded_with_their_own_type(text):
    empty, data = text[:0], Ragged(np.array([text]), [0, 0, 1])
    rows = Dataset.from_tensor_slices(data)
    assert values(rows.padded_batch(1, [1])) == [[[empty]], [[text]]]
    assert values(rows.padded_batch(2, padding_values=text * 5)) == [[[text * 5], [text]]]
    batches = rows.bucket_by_sequence_length(len, [2], [1, 1], pad_to_bucket_boundary=True)
    assert values(batches) == [[[empty]], [[text]]]
    assert Sparse([], np.array([text])[:0], [1]).to_dense().tolist() == [empty]


@pytest.mark.parametrize("operator", ["batch", "ragged_batch", "padded_batch"])
@pytest.mark.parametrize("other", ["a", 0.5])
def test_ragged_rows_that_do_not_agree_are_an_error(operator, other):
    rows = [Ragged.from_rows([[2**62 + 1]]), Ragged.from_rows([[other], []])]
    assert values(getattr(generated(rows, None), operator)(2)) == [hr.DataError]


def test_a_cell_given_twice_is_not_lost_silently():
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        Sparse([[0, 1], [1, 1], [0, 1]], [1, 2, 3], [2, 2]).to_dense()


@pytest.mark.parametrize(
    "argument, build",
    [
        ("values", lambda: Ragged(5, [0, 1])),
        ("values", lambda: Ragged("abc", [0, 3])),
        ("values", lambda: Ragged(None, [0])),
        ("values", lambda: Ragged([[1], [2, 3]], [0, 2])),
        ("values", lambda: Ragged(SOURCES["sparse"](), [0, 8])),
        ("offsets", lambda: Ragged([1, 2], [])),
        ("offsets", lambda: Ragged([1, 2], [1, 2])),
        ("offsets", lambda: Ragged([1, 2], [0, 3])),
        ("offsets", lambda: Ragged([1, 2], [0, 2, 1, 2])),
        ("offsets", lambda: Ragged([1, 2], [0.0, 2.0])),
        ("offsets", lambda: Ragged([1, 2], [[0, 2]])),
        ("offsets", lambda: Ragged([1, 2], [0, 10**30, 2])),
        ("offsets", lambda: Ragged([1, 2], np.array([0, 2**63, 2], np.uint64))),
        ("rows", lambda: Ragged.from_rows(5)),
        ("rows", lambda: Ragged.from_rows([[1], 2])),
        ("rows", lambda: Ragged.from_rows(["ab"])),
        ("rows", lambda: Ragged.from_rows([[1], ["a"]])),
        ("rows", lambda: Ragged.from_rows([[1], [[2]]])),
        ("rows", lambda: Ragged.from_rows([[[1]], [2]])),
        ("rows", lambda: Ragged.from_rows([[1.5]], np.int32)),
        ("rows", lambda: Ragged.from_rows([np.array(["a"]), np.array([b"a"])])),
        ("rows", lambda: Ragged.from_rows([np.array([2**62 + 1]), np.array([0.5])])),
        ("dtype", lambda: Ragged.from_rows([[1]], "no such type")),
        ("indices", lambda: Sparse([[2]], [1], [2])),
        ("indices", lambda: Sparse([[-1]], [1], [2])),
        ("indices", lambda: Sparse([[0.5]], [1], [2])),
        ("indices", lambda: Sparse([[0, 0]], [1], [2])),
        ("indices", lambda: Sparse([], [1], [2])),
        ("indices", lambda: Sparse([[], []], [], [2])),
        ("values", lambda: Sparse([[0]], [[1]], [2])),
        ("values", lambda: Sparse([[0]], 1, [2])),
        ("dense_shape", lambda: Sparse([[0]], [1], 2)),
        ("dense_shape", lambda: Sparse([], [], [])),
        ("dense_shape", lambda: Sparse([], [], [-1])),
        ("dense_shape", lambda: Sparse([], [], [2**63])),
        ("dense_shape", lambda: Sparse([], [], [10**30])),
    ],
)
def test_constructors_refuse_bad_input(argument, build):
    with pytest.raises((TypeError, ValueError), match=argument):
        build()


def test_a_huge_sparse_shape_costs_nothing_until_it_is_dense():
    data = Sparse([[10**17, 5]], [1], [2 * 10**17, 2 * 10**17])
    rows = Dataset.from_tensor_slices(data).skip(10**17)
    assert values(rows.batch(2), 1) == [([[0, 5]], [1], [2, 2 * 10**17])]
    with pytest.raises(hr.MemoryBudgetError):
        data.to_dense()


@st.composite
def uneven_rows(draw):
    """Arrays of one rank and dtype, and their shape, with None for each axis that varies."""
    shape = draw(st.lists(st.sampled_from([None, None, 2]), min_size=1, max_size=3))
    sizes = st.tuples(*(st.just(size) if size else st.integers(0, 3) for size in shape))
    dtype, rows = draw(st.sampled_from([np.int64, np.float32, np.uint8, str, bytes])), []
    for number, size in enumerate(draw(st.lists(sizes, min_size=1, max_size=7))):
        row = (np.arange(np.prod(size)).reshape(size) + 30 * number + 1).astype(dtype)
        rows.append(row.astype(object) if dtype in (str, bytes) else row)
    return rows, hr.TensorSpec(shape, dtype)


def generated(rows, signature):
    return Dataset.from_generator(lambda: iter(rows), output_signature=signature)


def in_groups(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def padded(items, shape, fill):
    if not shape:
        return fill if items is None else items
    items = items or []
    return [padded(item, shape[1:], fill) for item in items + [None] * (shape[0] - len(items))]


quick = settings(max_examples=200, derandomize=True, database=None, deadline=None)


@quick
@given(uneven_rows(), st.integers(1, 4), st.booleans(), st.booleans(), st.data())
def test_padded_batch_matches_lists(drawn, size, declared, default, data):
    rows, spec = drawn
    targets = [data.draw(st.sampled_from([None, 3, 4])) for _ in spec.shape]
    zero, nine = {str: ("", "<pad>"), bytes: (b"", b"<pad>")}.get(spec.dtype, (0, 9))
    # Without a signature, empty rows cannot say that they would hold bytes.
    source = generated(rows, spec if declared or spec.dtype is bytes else None)
    batches = list(source.padded_batch(size, targets, None if default else nine))
    for batch, group in zip(batches, in_groups(rows, size), strict=True):
        shape = [n or max(row.shape[axis] for row in group) for axis, n in enumerate(targets)]
        assert (batch.shape, batch.dtype) == ((len(group), *shape), rows[0].dtype)
        fill = zero if default else nine
        assert batch.tolist() == [padded(row.tolist(), shape, fill) for row in group]


@quick
@given(uneven_rows(), st.integers(1, 4), st.booleans())
def test_ragged_batch_matches_lists(drawn, size, declared):
    rows, spec = drawn
    dataset = generated(rows, spec if declared else None).ragged_batch(size)
    assert values(dataset) == in_groups([row.tolist() for row in rows], size)
    assert values(dataset.unbatch()) == [row.tolist() for row in rows]
    for batch in dataset:
        assert batch.dtype == rows[0].dtype
        if declared:
            want = dataset.element_spec
            assert batch.shape[1:] == want.shape[1:]
            assert getattr(batch, "ragged_rank", 0) == getattr(want, "ragged_rank", 0)


@pytest.mark.parametrize("rows", [1, 7, None])
@pytest.mark.parametrize("dtype", [np.int16, object])
def test_rows_outgrow_and_reuse_the_slots_of_a_shuffle(dtype, rows):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, np.linspace(2, 90, 1500).astype(int))
    flat = rng.integers(0, 99, lengths.sum())
    flat = flat.astype(str).astype(object) if dtype is object else flat.astype(dtype)
    ragged = hr.Ragged(flat, np.append(0, lengths.cumsum()))
    order = list(Dataset.range(1500).shuffle(20, seed=1))
    with block_rows(rows):
        found = list(as_stream(Dataset.from_tensor_slices(ragged)).shuffle(20, seed=1))
    assert [row.tolist() for row in found] == [ragged[int(n)].tolist() for n in order]


@pytest.mark.parametrize("dtype", ["u1", ">i4", "c16", "M8[s]", "U3", "O"])
@pytest.mark.parametrize("inner", [(), (3,), (0,)])
@pytest.mark.parametrize("step", [1, 2])
def test_shuffled_rows_equal_their_slices(dtype, inner, step):
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(0, 5, 40).cumsum())
    flat = rng.integers(0, 200, (step * offsets[-1], *inner)).astype(dtype)[::step]
    dataset = Dataset.from_tensor_slices((Ragged(flat, offsets), np.arange(40)))
    seen = []
    for rows, numbers in dataset.shuffle(40, seed=1).batch(7):
        assert not np.shares_memory(rows.values, flat)
        for row, number in zip(rows, numbers, strict=True):
            assert row.tolist() == flat[offsets[number] : offsets[number + 1]].tolist()
            seen.append(number)
    assert sorted(seen) == list(range(40)) != seen
