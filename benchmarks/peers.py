"""How the peers run an epoch, for the workloads to share. Each is imported only when used."""

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.epochs import Batch, Epoch

DATALOADER = "DataLoader"
TF_DATA = "tf.data"
GRAIN = "Grain"
BARE_LOOP = "bare loop"

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(CORES, 8)


def dataloader_epoch(
    rows: Any,
    batch_size: int,
    *,
    workers: int = 0,
    collate: Callable[[Any], Batch] | None = None,
) -> Epoch:
    from torch.utils.data import DataLoader

    loader = DataLoader(
        rows,
        batch_size=batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        collate_fn=collate,
    )
    return lambda: loader


def grain_epoch(
    rows: Any,
    batch_size: int,
    *,
    transform: Callable[[Any], Any] | None = None,
) -> Epoch:
    import grain

    seeds = itertools.count()
    # Reader threads only contend for the GIL when the rows are in memory.
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)

    def epoch() -> Iterable[Batch]:
        dataset = grain.MapDataset.source(rows).shuffle(seed=next(seeds))
        if transform is not None:
            dataset = dataset.map(transform)
        batches: Iterable[Batch] = dataset.batch(batch_size).to_iter_dataset(options)
        return batches

    return epoch
