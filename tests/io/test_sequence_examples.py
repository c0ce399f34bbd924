"""SequenceExamples and serialized tensors: TensorFlow's results, and what errors say."""

import json
import random
import warnings
from pathlib import Path

import numpy as np
import pytest
from support.recorded import plain
from support.sequence_cases import RECORDS, cases, field, record, tensor

import headrace as hr
from headrace import io

LINES = Path(__file__).with_name("sequences.jsonl").read_text().splitlines()
RECORDED = dict(map(json.loads, LINES[1:]))
CASES = cases(io, bytes, list)
Steps = io.FixedLenSequenceFeature


@pytest.mark.parametrize("name", RECORDED)
def test_gives_what_tensorflow_gave(name):
    call, arguments = CASES[name]
    if RECORDED[name] == "error":
        with pytest.raises(TypeError if "FixedLenFeature" in name else ValueError):
            call(*arguments)
    else:
        assert plain(call(*arguments)) == RECORDED[name]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"rare": Steps([], "float32")}, "'rare' of record 1 is missing; pass allow_missing"),
        ({"id": Steps([], "int64")}, "'id' of record 0 is no feature list; .* context_features"),
        ({"uneven": Steps([3], "int64", True)}, "record 0 at step 1 has 0 values, .* needs 3"),
        ({"word": Steps([], str)}, "'word' of record 1 at step 0 is not UTF-8"),
        ({"xy": Steps([2], "int64")}, "'xy' of record 0 holds float32, not int64"),
        (
            {"xy": io.RaggedFeature("float32", None, [io.RaggedFeature.RowLengths("cuts")])},
            "record 1 has 1 steps, but its partition 'cuts' has 0",
        ),
        (
            {"xy": io.RaggedFeature("float32", None, [io.RaggedFeature.UniformRowLength(3)])},
            "record 0 at step 0 has UniformRowLength",
        ),
    ],
)
def test_an_error_names_the_list_the_record_and_the_step(features, message):
    with pytest.raises(hr.DataError, match=message):
        io.parse_sequence_example(RECORDS, None, features)


def test_default_value_pads_and_text_is_decoded():
    records = [record({}, {"w": [["é".encode()]] * n}) for n in (2, 1)]
    _, lists, _ = io.parse_sequence_example(records, None, {"w": Steps([], str, False, "-")})
    assert lists["w"].tolist() == [["é", "é"], ["é", "-"]]


def test_parse_example_says_that_a_record_is_a_sequence_example():
    optional = io.VarLenFeature("float32"), io.FixedLenFeature([2], "float32", 0)
    for feature in io.FixedLenFeature([2], "float32"), Steps([2], "float32"), *optional:
        for given in RECORDS, RECORDS[0]:
            with pytest.raises(
                hr.DataError, match=r"'xy'.*SequenceExample.*parse_sequence_example"
            ):
                io.parse_example(given, {"xy": feature})
    with warnings.catch_warnings(action="error"):
        ids = io.parse_example(RECORDS, {"id": io.FixedLenFeature([], "int64")})["id"]
    assert ids.tolist() == [7, 8, -9]


def test_random_lists_come_back_and_damage_is_a_data_error():
    rng, features = random.Random(0), {"v": io.RaggedFeature("int64")}

    def step():
        return [rng.getrandbits(rng.randrange(1, 63)) for _ in range(rng.choice([0, 1, 1, 1, 5]))]

    for _ in range(50):
        lists = [[step() for _ in range(rng.randrange(80))] for _ in range(3)]
        records = [record({}, {"other": [[1.0]], "v": steps}) for steps in lists]
        parsed = io.parse_sequence_example(records, None, features)[1]["v"]
        assert [[step.tolist() for step in steps] for steps in parsed] == lists
        with pytest.raises(hr.DataError, match="record 1 is not a serialized"):
            io.parse_sequence_example([records[0], records[1][:-1]], None, features)


def test_features_that_share_a_key_share_no_memory():
    features = {"xy": Steps([2], "float32"), "again": io.RaggedFeature("float32", "xy")}
    _, lists = io.parse_single_sequence_example(RECORDS[0], None, features)
    assert not np.shares_memory(lists["xy"], lists["again"].values)


def test_tensors_of_text_of_bfloat16_and_of_either_byte_order():
    import ml_dtypes

    assert io.parse_tensor(io.serialize_tensor(["é", ""]), str).tolist() == ["é", ""]
    for dtype in ml_dtypes.bfloat16, ">i4":
        stored = io.serialize_tensor(np.array([1, -2], dtype))
        parsed = io.parse_tensor(stored, np.dtype(dtype).name)
        assert parsed.tolist() == [1, -2] and parsed.flags.writeable


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (tensor(2, [], b""), "holds float64, but out_type is float32"),
        (tensor(1, [2**40], b""), "too large"),
        (tensor(1, [0, 2**62, 2**62], b""), "too large"),
        (tensor(1, [1] * 65, b""), "too large"),
        (tensor(1, [1], field(5, b"abc")), "no float32 values"),
    ],
)
def test_a_bad_tensor_is_a_data_error(stored, message):
    with pytest.raises(hr.DataError, match=message):
        io.parse_tensor(stored, np.float32)
