"""Partitions say why they keep a run waiting."""

import gzip
import warnings

import pytest

import headrace as hr
from headrace._core.formats import hands, records
from headrace.cli import app


@pytest.fixture(autouse=True)
def warnings_raise():
    with warnings.catch_warnings(action="error"):
        yield


def test_files_that_many_partitions_must_read_warn_if_they_are_large(tmp_path, monkeypatch):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"line\n" * 100))
    batches = hr.TextLineDataset(tmp_path / "a.gz").repeat().batch(4)
    batches.shard_batches(2, 0, partitions=4)
    monkeypatch.setattr(hands, "_QUIET_BYTES", 10)
    with pytest.warns(UserWarning, match="too few files .* each byte 4.0 times"):
        batches.shard_batches(2, 0, partitions=4)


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
