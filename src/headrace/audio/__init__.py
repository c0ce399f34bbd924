"""Decoding, resampling and spectra of sound, on NumPy arrays."""

from headrace.audio.decoding import decode, decode_wav
from headrace.audio.resampling import resample
from headrace.audio.spectra import hamming_window, hann_window, linear_to_mel_weight_matrix, stft

__all__ = [
    "decode",
    "decode_wav",
    "hamming_window",
    "hann_window",
    "linear_to_mel_weight_matrix",
    "resample",
    "stft",
]
