"""Tokenised documents in memory, joined and cut into rows of one length."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import MIN_TIMED_SECONDS
from benchmarks.peers import GRAIN
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    Contender,
    Measurement,
    Speedup,
    Workload,
    require,
)

DOCUMENTS = 10_000
LENGTH = 1024
BATCH_SIZE = 32

Documents = list[NDArray[np.int32]]
# The batches, and the keys of their tokens, segments and positions.
Packed = tuple[Iterable[dict[str, Any]], tuple[str, str, str]]
OUR_KEYS = ("input_ids", "segment_ids", "position_ids")


def make_documents() -> Documents:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(mean=6, sigma=1, size=DOCUMENTS).astype(np.int64) + 1
    return [rng.integers(1, 50_000, length, dtype=np.int32) for length in lengths]


def headrace(documents: Documents) -> Packed:
    import headrace as hr

    source = hr.Dataset.from_tensor_slices(hr.Ragged.from_rows(documents))
    return source.pack(LENGTH).batch(BATCH_SIZE), OUR_KEYS


def headrace_from_dicts(documents: Documents) -> Packed:
    import headrace as hr

    source = hr.Dataset.from_indexable([{"input_ids": tokens} for tokens in documents])
    return source.pack(LENGTH).batch(BATCH_SIZE), OUR_KEYS


def grain(documents: Documents) -> Packed:
    import grain

    source = grain.MapDataset.source([{"ids": tokens} for tokens in documents])
    # Reader threads only contend for the GIL when the rows are in memory.
    rows = source.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    packed = grain.experimental.ConcatThenSplitIterDataset(rows, length_struct={"ids": LENGTH})
    return packed.batch(BATCH_SIZE), ("ids", "ids_segment_ids", "ids_positions")


def whole_epochs(build: Callable[[Documents], Packed]) -> Measurement:
    documents = make_documents()
    dataset, keys = build(documents)
    batches = list(dataset)
    tokens, segments, positions = (np.concatenate([b[key] for b in batches]) for key in keys)
    require(np.array_equal(tokens[segments > 0], np.concatenate(documents)), "wrong tokens")
    begins = np.diff(segments, prepend=0) > 0
    require(np.array_equal(begins, (positions == 0) & (segments > 0)), "wrong positions")
    require(begins.sum() >= DOCUMENTS, "documents share a segment")

    rows, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < MIN_TIMED_SECONDS:
        rows += sum(len(batch[keys[0]]) for batch in dataset)
    return {ROWS_PER_SECOND: rows / seconds}


WORKLOAD = Workload(
    description="10,000 log-normal documents in memory, joined and cut at 1,024; batch 32",
    contenders=[
        Contender(HEADRACE, "Ragged, pack", partial(whole_epochs, headrace)),
        Contender(HEADRACE, "a list of dicts, pack", partial(whole_epochs, headrace_from_dicts)),
        Contender(GRAIN, "ConcatThenSplit", partial(whole_epochs, grain), "packing"),
    ],
    targets=[Speedup(20, "packing")],
)
