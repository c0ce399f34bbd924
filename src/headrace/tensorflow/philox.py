"""The Philox 4x32-10 generator, and the ways in which TensorFlow turns its words into numbers."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_LOW = 0xFFFFFFFF
_FEW_BLOCKS = 12  # Up to here, Python's integers are quicker than arrays.
RESERVED = 256  # Blocks for each value, where the number that it takes is left to chance.


def _rounds(a: Any, b: Any, c: Any, d: Any, low_key: int, high_key: int) -> tuple[Any, ...]:
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = (second >> 32) ^ b ^ low_key, second & _LOW
        c, d = (first >> 32) ^ d ^ high_key, first & _LOW
        low_key, high_key = (low_key + 0x9E3779B9) & _LOW, (high_key + 0xBB67AE85) & _LOW
    return a, b, c, d


class Philox(NamedTuple):
    key: int  # 64 bits.
    counter: int  # 128 bits.

    def block(self, number: int = 0) -> tuple[int, ...]:
        key, at = self.key, self.counter + number
        parts = at & _LOW, at >> 32 & _LOW, at >> 64 & _LOW, at >> 96 & _LOW
        return _rounds(*parts, key & _LOW, key >> 32)

    def words(self, count: int) -> Any:
        """The first `count` words, as uint32."""
        blocks = -(-count // 4)
        if blocks <= _FEW_BLOCKS:
            return np.array([w for n in range(blocks) for w in self.block(n)][:count], np.uint32)
        start = np.uint64(self.counter % 2**64)
        low = np.arange(blocks, dtype=np.uint64) + start
        high = np.uint64((self.counter >> 64) % 2**64) + (low < start)
        parts = low & _LOW, low >> 32, high & _LOW, high >> 32
        words = np.stack(_rounds(*parts, self.key & _LOW, self.key >> 32), axis=1)
        return words.astype(np.uint32).ravel()[:count]

    def skipping(self, blocks: int) -> Philox:
        return Philox(self.key, self.counter + blocks)

    def blocks(self) -> Iterator[Any]:
        number = 0
        while True:
            yield np.array(self.block(number), np.uint32)
            number += 1


@functools.lru_cache(256)
def from_seed(first: int, second: int) -> Philox:
    """That of a stateless operation."""
    mixed = Philox(0x02461E293EC8F720, first % 2**64 | second % 2**64 << 64).block()
    return Philox(mixed[0] | mixed[1] << 32, mixed[2] << 64 | mixed[3] << 96)


def words_for(dtype: np.dtype[Any]) -> int:
    return 2 if dtype.itemsize == 8 else 1


def uniform(words: Any, dtype: np.dtype[Any]) -> Any:
    """Floats in [0, 1), whose mantissas are the words' low bits."""
    if dtype.itemsize == 8:
        return ((words[::2] & 0xFFFFF) * 2.0**32 + words[1::2]) * 2.0**-52
    bits = {"float16": 10, "bfloat16": 7}[dtype.name] if dtype.itemsize == 2 else 23
    return ((words & (2**bits - 1)) * 2.0**-bits).astype(dtype)


def normal(words: Any, dtype: np.dtype[Any]) -> Any:
    """By Box and Muller's method, so it needs the words of an even number of values."""
    exact = np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    units = uniform(words, exact)
    logs = np.log(np.maximum(units[::2], exact.type(1e-7)), dtype=np.float64).astype(exact)
    angles = (2 * np.pi * units[1::2].astype(np.float64)).astype(exact).astype(np.float64)
    turned = np.stack([np.sin(angles), np.cos(angles)], axis=1).astype(exact)
    return (turned * np.sqrt(-2 * logs)[:, None]).ravel().astype(dtype)
