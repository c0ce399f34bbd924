"""Documents in a JSON Lines file, streamed, shuffled and batched."""

import json
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.memory import peak_mebibytes
from benchmarks.workload import (
    DATA_FOLDER,
    HEADRACE,
    PEAK_MEBIBYTES,
    Contender,
    Growth,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

ROWS = 50_000
SHUFFLE_SIZE = 1000
BATCH_SIZE = 64
HUGGING_FACE = "Hugging Face"


@dataclass(frozen=True)
class Documents:
    """The file, and the answer key for batches of it."""

    path: Path
    texts: list[str]
    rows: int = ROWS
    shuffle_size: int = SHUFFLE_SIZE
    batch_size: int = BATCH_SIZE

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        texts, ids = batch
        require(list(texts) == [self.texts[n] for n in ids], "texts do not match their ids")
        return np.asarray(ids, np.int64)


def write_documents(path: Path) -> None:
    """Prose of about 1.6 kB, with line ends, quotes and some text beyond ASCII."""
    rng = np.random.default_rng(0)
    letters = list("etaoinshrdlucmfwyp")
    words = ["".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(2000)]
    vocabulary = np.array([*words, *["end.\n"] * 30, *['"so"'] * 10, "café", "it’s"], object)
    with path.open("w", encoding="utf-8") as file:
        for number in range(ROWS):
            text = " ".join(rng.choice(vocabulary, int(rng.lognormal(5.37, 0.6))))
            record = {"id": number, "url": f"https://example.org/{number}", "text": text}
            file.write(json.dumps(record, ensure_ascii=False) + "\n")


def make_documents() -> Documents:
    path = cached_file("documents.jsonl", write_documents)
    with path.open("rb") as file:
        return Documents(path, [json.loads(line)["text"] for line in file])


def headrace(path: Path) -> Epoch:
    import headrace as hr

    dataset = hr.JsonLinesDataset(path).shuffle(SHUFFLE_SIZE, seed=0).batch(BATCH_SIZE)
    return lambda: ((batch["text"], batch["id"]) for batch in dataset)


def hugging_face(path: Path) -> Epoch:
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    import datasets

    rows = datasets.IterableDataset.from_json(str(path), cache_dir=str(DATA_FOLDER / "datasets"))
    dataset = rows.shuffle(seed=0, buffer_size=SHUFFLE_SIZE)

    def epoch() -> Iterator[Batch]:
        dataset.set_epoch(dataset.epoch + 1)
        return ((batch["text"], batch["id"]) for batch in dataset.iter(BATCH_SIZE))

    return epoch


def whole_epochs(build: Callable[[Path], Epoch]) -> Measurement:
    data = make_documents()
    return measure_epochs(build(data.path), data)


def read_once(path: Path, rows: int) -> Measurement:
    require(sum(len(ids) for _, ids in headrace(path)()) == rows, "rows are missing")
    return {PEAK_MEBIBYTES: peak_mebibytes()}


def peak_memory(copies: int) -> Measurement:
    source = cached_file("documents.jsonl", write_documents)

    def write_copies(path: Path) -> None:
        with path.open("wb") as file:
            file.writelines([source.read_bytes()] * copies)

    path = cached_file(f"documents_x{copies}.jsonl", write_copies) if copies > 1 else source
    # A process has only one peak, and this one has held all the texts.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(read_once, path, copies * ROWS).result()


SMALL = Contender(HEADRACE, "50,000 documents", partial(peak_memory, 1))
LARGE = Contender(HEADRACE, "500,000 documents", partial(peak_memory, 10))

WORKLOAD = Workload(
    description="50,000 JSON Lines documents of about 1.6 kB; shuffle 1,000; batch 64",
    contenders=[
        Contender(HEADRACE, "JsonLinesDataset", partial(whole_epochs, headrace)),
        SMALL,
        LARGE,
        Contender(HUGGING_FACE, "streaming", partial(whole_epochs, hugging_face), "streaming"),
    ],
    targets=[Speedup(2, "streaming"), Growth("peak memory", PEAK_MEBIBYTES, SMALL, LARGE, 1.1)],
)
