"""Functions of one small row, as NumPy users write them, each followed by `batch`."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.peers import BARE_LOOP
from benchmarks.row_cases import LARGE_OR_TEXT, SMALL, Case
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    Contender,
    Measurement,
    Medians,
    Verdict,
    Workload,
    require,
)

BATCH_SIZE = 128
TIMED_SECONDS = 0.2
ROW_PATH = "optimize=False"


def each_leaf(function: Callable[..., Any], *values: Any) -> Any:
    if isinstance(values[0], tuple):
        return tuple(each_leaf(function, *parts) for parts in zip(*values, strict=True))
    if isinstance(values[0], dict):
        return {key: each_leaf(function, *(one[key] for one in values)) for key in values[0]}
    return function(*values)


def rows_of(columns: Any) -> Iterable[Any]:
    if isinstance(columns, tuple):
        return zip(*map(rows_of, columns), strict=True)
    if isinstance(columns, dict):
        return (dict(zip(columns, row, strict=True)) for row in rows_of(tuple(columns.values())))
    return columns


def stacked(rows: Any) -> Any:
    if isinstance(rows[0], tuple):
        return tuple(map(stacked, zip(*rows, strict=True)))
    if isinstance(rows[0], dict):
        return {key: stacked([row[key] for row in rows]) for key in rows[0]}
    return np.array(rows)


def bare_loop(case: Case, columns: tuple[Any, ...]) -> Iterator[Any]:
    function, batch = case.function, []
    for row in rows_of(columns):
        if not case.is_filter:
            batch.append(function(*row))
        elif function(*row):
            batch.append(row)
        if len(batch) == BATCH_SIZE:
            yield stacked(batch)
            batch = []
    if batch:
        yield stacked(batch)


def require_equal(ours: Any, theirs: Any) -> None:
    # headrace gives Python's numbers 32 bits.
    require(np.array_equal(ours, theirs.astype(ours.dtype)), "differs from the bare loop")


def timed(epoch: Callable[[], Iterable[Any]], rows: int) -> Measurement:
    epochs, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < TIMED_SECONDS:
        for _ in epoch():
            pass
        epochs += 1
    return {ROWS_PER_SECOND: epochs * rows / seconds}


def measure_headrace(case: Case, optimize: bool = True) -> Measurement:
    import headrace as hr

    columns = case.columns()
    rows = hr.Dataset.from_tensor_slices(columns)
    dataset = rows.filter(case.function) if case.is_filter else rows.map(case.function)
    dataset = dataset.batch(BATCH_SIZE).with_options(hr.Options(optimize=optimize))
    for pair in zip(dataset, bare_loop(case, columns), strict=True):
        each_leaf(require_equal, *pair)
    return timed(lambda: dataset, len(columns[-1]))


def measure_bare_loop(case: Case) -> Measurement:
    columns = case.columns()
    return timed(partial(bare_loop, case, columns), len(columns[-1]))


@dataclass(frozen=True)
class MeanSpeedup:
    """The geometric mean of headrace's speed over the other side's, across some cases."""

    subject: str
    pairs: list[tuple[Contender, Contender]]
    factor: float | None

    def judge(self, medians: Medians) -> Verdict:
        ours, theirs = (
            math.exp(np.mean([math.log(medians[one][ROWS_PER_SECOND]) for one in side]))
            for side in zip(*self.pairs, strict=True)
        )
        return Verdict(
            subject=self.subject,
            headrace=ROWS_PER_SECOND.format(ours),
            beside=f"{self.pairs[0][1].group} {ROWS_PER_SECOND.format(theirs)}",
            measured=f"{ours / theirs:.2f}x",
            target="" if self.factor is None else f">= {self.factor:g}x",
            met=None if self.factor is None else ours / theirs >= self.factor,
        )


def pair(case: Case) -> tuple[Contender, Contender]:
    """Small rows stand beside a bare loop, and the others beside headrace's own row path."""
    ours = Contender(HEADRACE, case.name, partial(measure_headrace, case))
    if case in SMALL:
        return ours, Contender(BARE_LOOP, case.name, partial(measure_bare_loop, case), BARE_LOOP)
    by_row = partial(measure_headrace, case, optimize=False)
    return ours, Contender(HEADRACE, f"{case.name}, {ROW_PATH}", by_row, ROW_PATH)


PAIRS = {case: pair(case) for case in [*SMALL, *LARGE_OR_TEXT]}

WORKLOAD = Workload(
    description="typical functions of one row, in map or filter before batch(128)",
    contenders=[contender for both in PAIRS.values() for contender in both],
    targets=[
        MeanSpeedup("small rows, geometric mean", [PAIRS[case] for case in SMALL], 5),
        *(MeanSpeedup(case.name, [PAIRS[case]], None) for case in SMALL),
        # No slower, within the noise of a measurement.
        *(MeanSpeedup(case.name, [PAIRS[case]], 0.95) for case in LARGE_OR_TEXT),
    ],
)
