"""Times whole epochs of (features, labels) batches, and checks them off the clock."""

import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.workload import ROWS_PER_SECOND, Measurement, require

# A fast system ends an epoch in milliseconds, which is too short to time on its own.
MIN_TIMED_SECONDS = 0.5

Batch = tuple[Any, Any]
Epoch = Callable[[], Iterable[Batch]]


class AnswerKey(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    @property
    def shuffle_size(self) -> int: ...

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        """Check a batch's features and labels, and return its rows' positions in the source."""


def check_shuffled(order: NDArray[np.int64], rows: int, shuffle_size: int) -> None:
    require(np.array_equal(np.sort(order), np.arange(rows)), "did not yield every row once")
    # A full shuffle moves a row by a third of the data on average, and a sliding buffer by over
    # half its size. Neighbours are tested too, or shuffling whole batches would pass.
    least = min(rows, shuffle_size) / 4
    require(np.abs(order - np.arange(rows)).mean() > least, "rows stayed near their places")
    require(np.abs(np.diff(order)).mean() > least, "rows stayed near their neighbours")


def measure_epochs(epoch: Epoch, key: AnswerKey, short_batches: int = 1) -> Measurement:
    """Check all of a warm-up epoch, then time whole epochs.

    Keeping every timed batch would add page faults that no training loop has, so of a timed epoch
    only the row count and the first batch are checked. The last `short_batches` may be short.
    """
    warm_up = [key.identify(batch) for batch in epoch()]
    full = warm_up[:-short_batches]
    require(all(len(ids) == key.batch_size for ids in full), "wrong batch size")
    check_shuffled(np.concatenate(warm_up), key.rows, key.shuffle_size)

    previous_start = warm_up[0]
    seconds, total_rows = 0.0, 0
    while seconds < MIN_TIMED_SECONDS:
        started = time.perf_counter()
        batches = iter(epoch())
        first_batch = next(batches)
        rows = len(first_batch[1])
        for _, labels in batches:
            rows += len(labels)
        seconds += time.perf_counter() - started

        require(rows == key.rows, f"an epoch had {rows} rows, not {key.rows}")
        start = key.identify(first_batch)
        require(not np.array_equal(start, previous_start), "two epochs had the same order")
        previous_start = start
        total_rows += rows
    return {ROWS_PER_SECOND: total_rows / seconds}


def measure_sample(dataset: Iterable[Batch], key: AnswerKey, count: int) -> Measurement:
    """Time `count` batches of a peer that is too slow for whole epochs, then check them all.

    The first batch fills the shuffle buffer and is not timed, which favours the peer.
    """
    batches = iter(dataset)
    next(batches)
    started = time.perf_counter()
    sample = list(itertools.islice(batches, count))
    seconds = time.perf_counter() - started

    order = np.concatenate([key.identify(batch) for batch in sample])
    require(len(np.unique(order)) == count * key.batch_size, "rows are missing or repeated")
    least = min(key.rows, key.shuffle_size) / 4
    require(np.abs(np.diff(order)).mean() > least, "rows stayed near their neighbours")
    return {ROWS_PER_SECOND: len(order) / seconds}
