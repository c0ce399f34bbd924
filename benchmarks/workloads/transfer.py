"""How much data the coordinator can send to workers and take back, when they do nothing to it.

A byte's round trip counts once.
"""

import contextlib
import time
from functools import partial
from typing import Any

import numpy as np

from benchmarks.scaling import ON_RAY, Ratio, local_ray
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    Contender,
    Measurement,
    Metric,
    Workload,
    require,
)

MEGABYTES_PER_SECOND = Metric("MB/s")
TIMED_SECONDS = 1.0


def unchanged(row: Any) -> Any:
    return row


def round_trips(executor: Any, shape: tuple[int, int], batch_size: int) -> Measurement:
    """Each byte goes out and comes back, and is counted once."""
    import headrace as hr

    rows = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    with local_ray() if executor == "ray" else contextlib.nullcontext():
        mapped = hr.Dataset.from_tensor_slices(rows).map(
            unchanged, 2 if executor == "process" else None, executor=executor
        )
        dataset = mapped.batch(batch_size)
        require(np.array_equal(np.concatenate(list(dataset)), rows), "the rows changed")
        count, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < TIMED_SECONDS:
            require(sum(map(len, dataset)) == len(rows), "an epoch had the wrong number of rows")
            count += len(rows)
    rate = count / seconds
    return {ROWS_PER_SECOND: rate, MEGABYTES_PER_SECOND: rate * shape[1] / 1e6}


def workload() -> Workload:
    contenders, targets = [], []
    for size, shape, batch_size, metric in (
        ("1 MiB rows", (256, 1 << 20), 8, MEGABYTES_PER_SECOND),
        ("8-byte rows", (200_000, 8), 1024, ROWS_PER_SECOND),
    ):
        measure = partial(round_trips, shape=shape, batch_size=batch_size)
        serial = Contender(HEADRACE, f"no workers, {size}", partial(measure, "thread"))
        processes = Contender(HEADRACE, f"2 processes, {size}", partial(measure, "process"))
        ray = Contender(ON_RAY, f"every core, {size}", partial(measure, "ray"))
        contenders += [serial, processes, ray]
        targets += [
            Ratio(f"{size}, processes over no workers", processes, [serial], metric),
            Ratio(f"{size}, Ray over no workers", ray, [serial], metric),
        ]
    return Workload("rows go to workers and come back unchanged", contenders, targets)


WORKLOAD = workload()
