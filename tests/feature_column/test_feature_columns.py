import json

import numpy as np
import pytest
from support.column_cases import FEATURES, RESULTS, cases, summary

import headrace as hr
from headrace.feature_column import config

fc = hr.feature_column
vocabulary = fc.categorical_column_with_vocabulary_list
identity = fc.categorical_column_with_identity
hashed = fc.categorical_column_with_hash_bucket
CASES = cases(fc)
EXPECTED = json.loads(RESULTS.read_text())
WORD = fc.indicator_column(vocabulary("a", ["x", "y"]))
NUMBER = fc.numeric_column("a")


def dense(value, column, **options):
    return fc.dense_features({"a": value}, [column], **options)


@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name):
    column_name, expected = EXPECTED[name]
    found = summary(name, fc.dense_features(FEATURES, [CASES[name]]))
    assert CASES[name].name == column_name
    if isinstance(expected, str):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_ragged_and_unordered_sparse_give_what_sparse_gives():
    ragged, backwards = dict(FEATURES), dict(FEATURES)
    for key in ("tags", "codes", "items"):
        cells = FEATURES[key]
        ragged[key] = hr.Ragged(cells.values, cells.indices[:, 0].searchsorted(range(31)))
        backwards[key] = hr.Sparse(cells.indices[::-1], cells.values[::-1], cells.dense_shape)
    for column in CASES.values():
        expected = fc.dense_features(FEATURES, [column])
        np.testing.assert_array_equal(fc.dense_features(ragged, [column]), expected)
        np.testing.assert_array_equal(fc.dense_features(backwards, [column]), expected)


@pytest.mark.parametrize("dtype", ["U", "S", "T", object])
def test_every_kind_of_text(dtype):
    column = fc.indicator_column(vocabulary("a", [b"x", "y"], default_value=0))
    assert dense(np.array(["y", "", "z"], dtype), column).tolist() == [[0, 1], [0, 0], [1, 0]]


def test_nested_ragged_rows_are_one_bag():
    rows = hr.Ragged.from_rows([[["x"], ["x", "y"]], [], [["y"]]])
    assert dense(rows, WORD).tolist() == [[2, 1], [0, 0], [0, 1]]


def test_empty_batches():
    empty = {key: value[:0] for key, value in FEATURES.items() if isinstance(value, np.ndarray)}
    for name in ("numeric", "bucketized", "embedding-cross-dense", "indicator-oov-words"):
        assert fc.dense_features(empty, [CASES[name]]).shape == (0, CASES[name]._width)


def test_slices_follow_the_names():
    columns = [fc.numeric_column("z", 2), WORD, fc.numeric_column("B")]
    slices = fc.column_slices(columns)
    assert slices == {"B": slice(0, 1), "a_indicator": slice(1, 3), "z": slice(3, 5)}
    output = fc.dense_features({"z": [[7, 8]], "a": ["y"], "B": [5]}, columns)
    assert output.tolist() == [[5, 0, 1, 7, 8]]


def test_a_normalizer_that_works_in_place_changes_nothing_else():
    values = np.array([1.0, 2.0])
    column = fc.numeric_column("a", normalizer_fn=lambda x: np.negative(x, out=x))
    assert dense(values, column).tolist() == [[-1], [-2]]
    assert values.tolist() == [1, 2]


def test_default_and_given_tables():
    column = fc.embedding_column(identity("a", 2000), 4)
    table = dense(np.arange(2000), column)
    assert abs(table).max() <= 1
    assert table.std() == pytest.approx(0.44, abs=0.02)
    np.testing.assert_array_equal(
        dense([5], fc.embedding_column(identity("a", 2000), 4)), table[5:6]
    )
    np.testing.assert_array_equal(dense([5], column, embeddings={column.name: -table}), -table[5:6])


def test_encoding_leaves_only_32_bit_numbers():
    columns = [CASES["normalized"], CASES["numeric"], CASES["embedding-cross-dense"]]
    encoded = fc.encode_features(FEATURES, columns)
    assert {key: (value.dtype.name, value.shape) for key, value in encoded.items()} == {
        "bytes_X_numbers_X_words_embedding__encoded": ("int32", (30, 16)),
        "numbers": ("float32", (30, 2)),
        "precise__encoded": ("float32", (30, 1)),
    }


def test_encoding_has_few_shapes():
    def width(rows):
        return fc.encode_features({"a": rows}, [WORD])["a_indicator__encoded"].shape[1]

    assert {width(hr.Ragged.from_rows([["x"] * n, ["y"]])) for n in range(60)} == {8, 16, 32, 64}
    assert width([["x", "y", "x"]]) == width([["", "", ""]]) == 4


