"""The folder loaders, beyond the cases that were recorded from Keras."""

import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from support import restored, saved
from support.preprocessing_cases import wav_bytes

import headrace as hr
from headrace.folders import scan


@pytest.fixture
def folder(tmp_path):
    for number in range(12):
        path = tmp_path / "data" / "ab"[number % 2] / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"text {number}")
    return tmp_path / "data"


def texts(folder, **options):
    options = {"batch_size": None, "label_mode": None, "shuffle": False} | options
    return hr.text_dataset_from_directory(folder, verbose=False, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["", "é and 猫\r\n", "long é " * 30000], ids=len)
def test_a_text_is_read_as_it_was_saved(tmp_path, encoding, text):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert list(texts(tmp_path)) == [text]


def test_max_length_never_cuts_a_character(tmp_path):
    (tmp_path / "a.txt").write_bytes("aé猫".encode())
    assert [texts(tmp_path, max_length=n).at(0) for n in (2, 3, 5)] == ["a", "aé", "aé"]


def test_errors_name_the_file_and_take_only_its_place(folder):
    (folder / "a" / "0.txt").write_bytes("one\ncafé".encode("cp1252"))
    dataset = texts(folder)
    assert texts(folder, encoding="cp1252").at(0) == "one\ncafé"
    (folder / "a" / "10.txt").unlink()
    rows = iter(dataset)
    with pytest.raises(hr.DataError, match=r"0\.txt: line 2 .* encoding="):
        next(rows)
    with pytest.raises(FileNotFoundError, match=r"10\.txt"):
        next(rows)
    assert len(list(rows)) == 10


def test_a_link_that_leads_out_is_followed_by_default(folder, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "x.txt").write_text("x")
    os.symlink(outside.parent, folder / "a" / "more")
    os.symlink(folder.parent, folder / "a" / "up")
    assert (len(texts(folder)), len(texts(folder, follow_links=False))) == (13, 12)


def test_links_within_are_followed_if_asked_but_never_in_a_circle(folder):
    os.symlink("../b", folder / "a" / "link")
    assert len(texts(folder)) == 12
    assert len(texts(folder, follow_links=True)) == 18
    os.symlink("..", folder / "b" / "up")
    with pytest.raises(ValueError, match="links back"):
        texts(folder, follow_links=True)


def test_a_state_follows_a_moved_folder_but_not_other_files(folder, tmp_path):
    rows = iter(texts(folder, shuffle=True))
    next(rows)
    state, moved = saved(rows), shutil.copytree(folder, tmp_path / "moved")
    assert list(restored(texts(moved, shuffle=True), state)) == list(rows)
    (moved / "a" / "0.txt").rename(moved / "b" / "0.txt")
    with pytest.raises(hr.CheckpointError):
        restored(texts(moved, shuffle=True), state)


def test_counts_and_progress_are_shown(folder, capsys, monkeypatch):
    monkeypatch.setattr(scan, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    dataset = hr.text_dataset_from_directory(folder)
    printed = capsys.readouterr()
    assert printed.out == "Found 12 files belonging to 2 classes.\n"
    assert "files so far" in printed.err
    assert sorted(dataset.file_paths) == sorted(map(str, folder.glob("*/*")))


def test_sounds_are_resampled_before_they_are_padded(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav_bytes(400, rate=8000))
    (tmp_path / "b.WAV").write_bytes(wav_bytes(300))
    options = {"labels": None, "shuffle": False, "sampling_rate": 16000, "verbose": False}
    (ragged,) = hr.audio_dataset_from_directory(tmp_path, ragged=True, **options)
    (fixed,) = hr.audio_dataset_from_directory(tmp_path, output_sequence_length=500, **options)
    assert ragged.row_lengths().tolist() == [800, 300]
    assert np.array_equal(fixed, ragged.to_dense()[:, :500])


def test_shuffled_windows_keep_their_targets_and_leave_the_series_alone():
    series = np.arange(50)
    dataset = hr.timeseries_dataset_from_array(series, series[4:], 4, shuffle=True, seed=0)
    ((windows, targets),) = dataset
    assert np.array_equal(windows, targets[:, None] + np.arange(-4, 0))
    assert sorted(targets) == list(range(4, 50)) != targets.tolist()
    windows[:] = 0
    assert series[1] == 1


def test_large_integers_beside_floats_in_a_frame_are_refused():
    frame = pd.DataFrame({"id": [2**60 + 1, 2**60 + 2], "x": [0.5, 1.5]})
    with pytest.raises(ValueError, match="column 'id' of data"):
        hr.timeseries_dataset_from_array(frame, None, 1)
