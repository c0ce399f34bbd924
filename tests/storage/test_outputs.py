"""A writer that fails leaves the older file as it was."""

import errno
import os
import tempfile
from unittest import mock

import pytest

import headrace as hr


@pytest.fixture(params=["local", "remote"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = f"{'memory://' * (request.param == 'remote')}{tmp_path}/a.tfr"
    with hr.io.TFRecordWriter(path) as writer:
        writer.write(b"old")
    yield path
    assert set(os.listdir(tmp_path)) <= {"a.tfr"}


def test_a_body_that_raises(path):
    with pytest.raises(KeyError), hr.io.TFRecordWriter(path) as writer:
        writer.write(b"new")
        raise KeyError
    assert list(hr.TFRecordDataset(path)) == [b"old"]


def test_a_full_disk(path):
    writer = hr.io.TFRecordWriter(path)
    writer.write(b"new")
    full = mock.Mock(**{"write.side_effect": OSError(errno.ENOSPC, "full")})
    with mock.patch.object(writer._output, "file", full), pytest.raises(OSError, match="full"):
        writer.write(b"cut")
    with pytest.raises(OSError, match="an earlier write failed"):
        writer.close()
    assert list(hr.TFRecordDataset(path)) == [b"old"]


def test_flush_makes_the_records_so_far_the_file(path):
    with hr.io.TFRecordWriter(path) as writer:
        writer.write(b"1")
        writer.flush()
        assert list(hr.TFRecordDataset(path)) == [b"1"]
        writer.write(b"2")
    assert list(hr.TFRecordDataset(path)) == [b"1", b"2"]


def test_many_uploads_are_called_slow(tmp_path):
    with pytest.warns(match="flush less"), hr.io.TFRecordWriter(f"memory://{tmp_path}/a") as writer:
        for _ in range(10):
            writer.write(b"1")
            writer.flush()


def test_a_link_and_a_mode_are_kept(tmp_path):
    (tmp_path / "a").touch(0o600)
    (tmp_path / "link").symlink_to("a")
    with hr.io.TFRecordWriter(tmp_path / "link") as writer:
        writer.write(b"1")
    assert list(hr.TFRecordDataset(tmp_path / "a")) == [b"1"]
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
