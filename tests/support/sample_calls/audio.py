"""hr.audio."""

import numpy as np

from support.preprocessing_cases import wav_bytes
from support.sample_calls import sample, within


def samples():
    calls = {
        "decode": sample(contents=wav_bytes(9)),
        "decode_wav": sample(contents=wav_bytes(9)),
        "hamming_window": sample(window_length=4),
        "hann_window": sample(window_length=4),
        "resample": sample(input=np.ones(9), rate_in=2, rate_out=3),
        "stft": sample(signals=np.ones(9), frame_length=4, frame_step=2),
    }
    return within("audio", calls)
