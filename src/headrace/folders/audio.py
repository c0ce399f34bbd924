"""audio_dataset_from_directory."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.spec import TensorSpec
from headrace.audio import arguments, decoding
from headrace.dataset import Dataset
from headrace.folders.datasets import FileKind, from_directory
from headrace.io.files import read_file

_SUFFIXES = (".flac", ".mp3", ".oga", ".ogg", ".opus", ".wav")
_MOST_CHANNELS = 64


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
    follow_links: bool | None = None,
    format: str = "tf",
    verbose: bool = True,
    *,
    channels: int | None = None,
) -> Any:
    """Batches of `(audio, labels)` from the WAV, FLAC, OGG and MP3 files of a folder.

    `audio` is float32 of shape (rows, samples, channels). Other arguments, and the result, are as
    in `text_dataset_from_directory`.

    Args:
        sampling_rate: Resample each file to this. By default, a file with another rate than the
            first is an error.
        output_sequence_length: Cut or pad each sound to this many samples. By default a batch is
            padded to its longest.
        ragged: Whether a batch is a `Ragged` instead, without padding.
        channels: 1 takes the mean of each file's channels, and more repeat a mono file's. By
            default, a file that cannot share a batch with the first is an error.
    """
    rate = None if sampling_rate is None else arguments.rate("sampling_rate", sampling_rate)
    length = output_sequence_length
    if length is not None:
        length = checks.integer("output_sequence_length", length, 1, arguments.MOST_VALUES)
    if checks.flag("ragged", ragged) and length:
        raise ValueError("give ragged=True or output_sequence_length, not both")
    if channels is not None:
        channels = checks.integer("channels", channels, 1, _MOST_CHANNELS)
    decoder = _Decoder(rate, length, channels, batch_size is not None)
    kind = FileKind(
        "audio_dataset_from_directory",
        _SUFFIXES,
        decoder,
        TensorSpec((length, channels), np.float32),
        f"sampling_rate={rate}, output_sequence_length={length}"
        + f", channels={channels}" * bool(channels),
        Dataset.batch if length else Dataset.ragged_batch if ragged else Dataset.padded_batch,
        decoder.fitted,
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


@dataclass(frozen=True)
class _Decoder:
    rate: int | None
    length: int | None
    channels: int | None
    is_batched: bool
    first_rate: int | None = None  # Of the folder's first file, as is the next.
    first_channels: int | None = None

    def fitted(self, paths: list[str]) -> "_Decoder":
        """What no argument settles, all files must have in common with the first."""
        for path in paths:
            with contextlib.suppress(ValueError, OSError):  # That is an error in its own place.
                audio, rate = decoding.decode_wav(read_file(path), desired_samples=1)
                return replace(self, first_rate=int(rate), first_channels=audio.shape[1])
        return self

    def __call__(self, data: bytes) -> Array:
        if self.rate:
            audio = decoding.decode(data, sample_rate=self.rate).audio
            audio = decoding.with_length(audio, self.length) if self.length else audio
        else:
            audio, rate = decoding.decode_wav(data, -1, self.length or -1)
            if self.first_rate not in (None, rate):
                raise ValueError(
                    f"it is sampled at {rate} Hz, but the folder's first file at {self.first_rate} "
                    "Hz; pass sampling_rate= to resample them all"
                )
        found = audio.shape[1]
        if self.channels is None and self.is_batched and self.first_channels not in (None, found):
            raise ValueError(
                f"it has {found} channel(s), but the folder's first file has "
                f"{self.first_channels}; pass channels=1 to mix them all down, or channels=2"
            )
        if self.channels in (None, found):
            return audio
        if self.channels == 1:
            return audio.mean(axis=1, keepdims=True)  # type: ignore[no-any-return]
        if found > 1:
            raise ValueError(f"it has {found} channels, not {self.channels}; pass channels=1")
        return audio.repeat(self.channels, axis=1)
