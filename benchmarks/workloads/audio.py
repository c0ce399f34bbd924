"""A folder of one-second WAV files to spectrograms, as in the keyword spotting tutorial."""

import os
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.workload import (
    HEADRACE,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

ROWS, CLASSES = 2_000, 8
RATE = 16_000
FRAME, STEP = 255, 128
BATCH_SIZE = 64

AUDIO_FOLDER = "a folder of sounds"


def samples_of(row: int) -> NDArray[np.int16]:
    """As in Speech Commands, a tenth of the clips are short."""
    length = RATE if row % 10 else RATE * 3 // 4
    return np.random.default_rng(row).integers(-8000, 8000, length, np.int16)


def write_clips(folder: Path) -> None:
    for row in range(ROWS):
        path = folder / str(row * CLASSES // ROWS) / f"{row:05}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(samples_of(row).tobytes())


def spectrogram_of(row: int, frames: int) -> NDArray[np.float64]:
    padded = np.append(samples_of(row) / 2**15, np.zeros(RATE))
    places = STEP * np.arange(frames)[:, None] + np.arange(FRAME)
    return np.abs(np.fft.rfft(padded[places] * np.hanning(FRAME), 256))


class Clips:
    rows = shuffle_size = ROWS
    batch_size = BATCH_SIZE

    def __init__(self) -> None:
        self.folder = cached_file("clips", write_clips)
        self._first_frames = np.concatenate([spectrogram_of(row, 1) for row in range(ROWS)])

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        spectra, labels = (np.asarray(part) for part in batch)
        require(spectra.dtype == np.float32, f"spectra are {spectra.dtype}")
        require(spectra.shape[1:] == (124, 129, 1), f"spectra are {spectra.shape}")
        distances = np.abs(spectra[:, None, 0, :8, 0] - self._first_frames[:, :8]).sum(axis=2)
        rows: NDArray[np.int64] = distances.argmin(axis=1)
        for row, spectrum in zip(rows, spectra, strict=True):
            error = np.abs(spectrum[..., 0] - spectrogram_of(row, 124)).max()
            require(error < 1e-4, "wrong spectra")
        require(np.array_equal(labels, rows * CLASSES // ROWS), "labels do not match their sounds")
        return rows


def measure(load: Callable[..., Any], stft: Callable[..., Any], calls: int | None) -> Measurement:
    def spectrograms(audio: Any, labels: Any) -> Batch:
        return abs(stft(audio[..., 0], FRAME, STEP))[..., None], labels

    clips = Clips()
    sounds = load(
        clips.folder, batch_size=BATCH_SIZE, output_sequence_length=RATE, seed=0, verbose=False
    )
    dataset = sounds.map(spectrograms, calls).prefetch(-1)
    return measure_epochs(lambda: dataset, clips)


def headrace(calls: int | None) -> Measurement:
    import headrace as hr

    return measure(hr.audio_dataset_from_directory, hr.audio.stft, calls)


def tf_data(calls: int | None) -> Measurement:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow as tf

    return measure(keras.utils.audio_dataset_from_directory, tf.signal.stft, calls)


WORKLOAD = Workload(
    description="2,000 WAV files of one second; abs(stft(x, 255, 128)) on batches of 64",
    contenders=[
        Contender(HEADRACE, "map, AUTOTUNE", lambda: headrace(-1)),
        Contender(HEADRACE, "map", lambda: headrace(None)),
        Contender(TF_DATA, "map, AUTOTUNE", lambda: tf_data(-1), AUDIO_FOLDER),
        Contender(TF_DATA, "map", lambda: tf_data(None), AUDIO_FOLDER),
    ],
    targets=[Speedup(1, AUDIO_FOLDER)],
)
