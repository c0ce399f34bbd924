"""What it costs one rank to run many partitions of a cheap packed stream, by CPU time."""

import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.epochs import MIN_TIMED_SECONDS
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

DOCUMENTS = 200_000
LENGTH = 512
BATCH_SIZE = PARTITIONS = 64
WARM_UP_STEPS = 100


def write_documents(path: Path) -> None:
    lengths = np.random.default_rng(0).lognormal(mean=5.5, sigma=0.8, size=DOCUMENTS).astype(int)
    with path.open("w") as file:
        file.writelines(f'{{"text": "{"a" * length}"}}\n' for length in lengths + 1)


def steps(partitions: int | None) -> Measurement:
    import headrace as hr

    rows = (
        hr.JsonLinesDataset(cached_file("copies.jsonl", write_documents))
        .repeat()
        .map(lambda page: np.frombuffer(page["text"].encode(), np.uint8))
        .pack(LENGTH)
    )
    with iter(rows.batch(BATCH_SIZE).shard_batches(1, 0, partitions=partitions)) as batches:
        for _ in range(WARM_UP_STEPS):
            tokens = next(batches)["input_ids"]
            require(tokens.shape == (BATCH_SIZE, LENGTH) and (tokens == 97).all(), "wrong tokens")
        count, started = 0, time.process_time()
        while (seconds := time.process_time() - started) < 4 * MIN_TIMED_SECONDS:
            count += len(next(batches)["input_ids"])
    return {ROWS_PER_SECOND: count / seconds}


WORKLOAD = Workload(
    description="JSON Lines, a cheap map and pack(512); batch 64; rows a CPU second",
    contenders=[
        Contender(HEADRACE, "64 partitions on one rank", partial(steps, PARTITIONS)),
        Contender(HEADRACE, "no partitions", partial(steps, None), "undivided"),
    ],
    targets=[Speedup(0.67, "undivided")],
)
