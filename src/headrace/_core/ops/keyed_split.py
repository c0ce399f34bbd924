"""split by key: a row's part follows from its key alone, so it stays when the data changes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.errors import DataError
from headrace._core.ops.filter import Filter, FilterCursor, as_predicate
from headrace._core.ops.mapping.seeding import RowKeys
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import open_cursor

_MOST_COUNTED_KEYS = 1 << 12
_NO_CHANCE = 1e-12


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
        return self.low <= self.fraction(*row) < self.high

    def fraction(self, *row: Any) -> float:
        import hashlib

        data = self.prefix + _key_bytes(self.key(*row))
        bits = int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
        return (bits >> 11) / 2**53


@frozen
class KeyedPart(Filter):
    predicate: HashWithin
    description: str
    chosen_seed: int
    level: int  # How many keyed splits with this seed have made its input.

    operator = "split"
    may_vectorise = False

    def arguments(self) -> str:
        return f"{self.description}, by key"

    def stream(self, context: Context) -> Cursor:
        return _KeyedCursor(context, self)


class _KeyedCursor(FilterCursor):
    """No plan shows that saved rows were a part once. An empty part of many keys does."""

    def __init__(self, context: Context, node: KeyedPart) -> None:
        test, seen = node.predicate, set[float]()

        def holds(*row: Any) -> bool:
            fraction = test.fraction(*row)
            if len(seen) < _MOST_COUNTED_KEYS:
                seen.add(fraction)
            return test.low <= fraction < test.high

        by_row = RowKeys.of(node, context).given_to(as_predicate(holds, node.title))
        super().__init__(context, open_cursor(node.source, context), by_row, None)
        self._node, self._seen = node, seen

    def _produce(self, wanted: int) -> Block | None:
        block, test = super()._produce(wanted), self._node.predicate
        is_empty = block is None and not self.position
        if is_empty and (1 - (test.high - test.low)) ** len(self._seen) < _NO_CHANCE:
            raise DataError(
                f"this part of {self._node.title} got none of {self.source.position:,} rows, so "
                f"they are a part of an earlier split by key with seed={self._node.chosen_seed}; "
                "give this split another seed"
            )
        return block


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
