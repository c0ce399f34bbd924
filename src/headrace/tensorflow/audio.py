"""`tf.audio`."""

import io
import wave
from typing import Any

import numpy as np

from headrace import audio as sounds
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import float32, int32, string
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.wrapping import op


@op
def decode_wav(contents: Any, desired_channels: int = -1, desired_samples: int = -1) -> Any:
    if (data := array(contents, string)).ndim or not data.item().startswith(b"RIFF"):
        raise ValueError("contents must be one WAV file; hr.audio.decode reads other formats")
    return sounds.decode_wav(data.item(), int(desired_channels), int(desired_samples))


@op
def encode_wav(audio: Any, sample_rate: Any) -> Any:
    samples, rate = array(audio, float32), int(array(sample_rate, int32))
    if samples.ndim != 2 or not samples.shape[1] or rate < 1:
        raise ValueError(
            f"audio needs samples and channels, and a rate; got {samples.shape} at {rate}"
        )
    levels = np.trunc(samples * 2.0**15 + np.copysign(0.5, samples, dtype=np.float64))
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((samples.shape[1], 2, rate, len(samples), "NONE", ""))
        writer.writeframes(levels.clip(-(2**15), 2**15 - 1).astype(np.int16).tobytes())
    return file.getvalue()


__getattr__ = out_of_scope(__name__)
