"""Keras's loaders of folders and of time series."""

from pathlib import Path

import numpy as np

import headrace as hr
from support.contract_rows import Row
from support.preprocessing_cases import wav_bytes


def texts(**options):
    for i in range(9):
        Path(f"texts/{i % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"texts/{i % 2}/{i}.txt").write_text("word " * i)
    return hr.text_dataset_from_directory("texts", verbose=False, **options)


def sounds(**options):
    for i in range(9):
        Path(f"sounds/{i % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"sounds/{i % 2}/{i}.wav").write_bytes(wav_bytes(i + 1))
    return hr.audio_dataset_from_directory("sounds", verbose=False, **options)


def windows(**options):
    return hr.timeseries_dataset_from_array(np.arange(24).reshape(12, 2), range(12), 3, **options)


# fmt: off
TABLE = [
    Row("text_dataset_from_directory", 5, lambda: texts(batch_size=2, seed=1)),
    Row("audio_dataset_from_directory", 3, lambda: sounds(batch_size=4, seed=1)),
    Row("timeseries_dataset_from_array", 4, lambda: windows(batch_size=3, shuffle=True, seed=1)),
]
# fmt: on
