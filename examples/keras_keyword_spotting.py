"""Classify one-second sounds by their spectrograms in Keras, without TensorFlow.

    KERAS_BACKEND=jax python examples/keras_keyword_spotting.py [FOLDER]

FOLDER has a subfolder of .wav files for each keyword. Without one, a few whistles are made up.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
from sample_folders import write_whistles

import headrace as hr

RATE = 16_000
MEL = hr.audio.linear_to_mel_weight_matrix(32, 129, RATE, 80, 7600)


def log_mel(audio: Any, labels: Any) -> tuple[Any, Any]:
    spectrogram = abs(hr.audio.stft(audio[..., 0], frame_length=255, frame_step=128))
    return np.log(spectrogram @ MEL + 1e-3), labels


def train(folder: Path) -> float:
    """Return the accuracy on the held-out files."""
    keras.utils.set_random_seed(0)
    training, validation = hr.audio_dataset_from_directory(
        folder,
        batch_size=16,
        sampling_rate=RATE,
        output_sequence_length=RATE,
        validation_split=0.2,
        subset="both",
        seed=0,
    )
    normalize = hr.layers.Normalization(axis=None)
    normalize.adapt(training.map(log_mel))

    def prepared(sounds: hr.Dataset) -> Any:
        spectra = sounds.map(log_mel, hr.AUTOTUNE).map(lambda x, y: (normalize(x), y))
        return spectra.prefetch(hr.AUTOTUNE).to_keras()

    model = keras.Sequential(
        [
            keras.layers.Conv1D(32, 5, strides=2, activation="relu"),
            keras.layers.MaxPooling1D(4),
            keras.layers.Flatten(),
            keras.layers.Dense(len(training.class_names), activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(prepared(training), epochs=3, verbose=2)
    return float(model.evaluate(prepared(validation), verbose=0)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier of short sounds.")
    parser.add_argument("folder", type=Path, nargs="?", help="has a subfolder for each keyword")
    with tempfile.TemporaryDirectory() as scratch:
        folder = parser.parse_args().folder or write_whistles(Path(scratch))
        print(f"Validation accuracy {train(folder):.1%}")


if __name__ == "__main__":
    main()
