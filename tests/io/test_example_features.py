"""Feature specs, and the arguments of parsing and serializing."""

import numpy as np
import pytest
from support import assert_same, plain

import headrace as hr
from headrace.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
    parse_example,
    parse_single_example,
    serialize_example,
)

NO_INTEGERS = np.zeros(0, np.int64)


def parsed(feature, *rows):
    """The batch of feature x. None is a record without it."""
    rows = [row if isinstance(row, dict) else {} if row is None else {"x": row} for row in rows]
    return parse_example(list(map(serialize_example, rows)), {"x": feature})["x"]


def strings(rows):
    return np.array(rows, object)


@pytest.mark.parametrize(
    ("feature", "rows", "want"),
    [
        (FixedLenFeature([], np.int64), [1, -(2**63)], np.array([1, -(2**63)])),
        (FixedLenFeature([], np.float32, 2), [0.5, None], np.float32([0.5, 2])),
        (FixedLenFeature([2, 1], int, [7, 8]), [None, [1, 2]], np.array([[[7], [8]], [[1], [2]]])),
        (FixedLenFeature([2], int, 7), [None], np.array([[7, 7]])),
        (FixedLenFeature([0], int), [NO_INTEGERS], np.zeros((1, 0), np.int64)),
        (FixedLenFeature([3], int), [], np.zeros((0, 3), np.int64)),
        (FixedLenFeature([], bytes, b"\0"), [b"a\0", None], strings([b"a\0", b"\0"])),
        (FixedLenFeature([1], str, b"d"), ["é", None], strings([["é"], ["d"]])),
        (FixedLenSequenceFeature([], int), [[1, 2], 3], np.array([[1, 2], [3, 0]])),
        (
            FixedLenSequenceFeature([2], int, True, 9),
            [None, [1, 2]],
            np.array([[[9, 9]], [[1, 2]]]),
        ),
        (FixedLenSequenceFeature([], str, True), ["a", None], strings([["a"], [""]])),
        (FixedLenSequenceFeature([], bytes, True), [None], np.zeros((1, 0), object)),
        (FixedLenSequenceFeature([2], int), [], np.zeros((0, 0, 2), np.int64)),
        (
            VarLenFeature(np.float32),
            [[1.0, 2.0], None, 3.0],
            hr.Sparse([[0, 0], [0, 1], [2, 0]], np.float32([1, 2, 3]), [3, 2]),
        ),
    ],
)
def test_values_dtypes_and_shapes(feature, rows, want):
    assert_same(parsed(feature, *rows), want)


def test_one_record_has_no_batch_axis():
    record = serialize_example({"n": 4, "s": "é", "v": [1, 2]})
    features = {
        "n": FixedLenFeature([], int),
        "s": FixedLenFeature([], str),
        "v": VarLenFeature(int),
        "r": RaggedFeature(int, "v"),
        "absent": FixedLenSequenceFeature([], int, True),
    }
    pair = np.array([1, 2])
    sparse = hr.Sparse([[0], [1]], pair, [2])
    want = {"n": np.int64(4), "s": "é", "v": sparse, "r": pair, "absent": NO_INTEGERS}
    for parse in (parse_example, parse_single_example):
        found = parse(record, features)
        assert_same(found, want)
        assert not np.shares_memory(found["r"], found["v"].values)


@pytest.mark.parametrize(
    ("partition", "numbers"),
    [
        (RaggedFeature.RowLengths, [2, 0, 1]),
        (RaggedFeature.RowSplits, [0, 2, 2, 3]),
        (RaggedFeature.RowStarts, [0, 2, 2]),
        (RaggedFeature.RowLimits, [2, 2, 3]),
        (RaggedFeature.ValueRowIds, [0, 0, 2]),
    ],
)
def test_partitions(partition, numbers):
    feature, row = RaggedFeature(int, partitions=[partition("p")]), {"x": [1, 2, 3], "p": numbers}
    want = [[1, 2], [], [3]]
    assert plain(parsed(feature, row, None, row)) == [want, [], want]
    assert plain(parse_single_example(serialize_example(row), {"x": feature})) == {"x": want}
    for wrong in ([], [-1, 4], [2, 1, 3], [2**63 - 1, 2**63 - 1, 5]):
        with pytest.raises(hr.DataError, match="'x' of record 1"):
            parsed(feature, row, {**row, "p": wrong})


def test_partitions_nest():
    lengths, pairs = RaggedFeature.RowLengths("p"), RaggedFeature.UniformRowLength(2)
    for partitions, numbers, want in [
        ([pairs], [], [[1, 2], [3, 4]]),
        ([lengths, pairs], [0, 2], [[], [[1, 2], [3, 4]]]),
        ([pairs, lengths], [1, 3], [[[1], [2, 3, 4]]]),
        ([pairs, pairs], [], [[[1, 2], [3, 4]]]),
    ]:
        batch = parsed(RaggedFeature(int, "", partitions), {"": [1, 2, 3, 4], "p": numbers}, None)
        assert (plain(batch), batch.offsets.dtype) == ([want, []], np.int32)
    assert parsed(RaggedFeature(int, row_splits_dtype=np.int64), 1).offsets.dtype == np.int64


