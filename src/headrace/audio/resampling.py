"""Changing the sample rate."""

import math
from typing import Any

import numpy as np

from headrace._core.data.elements import Array
from headrace._core.data.extras import require
from headrace.audio import arguments

_LARGEST_RATIO = 1024
_MOST_CHANNELS = 1024


def resample(input: Any, rate_in: int, rate_out: int, name: str | None = None) -> Array:
    """The same sound at another rate, through soxr's high-quality filter.

    Args:
        input: Of shape (samples,), (samples, channels) or (batch, samples, channels).
        rate_in: Its rate, in Hertz.
        rate_out: The rate of the result, at most 1,024 times higher or lower.
    """
    audio = arguments.samples("input", input)
    old, new = arguments.rate("rate_in", rate_in), arguments.rate("rate_out", rate_out)
    if audio.ndim > 3 or (audio.ndim > 1 and not 0 < audio.shape[-1] <= _MOST_CHANNELS):
        raise ValueError(
            f"input has the shape {audio.shape}, but must be (samples,), (samples, channels) or "
            f"(batch, samples, channels), with 1 to {_MOST_CHANNELS} channels; for a batch "
            "without channels, pass input[..., None]"
        )
    if max(old, new) > _LARGEST_RATIO * min(old, new):
        raise ValueError(f"rate_in={old} and rate_out={new} are over {_LARGEST_RATIO} times apart")
    arguments.check_size(math.ceil(audio.size * new / old), "rate_out makes", "resample in parts")
    if old == new:
        return audio.copy()
    soxr = require("soxr", "audio")
    if audio.ndim < 3:
        return np.ascontiguousarray(soxr.resample(audio, old, new))
    if not len(audio):
        return np.empty((0, int(audio.shape[1] * new / old + 0.5), audio.shape[2]), audio.dtype)
    return np.stack([soxr.resample(row, old, new) for row in audio])
