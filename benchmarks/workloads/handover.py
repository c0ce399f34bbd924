"""What it costs the training process to receive large batches from workers, by its CPU time.

That time limits the rate that one rank can take from any number of workers.
"""

import os
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import DATALOADER
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    Contender,
    Measurement,
    Metric,
    Speedup,
    Workload,
    require,
)

SHAPE, BATCH_SIZE, WORKERS = (3, 224, 224), 32, 2
WARM_UP_STEPS, STEPS = 30, 200
BATCHES_A_CPU_SECOND = Metric("batches/CPU s")
CEILING = Metric("rows/CPU s")
LOADERS = "DataLoader"


class Pictures:
    def __len__(self) -> int:
        return (WARM_UP_STEPS + STEPS) * BATCH_SIZE

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return np.full(SHAPE, index, np.float32), index


def received(batches: Iterable[Any]) -> Measurement:
    """Neither loader's pictures are read in the timed steps: that is the trainer's own work."""
    wall = cpu = 0.0
    for step, (pictures, labels) in enumerate(batches, 1):
        if step <= WARM_UP_STEPS:
            require(tuple(pictures.shape) == (BATCH_SIZE, *SHAPE), "the wrong shape")
            require(pictures[:, -1, -1, -1].tolist() == labels.tolist(), "the wrong pictures")
            wall, cpu = time.perf_counter(), time.process_time()
        elif step == WARM_UP_STEPS + STEPS:
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    rows = STEPS * BATCH_SIZE
    return {BATCHES_A_CPU_SECOND: STEPS / cpu, CEILING: rows / cpu, ROWS_PER_SECOND: rows / wall}


def headrace() -> Measurement:
    import headrace as hr

    return received(hr.torch.DataLoader(Pictures(), BATCH_SIZE, num_workers=WORKERS))


def pipeline() -> Measurement:
    import headrace as hr

    batches = hr.Dataset.from_indexable(Pictures()).batch(BATCH_SIZE)
    return received(batches.prefetch(2, workers=WORKERS, executor="process"))


def collated(rows: Any, batch_size: int, steps: int) -> Measurement:
    """With partitions, one worker joins the rows of all others. This is by its CPU time."""

    def seconds() -> float:
        (child,) = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        threads = Path(f"/proc/{child}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    shares = rows.repeat().batch(batch_size).shard_batches(1, 0, partitions=2 * WORKERS)
    with iter(shares.prefetch(2, workers=WORKERS, executor="process")) as batches:
        deque(islice(batches, WARM_UP_STEPS), 0)
        began = seconds()
        count = sum(len(labels) for _, labels in islice(batches, steps))
        return {CEILING: count / (seconds() - began)}


def collated_pictures() -> Measurement:
    import headrace as hr

    return collated(hr.Dataset.from_indexable(Pictures()), BATCH_SIZE, STEPS // 2)


def collated_tokens() -> Measurement:
    import headrace as hr

    rows = hr.Dataset.range(10**6).map(lambda n: (np.full(1024, n, np.int32), n))
    return collated(rows, BATCH_SIZE, 10 * STEPS)


def dataloader() -> Measurement:
    from torch.utils.data import DataLoader

    pictures: Any = Pictures()
    return received(DataLoader(pictures, BATCH_SIZE, num_workers=WORKERS))


WORKLOAD = Workload(
    description="3 x 224 x 224 float32 from two workers; batch 32; the training process's CPU time",
    contenders=[
        Contender(HEADRACE, "hr.torch.DataLoader, two workers", headrace),
        Contender(HEADRACE, "prefetch in two processes", pipeline),
        Contender(HEADRACE, "the collating worker, pictures", collated_pictures),
        Contender(HEADRACE, "the collating worker, rows of 4 kB", collated_tokens),
        Contender(DATALOADER, "two workers", dataloader, LOADERS),
    ],
    targets=[Speedup(10, LOADERS, BATCHES_A_CPU_SECOND), Speedup(None, LOADERS)],
)
