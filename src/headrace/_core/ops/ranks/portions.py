"""Which rows of a step are a rank's. Every rank works this out alone, and all agree."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from headrace._core.data.elements import Array, Indices
from headrace._core.data.errors import DataError
from headrace._core.plan.shares import Turns

E = TypeVar("E", bound=Exception)

# Looking for the end of the input stops at so many errors, which would otherwise fill the memory.
MOST_ERRORS_AHEAD = 1024
_IN_STEP = "_headrace_in_step"


class Portion(NamedTuple):
    rows: Indices
    mask: Array | None = None  # With remainder="pad": which of them are no repeats.


def portion(ranks: Turns, size: int, remainder: str | None) -> Portion | None:
    """A rank's rows of a step of `size` rows; None if no rank takes the step."""
    if not size or (remainder == "drop" and size % ranks.total):
        return None
    if remainder == "pad":
        count = -(-size // ranks.total)
        rows = np.arange(count) + count * ranks.own
        return Portion(rows % size, rows < size)
    if size < ranks.total:
        return None
    return Portion(np.arange(*_span(size, ranks.total, ranks.own)))


def _span(size: int, parts: int, part: int) -> tuple[int, int]:
    least, spare = divmod(size, parts)
    start = part * least + min(part, spare)
    return start, start + least + (part < spare)


def fewer_rows_than_ranks(ranks: Turns, size: int) -> DataError:
    """There is no step before for them to join, or a state has taken it already.

    An empty batch would make a mean loss NaN, and a missing step would hang the other ranks.
    """
    return DataError(
        f"shard_batches cannot give each of {ranks.total} ranks a row, because the dataset has "
        f"only {size}; pass remainder='pad', or repeat the dataset. If a state has left so few, "
        f"restore it on at most {size} ranks, or pass remainder='drop' to leave them out"
    )


def cuts(sizes: Sequence[int], parts: int) -> list[tuple[int, int, int]]:
    """Batches of these sizes cut into `parts` smaller ones: the batch, start and stop of each.

    There must be at least as many parts as batches, and as many rows as parts.
    """
    counts, rows = np.ones(len(sizes), np.int64), np.array(sizes)
    for _ in range(parts - len(sizes)):
        counts[np.argmax(rows / counts)] += 1
    return [
        (number, start, stop)
        for number, (size, count) in enumerate(zip(sizes, counts.tolist(), strict=True))
        for start, stop in pairwise([0, *(_span(size, count, n)[1] for n in range(count))])
    ]


def in_step(error: E) -> E:
    """Mark an error that can be dropped with the ranks staying in step."""
    vars(error)[_IN_STEP] = True
    return error


def is_in_step(error: Exception) -> bool:
    return _IN_STEP in vars(error)
