"""Spectra, as tf.signal computes them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.extras import require
from headrace.audio import arguments

_LONGEST_FRAME = 2**24
_VALUES_AT_ONCE = 1 << 16  # So that the frames are still in the CPU's cache for the transform.


def hann_window(
    window_length: int, periodic: bool = True, dtype: Any = np.float32, name: str | None = None
) -> Array:
    """tf.signal.hann_window. As there, a window of odd length is symmetric even if `periodic`."""
    return _raised_cosine(window_length, periodic, dtype, 0.5)


def hamming_window(
    window_length: int, periodic: bool = True, dtype: Any = np.float32, name: str | None = None
) -> Array:
    """tf.signal.hamming_window, which treats odd lengths as `hann_window` does."""
    return _raised_cosine(window_length, periodic, dtype, 0.54)


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, level: float) -> Array:
    length = checks.integer("window_length", window_length, 1, _LONGEST_FRAME)
    period = length - 1 + (checks.flag("periodic", periodic) and length % 2 == 0)
    if length == 1:
        return np.ones(1, _float_dtype(dtype))
    window: Array = level - (1 - level) * np.cos(2 * np.pi / period * np.arange(length))
    return window.astype(_float_dtype(dtype))


def _float_dtype(dtype: Any) -> np.dtype[Any]:
    is_type = isinstance(dtype, str | type | np.dtype)
    if not is_type or not any(np.dtype(known) == dtype for known in "efd"):
        raise ValueError(f"dtype must be float16, float32 or float64, got {checks.brief(dtype)}")
    return np.dtype(dtype)  # type: ignore[no-any-return]


def stft(
    signals: Any,
    frame_length: int,
    frame_step: int,
    fft_length: int | None = None,
    window_fn: Callable[..., Any] | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Array:
    """The short-time Fourier transform, of shape (..., frames, fft_length // 2 + 1).

    It is complex64, or complex128 for float64 signals.

    Args:
        signals: Of shape (..., samples).
        frame_length: Samples in a frame.
        frame_step: From the start of one frame to that of the next.
        fft_length: Frames are padded or cut to this; by default to the next power of two.
        window_fn: Called as `window_fn(frame_length, dtype=dtype)`. None applies no window.
        pad_end: Whether frames that reach past the end are filled with zeros, or else left out.
    """
    samples = arguments.samples("signals", signals)
    length = checks.integer("frame_length", frame_length, 1, _LONGEST_FRAME)
    step = checks.integer("frame_step", frame_step, 1, _LONGEST_FRAME)
    size = 1 << (length - 1).bit_length()
    if fft_length is not None:
        size = checks.integer("fft_length", fft_length, 1, _LONGEST_FRAME)
    window = _window(window_fn, length, samples.dtype)[:size]
    *outer, given = samples.shape
    if given == 1 < length and len(outer) and outer[-1] >= length:
        raise ValueError(
            f"signals has the shape {samples.shape}, but its last axis must be time; drop the "
            "axis of channels with signals[..., 0]"
        )
    pads = checks.flag("pad_end", pad_end)
    count = -(-given // step) if pads else max(0, (given - length) // step + 1)
    shape = (math.prod(outer), count, size // 2 + 1)
    what = "signals, frame_length, frame_step and fft_length make"
    arguments.check_size(2 * math.prod(shape), what, "transform fewer samples at once")
    if not math.prod(shape):
        return np.empty((*outer, *shape[1:]), np.result_type(samples.dtype, np.complex64))
    rows = np.ascontiguousarray(samples.reshape(-1, given))
    if (missing := (count - 1) * step + len(window) - given) > 0:
        rows = np.pad(rows, [(0, 0), (0, missing)])
    strides = (rows.strides[0], step * rows.itemsize, rows.itemsize)
    frames = np.ndarray((*shape[:2], len(window)), rows.dtype, rows, 0, strides)
    return _transform(frames, window, size).reshape(*outer, *shape[1:])


def _window(window_fn: Any, length: int, dtype: np.dtype[Any]) -> Array:
    if window_fn is None:
        return np.ones(length, dtype)
    window = np.asarray(checks.function("window_fn", window_fn)(length, dtype=dtype), dtype)
    if window.shape != (length,):
        raise ValueError(f"window_fn must return {length} numbers, got the shape {window.shape}")
    return window


def _transform(frames: Array, window: Array, size: int) -> Array:
    rfft = require("scipy.fft", "audio").rfft
    rows, count, used = frames.shape
    if rows * count * size <= _VALUES_AT_ONCE:
        spectra: Array = rfft(frames * window, size)
        return spectra
    result = np.empty((rows, count, size // 2 + 1), np.result_type(window.dtype, np.complex64))
    frames_at_once = max(1, min(count, _VALUES_AT_ONCE // size))
    rows_at_once = max(1, min(rows, _VALUES_AT_ONCE // (size * count)))
    # A copy and one flat product take half as long as a product of overlapping frames.
    buffer, windows = np.zeros((2, rows_at_once, frames_at_once, size), window.dtype)
    windows[..., :used] = window
    for row in range(0, rows, rows_at_once):
        for first in range(0, count, frames_at_once):
            part = np.s_[row : row + rows_at_once, first : first + frames_at_once]
            source = frames[part]
            filled = np.s_[: source.shape[0], : source.shape[1]]
            padded = buffer[filled]
            padded[..., :used] = source
            padded *= windows[filled]
            result[part] = rfft(padded)
    return result


def linear_to_mel_weight_matrix(
    num_mel_bins: int = 20,
    num_spectrogram_bins: int = 129,
    sample_rate: float = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: Any = np.float32,
    name: str | None = None,
) -> Array:
    """Triangles on HTK's mel scale, with peaks of 1: `spectrogram @ matrix` gives the mel bins."""
    mels = checks.integer("num_mel_bins", num_mel_bins, 1, 2**12)
    bins = checks.integer("num_spectrogram_bins", num_spectrogram_bins, 1, 2**24 // mels)
    nyquist = _hertz("sample_rate", sample_rate) / 2
    low = _hertz("lower_edge_hertz", lower_edge_hertz)
    high = _hertz("upper_edge_hertz", upper_edge_hertz)
    if not low < high <= nyquist:
        raise ValueError(
            f"lower_edge_hertz ({low}) must be below upper_edge_hertz ({high}), and that at most "
            f"half of sample_rate ({nyquist})"
        )
    places = _mel(np.linspace(0, nyquist, bins))[:, None]
    edges, spacing = np.linspace(_mel(low), _mel(high), mels + 2, retstep=True)
    weights: Array = np.maximum(0, 1 - np.abs(places - edges[1:-1]) / spacing)
    weights[0] = 0
    return weights.astype(_float_dtype(dtype))


def _hertz(name: str, value: Any) -> float:
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or not 0 <= value <= arguments.HIGHEST_RATE:
        raise ValueError(
            f"{name} must be a number from 0 to {arguments.HIGHEST_RATE}, got {checks.brief(value)}"
        )
    return float(value)


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)