def test_a_huge_row_id_is_refused():
    feature = RaggedFeature(int, partitions=[RaggedFeature.ValueRowIds("p")])
    with pytest.raises(MemoryError, match="row ids in 'p'"):
        parsed(feature, {"x": 1, "p": 2**63 - 1})


@pytest.mark.parametrize(
    ("feature", "rows", "message"),
    [
        (FixedLenFeature([], int), [1, None], "is missing"),
        (FixedLenFeature([], int, 0), [1, NO_INTEGERS], "has 0 values"),
        (FixedLenFeature([2], int), [[1, 2], [1, 2, 3]], "has 3 values"),
        (FixedLenFeature([], int), [1, 1.0], "holds float32, not int64"),
        (VarLenFeature(str), [["a", "b"], b"\xff"], "is not UTF-8"),
        (FixedLenSequenceFeature([], int), [1, None], "is missing"),
        (FixedLenSequenceFeature([2], int), [[1, 2], 3], "has 1 values"),
    ],
)
def test_a_record_that_does_not_fit_is_named(feature, rows, message):
    with pytest.raises(hr.DataError, match=f"feature 'x' of record 1 {message}"):
        parsed(feature, *rows)


@pytest.mark.parametrize(
    ("value", "dtype", "want"),
    [
        ([True, False], int, [1, 0]),
        (np.uint8([[1, 2], [3, 4]]).T, int, [1, 3, 2, 4]),
        (np.array([258], ">i4"), int, [258]),
        (range(2), int, [0, 1]),
        ([1, 2.5], "float32", [1.0, 2.5]),
        (np.array(["é", "bc"]), str, ["é", "bc"]),
        (bytearray(b"a\0"), bytes, [b"a\0"]),
        ([bytearray(b"ab"), memoryview(b"cd")], bytes, [b"ab", b"cd"]),
    ],
)
def test_what_can_be_stored(value, dtype, want):
    assert plain(parsed(RaggedFeature(dtype), value)) == [want]


@pytest.mark.parametrize(
    "value",
    [None, {}, 2**63, 2**70, 1e300, 1j, [1, "a"], [[1], []], "\ud800", np.datetime64("2020")],
    ids=ascii,
)
def test_what_cannot_be_stored_is_named(value):
    with pytest.raises((TypeError, ValueError), match=r"features\['x'\]"):
        serialize_example({"x": value})


ANY = {"x": VarLenFeature(int)}


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: FixedLenFeature([None], int), "shape"),
        (lambda: FixedLenFeature([2**20, 2**20], int), "shape"),
        (lambda: FixedLenFeature([], np.int32), "dtype"),
        (lambda: FixedLenFeature([], int, 1.5), "default_value"),
        (lambda: FixedLenFeature([], bytes, 0), "default_value"),
        (lambda: FixedLenFeature([3], int, [1, 2]), "default_value"),
        (lambda: FixedLenSequenceFeature([0], int), "shape"),
        (lambda: FixedLenSequenceFeature([], int, "yes"), "allow_missing"),
        (lambda: FixedLenSequenceFeature([], int, True, [1, 2]), "default_value"),
        (lambda: RaggedFeature(int, 3), "value_key"),
        (lambda: RaggedFeature(int, partitions=["p"]), "partitions"),
        (lambda: RaggedFeature(int, row_splits_dtype=float), "row_splits_dtype"),
        (lambda: RaggedFeature.UniformRowLength(0), "length"),
        (lambda: RaggedFeature.RowSplits(1), "key"),
        (lambda: parse_example([b""], {}), "features"),
        (lambda: parse_example([b""], {"x": int}), "features"),
        (lambda: parse_example([b""], {**ANY, "y": RaggedFeature(str, "x")}), "two different"),
        (lambda: parse_example(["text"], ANY), "serialized"),
        (lambda: parse_example(None, ANY), "serialized"),
        (lambda: parse_example(hr.TensorSpec((), bytes), ANY), "serialized"),
        (lambda: parse_example(np.array([b"a"]), ANY), "serialized"),
        (lambda: parse_example(strings([[b""]]), ANY), "serialized"),
        (lambda: parse_single_example([b""], ANY), "serialized"),
        (lambda: serialize_example([1]), "features"),
        (lambda: serialize_example({1: 1}), "key"),
        (lambda: hr.io.read_file(3), "filename"),
        (lambda: hr.io.TFRecordWriter(None), "path"),
    ],
)
def test_bad_arguments_are_named(call, name):
    with pytest.raises((TypeError, ValueError), match=name):
        call()
