"""split by key: a row's part follows from its key alone, so it stays when the data changes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._core.data.checks import brief
from headrace._core.ops.filter import Filter
from headrace._core.plan.node import Node, frozen


def _key_bytes(key: Any) -> bytes:
    """The same for text and its UTF-8, and for a number of any dtype. This is a stored format."""
    if isinstance(key, np.ndarray | np.generic):
        key = key.tolist()
    if isinstance(key, str):
        key = key.encode(errors="surrogatepass")
    if isinstance(key, bytes):
        return b"s%d:%s" % (len(key), key)
    if isinstance(key, int) or (isinstance(key, float) and key.is_integer()):
        return b"i%d;" % key
    if isinstance(key, tuple | list):
        return b"(%s)" % b"".join(map(_key_bytes, key))
    raise TypeError(f"key must return text, bytes, an integer or a tuple of them, got {brief(key)}")


@dataclass(frozen=True)
class HashWithin:
    """Whether the hash of a row's key, as a fraction, lies from `low` up to `high`."""

    key: Callable[..., Any]
    prefix: bytes
    low: float
    high: float

    def __call__(self, *row: Any) -> bool:
        import hashlib

        data = self.prefix + _key_bytes(self.key(*row))
        bits = int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
        return self.low <= (bits >> 11) / 2**53 < self.high


@frozen
class KeyedPart(Filter):
    description: str
    chosen_seed: int
    level: int  # How many keyed splits with this seed have made its input.

    operator = "split"
    may_vectorise = False

    def arguments(self) -> str:
        return f"{self.description}, by key"


def keyed_parts(
    source: Node, key: Callable[..., Any], fractions: list[float], seed: int
) -> list[KeyedPart]:
    """The hashes of a part's rows all lie in one interval, so a split of it needs another hash."""
    earlier = [n for n in source.walk() if isinstance(n, KeyedPart) and n.chosen_seed == seed]
    level = max((part.level + 1 for part in earlier), default=0)
    prefix = b"%d/%d:" % (seed, level) if level else b"%d:" % seed
    sums = [0, *itertools.accumulate(fractions)]
    tests = [
        HashWithin(key, prefix, a / sums[-1], b / sums[-1]) for a, b in itertools.pairwise(sums)
    ]
    return [
        KeyedPart(source, test, f"{fractions}[{number}], seed={seed}", seed, level)
        for number, test in enumerate(tests)
    ]
