"""The ways in which a `RaggedFeature` can cut a record's values into rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, Indices
from headrace._core.data.machine import check_fits
from headrace._core.data.ragged import Ragged
from headrace._core.data.spans import offsets_of
from headrace.io.errors import feature_error


class Partition(ABC):
    @abstractmethod
    def _splits(self, numbers: Indices, count: int) -> Indices:
        """The offsets of the rows among `count` values. The caller checks them."""


@dataclass(frozen=True)
class _Keyed(Partition):
    key: str

    def __post_init__(self) -> None:
        checks.text("key", self.key)


class RowLengths(_Keyed):
    def _splits(self, numbers: Indices, count: int) -> Indices:
        return offsets_of(np.clip(numbers, -1, count + 1))


class RowSplits(_Keyed):
    def _splits(self, numbers: Indices, count: int) -> Indices:
        return numbers if len(numbers) else np.zeros(1, np.int64)


class RowStarts(_Keyed):
    def _splits(self, numbers: Indices, count: int) -> Indices:
        return np.append(numbers, count)


class RowLimits(_Keyed):
    def _splits(self, numbers: Indices, count: int) -> Indices:
        return np.append(0, numbers)


class ValueRowIds(_Keyed):
    def _splits(self, numbers: Indices, count: int) -> Indices:
        if (np.diff(np.append(0, numbers)) < 0).any() or (numbers < 0).any():
            return np.full(1, -1)
        rows = int(numbers.max(initial=-1)) + 1
        check_fits(64 * rows, f"the row ids in {self.key!r}", "check the record")
        return np.searchsorted(numbers, np.arange(rows + 1))


@dataclass(frozen=True)
class UniformRowLength(Partition):
    length: int

    def __post_init__(self) -> None:
        checks.integer("length", self.length, 1, 2**30)

    def _splits(self, numbers: Indices, count: int) -> Indices:
        return np.arange(0, count + 1, self.length)


def apply(
    partition: Partition, batch: Ragged, numbers: Iterable[Array] | None, name: str
) -> Ragged:
    """Group the items of each record into rows."""
    counts = batch.row_lengths().tolist()
    lengths, rows = [], 0
    for record, given in enumerate(
        [np.zeros(0, np.int64)] * len(counts) if numbers is None else numbers
    ):
        splits = partition._splits(given, counts[record])
        if splits[0] != 0 or splits[-1] != counts[record] or (splits[1:] < splits[:-1]).any():
            cut = f"has {partition} with {checks.brief(given.tolist())}, which does not cut"
            raise feature_error(name, record, f"{cut} its {counts[record]} items into rows")
        rows += len(splits)  # Row ids of a few bytes can ask for many rows, in every record.
        check_fits(32 * rows, f"the rows of feature {name!r}", "check the records")
        lengths.append(np.diff(splits))
    offsets = offsets_of(np.fromiter(map(len, lengths), np.int64, len(lengths)))
    values = batch.values
    if isinstance(partition, UniformRowLength) and isinstance(values, np.ndarray):
        return Ragged._of(values.reshape(offsets[-1], partition.length, *values.shape[1:]), offsets)
    inner = offsets_of(np.concatenate([np.zeros(0, np.int64), *lengths]))
    return Ragged._of(Ragged._of(values, inner), offsets)
