"""JsonLinesDataset. The standard library's `json` is the oracle."""

import json
import random

import numpy as np
import pytest
from support import assert_same, block_rows, outcomes
from support.records import stored

import headrace as hr

HARD = [
    '{"a": 1, "a": 2, "when": "2024-01-02", "none": null, "list": [1, 2.5, [], {"x": true}]}',
    '{"big": 123456789012345678901234567890, "low": -9223372036854775809, "zero": -0}',
    '{"f": 0.1, "g": 1700000001.25, "h": 1e999, "i": -0.0, "j": 5e-324, "k": 1E2, "l": 1e-999}',
    '{"nan": NaN, "inf": -Infinity}',
    '{"half": "\\ud83d", "pair": "\\ud83d\\ude00", "nul": "\\u0000", "raw": "Łódź \u2028"}',
    '{"code": "' + '[{\\"\\\\' * 100 + '"}',
    json.dumps([{"role": "user"}] * 100),
    "[" * 60 + "]" * 60,
    '  "text"\t',
    "null",
    "7",
]
RECORDS = [{"n": n, "text": "é" * n} for n in range(4)]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


def read(tmp_path, text, encoding="utf-8", **options):
    data = text if isinstance(text, bytes) else text.encode(encoding)
    return hr.JsonLinesDataset(stored(tmp_path / "a.jsonl", data), **options)


def test_records_are_what_json_gives_through_every_operator_that_keeps_rows(tmp_path):
    dataset, want = read(tmp_path, "\n".join(HARD)), repr(list(map(json.loads, HARD)))
    kept = dataset.filter(lambda record: True), dataset.cache(), dataset.cache(tmp_path / "cache")
    for each in (dataset, dataset.prefetch(2), dataset.shuffle(1), *kept, *kept):
        assert repr(list(each)) == want
    assert sorted(map(repr, dataset.global_shuffle(0))) == sorted(map(repr, dataset))


def test_a_cached_record_is_not_shared(tmp_path):
    dataset = read(tmp_path, '{"a": [[1]]}').cache()
    for _ in range(3):
        (record,) = dataset
        assert record == {"a": [[1]]}
        record["a"][0].append(2)


def test_damaged_lines_agree_with_json(tmp_path):
    rng, lines = random.Random(0), []
    for _ in range(3000):
        line = bytearray(rng.choice(HARD[:5]).encode())
        line[rng.randrange(len(line))] = rng.choice(b'{}[]",:\\ 0.e-+u\x00\x7f\xff\t')
        lines.append(bytes(line))
    for line, got in zip(lines, outcomes(read(tmp_path, b"\n".join(lines))), strict=True):
        try:
            want = json.loads(line.decode())
        except ValueError:
            assert got.kind is hr.DataError, line
        else:
            assert repr(got) == repr(want)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\ufeff" + "\r\n".join(LINES), "utf-8"),
        ("\n \t\n" + "\n\r\n\n".join(LINES) + "\n\n ", "utf-8"),
        ("".join(f"\ufeff{line}\n" for line in LINES), "utf-8"),
        ("\r\n".join(LINES), "utf-16"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    dataset = read(tmp_path, text, encoding)
    with block_rows(1):
        assert list(dataset) == RECORDS
    if encoding == "utf-8":
        assert sorted(dataset.global_shuffle(0), key=lambda record: record["n"]) == RECORDS


def test_another_encoding_must_be_named(tmp_path):
    data = "\n".join(LINES).encode("cp1252")
    first, *errors = outcomes(read(tmp_path, data))
    assert first == RECORDS[0] and ["encoding=" in e.message for e in errors] == [True] * 3
    assert list(hr.JsonLinesDataset(tmp_path / "a.jsonl", encoding="cp1252")) == RECORDS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"n": 1', "at column 8"),
        ('{"n": 1} {"n": 2}', "Extra data"),
        ('{"n": 1}\r{"n": 2}', "not with \\r alone"),
        ('  {"n": 1},', "one array of records"),
        ("[" * 61 + "]" * 61, "limit of 60 levels"),
        ('{"a":' * 10**6, "limit of 60 levels"),
        ("9" * 10**5, "digits"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_one_error(tmp_path, line, message):
    dataset = read(tmp_path, f"1\n\n{line}\n2\n")
    before, error, after = outcomes(dataset)
    assert (before, error.kind, after) == (1, hr.DataError, 2)
    assert "a.jsonl, line 3, offset 3: " in error.message and message in error.message
    assert len(error.message) < 500
    assert sorted(row for row in outcomes(dataset.global_shuffle(0)) if type(row) is int) == [1, 2]


def test_columns(tmp_path):
    dataset = read(tmp_path, '{"b": 1, "a": 2, "c": 3}\n{"b": 1}\n[1]\n', columns=["a", "b"])
    record, missing, no_object = outcomes(dataset)
    assert list(record.items()) == [("a", 2), ("b", 1)]
    assert "line 2" in missing.message and "no key 'a', only ['b']" in missing.message
    assert "is no object" in no_object.message


def test_batches_change_no_value(tmp_path):
    columns = {
        "id": np.array([1, 2**53 + 1]),
        "time": np.array([1700000001.25, 3]),
        "big": np.array([1, 2**70], object),
        "mixed": np.array([0.5, 2**53 + 1], object),
        "gap": np.array([1, None], object),
        "flag": np.array([True, False]),
        "text": np.array(["a", "b"], object),
    }
    lines = (json.dumps({k: column.tolist()[n] for k, column in columns.items()}) for n in range(2))
    dataset = read(tmp_path, "\n".join(lines).replace("3.0", "3"))
    assert_same(list(dataset.batch(2)), [columns])
    assert dataset.element_spec["time"] == hr.TensorSpec((), np.float64)


@pytest.mark.parametrize(
    "lines",
    [
        ['{"a": 1}{"a": 2}', '{"a": 3}'],
        ['{"a": 1} {"a": 2}', '{"a": {}', ', "b": 3}'],
        ['{"a": 1} {"a": 2}', '{"a": [{}', "{}]}"],
        ['{"a": 1} {"a": 2}', '{"a": "}', '{"}'],
        ['{"a": 1} {"a": 2}', '{"a": "\\n}', '{"}'],
    ],
)
@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
def test_values_never_make_up_for_each_other_across_lines(tmp_path, lines):
    dataset = read(tmp_path, "\n".join([*lines, ""]))
    kept = [{"a": 3}] if len(lines) == 2 else []
    assert list(dataset.ignore_errors()) == kept
    assert list(dataset.global_shuffle(0).ignore_errors()) == kept
