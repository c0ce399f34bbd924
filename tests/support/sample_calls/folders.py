"""Keras's loaders of folders and of time series."""

from pathlib import Path

import numpy as np

from support.preprocessing_cases import wav_bytes
from support.sample_calls import sample


def write_files():
    for name in ("a", "b"):
        Path(f"given/classes/{name}").mkdir(parents=True)
        Path(f"given/classes/{name}/1.txt").write_text("some words")
        Path(f"given/classes/{name}/1.wav").write_bytes(wav_bytes(9))


def samples():
    return {
        "audio_dataset_from_directory": sample(directory="given/classes", verbose=False),
        "text_dataset_from_directory": sample(directory="given/classes", verbose=False),
        "timeseries_dataset_from_array": sample(
            data=np.ones((6, 2)), targets=np.ones(6), sequence_length=2
        ),
    }
