"""Whether two workers of one rank do as much as two processes that never meet."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from benchmarks import python_text
from benchmarks.workload import HEADRACE, ROWS_PER_SECOND, Contender, Measurement, Speedup, Workload

PARTITIONS, WORKERS = 8, 2
WARM_UP_STEPS, TIMED_SECONDS = 100, 4.0
BARE = "bare processes"


def rate(dataset: Any, rows: int, barrier: Any = None) -> float:
    with iter(dataset) as batches:
        for _ in range(WARM_UP_STEPS):
            python_text.checked(next(batches)["input_ids"], rows)
        if barrier:
            barrier.wait()
        count, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < TIMED_SECONDS:
            count += len(next(batches)["input_ids"])
    return count / seconds


def share(ranks: int, rank: int) -> Any:
    return python_text.batches().shard_batches(ranks, rank, partitions=PARTITIONS)


def in_workers(workers: int, executor: str) -> Measurement:
    dataset = share(1, 0).prefetch(2, workers=workers, executor=executor)
    return {ROWS_PER_SECOND: rate(dataset, python_text.BATCH_SIZE)}


def half(barrier: Any, rank: int) -> float:
    return rate(share(WORKERS, rank), python_text.BATCH_SIZE // WORKERS, barrier)


def bare() -> Measurement:
    python_text.files()
    spawning = multiprocessing.get_context("spawn")
    with spawning.Manager() as manager, ProcessPoolExecutor(WORKERS, spawning) as pool:
        rates = pool.map(partial(half, manager.Barrier(WORKERS)), range(WORKERS))
        return {ROWS_PER_SECOND: sum(rates)}


WORKLOAD = Workload(
    description="JSON Lines, a Python filter and tokenizer, and pack, in 8 partitions",
    contenders=[
        Contender(HEADRACE, "two worker processes", partial(in_workers, WORKERS, "process")),
        Contender(HEADRACE, "two threads", partial(in_workers, WORKERS, "thread")),
        Contender("two processes", "four partitions each", bare, BARE),
    ],
    targets=[Speedup(0.9, BARE)],
)
