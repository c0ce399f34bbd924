"""What it costs to get from a large array to its first shuffled batch.

The library is already imported. Memory is the growth of the peak resident size.
"""

import importlib
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.epochs import Epoch
from benchmarks.images import Images, stamp_row_numbers
from benchmarks.memory import peak_mebibytes
from benchmarks.peers import DATALOADER, GRAIN, TF_DATA
from benchmarks.workload import (
    ADDED_MEBIBYTES,
    HEADRACE,
    SECONDS,
    Contender,
    Limit,
    Measurement,
    Workload,
    require,
)
from benchmarks.workloads import arrays

ROWS = 2**20


def gibibyte_of_images() -> Images:
    """Touch every page and free nothing, so that the peak so far is what is in use now."""
    labels = np.arange(ROWS, dtype=np.int64)
    pixels = np.full((ROWS, 32, 32), 7, dtype=np.uint8)
    stamp_row_numbers(pixels, labels)
    return Images(pixels, labels)


def measure_first_batch(library: str, build: Callable[[Images], Epoch]) -> Measurement:
    importlib.import_module(library)
    images = gibibyte_of_images()

    peak_before = peak_mebibytes()
    started = time.perf_counter()
    batches = iter(build(images)())
    batch = next(batches)
    seconds = time.perf_counter() - started
    added = peak_mebibytes() - peak_before

    ids = images.identify(batch)
    require(len(ids) == images.batch_size, "wrong batch size")
    require(np.abs(np.diff(ids)).mean() > ROWS / 8, "the batch is not drawn from the whole array")
    return {SECONDS: seconds, ADDED_MEBIBYTES: added}


def contender(system: str, form: str, library: str, build: Callable[[Images], Epoch]) -> Contender:
    return Contender(system, form, partial(measure_first_batch, library, build))


WORKLOAD = Workload(
    description="first batch of 128 from a full shuffle of a 1 GiB array (1,048,576 x 32 x 32)",
    # One form a system: a process has only one peak.
    contenders=[
        contender(HEADRACE, "shuffle, batch", "headrace", arrays.headrace),
        contender(DATALOADER, "NumPy rows", "torch", arrays.dataloader_numpy),
        contender(TF_DATA, "shuffle, batch", "tensorflow", arrays.tf_data),
        contender(GRAIN, "no threads", "grain", arrays.grain),
    ],
    targets=[Limit("time", SECONDS, 0.1), Limit("peak memory", ADDED_MEBIBYTES, 64)],
)
