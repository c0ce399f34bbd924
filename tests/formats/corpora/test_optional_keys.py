"""Batches of records that differ in their keys."""

import json

import numpy as np
import pytest

import headrace as hr


@pytest.mark.parametrize("batch", [hr.Dataset.batch, hr.Dataset.padded_batch])
def test_a_key_that_some_records_lack_is_none(tmp_path, batch):
    rows = [{"n": 1, "meta": None}, {"meta": {"url": "u"}, "n": 2, "note": "x"}, {"n": 3}]
    for order in rows, rows[::-1]:
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, order)))
        (found,) = batch(hr.JsonLinesDataset(tmp_path / "a.jsonl"), 3)
        assert found["n"].dtype == np.int64
        assert found["note"].tolist() == [None, "x", None]
        assert found["meta"]["url"].tolist() == [None, "u", None]
