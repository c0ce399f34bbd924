"""Between text and numbers, and hashing."""

import struct
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace.feature_column import hashing
from headrace.tensorflow.dtypes import DType, as_dtype, float32
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.ragged_tensor import flat, held
from headrace.tensorflow.strings.each import each, items, shaped_like, texts
from headrace.tensorflow.wrapping import op

__all__ = [
    "as_string", "to_hash_bucket", "to_hash_bucket_fast", "to_hash_bucket_strong", "to_number",
]  # fmt: skip

_MURMUR, _MURMUR_SEED, _WORD = 0xC6A4A7935BD1E995, 0xDECAFCAFFE, 2**64


def _number(text: bytes, dtype: DType) -> Any:
    try:
        if b"_" not in text:  # Python would read 1_000.
            if dtype.is_floating:
                return float.fromhex(text.decode()) if b"x" in text.lower() else float(text)
            return dtype.stored.type(int(text))
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{checks.brief(text)} is no {dtype.name}")


@np.errstate(over="ignore")
def parsed(cells: list[bytes], dtype: DType) -> Any:
    if dtype.size < 4 or not (dtype.is_floating or dtype.is_integer):
        raise DTypeError(f"text cannot be read as {dtype.name}; read 32 or 64 bits, and cast")
    try:
        if b"_" not in b"".join(cells):
            return np.array(list(map(float if dtype.is_floating else int, cells)), dtype.stored)
    except (ValueError, OverflowError):
        pass
    return np.array([_number(cell, dtype) for cell in cells], dtype.stored)


@op
def to_number(input: Any, out_type: Any = float32) -> Any:
    values = texts(input)
    return shaped_like(values, parsed(items(values), as_dtype(out_type)))


@op
def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Any:
    dtype = as_dtype((values := held(input)).dtype)
    is_inexact = dtype.is_floating or dtype.is_complex
    if ((precision >= 0 or scientific or shortest) and not is_inexact) or (scientific and shortest):
        raise ValueError("precision, and one of scientific and shortest, are only for floats")
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise ValueError(f"fill must be one of ' +-0#', got {checks.brief(fill)}")
    letter = "g" if shortest else "e" if scientific else "f" if is_inexact else "d"
    form = f"%{fill}{width if width >= 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
    template = (form + (letter if dtype.is_numeric else "s")).encode()

    def written(item: Any) -> bytes:
        if dtype.is_complex:
            return b"(%s,%s)" % (template % item.real, template % item.imag)
        return (b"true" if item else b"false") if dtype.is_bool else template % item

    return shaped_like(values, map(written, items(values)))


def _buckets(input: Any, num_buckets: Any, salt: Any) -> Any:
    values, count = texts(input), checks.integer("num_buckets", num_buckets, 1, checks.INT64_MAX)
    return shaped_like(values, hashing.buckets(flat(values).ravel(), count, salt))


@op
def to_hash_bucket_fast(input: Any, num_buckets: int) -> Any:
    return _buckets(input, num_buckets, None)


@op
def to_hash_bucket_strong(input: Any, num_buckets: int, key: Any) -> Any:
    if len(key) != 2:
        raise ValueError(f"key must be two integers, got {checks.brief(key)}")
    return _buckets(input, num_buckets, tuple(int(word) % _WORD for word in key))


def _murmur(text: bytes) -> int:
    """MurmurHash64A."""
    state, whole = (_MURMUR_SEED ^ len(text) * _MURMUR) % _WORD, len(text) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        word = word * _MURMUR % _WORD
        state = (state ^ (word ^ word >> 47) * _MURMUR) * _MURMUR % _WORD
    if tail := text[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * _MURMUR % _WORD
    state = (state ^ state >> 47) * _MURMUR % _WORD
    return state ^ state >> 47


@op
def to_hash_bucket(input: Any, num_buckets: int) -> Any:
    count = checks.integer("num_buckets", num_buckets, 1, checks.INT64_MAX)
    return each(lambda text: _murmur(text) % count, input, np.int64)
