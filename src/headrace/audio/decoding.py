"""From the bytes of a sound file to float32 samples."""

import io
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.data.extras import require
from headrace.audio import arguments, damage, joined
from headrace.audio.resampling import resample

_PLAIN_HEADER = struct.Struct("<4s4x8sIHHI4xHH4sI")
_OTHER_FORMATS = re.compile(rb"(?s)\0\0..ftyp|\xff[\xf0\xf1\xf8\xf9]|\x1aE\xdf\xa3|0&\xb2\x75")
_MOST_CHANNELS = 1024  # libsndfile's own limit.


class Sound(NamedTuple):
    audio: Array
    sample_rate: np.int32


def decode(contents: bytes, *, sample_rate: int | None = None, mono: bool = False) -> Sound:
    """The `(audio, sample_rate)` of a WAV, FLAC, OGG or MP3 file.

    `audio` is float32 of shape (samples, channels), with full scale at 1.

    Args:
        contents: The file's bytes.
        sample_rate: Resample to this rate.
        mono: Whether to give one channel, the mean of all.

    Raises:
        DataError: The file is damaged, or has more than 2**28 values.
    """
    wanted = None if sample_rate is None else arguments.rate("sample_rate", sample_rate)
    is_mono = checks.flag("mono", mono)
    audio, rate = _read(_bytes(contents), None)
    if is_mono and audio.shape[1] > 1:
        audio = audio.mean(axis=1, keepdims=True)
    if wanted is None or wanted == rate:
        return Sound(audio, np.int32(rate))
    try:
        return Sound(resample(audio, rate, wanted), np.int32(wanted))
    except ValueError as error:
        raise DataError(f"contents cannot be given sample_rate={wanted}: {error}") from None


def decode_wav(
    contents: bytes, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> Sound:
    """tf.audio.decode_wav: `(audio, sample_rate)`. It also takes all that `decode` takes.

    Args:
        contents: The file's bytes.
        desired_channels: Later channels are dropped, or the last is repeated. -1 keeps all.
        desired_samples: The sound is cut, or padded with zeros. -1 keeps all.
    """
    channels = checks.integer("desired_channels", desired_channels, -1, _MOST_CHANNELS)
    length = checks.integer("desired_samples", desired_samples, -1, arguments.MOST_VALUES)
    audio, rate = _read(_bytes(contents), None if length < 0 else length)
    if channels not in (-1, audio.shape[1]):
        arguments.check_size(len(audio) * channels, "desired_channels makes", "ask for fewer")
        audio = audio.take(np.arange(channels), axis=1, mode="clip")
    return Sound(audio if length < 0 else with_length(audio, length), np.int32(rate))


def with_length(audio: Array, length: int) -> Array:
    if len(audio) >= length:
        return audio if len(audio) == length else audio[:length].copy()
    arguments.check_size(length * audio.shape[1], "padding to desired_samples makes", "pad less")
    padded = np.zeros((length, audio.shape[1]), np.float32)
    padded[: len(audio)] = audio
    return padded


def _bytes(contents: Any) -> bytes:
    if not isinstance(contents, bytes | bytearray | memoryview):
        raise TypeError(
            f"contents must be the bytes of a sound file, got {checks.brief(contents)}; read a "
            "path with hr.io.read_file"
        )
    return bytes(contents)


def _read(data: bytes, most_samples: int | None) -> tuple[Array, int]:
    return _read_plain_wav(data, most_samples) or _read_joined(data, most_samples)


def _read_joined(data: bytes, most_samples: int | None) -> tuple[Array, int]:
    parts = joined.parts_of(data)
    audio, rate = _read_any(next(parts), most_samples)
    sounds, count, channels = [audio], len(audio), audio.shape[1]
    while count != most_samples and (part := next(parts, None)):
        audio, other = _read_any(part, None if most_samples is None else most_samples - count)
        if (other, audio.shape[1]) != (rate, channels):
            raise DataError(
                f"contents is several files joined, one with {channels} channel(s) at {rate} Hz "
                f"and one with {audio.shape[1]} at {other} Hz; convert them before joining them"
            )
        _check_size((count := count + len(audio)) * channels)
        sounds.append(audio)
    return np.concatenate(sounds) if len(sounds) > 1 else sounds[0], rate


def _check_size(values: int) -> None:
    try:
        arguments.check_size(values, "contents holds", "split the file")
    except ValueError as error:
        raise DataError(str(error)) from None


def _read_plain_wav(data: bytes, most_samples: int | None) -> tuple[Array, int] | None:
    """16-bit PCM with the usual header, several times as fast. None for anything else."""
    if len(data) < _PLAIN_HEADER.size:
        return None
    riff, wave, fmt_size, code, channels, rate, frame, bits, chunk, size = (
        _PLAIN_HEADER.unpack_from(data)
    )
    if (
        (riff, wave, fmt_size, code, bits, chunk) != (b"RIFF", b"WAVEfmt ", 16, 1, 16, b"data")
        or (channels, frame) not in ((1, 2), (2, 4))
        or not 0 < rate <= arguments.HIGHEST_RATE
        or size != len(data) - _PLAIN_HEADER.size
        or size % frame
        or size > 1 << 25
    ):
        return None
    pcm = np.frombuffer(data, "<i2", offset=_PLAIN_HEADER.size).reshape(-1, channels)
    audio = pcm[:most_samples].astype(np.float32)
    audio *= np.float32(2**-15)
    return audio, rate


def _read_any(data: bytes, most_samples: int | None) -> tuple[Array, int]:
    if _OTHER_FORMATS.match(data):
        raise DataError(
            "contents is M4A, AAC, WebM or WMA, which libsndfile does not read; convert it to FLAC "
            "or WAV, as with ffmpeg"
        )
    soundfile, stream = require("soundfile", "audio"), io.BytesIO(data)
    try:
        with soundfile.SoundFile(stream) as file:
            damage.check_header(file, data)
            count = file.frames if most_samples is None else min(file.frames, most_samples)
            _check_size(count * file.channels)
            audio = file.read(count, "float32", always_2d=True)
            damage.check_read(file, data, count, len(audio), len(data) - stream.tell())
            return audio if len(audio) == count else audio.copy(), file.samplerate
    except soundfile.LibsndfileError as error:
        raise DataError(
            f"contents is no whole WAV, FLAC, OGG or MP3 file ({error.error_string.strip('. ')}); "
            f"it has {len(data):,} bytes and begins with {data[:12]!r}"
        ) from None
