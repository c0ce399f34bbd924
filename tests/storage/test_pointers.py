"""Whole files that hold no data that a reader takes: each error says what the file is."""

import io
import zipfile

import numpy as np
import pytest
from support.cloud_servers import running
from support.records import stored

import headrace as hr

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 12345\n" % (b"0a" * 32)
READERS = {
    "txt": hr.TextLineDataset,
    "jsonl": hr.JsonLinesDataset,
    "csv": lambda path: hr.make_csv_dataset(path, 1, num_epochs=1),
    "tfrecord": hr.TFRecordDataset,
    "tar": hr.WebDataset,
    "bin": lambda path: hr.TokenDataset(path, 4, dtype="uint16"),
    "raw": lambda path: hr.FixedLengthRecordDataset(path, 1),
    "parquet": hr.ParquetDataset,
    "array_record": hr.ArrayRecordDataset,
}


@pytest.mark.parametrize("suffix", READERS)
def test_a_pointer_of_git_lfs(tmp_path, suffix):
    with running() as server:
        server.put({f"a.{suffix}": POINTER})
        for path in stored(tmp_path / f"a.{suffix}", POINTER), f"{server.url}/a.{suffix}":
            with pytest.raises(hr.DataError, match="Git LFS pointer to 12,345 bytes"):
                list(READERS[suffix](path))
    with pytest.raises(hr.DataError, match="Git LFS pointer"):
        list(READERS[suffix](tmp_path / f"a.{suffix}").global_shuffle(0))


@pytest.mark.parametrize(("kind", "suffix"), [("text", "txt"), ("image", "png"), ("audio", "wav")])
def test_a_pointer_in_a_folder(tmp_path, kind, suffix):
    stored(tmp_path / f"a.{suffix}", POINTER)
    with pytest.raises(hr.DataError, match=rf"a\.{suffix} is a Git LFS pointer"):
        list(getattr(hr, f"{kind}_dataset_from_directory")(tmp_path, None, verbose=False))


def test_text_that_only_quotes_a_pointer_is_read(tmp_path):
    assert len(list(hr.TextLineDataset(stored(tmp_path / "a", POINTER + b"is one\n")))) == 4


@pytest.mark.parametrize("suffix", ["txt", "jsonl", "tfrecord", "tar", "bin", "raw"])
def test_a_zip_archive_is_not_called_damaged(tmp_path, suffix):
    np.savez(file := io.BytesIO(), tokens=np.arange(100))
    with pytest.raises(hr.DataError, match="is a zip archive"):
        list(READERS[suffix](stored(tmp_path / "a.npz", file.getvalue())))


def test_the_attribute_files_of_macos_match_no_pattern(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "a.txt", "._a.txt", "__MACOSX/._a.txt":
            archive.writestr(name, name)
        archive.extractall(tmp_path)
    for files in f"zip://**/*.txt::{tmp_path}/a.zip", tmp_path.rglob("*.txt"):
        assert list(hr.TextLineDataset(files)) == ["a.txt"]


def test_a_pointer_that_is_read_whole(tmp_path):
    with pytest.raises(hr.DataError, match="Git LFS pointer"):
        hr.io.read_file(stored(tmp_path / "a.png", POINTER))
