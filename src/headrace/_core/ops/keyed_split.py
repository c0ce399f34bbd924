"""split by key: a row's part follows from its key alone, so it stays when the data changes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._core.data.checks import brief
from headrace._core.ops.filter import Filter
from headrace._core.plan.node import frozen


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
    seed: int
    low: float
    high: float

    def __call__(self, *row: Any) -> bool:
        import hashlib

        data = b"%d:%s" % (self.seed, _key_bytes(self.key(*row)))
        bits = int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
        return self.low <= (bits >> 11) / 2**53 < self.high


@frozen
class KeyedPart(Filter):
    description: str

    operator = "split"
    may_vectorise = False

    def arguments(self) -> str:
        return f"{self.description}, by key"
