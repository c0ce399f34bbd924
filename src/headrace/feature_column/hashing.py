"""The hash functions behind TensorFlow's buckets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array
from headrace._core.data.extras import require

_MULTIPLIER = np.uint64(0xC6A4A7935BD1E995)


def as_bytes(value: str | bytes | int) -> bytes:
    """What is hashed: text as UTF-8, and integers as decimal text."""
    return value if isinstance(value, bytes) else str(value).encode("utf-8", "surrogateescape")


def for_kernel(values: Array) -> Array:
    """A vector of text or of integers, as contiguous objects or int64."""
    return np.ascontiguousarray(values, np.int64 if values.dtype.kind in "iu" else object)


def fingerprint_function() -> Callable[[bytes], int]:
    farmhash = require("farmhash", "columns")
    # cityhash and pyfarmhash both install a module of this name, and either may be the one found.
    function = getattr(farmhash, "Fingerprint64", None) or farmhash.fingerprint64
    return function  # type: ignore[no-any-return]


def map_distinct(function: Callable[[Any], int], values: Array, dtype: type) -> Array:
    """Apply `function` to a vector, calling it once for each distinct value."""
    items = values.tolist()
    results = {item: function(item) for item in set(items)}
    return np.fromiter(map(results.__getitem__, items), dtype, len(items))


def fingerprints(values: Array) -> Array:
    fingerprint = fingerprint_function()
    return map_distinct(lambda value: fingerprint(as_bytes(value)), values, np.uint64)


def buckets(values: Array, count: int, salt: tuple[int, int] | None = None) -> Array:
    """tf.strings.to_hash_bucket_fast, or with a salt to_hash_bucket_strong."""
    hashes = _native.sip_hashes(for_kernel(values), *salt) if salt else fingerprints(values)
    return (hashes % np.uint64(count)).astype(np.int64)


def _mixed(values: Array) -> Array:
    mixed: Array = values ^ (values >> np.uint64(47))
    return mixed


def fingerprint_cat(first: Array, second: Array) -> Array:
    """FingerprintCat64 of two uint64 vectors."""
    result = (first ^ _MULTIPLIER ^ _mixed(second * _MULTIPLIER) * _MULTIPLIER) * _MULTIPLIER
    return _mixed(_mixed(result) * _MULTIPLIER)
