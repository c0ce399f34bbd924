"""`tf.signal`, over `hr.audio` and NumPy's transforms."""

import functools
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.extras import require
from headrace.audio import spectra
from headrace.tensorflow.conversion import array, integers
from headrace.tensorflow.dtypes import as_dtype, float32
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Function, Tensor
from headrace.tensorflow.wrapping import op


def _of_kind(value: Any, kind: str, axes: int = 1) -> Any:
    """Python's numbers become complex where that is needed. Tensors must be so already."""
    found = array(
        value, None if hasattr(value, "dtype") else {"f": "float32", "c": "complex64"}[kind]
    )
    if found.dtype.kind != kind or found.dtype.itemsize < 4:
        raise DTypeError(
            f"expected {'floats' if kind == 'f' else 'complex numbers'}, got {found.dtype}"
        )
    if found.ndim < axes:
        raise ValueError(f"expected at least {axes} axes, got the shape {found.shape}")
    return found


# Programs make these again for each row. Nothing changes a tensor, so one array serves them all.
_hann = functools.lru_cache(16)(spectra.hann_window)
_hamming = functools.lru_cache(16)(spectra.hamming_window)
_mel_weights = functools.lru_cache(16)(spectra.linear_to_mel_weight_matrix)


@op
def hann_window(window_length: Any, periodic: Any = True, dtype: Any = float32) -> Any:
    return _hann(int(window_length), bool(periodic), as_dtype(dtype).stored)


@op
def hamming_window(window_length: Any, periodic: Any = True, dtype: Any = float32) -> Any:
    return _hamming(int(window_length), bool(periodic), as_dtype(dtype).stored)


@op
def kaiser_window(window_length: Any, beta: Any = 12.0, dtype: Any = float32) -> Any:
    return np.kaiser(int(window_length), float(beta)).astype(as_dtype(dtype).stored)


@op
def vorbis_window(window_length: Any, dtype: Any = float32) -> Any:
    angles = np.pi / int(window_length) * (np.arange(int(window_length)) + 0.5)
    return np.sin(np.pi / 2 * np.sin(angles) ** 2).astype(as_dtype(dtype).stored)


@op
def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0,
    dtype: Any = float32,
) -> Any:
    hertz = map(float, (sample_rate, lower_edge_hertz, upper_edge_hertz))
    return _mel_weights(
        int(num_mel_bins), int(num_spectrogram_bins), *hertz, as_dtype(dtype).stored
    )


def _window(window_fn: Any, length: int, dtype: Any) -> Any:
    return array(window_fn(length, dtype=as_dtype(dtype)), dtype)


@op
def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Any = hann_window,
    pad_end: bool = False,
) -> Any:
    size = None if fft_length is None else int(fft_length)
    window = window_fn and functools.partial(_window, window_fn)
    return spectra.stft(
        _of_kind(signals, "f"), int(frame_length), int(frame_step), size, window, pad_end
    )


@op
def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Any = hann_window,
) -> Any:
    length = int(frame_length)
    size = 1 << (length - 1).bit_length() if fft_length is None else int(fft_length)
    frames = np.fft.irfft(_of_kind(stfts, "c", 2), size)[..., :length]
    frames = np.pad(frames, [(0, 0)] * (frames.ndim - 1) + [(0, length - frames.shape[-1])])
    return overlap_and_add(
        frames * _window(window_fn, length, frames.dtype) if window_fn else frames, frame_step
    )


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Any = hann_window, name: Any = None
) -> Function:
    def inverse(frame_length: Any, dtype: Any) -> Tensor:
        window, step = _window(forward_window_fn, int(frame_length), dtype), int(frame_step)
        overlaps = np.pad(window**2, (0, -len(window) % step)).reshape(-1, step).sum(axis=0)
        return Tensor(window / np.resize(overlaps, len(window)))

    return inverse


@op
def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: Any = -1,
) -> Any:
    values, length = array(signal), checks.integer("frame_length", int(frame_length), 0)
    step, axis = checks.integer("frame_step", int(frame_step), 1), range(values.ndim)[int(axis)]
    given = values.shape[axis]
    count = -(-given // step) if pad_end else max(0, (given - length) // step + 1)
    if pad_end and (missing := (count - 1) * step + length - given) > 0:
        shape = (*values.shape[:axis], missing, *values.shape[axis + 1 :])
        values = np.concatenate([values, np.full(shape, array(pad_value, values.dtype))], axis)
    return values.take(np.arange(count)[:, None] * step + np.arange(length), axis)


@op
def overlap_and_add(signal: Any, frame_step: Any) -> Any:
    frames, step = array(signal), checks.integer("frame_step", int(frame_step), 1)
    *outer, count, length = frames.shape
    result = np.zeros((*outer, count + -(-length // step), step), frames.dtype)
    for number, start in enumerate(range(0, length, step)):
        part = frames[..., start : start + step]
        result[..., number : number + count, : part.shape[-1]] += part
    return result.reshape(*outer, -1)[..., : (count - 1) * step + length]


def _complex_transform(compute: Function, rank: int) -> Function:
    def transform(input: Any) -> Any:
        values = _of_kind(input, "c", rank)
        return compute(values, axes=range(-rank, 0)) if values.size else values

    return op(transform)


def _real_transform(compute: Function, kind: str, rank: int) -> Function:
    def transform(input_tensor: Any, fft_length: Any = None) -> Any:
        sizes = None if fft_length is None else integers(fft_length)
        return compute(_of_kind(input_tensor, kind, rank), sizes, range(-rank, 0))

    return op(transform)


fft, fft2d, fft3d = (_complex_transform(np.fft.fftn, rank) for rank in (1, 2, 3))
ifft, ifft2d, ifft3d = (_complex_transform(np.fft.ifftn, rank) for rank in (1, 2, 3))
rfft, rfft2d, rfft3d = (_real_transform(np.fft.rfftn, "f", rank) for rank in (1, 2, 3))
irfft, irfft2d, irfft3d = (_real_transform(np.fft.irfftn, "c", rank) for rank in (1, 2, 3))


@op
def fftshift(x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(array(x), None if axes is None else integers(axes))


@op
def ifftshift(x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(array(x), None if axes is None else integers(axes))


@op
def dct(input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    if axis != -1 or norm not in (None, "ortho") or (type == 1 and norm):
        raise ValueError("axis must be -1, and norm None, or 'ortho' for the types 2 to 4")
    return require("scipy.fft", "audio").dct(_of_kind(input, "f"), type, n, norm=norm)


def idct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, name: Any = None
) -> Any:
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm)


@op
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any) -> Any:
    found = dct(log_mel_spectrograms)._value
    return found * (2 * found.shape[-1]) ** -0.5


__getattr__ = out_of_scope(__name__)
