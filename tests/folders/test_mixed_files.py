"""Folders as people bring them: several formats, macOS's leavings, and sounds that differ."""

import numpy as np
import pytest
import soundfile
from PIL import Image
from support import outcomes

import headrace as hr

TONE = (np.sin(np.arange(8000) / 9) / 2).astype(np.float32)


def sounds(folder, **options):
    return hr.audio_dataset_from_directory(folder, None, shuffle=False, verbose=False, **options)


def test_webp_is_read_and_clutter_is_not(tmp_path):
    for name in "a/0.png", "a/1.WEBP", "a/.ipynb_checkpoints/0-checkpoint.png", "b/0.webp":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (4, 4), (9, 9, 9)).save(tmp_path / name, lossless=True)
    for name in "a/._0.png", "__MACOSX/a/._0.png", "b/__MACOSX/0.png":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\5\x16\7")
    dataset = hr.image_dataset_from_directory(tmp_path, image_size=4, shuffle=False, verbose=False)
    ((images, labels),) = dataset
    assert dataset.class_names == ["a", "b"] and labels.tolist() == [0, 0, 1]
    assert (images == 9).all()


def test_every_format_of_sound_is_read(tmp_path):
    for suffix in "wav", "FLAC", "mp3", "ogg":
        soundfile.write(tmp_path / f"a.{suffix}", TONE, 16000)
    (batch,) = sounds(tmp_path)
    assert batch.shape == (4, 8000, 1) and np.abs(batch[..., 0] - TONE).mean() < 0.02


@pytest.mark.parametrize("options", [{}, {"ragged": True}, {"output_sequence_length": 9}])
def test_mono_beside_stereo_is_refused_even_in_batches_of_its_own(tmp_path, options):
    (tmp_path / "0.wav").write_bytes(b"damaged")
    soundfile.write(tmp_path / "1.wav", TONE, 16000)
    soundfile.write(tmp_path / "2.wav", np.c_[TONE, 0 * TONE], 16000)
    *_, error = outcomes(sounds(tmp_path, batch_size=1, **options))
    assert "2.wav: it has 2 channel(s)" in error.message and "channels=1" in error.message


def test_channels_makes_them_alike(tmp_path):
    soundfile.write(tmp_path / "1.wav", TONE, 16000, "FLOAT")
    soundfile.write(tmp_path / "2.wav", np.c_[TONE, 0 * TONE], 16000, "FLOAT")
    ((mono,), (stereo,)) = sounds(tmp_path, channels=1), sounds(tmp_path, channels=2)
    assert np.array_equal(mono[..., 0], [TONE, TONE / 2])
    assert np.array_equal(stereo, [np.c_[TONE, TONE], np.c_[TONE, 0 * TONE]])
    assert [row.shape[1] for row in sounds(tmp_path, batch_size=None)] == [1, 2]


def test_two_rates_are_refused_or_resampled(tmp_path):
    soundfile.write(tmp_path / "1.wav", TONE, 16000)
    soundfile.write(tmp_path / "2.wav", TONE[::2], 8000)
    with pytest.raises(hr.DataError, match=r"2\.wav: it is sampled at 8000 Hz.*sampling_rate="):
        list(sounds(tmp_path))
    ((first, second),) = sounds(tmp_path, sampling_rate=16000)
    assert np.abs(first - second).mean() < 0.01
