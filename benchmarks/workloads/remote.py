"""Parquet, TFRecord and tar files from a server that adds 30 ms to each request.

The bytes that were fetched are also set beside the size of the files.
"""

import io
import os
import tarfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import slow_server
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    SECONDS,
    Contender,
    Measurement,
    Medians,
    Metric,
    Verdict,
    Workload,
    cached_file,
    require,
)

FILES, FILE_ROWS, ROW_BYTES, GROUP_ROWS = 8, 1000, 20_000, 250
ROWS = FILES * FILE_ROWS
MANY_FILES = 200
SHARE_OF_BYTES = Metric("times the files' bytes", decimals=3)
REQUESTS = Metric("requests")


def write(kind: str, number: int, path: Path) -> None:
    random = np.random.default_rng(number)
    rows = [random.bytes(ROW_BYTES) for _ in range(FILE_ROWS)]
    if kind == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.table({"bin": rows}), path, row_group_size=GROUP_ROWS)
    elif kind == "tar":
        with tarfile.open(path, "w") as archive:
            for key, row in enumerate(rows):
                member = tarfile.TarInfo(f"{number}-{key}.bin")
                member.size = len(row)
                archive.addfile(member, io.BytesIO(row))
    else:
        import headrace as hr

        with hr.io.TFRecordWriter(path) as writer:
            for row in rows:
                writer.write(hr.io.serialize_example({"bin": row}))


def files(kind: str) -> list[Path]:
    return [cached_file(f"remote-{n}.{kind}", partial(write, kind, n)) for n in range(FILES)]


def reader(kind: str) -> Callable[[list[str]], Any]:
    import headrace as hr

    if kind == "tfrecord":
        features = {"bin": hr.io.FixedLenFeature([], bytes)}
        parse = partial(hr.io.parse_single_example, features=features)
        return lambda urls: hr.TFRecordDataset(urls).map(parse)
    return hr.ParquetDataset if kind == "parquet" else hr.WebDataset


def in_blocks(kind: str) -> Callable[[list[str]], Any]:
    return lambda urls: reader(kind)(urls).block_shuffle(GROUP_ROWS, 8, seed=0)


def hugging_face(kind: str) -> Callable[[list[str]], Any]:
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    os.environ |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    import datasets

    builder = "webdataset" if kind == "tar" else kind
    return lambda urls: datasets.load_dataset(
        builder, data_files=urls, split="train", streaming=True
    )


def web_dataset(_: str) -> Callable[[list[str]], Any]:
    import webdataset

    return lambda urls: webdataset.WebDataset(urls, shardshuffle=False)


def epoch(
    kind: str, system: Callable[[str], Callable[[list[str]], Iterable[Any]]], indexed: bool = False
) -> Measurement:
    """From the list of URLs to the last row, after a first file that pays for the imports."""
    paths, read = files(kind), system(kind)
    with slow_server.serving() as url:
        urls = [f"{url}/{path.name}" for path in paths]
        sum(1 for _ in read(urls[:1]))
        slow_server.counts(url)
        began = time.perf_counter()
        rows = read(urls)
        if indexed:  # The scan that `headrace index` saves is not an epoch's work.
            slow_server.counts(url)
            began = time.perf_counter()
        size = sum(len(row["bin"]) for row in rows)
        seconds = time.perf_counter() - began
        requests, sent = slow_server.counts(url)
    require(size == ROWS * ROW_BYTES, f"{size} bytes of rows")
    share = sent / sum(path.stat().st_size for path in paths)
    return {ROWS_PER_SECOND: ROWS / seconds, SHARE_OF_BYTES: share, REQUESTS: requests}


def first_shuffled_batch() -> Measurement:
    """Without a stored index, so all the files are scanned first."""
    import headrace as hr

    paths = files("tfrecord")
    with slow_server.serving() as url:
        began = time.perf_counter()
        dataset = hr.TFRecordDataset([f"{url}/{path.name}" for path in paths])
        require(len(next(iter(dataset.global_shuffle(0).batch(64)))) == 64, "a short batch")
        return {SECONDS: time.perf_counter() - began}


def first_state() -> Measurement:
    import headrace as hr

    name = files("tfrecord")[0].name
    with slow_server.serving() as url:
        iterator = iter(hr.TFRecordDataset([f"{url}/{name}?copy={n}" for n in range(MANY_FILES)]))
        began = time.perf_counter()
        iterator.state_dict()
        return {SECONDS: time.perf_counter() - began}


@dataclass(frozen=True)
class Ahead:
    ours: Contender
    peer: Contender

    def judge(self, medians: Medians) -> Verdict:
        ours, theirs = (medians[side][ROWS_PER_SECOND] for side in (self.ours, self.peer))
        beside = f"{self.peer.system} {ROWS_PER_SECOND.format(theirs)}"
        shown = ROWS_PER_SECOND.format(ours)
        return Verdict(
            self.ours.form, shown, beside, f"{ours / theirs:.2f}x", "> 1x", ours > theirs
        )


@dataclass(frozen=True)
class AtMost:
    ours: Contender
    metric: Metric
    most: float

    def judge(self, medians: Medians) -> Verdict:
        figures = medians[self.ours]
        shown, target = self.metric.format(figures[self.metric]), f"<= {self.most:g}"
        beside = REQUESTS.format(figures[REQUESTS]) if REQUESTS in figures else ""
        met = figures[self.metric] <= self.most
        return Verdict(self.ours.form, shown, beside, shown, target, met)


KINDS = ("parquet", "tfrecord", "tar")
IN_ORDER = {kind: Contender(HEADRACE, kind, partial(epoch, kind, reader)) for kind in KINDS}
IN_BLOCKS = [
    Contender(HEADRACE, f"{kind}, block_shuffle", partial(epoch, kind, in_blocks, True))
    for kind in KINDS
]
FIRST_BATCH = Contender(HEADRACE, "first batch of a global_shuffle", first_shuffled_batch)
FIRST_STATE = Contender(HEADRACE, f"first state over {MANY_FILES} files", first_state)
PEERS = [
    Contender("Hugging Face", "parquet", partial(epoch, "parquet", hugging_face)),
    Contender("Hugging Face", "tar", partial(epoch, "tar", hugging_face)),
    Contender("webdataset", "tar", partial(epoch, "tar", web_dataset)),
]

WORKLOAD = Workload(
    f"{ROWS:,} rows of 20 kB in {FILES} files, from a server that adds 30 ms to each request",
    [*IN_ORDER.values(), *IN_BLOCKS, FIRST_BATCH, FIRST_STATE, *PEERS],
    [
        *(Ahead(IN_ORDER[peer.form], peer) for peer in PEERS),
        *(AtMost(ours, SHARE_OF_BYTES, 1.15) for ours in IN_ORDER.values()),
        *(AtMost(ours, SHARE_OF_BYTES, 1.3) for ours in IN_BLOCKS),
        AtMost(FIRST_BATCH, SECONDS, 3),
        AtMost(FIRST_STATE, SECONDS, 1.5),
    ],
)
