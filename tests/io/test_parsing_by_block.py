"""A function that parses one record may run once for a block, with the row path's results."""

import numpy as np
import pytest
from support import sequence_cases
from support.recorded import plain

import headrace as hr
from headrace.io import FixedLenFeature, parse_single_example


def parse(record):
    features = {
        "id": hr.io.FixedLenFeature([], np.int64),
        "xy": FixedLenFeature(shape=(2,), dtype="float32", default_value=[0.5, 1]),
        "word": FixedLenFeature([], bytes, b""),
        "text": FixedLenFeature([], str),
    }
    row = parse_single_example(record, features)
    row["xy"] *= 2
    return row, row.pop("id") % 3


def records(spoilt=None):
    rows = [
        {"id": n, "text": "é" * (n % 3)} | ({"xy": [n, 1.0], "word": b"w"} if n % 2 else {})
        for n in range(200)
    ]
    found = [b"\xff" if n == spoilt else hr.io.serialize_example(r) for n, r in enumerate(rows)]
    return hr.Dataset.from_tensor_slices(np.array(found, object))


def test_blocks_have_the_values_of_rows():
    dataset = records().map(parse).batch(64)
    assert plain(list(dataset)) == plain(list(dataset.with_options(hr.Options(optimize=False))))
    assert "; vectorised" in dataset.explain()


def test_a_bad_record_is_still_one_bad_row():
    with pytest.warns(UserWarning, match="dropped 1 of 200"):
        assert len(list(records(70).map(parse).ignore_errors().batch(199))) == 1


def test_a_feature_that_is_declared_again_is_checked_as_strictly():
    assert FixedLenFeature([1], "int64", 1).default_value == 1
    for shape, default in ([1.0], 1), ([1], 1.5), ([1], "1"):
        with pytest.raises((TypeError, ValueError)):
            FixedLenFeature(shape, "int64", default)
    with pytest.raises(ValueError, match="read-only"):
        FixedLenFeature([1], "int64", [1]).default_value[0] = 2


@pytest.mark.parametrize(
    ("feature", "is_vectorised"),
    [
        (FixedLenFeature([2], "float32", [0, 0]), True),
        (hr.io.FixedLenSequenceFeature([], "float32", allow_missing=True), False),
    ],
)
def test_features_that_are_declared_outside(feature, is_vectorised):
    features = {"xy": feature}
    dataset = records().map(lambda record: parse_single_example(record, features))
    assert plain(list(dataset)) == plain(list(dataset.with_options(hr.Options(optimize=False))))
    assert ("; vectorised" in dataset.explain()) == is_vectorised


def test_sequence_examples():
    context = {"id": FixedLenFeature([], "int64")}
    lists = {"xy": hr.io.FixedLenSequenceFeature([2], "float32", allow_missing=True)}

    def parse_steps(record):
        fixed, steps = hr.io.parse_single_sequence_example(record, context, lists)
        return steps["xy"], len(steps["xy"]), fixed["id"]

    found = [
        sequence_cases.record({"id": [n]}, {"xy": [[n / 2, 0.5]] * (n % 4)} if n % 5 else {})
        for n in range(200)
    ]
    rows = hr.Dataset.from_tensor_slices(np.array(found, object)).map(parse_steps)
    for dataset in rows, rows.padded_batch(64):
        assert plain(list(dataset)) == plain(list(dataset.with_options(hr.Options(optimize=False))))
    assert "; vectorised" in dataset.explain()
