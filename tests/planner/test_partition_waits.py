"""Partitions say why they keep a run waiting."""

import warnings

import pytest
from support import with_optimizer

import headrace as hr
from headrace import Dataset
from headrace._core.formats import records
from headrace._core.ops import filter as filtering
from headrace.cli import app


@pytest.fixture(autouse=True)
def warnings_raise():
    with warnings.catch_warnings(action="error"):
        yield


@pytest.mark.parametrize("optimize", [True, False])
def test_a_filter_that_keeps_nothing_of_a_share_warns(monkeypatch, optimize):
    def batches(predicate):
        rows = Dataset.range(100).repeat().filter(predicate)
        return with_optimizer(rows.batch(4).shard_batches(1, 0, partitions=2), optimize)

    monkeypatch.setattr(filtering, "_MOST_DROPPED_IN_TURN", 200)
    assert len(list(batches(lambda n: n % 50 == 0).take(10))) == 10
    with pytest.raises(UserWarning, match="rows on end in partition 1, which hangs"):
        next(iter(batches(lambda n: n < 40)))


def test_a_stored_index_saves_the_scan_and_keeps_the_shares(tmp_path, monkeypatch):
    path = tmp_path / "a.tfrecord"
    with hr.io.TFRecordWriter(path) as writer:
        for n in range(40):
            writer.write(bytes([n]) * 50)

    def first_batch():
        rows = hr.TFRecordDataset(path).repeat()
        return next(iter(rows.batch(4).shard_batches(1, 0, partitions=4))).tolist()

    monkeypatch.setattr(records, "_QUIET_SCAN_BYTES", 1000)
    with pytest.warns(UserWarning, match="every rank scans .* run `headrace index`"):
        scanned = first_batch()
    app(["index", str(path)], standalone_mode=False)
    monkeypatch.setattr(records.RecordFormat, "_scanned", None)
    assert first_batch() == scanned == [bytes([n]) * 50 for n in (0, 10, 20, 30)]
