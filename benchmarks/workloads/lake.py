"""A recommender's input: partitioned Parquet, a row filter, a shuffle, and hashed ids.

The peer shuffles only inside a row group.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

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

DAYS, FILES_A_DAY, ROWS_A_FILE = 4, 2, 131_072
BATCH_SIZE, BUFFER_ROWS, BINS = 8192, 65_536, 1 << 20
DENSE, IDS = [f"d{n}" for n in range(13)], [f"c{n}" for n in range(26)]
BY_HAND = "pyarrow by hand"


def write_lake(folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, rows = np.random.default_rng(0), ROWS_A_FILE
    for day in range(DAYS):
        (folder / f"day={day}").mkdir(parents=True, exist_ok=True)
        for part in range(FILES_A_DAY):
            offsets = np.append(0, rng.integers(0, 20, rows).cumsum())
            columns = {
                "label": rng.integers(0, 2, rows, np.int8),
                **{name: rng.random(rows, np.float32) for name in DENSE},
                **{name: rng.integers(0, 10 ** (2 + n % 6), rows) for n, name in enumerate(IDS)},
                "history": pa.ListArray.from_arrays(offsets, rng.integers(0, 10**5, offsets[-1])),
            }
            path = folder / f"day={day}" / f"{part}.parquet"
            pq.write_table(pa.table(columns), path, row_group_size=BUFFER_ROWS)
    (folder / "_SUCCESS").touch()


def headrace(folder: Path) -> Iterator[Any]:
    import headrace as hr

    hashed = hr.layers.Hashing(BINS)

    def features(batch: Any) -> Any:
        dense = np.stack([batch[name] for name in DENSE], axis=1)
        ids = np.stack([hashed(batch[name]) for name in IDS], axis=1)
        return dense, ids, hashed(batch["history"]), batch["label"]

    rows = hr.ParquetDataset(folder).filter(lambda row: row["d0"] > 0.1)
    return iter(rows.shuffle(BUFFER_ROWS, seed=0).batch(BATCH_SIZE).map(features))


def by_hand(folder: Path, keras_bins: bool) -> Iterator[Any]:
    """It shuffles only within a row group, and leaves a short batch at the end of each."""
    import pyarrow.compute as pc
    import pyarrow.dataset as ds

    hashed: Callable[[Any], Any] = multiplied
    if keras_bins:
        from headrace.layers import Hashing

        hashed = Hashing(BINS)
    rng, lake = np.random.default_rng(0), ds.dataset(folder, partitioning="hive")
    for group in lake.to_batches(filter=pc.field("d0") > 0.1, batch_size=BUFFER_ROWS):
        shuffled = group.take(rng.permutation(len(group)))
        for start in range(0, len(shuffled), BATCH_SIZE):
            batch = shuffled.slice(start, BATCH_SIZE)
            dense = np.stack([batch[name].to_numpy() for name in DENSE], axis=1)
            ids = np.stack([hashed(batch[name].to_numpy()) for name in IDS], axis=1)
            offsets = batch["history"].offsets.to_numpy()
            history = hashed(batch["history"].flatten().to_numpy()), offsets - offsets[0]
            yield dense, ids, history, batch["label"].to_numpy()


def multiplied(ids: Any) -> Any:
    return (ids.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(44)).view(np.int64)


def epoch(batches: Callable[[Path], Iterator[Any]]) -> Measurement:
    folder = cached_file("lake", write_lake)
    next(batches(folder))
    rows, started = 0, time.process_time()
    for dense, ids, _, _ in batches(folder):
        require(dense[:, 0].min() >= 0.1 and ids.shape == (len(dense), len(IDS)), "wrong rows")
        rows += len(dense)
    seconds = time.process_time() - started
    require(abs(rows / (DAYS * FILES_A_DAY * ROWS_A_FILE) - 0.9) < 0.01, "rows are missing")
    return {ROWS_PER_SECOND: rows / seconds}


WORKLOAD = Workload(
    description="partitioned Parquet, row filter, shuffle, batch 8,192, hashing; rows a CPU second",
    contenders=[
        Contender(HEADRACE, "as usually written", partial(epoch, headrace)),
        Contender(
            "pyarrow", "the same hash", partial(epoch, partial(by_hand, keras_bins=True)), BY_HAND
        ),
        Contender(
            "pyarrow",
            "a multiplication as the hash",
            partial(epoch, partial(by_hand, keras_bins=False)),
            "a cheaper hash",
        ),
    ],
    targets=[Speedup(1, BY_HAND), Speedup(None, "a cheaper hash")],
)
