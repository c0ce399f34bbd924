"""Optional keys, late nulls, text that is no Unicode, and several folders as one."""

import json
import os

import numpy as np
import pytest
from support import frozen, values

import headrace as hr
from headrace import Dataset


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@pytest.mark.parametrize("value", ["text", np.int32(7), np.arange(3), np.eye(2)])
@pytest.mark.parametrize("lacking", [[0], [400], range(600), range(300, 900), range(0, 900, 2)])
@pytest.mark.parametrize("gap", [{}, {"x": None}])
def test_a_value_may_be_lacking_anywhere(tmp_path, value, lacking, gap):
    rows = [{"id": n} | (gap if n in lacking else {"x": value}) for n in range(900)]
    Dataset.from_indexable(rows).save(tmp_path)
    loaded = Dataset.load(tmp_path)
    assert list(map(plain, loaded)) == [plain({"x": None} | row) for row in rows]
    listed = json.loads((tmp_path / "manifest.json").read_text())["shards"]
    assert len(listed) == len(list(tmp_path.glob("*.parquet")))


def test_json_lines_with_optional_and_nested_keys(tmp_path):
    rows = [{"text": "a", "meta": None}] * 400 + [{"text": None, "meta": {"url": "u"}, "n": 3}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    loaded = hr.JsonLinesDataset(tmp_path / "a.jsonl").snapshot(tmp_path / "saved")
    assert plain(loaded.at(0)) == {"text": "a", "meta": {"url": None}, "n": None}
    assert plain(loaded.at(400)) == rows[400]


def test_a_lone_surrogate_names_its_row_and_key(tmp_path):
    with pytest.raises(hr.DataError, match=r"'text' of row 300: '\\ud83d'"):
        Dataset.from_tensor_slices({"text": ["a"] * 300 + ["b\ud83d"]}).save(tmp_path)


def test_several_folders_load_as_one(tmp_path):
    a, b, empty, other = (tmp_path / name for name in "abcd")
    Dataset.from_tensor_slices(np.ones((2, 2), int)).save(a)
    Dataset.from_tensor_slices(np.zeros((1, 3), int)).save(b, "zstd")
    Dataset.range(0).save(empty)
    Dataset.from_tensor_slices(["text"]).save(other)
    both = Dataset.load([a, empty, os.fspath(b)])
    assert values(both) == [[1, 1], [1, 1], [0, 0, 0]] and len(both) == 3
    assert sorted(values(both.global_shuffle(0))) == sorted(values(both))
    with pytest.raises(ValueError, match="like elements"):
        Dataset.load([a, other])
    with pytest.raises(ValueError, match="at least one"):
        Dataset.load([])


def test_columns_are_saved_as_their_rows_would_be(tmp_path):
    def table(count, dtype):
        numbers = np.arange(count)
        columns = {"n": numbers.astype(dtype), "half": numbers.astype("f2"), "odd": numbers % 2 > 0}
        others = {"text": list(map(str, numbers)), "pair": (np.c_[numbers, numbers], numbers / 3)}
        return Dataset.from_tensor_slices(columns | others)

    rows = table(700, "i2").concatenate(table(50, "i2").map(lambda row: row)).take(730)
    for name, dataset in ("blocks", table(700, "i2")), ("mixed", rows):
        dataset.save(tmp_path / name)
        assert list(map(frozen, Dataset.load(tmp_path / name))) == list(map(frozen, dataset))
