"""hr.audio, beyond the cases that were recorded from TensorFlow."""

import io

import numpy as np
import pytest
import soundfile
from support.preprocessing_cases import noise, wav_bytes

import headrace as hr
from headrace.audio import arguments, decoding

FORMATS = ["WAV/PCM_16", "WAV/PCM_24", "WAV/FLOAT", "RF64/PCM_16", "AIFF/PCM_16", "FLAC/PCM_16"]
LOSSY = ["OGG/VORBIS", "OGG/OPUS", "MP3/MPEG_LAYER_III"]


def tone(rate=16000):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)).astype(np.float32)


def saved(samples, kind):
    container, subtype = kind.split("/")
    soundfile.write(file := io.BytesIO(), samples, 16000, subtype, format=container)
    return file.getvalue()


@pytest.mark.parametrize("kind", FORMATS + LOSSY)
def test_a_whole_file_is_decoded_and_a_cut_one_refused(kind):
    data = saved(tone(), kind)
    audio, rate = hr.audio.decode(data)
    assert (audio.shape, audio.dtype, rate) == ((32000, 1), np.float32, 16000)
    assert np.abs(audio[:, 0] - tone()).mean() < (0.02 if kind in LOSSY else 1e-4)
    for size in (len(data) * 3 // 4, len(data) - 1):
        with pytest.raises(hr.DataError, match=r"cut short|no whole"):
            hr.audio.decode(data[:size])


def test_an_mp3_whose_length_is_underestimated_is_refused():
    data = saved(np.append(noise(16000) / 4, np.zeros(160000)), LOSSY[2])
    with pytest.raises(hr.DataError, match="Xing"):
        hr.audio.decode(data[data.index(b"\xff\xf3", 100) :])


def test_a_wav_from_a_pipe_is_read_but_an_unfinished_one_refused():
    data = wav_bytes(5000)
    assert len(hr.audio.decode(data[:40] + b"\xff" * 4 + data[44:]).audio) == 5000
    with pytest.raises(hr.DataError, match="length"):
        hr.audio.decode(data[:40] + bytes(4) + data[44:])


def test_the_fast_path_agrees_with_libsndfile_on_changed_headers():
    rng, taken = np.random.default_rng(0), 0
    for _ in range(300):
        data = bytearray(wav_bytes(20, int(rng.integers(1, 3))))
        data[rng.integers(44)] = rng.integers(256)
        if fast := decoding._read_plain_wav(bytes(data), None):
            audio, rate = decoding._read_any(bytes(data), None)
            assert np.array_equal(fast[0], audio) and fast[1] == rate
            taken += 1
    assert taken > 20


def test_a_file_over_the_limit_is_refused_unless_only_its_start_is_wanted(monkeypatch):
    monkeypatch.setattr(arguments, "MOST_VALUES", 1000)
    data = saved(tone(), "FLAC/PCM_16")
    with pytest.raises(hr.DataError, match="over the limit"):
        hr.audio.decode(data)
    assert hr.audio.decode_wav(data, desired_samples=10).audio.shape == (10, 1)


def test_resampling_keeps_the_pitch_in_every_layout():
    stereo = np.stack([tone(), tone() / 2], axis=1)
    mono, rate = hr.audio.decode(saved(stereo, "WAV/FLOAT"), sample_rate=8000, mono=True)
    assert rate == 8000
    np.testing.assert_allclose(mono[200:-200, 0], 0.75 * tone(8000)[200:-200], atol=1e-4)
    batch = hr.audio.resample(np.stack([stereo, -stereo]), 16000, 8000)
    np.testing.assert_allclose(batch[1, :, 0], -hr.audio.resample(tone(), 16000, 8000), atol=1e-6)


@pytest.mark.parametrize("shape", [(7, 9000), (2, 70000)])
def test_stft_in_pieces_equals_the_definition(shape):
    signals = noise(*shape).astype(np.float64)
    places = np.arange(0, shape[1] - 254, 128)[:, None] + np.arange(255)
    want = np.fft.rfft(signals[:, places] * np.hanning(255), 256)
    np.testing.assert_allclose(hr.audio.stft(signals, 255, 128), want, atol=1e-10)


def test_stft_refuses_a_last_axis_of_channels():
    with pytest.raises(ValueError, match="channels"):
        hr.audio.stft(noise(2, 400, 1), 255, 128)


@pytest.mark.parametrize("kind", ["WAV/PCM_16", "FLAC/PCM_16", *LOSSY])
def test_joined_files_are_read_to_the_end(kind):
    parts = [saved(tone()[:length], kind) for length in (9000, 20000, 700)]
    tags = b"TAG" + bytes(125) + b"ID3\3\0\0\0\0\1\0" + bytes(128)
    want = np.concatenate([hr.audio.decode(part).audio for part in parts])
    for between in {b"", tags * kind.startswith("MP3")}:
        data = between.join(parts) + between
        assert np.array_equal(hr.audio.decode(data).audio, want)
        assert np.array_equal(hr.audio.decode_wav(data, -1, 9500).audio, want[:9500])
    with pytest.raises(hr.DataError, match="several files joined"):
        hr.audio.decode(parts[0] + saved(np.c_[tone(), tone()], kind))


def test_a_whole_file_of_another_format_is_not_called_damaged():
    with pytest.raises(hr.DataError, match=r"M4A.*convert it"):
        hr.audio.decode(b"\0\0\0\x20ftypM4A " + bytes(100))
