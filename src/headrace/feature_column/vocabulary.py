"""Numbering words and integers, for the vocabulary columns and the lookup layers."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import _native
from headrace._core.data.elements import Array, Indices, object_array
from headrace.feature_column.hashing import as_bytes, for_kernel

ALL = 2**63


class Split(enum.IntEnum):
    NONE = 0
    WHITESPACE = 1
    CHARACTER = 2


class Rules(NamedTuple):
    """How values become tokens. By default each is one, as it is."""

    lower: bool = False
    strip_punctuation: bool = False
    split: Split = Split.NONE
    ngram_widths: tuple[int, ...] = (1,)


class Documents(NamedTuple):
    """Document i is made of `values[edges[i]:edges[i + 1]]`."""

    values: Array
    edges: Indices
    rules: Rules = Rules()

    @staticmethod
    def of_any_size(values: Array) -> "Documents":
        """For a caller that wants only each value's number. Short ones stay in the CPU's cache."""
        return Documents(values, np.append(np.arange(0, len(values), 4096), len(values)))


class Vocabulary:
    """Distinct words, numbered from 0. An integer counts as its decimal text."""

    def __init__(self, words: Sequence[str | bytes | int] = ()) -> None:
        self._table = _native.WordTable()
        self.add(Documents.of_any_size(object_array(list(map(as_bytes, words)))))

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.words(),)

    def __len__(self) -> int:
        return len(self._table)

    def words(self) -> list[bytes]:
        return self._table.words()

    def find(self, values: Array) -> Indices:
        """The number of each value, or -1."""
        return self.find_tokens(Documents.of_any_size(values))[0]

    def find_tokens(self, documents: Documents, most: int = ALL) -> tuple[Indices, Indices]:
        """The numbers of the first `most` tokens of each document, and their offsets."""
        values, edges, rules = documents
        return self._table.find(for_kernel(values), edges, rules, most)

    def add(self, documents: Documents) -> tuple[Indices, Indices]:
        """As `find_tokens`, but new words get the next numbers. No other thread may be reading."""
        values, edges, rules = documents
        return self._table.add(for_kernel(values), edges, rules, ALL)
