"""Image and caption samples in WebDataset's tar shards, streamed and shuffled."""

import io
import itertools
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.workload import (
    HEADRACE,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

SHARDS = 4
SHARD_ROWS = 2500
SHUFFLE_SIZE = 500
WEBDATASET = "webdataset"


def image(number: int) -> bytes:
    return np.random.default_rng(number).bytes(15_000 + number * 37 % 10_000)


def caption(number: int) -> bytes:
    return b"a photograph of thing number %d" % number


def write_shard(shard: int, path: Path) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for number in range(shard * SHARD_ROWS, (shard + 1) * SHARD_ROWS):
            for field, content in {"jpg": image(number), "txt": caption(number)}.items():
                member = tarfile.TarInfo(f"{number:09}.{field}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


@dataclass(frozen=True)
class Samples:
    """The answer key. Nothing is batched, so a batch is one sample."""

    rows: int = SHARDS * SHARD_ROWS
    shuffle_size: int = SHUFFLE_SIZE
    batch_size: int = 1

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        sample, number = batch[0], int(batch[1][0])
        require((sample["jpg"], sample["txt"]) == (image(number), caption(number)), "wrong fields")
        return np.array([number])


def singly(dataset: Any) -> Iterator[Batch]:
    return ((sample, (sample["__key__"],)) for sample in dataset)


def headrace(paths: list[str]) -> Epoch:
    import headrace as hr

    return partial(singly, hr.WebDataset(paths).shuffle(SHUFFLE_SIZE, seed=0))


def webdataset(paths: list[str]) -> Epoch:
    import webdataset as wds

    seeds = itertools.count()
    return lambda: singly(
        wds.WebDataset(paths, shardshuffle=False).shuffle(
            SHUFFLE_SIZE, initial=SHUFFLE_SIZE, seed=next(seeds)
        )
    )


def whole_epochs(build: Callable[[list[str]], Epoch]) -> Measurement:
    paths = [cached_file(f"samples-{n}.tar", partial(write_shard, n)) for n in range(SHARDS)]
    return measure_epochs(build(list(map(str, paths))), Samples())


WORKLOAD = Workload(
    description="10,000 samples of a 20 kB field and a caption in 4 tar files; shuffle 500",
    contenders=[
        Contender(HEADRACE, "WebDataset", partial(whole_epochs, headrace)),
        Contender(WEBDATASET, "WebDataset", partial(whole_epochs, webdataset), "streaming"),
    ],
    targets=[Speedup(8, "streaming")],
)
