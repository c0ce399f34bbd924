"""audio_dataset_from_directory."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.spec import TensorSpec
from headrace.audio import arguments, decoding
from headrace.dataset import Dataset
from headrace.folders.datasets import FileKind, from_directory


def audio_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: str | Sequence[Any] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    sampling_rate: int | None = None,
    output_sequence_length: int | None = None,
    ragged: bool = False,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    format: str = "tf",
    verbose: bool = True,
) -> Any:
    """Batches of `(audio, labels)` from the .wav files of a folder, as in Keras.

    `audio` is float32 of shape (rows, samples, channels). Other arguments, and the result, are as
    in `text_dataset_from_directory`.

    Args:
        sampling_rate: Resample each file to this. By default each keeps its own rate.
        output_sequence_length: Cut or pad each sound to this many samples. By default a batch is
            padded to its longest.
        ragged: Whether a batch is a `Ragged` instead, without padding.
    """
    rate = None if sampling_rate is None else arguments.rate("sampling_rate", sampling_rate)
    length = output_sequence_length
    if length is not None:
        length = checks.integer("output_sequence_length", length, 1, arguments.MOST_VALUES)
    if checks.flag("ragged", ragged) and length:
        raise ValueError("give ragged=True or output_sequence_length, not both")
    kind = FileKind(
        "audio_dataset_from_directory",
        (".wav",),
        functools.partial(_decode, rate, length),
        TensorSpec((length, None), np.float32),
        f"sampling_rate={rate}, output_sequence_length={length}",
        Dataset.batch if length else Dataset.ragged_batch if ragged else Dataset.padded_batch,
    )
    return from_directory(
        kind,
        directory,
        labels=labels,
        label_mode=label_mode,
        class_names=class_names,
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        validation_split=validation_split,
        subset=subset,
        follow_links=follow_links,
        format=format,
        verbose=verbose,
    )


def _decode(rate: int | None, length: int | None, data: bytes) -> Array:
    if rate is None:
        return decoding.decode_wav(data, -1, length or -1).audio
    audio = decoding.decode(data, sample_rate=rate).audio
    return decoding.with_length(audio, length) if length else audio
