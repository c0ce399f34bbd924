"""Slimming an event file, beside copying it.

Unlike a copy, `slim` also verifies the checksums and syncs its output.
"""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.workload import (
    HEADRACE,
    SECONDS,
    Contender,
    Measurement,
    Medians,
    Verdict,
    Workload,
    cached_file,
    require,
)

COPY = "shutil"
REPEATS = 5
SCALARS = 2_000_000


def write_events(path: Path, graphs: int, scalars: int) -> None:
    """Half of a graph's 50 MB is in a node, and half in its function library."""
    from tensorboard.compat.proto import event_pb2, graph_pb2, meta_graph_pb2

    from headrace._core.data import _native

    graph = graph_pb2.GraphDef()
    for node in (graph.node.add(name="top"), graph.library.function.add().node_def.add(name="in")):
        tensor = node.attr["value"].tensor
        node.op, tensor.dtype = "Const", 1
        tensor.tensor_shape.dim.add(size=6_250_000)
        tensor.tensor_content = np.random.default_rng(0).bytes(25_000_000)
    holders = {"graph_def": graph, "meta_graph_def": meta_graph_pb2.MetaGraphDef(graph_def=graph)}
    with path.open("wb") as file:
        for field, message in list(holders.items()) * graphs:
            event = event_pb2.Event(wall_time=1, **{field: message.SerializeToString()})
            file.write(_native.frame_tfrecord(event.SerializeToString()))
        event = event_pb2.Event(wall_time=1)
        value = event.summary.value.add(tag="train/loss")
        for step in range(scalars):
            event.step, value.simple_value = step, 1 / (step + 1)
            file.write(_native.frame_tfrecord(event.SerializeToString()))


def slim(source: Path, target: Path) -> None:
    import headrace as hr

    report = hr.summary.slim(source, target.parent, progress=False)
    require(not report.problems, f"problems: {report.problems}")
    if report.constants_stripped:
        require(report.bytes_after < 200_000, "the output is too large")
    else:
        require(report.bytes_after == report.bytes_before, "scalars were lost")


def copy(source: Path, target: Path, sync: bool) -> None:
    shutil.copyfile(source, target)
    if sync:
        with target.open("rb+") as file:
            os.fsync(file.fileno())


def measure(work: Callable[[Path, Path], None], graphs: int, scalars: int) -> Measurement:
    name = f"slim-{graphs}-{scalars}.tfevents"
    source = cached_file(name, partial(write_events, graphs=graphs, scalars=scalars))
    samples = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory(dir=source.parent) as folder:
            started = time.perf_counter()
            work(source, Path(folder, name))
            samples.append(time.perf_counter() - started)
    return {SECONDS: statistics.median(samples)}


@dataclass(frozen=True)
class TimesCopy:
    slimming: Contender
    copying: Contender
    most: float

    def judge(self, medians: Medians) -> Verdict:
        ours, theirs = medians[self.slimming][SECONDS], medians[self.copying][SECONDS]
        return Verdict(
            subject=f"{self.slimming.form}, against {self.copying.form}",
            headrace=SECONDS.format(ours),
            beside=f"{self.copying.form} {SECONDS.format(theirs)}",
            measured=f"{ours / theirs:.2f}x",
            target=f"<= {self.most:g}x",
            met=ours <= self.most * theirs,
        )


def comparisons(form: str, **content: int) -> list[TimesCopy]:
    """`slim` waits until its output is on disk, which a plain copy does not; so both are timed."""
    slimming = Contender(HEADRACE, form, partial(measure, slim, **content))
    return [
        TimesCopy(
            slimming,
            Contender(COPY, name, partial(measure, partial(copy, sync=sync), **content), form),
            most=3,
        )
        for name, sync in (("copyfile", False), ("copyfile and fsync", True))
    ]


TARGETS = [
    *comparisons("300 MB of graphs", graphs=3, scalars=100),
    *comparisons("2,000,000 scalars", graphs=0, scalars=SCALARS),
]

WORKLOAD = Workload(
    description="slimming an event file that is in the page cache, beside copying it",
    contenders=list(dict.fromkeys(c for t in TARGETS for c in (t.slimming, t.copying))),
    targets=TARGETS,
)
