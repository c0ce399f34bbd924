"""Files that are one JSON array. `json` is the oracle."""

import gzip
import json
import random

import pytest
from support import block_rows, outcomes, restored, saved, values
from support.records import stored

import headrace as hr
from headrace._core.formats import json_arrays

RECORDS = [{"n": n, "text": 'é"],\\' * n, "list": [[n], {}]} for n in range(40)]
STYLES = {
    "one line": lambda rows: json.dumps(rows).encode(),
    "indented": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False).encode() + b"\n",
    "a record a line": lambda rows: ("[" + ",\n".join(map(json.dumps, rows)) + "]").encode(),
    "commas first": lambda rows: ("\n[" + "\n,".join(map(json.dumps, rows)) + "\n]").encode(),
    "Windows": lambda rows: json.dumps(rows, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
}


def read(folder, data, name="a.jsonl", **options):
    return hr.JsonLinesDataset(stored(folder / name, data), **options)


@pytest.mark.parametrize("style", STYLES)
def test_an_array_is_streamed_resumed_shuffled_and_divided(tmp_path, style):
    dataset = read(tmp_path, STYLES[style](RECORDS))
    assert list(dataset) == RECORDS
    with block_rows(3):
        outcomes(iterator := iter(dataset), 17)
        assert list(restored(dataset, saved(iterator))) == RECORDS[17:]
    assert sorted(dataset.global_shuffle(0), key=lambda row: row["n"]) == RECORDS
    numbers = dataset.map(lambda row: row["n"]).repeat().batch(4)
    ranks = [numbers.shard_batches(2, rank, partitions=4).take(40) for rank in range(2)]
    assert {n for rank in ranks for batch in values(rank) for n in batch} == set(range(40))


def test_an_array_may_be_compressed_empty_or_in_another_encoding(tmp_path):
    text = json.dumps(RECORDS, indent=1, ensure_ascii=False)
    assert list(read(tmp_path, gzip.compress(text.encode()))) == RECORDS
    assert list(read(tmp_path, text.encode("utf-16"))) == RECORDS
    assert list(read(tmp_path, text.encode("cp1252"), encoding="cp1252")) == RECORDS
    assert list(read(tmp_path, text.encode() * 2)) == RECORDS * 2
    assert list(read(tmp_path, b"[]")) == list(read(tmp_path, b"[\n]\n")) == []


def random_value(draw, depth=0):
    if depth > 2 or draw.random() < 0.4:
        return draw.choice([None, 1.5, "".join(draw.choices('\\\\""[]{},\n', k=4))])
    items = [random_value(draw, depth + 1) for _ in range(draw.randrange(3))]
    return items if draw.random() < 0.5 else dict(zip(["\\", '"'], items, strict=False))


@pytest.mark.parametrize("seed", range(12))
def test_pieces_may_end_anywhere(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    rows = [random_value(draw) for _ in range(12)]
    monkeypatch.setattr(json_arrays, "_STEP_BYTES", draw.choice([1, 2, 3, 7]))
    dataset = read(tmp_path, json.dumps(rows, indent=draw.choice([None, 0])).encode(), "a.json")
    assert list(dataset) == rows
    assert sorted(map(repr, dataset.global_shuffle(0))) == sorted(map(repr, rows))


def test_lines_that_are_arrays_stay_records(tmp_path):
    chat = [{"role": "user"}, {"role": "assistant"}]
    line = json.dumps(chat).encode() + b"\n"
    assert list(read(tmp_path, b"[1, 2]\n")) == [[1, 2]]
    assert values(read(tmp_path, line[:-3] + b"\n" + line))[0] is hr.DataError
    assert list(read(tmp_path, line * 2)) == [chat] * 2
    stored(tmp_path / "b.jsonl", line)
    assert list(hr.JsonLinesDataset(tmp_path / "*.jsonl")) == [chat] * 3


@pytest.mark.parametrize(
    ("end", "message", "after"),
    [
        (b'{"n": x}, {"n": 3}]', "record 2, offset 10", [{"n": 3}]),
        (b'{"n": "a\nb"}, {"n": 3}]', "record 2", [{"n": 3}]),
        (b'{"n": 2', "ends before its JSON array", []),
        (b'] {"n": 2}', "offset 13: text follows", []),
    ],
)
def test_damage_in_an_array_is_one_error(tmp_path, end, message, after):
    first, error, *rest = outcomes(read(tmp_path, b'[{"n": 1},\n' + end))
    assert (first, rest) == ({"n": 1}, after) and message in error.message
