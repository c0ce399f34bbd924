"""The hash functions behind TensorFlow's buckets."""

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array

_MULTIPLIER = np.uint64(0xC6A4A7935BD1E995)


def as_bytes(value: str | bytes | int) -> bytes:
    """What is hashed: text as UTF-8, and integers as decimal text."""
    return value if isinstance(value, bytes) else str(value).encode("utf-8", "surrogateescape")


def for_kernel(values: Array) -> Array:
    """A vector of text or of integers, as contiguous objects or int64."""
    return np.ascontiguousarray(values, np.int64 if values.dtype.kind in "iu" else object)


def fingerprints(values: Array) -> Array:
    """FarmHash's Fingerprint64 of each item of a vector of text or of integers."""
    return _native.fingerprints(for_kernel(values))


def buckets(values: Array, count: int, salt: tuple[int, int] | None = None) -> Array:
    """tf.strings.to_hash_bucket_fast, or with a salt to_hash_bucket_strong."""
    hashes = _native.sip_hashes(for_kernel(values), *salt) if salt else fingerprints(values)
    hashes -= hashes // np.uint64(count) * np.uint64(count)  # NumPy's % is several times slower.
    return hashes.view(np.int64)


def _mixed(values: Array) -> Array:
    mixed: Array = values ^ (values >> np.uint64(47))
    return mixed


def fingerprint_cat(first: Array, second: Array) -> Array:
    """FingerprintCat64 of two uint64 vectors."""
    result = (first ^ _MULTIPLIER ^ _mixed(second * _MULTIPLIER) * _MULTIPLIER) * _MULTIPLIER
    return _mixed(_mixed(result) * _MULTIPLIER)