def test_columns_pass_through_json():
    for column in CASES.values():
        functions = {}
        text = json.dumps(config.to_config(column, lambda k, f, d=functions: d.update({k: f}) or k))
        assert config.from_config(json.loads(text), lambda k, _, d=functions: d[k]) == column


def test_a_huge_column_can_be_crossed():
    cross = fc.indicator_column(fc.crossed_column([identity("a", 2**63 - 1), "a"], 3))
    assert dense([2**62], cross).sum() == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: dense(["x"], fc.indicator_column(hashed("a", 2**62))),
        lambda: dense(["x"], fc.embedding_column(hashed("a", 2**50), 2)),
        lambda: dense(["x"], fc.embedding_column(hashed("a", 2), 2**62)),
        lambda: dense(np.ones((1, 999), int), fc.indicator_column(fc.crossed_column(["a"] * 9, 2))),
        lambda: dense(hr.Sparse([[0, 0]], ["x"], [2**60, 1]), WORD),
    ],
)
def test_what_cannot_fit_is_refused(call):
    with pytest.raises(hr.MemoryBudgetError, match="needs"):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.numeric_column(3), "key must be a string"),
        (lambda: fc.numeric_column("a", (0,)), "shape must be at least 1"),
        (lambda: fc.numeric_column("a", (None,)), "shape must be an integer"),
        (lambda: fc.numeric_column("a", 2, [1, 2, 3]), "default_value must be"),
        (lambda: fc.numeric_column("a", dtype=str), "dtype must be"),
        (lambda: fc.bucketized_column(NUMBER, [1, np.nan]), "boundaries must be a number"),
        (lambda: fc.bucketized_column(NUMBER, []), "one or more rising"),
        (lambda: vocabulary("a", "xy"), "must be a list"),
        (lambda: vocabulary("a", ["x", 1]), "only text or only integers"),
        (lambda: vocabulary("a", ["x", b"x"]), "'x' 2 times"),
        (lambda: vocabulary("a", ["x"], np.int64), "leave dtype out"),
        (lambda: vocabulary("a", ["x"], None, 0, 2), "not both"),
        (lambda: identity("a", 3, 3), "default_value must be at most 2"),
        (lambda: hashed("a", 10**30), "hash_bucket_size must be at most"),
        (lambda: hashed("a", 2.0), "hash_bucket_size must be an integer"),
        (lambda: fc.crossed_column(["a"], 3), "at least two"),
        (lambda: fc.crossed_column(["a", hashed("b", 3)], 3), "cross the name 'b'"),
        (lambda: fc.indicator_column(NUMBER), "categorical_column must be"),
        (lambda: fc.embedding_column(hashed("a", 3), 0), "dimension must be at least 1"),
        (lambda: fc.embedding_column(hashed("a", 3), 1, "max"), "combiner must be"),
        (lambda: fc.embedding_column(hashed("a", 3), 1, max_norm=0), "max_norm must be"),
        (lambda: fc.embedding_column(hashed("a", 3), 1, ckpt_to_load_from="x"), "initializer="),
        (lambda: fc.dense_features({}, []), "at least one column"),
        (lambda: fc.dense_features({}, [WORD, WORD]), "two columns named"),
        (lambda: fc.dense_features([1], [WORD]), "features must be a dict"),
        (lambda: fc.dense_features({"b": [1]}, [WORD]), r"'a' is missing; the batch has \['b'\]"),
        (
            lambda: fc.dense_features({"a": ["x"], "b": [1, 2]}, [WORD, fc.numeric_column("b")]),
            "rows",
        ),
        (lambda: dense("x", WORD), r"call batch\(\)"),
        (lambda: dense([["x"], ["x", "y"]], WORD), "Ragged.from_rows"),
        (lambda: dense(["x", None], WORD), "holds None"),
        (lambda: dense(["x", 1], WORD), "holds 1 where text"),
        (lambda: dense([1], WORD), "holds integers"),
        (lambda: dense([1.5], WORD), "text or integers"),
        (lambda: dense(np.ma.masked_equal([1, 999], 999), NUMBER), "masked values"),
        (lambda: dense(["1"], NUMBER), "use a categorical column"),
        (lambda: dense([[1, 2]], NUMBER), "has the shape"),
        (lambda: dense([1], fc.numeric_column("a", [2**60] * 9)), "has the shape"),
        (lambda: dense([1], fc.numeric_column("a", normalizer_fn=print)), "must return 1 rows"),
        (lambda: dense([3], fc.embedding_column(identity("a", 3), 2)), "below 3, got 3"),
        (lambda: dense([0], fc.embedding_column(identity("a", 3), 2), embeddings={}), "a table"),
        (lambda: fc.encode_features({}, [fc.indicator_column(hashed("a", 2**31))]), "at most"),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
