"""A dozen tf.data programs, on TensorFlow and on headrace.tensorflow, by CPU time."""

import importlib
import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import TF_DATA
from benchmarks.tf_programs import PROGRAMS
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    Contender,
    Measurement,
    Workload,
    cached_file,
    require,
)
from benchmarks.workloads.row_functions import MeanSpeedup

Program = Callable[[Any], Any]
TIMED_SECONDS = 1.0


def summary(tf: Any, dataset: Any) -> list[Any]:
    """For each component of an epoch: its dtype, its shape, and the mean of its squares."""
    found = []
    for batches in zip(*map(tf.nest.flatten, dataset.as_numpy_iterator()), strict=True):
        values = np.concatenate(batches)
        numbers = np.vectorize(len)(values) if values.dtype == object else values
        power = np.square(numbers, dtype=np.float32).mean(dtype=float)
        found.append([values.dtype.name, list(values.shape), float(power)])
    return found


def write_answer(program: Program, path: Path) -> None:
    import tensorflow as tf

    path.write_text(json.dumps(summary(tf, program(tf))))


def measure(module: str, program: Program) -> Measurement:
    tf = importlib.import_module(module)
    dataset = program(tf).prefetch(tf.data.AUTOTUNE)
    answer = cached_file(f"unchanged-{program.__name__}.json", partial(write_answer, program))
    found = summary(tf, dataset)
    for got, want in zip(found, json.loads(answer.read_text()), strict=True):
        is_alike = got[:2] == want[:2] and math.isclose(got[2], want[2], rel_tol=0.1)
        require(is_alike, f"{program.__name__} gave {got}, and TensorFlow {want}")
    epochs, started = 0, time.process_time()
    while (seconds := time.process_time() - started) < TIMED_SECONDS:
        for _ in dataset.as_numpy_iterator():
            pass
        epochs += 1
    return {ROWS_PER_SECOND: epochs * found[0][1][0] / seconds}


def pair(program: Program) -> tuple[Contender, Contender]:
    name = program.__name__
    ours = Contender(HEADRACE, name, partial(measure, "headrace.tensorflow", program))
    return ours, Contender(TF_DATA, name, partial(measure, "tensorflow", program), TF_DATA)


PAIRS = list(map(pair, PROGRAMS))

WORKLOAD = Workload(
    description="twelve tf.data programs with only the import changed; rows a CPU second",
    contenders=[contender for both in PAIRS for contender in both],
    targets=[
        MeanSpeedup("geometric mean", PAIRS, 2),
        *(MeanSpeedup(both[0].form, [both], 0.9) for both in PAIRS),
    ],
)
