"""Raw, compressed text from three sources: mixed, tokenised, packed, shuffled and batched.

It also measures the share that one of 64 ranks tokenises, and a late restore beside an early one.
"""

import functools
import io
import itertools
import json
import os
import sysconfig
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import GRAIN, WORKERS
from benchmarks.workload import (
    DATA_FOLDER,
    HEADRACE,
    SECONDS,
    Contender,
    Growth,
    Measurement,
    Medians,
    Metric,
    Speedup,
    Verdict,
    Workload,
    cached_file,
    require,
)

WEIGHTS = {"a": 0.5, "b": 0.3, "c": 0.2}
SHARDS, DOCUMENTS_A_SHARD, DOCUMENT_CHARACTERS = 64, 48, 1600
LENGTH, SHUFFLE_SIZE, BATCH_SIZE = 1024, 64, 64
WARM_UP_STEPS, STEPS = 8, 48
END_OF_TEXT = 50256
TOKENS_PER_SECOND = Metric("tokens/s")
FAIR_SHARES = Metric("of 1/64", decimals=2)
BARE, LOADERS = "the tokenizer alone", "loaders"


def write_corpus(folder: Path) -> None:
    """The standard library's source, cut into documents, and reused if there is too little."""
    import pyarrow as pa

    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(path.read_text("utf-8") for path in modules)
    starts = itertools.cycle(range(0, len(text) - DOCUMENT_CHARACTERS, DOCUMENT_CHARACTERS))
    folder.mkdir(exist_ok=True)
    for name, shard in itertools.product(WEIGHTS, range(SHARDS)):
        with pa.output_stream(folder / f"{name}-{shard:02}.jsonl.zst") as file:
            for start in itertools.islice(starts, DOCUMENTS_A_SHARD):
                record = {"text": text[start : start + DOCUMENT_CHARACTERS]}
                file.write(json.dumps(record).encode() + b"\n")


def files(name: str) -> list[str]:
    return sorted(map(str, cached_file("pretrain", write_corpus).glob(f"{name}-*")))


def records(path: str) -> list[dict[str, str]]:
    import pyarrow as pa

    with pa.input_stream(path) as file:
        return list(map(json.loads, io.BytesIO(file.read())))


@functools.cache
def tokenizer() -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("openai-community/gpt2")


def tokenize(record: dict[str, str]) -> Any:
    (encoding,) = tokenizer().encode_batch_fast([record["text"]])
    return np.array([*encoding.ids, END_OF_TEXT], np.int32)


def rate(batches: Iterable[Any]) -> Measurement:
    steps = iter(batches)
    for batch in itertools.islice(steps, WARM_UP_STEPS):
        require(np.shape(batch) == (BATCH_SIZE, LENGTH), f"a batch of {np.shape(batch)}")
        ends = np.count_nonzero(np.asarray(batch) == END_OF_TEXT)
        require(BATCH_SIZE / 2 < ends < 4 * BATCH_SIZE, f"{ends} documents end in a batch")
    start = time.perf_counter()
    tokens = sum(np.size(batch) for batch in itertools.islice(steps, STEPS))
    return {TOKENS_PER_SECOND: tokens / (time.perf_counter() - start)}


def bare() -> Measurement:
    """Texts in memory, in batches that the tokenizer spreads over all cores."""
    texts = [record["text"] for name in WEIGHTS for path in files(name) for record in records(path)]
    encode = tokenizer().encode_batch_fast
    encode(texts[-700:])
    start = time.perf_counter()
    tokens = sum(len(e.ids) + 1 for at in range(0, 4608, 256) for e in encode(texts[at : at + 256]))
    return {TOKENS_PER_SECOND: tokens / (time.perf_counter() - start)}


def packed(function: Callable[..., Any], *, repeat: bool = True, threads: bool = True) -> Any:
    import headrace as hr

    sources = {name: hr.JsonLinesDataset(files(name)) for name in WEIGHTS}
    mixed = hr.Dataset.mix({k: v.repeat() if repeat else v for k, v in sources.items()}, WEIGHTS)
    rows = mixed.map(function, hr.AUTOTUNE if threads else None).pack(LENGTH)
    return rows.shuffle(SHUFFLE_SIZE, seed=0).batch(BATCH_SIZE)


def headrace(partitions: int = 1) -> Any:
    tokenizer()
    return packed(tokenize).shard_batches(1, 0, partitions=partitions).prefetch(2)


def headrace_rate(partitions: int) -> Measurement:
    with iter(headrace(partitions)) as batches:
        return rate(batch["input_ids"] for batch in batches)


def in_workers() -> Measurement:
    steps = packed(tokenize, threads=False).shard_batches(1, 0, partitions=8)
    with iter(steps.prefetch(2, workers=WORKERS, executor="process")) as batches:
        return rate(batch["input_ids"] for batch in batches)


def one_of_64() -> Measurement:
    """The tokens that the busiest of four sampled ranks makes in a pass, over those of all."""

    def tokens_made(ranks: int, rank: int) -> int:
        made: list[int] = []

        def counting(record: dict[str, str]) -> Any:
            made.append(len(ids := tokenize(record)))
            return ids

        batches = packed(counting, repeat=False)
        for _ in batches.shard_batches(ranks, rank, "pad", partitions=64, agree=bool):
            pass
        return sum(made)

    tokenizer()
    busiest = max(tokens_made(64, rank) for rank in (0, 21, 42, 63))
    return {FAIR_SHARES: 64 * busiest / tokens_made(1, 0)}


def restoring(step: int) -> Measurement:
    """The mean over several places, since the oldest row in a shuffle's buffer is a random one."""
    with iter(headrace()) as batches:
        states = [batches.state_dict() for _ in itertools.islice(batches, step + 8)][step:]
    start = time.perf_counter()
    for state in states:
        with iter(headrace()) as batches:
            batches.load_state_dict(state)
            next(batches)
    return {SECONDS: (time.perf_counter() - start) / len(states)}


def hugging_face() -> Measurement:
    encode = tokenizer().encode_batch_fast
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    import datasets

    datasets.config.HF_HUB_OFFLINE = True  # The hub's client was imported for the tokenizer.

    def tokenize_and_cut(batch: dict[str, list[str]]) -> dict[str, Any]:
        ids = np.concatenate([[*encoding.ids, END_OF_TEXT] for encoding in encode(batch["text"])])
        return {"input_ids": list(ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH))}

    cache = str(DATA_FOLDER / "datasets")
    sources = [datasets.IterableDataset.from_json(files(name), cache_dir=cache) for name in WEIGHTS]
    mixed = datasets.interleave_datasets(sources, list(WEIGHTS.values()), seed=0)
    rows = mixed.map(tokenize_and_cut, batched=True, batch_size=256, remove_columns="text")
    shuffled = rows.shuffle(seed=0, buffer_size=SHUFFLE_SIZE)
    return rate(np.asarray(batch["input_ids"]) for batch in shuffled.iter(BATCH_SIZE))


def grain_rate() -> Measurement:
    import grain

    @dataclass
    class Expand(grain.experimental.FlatMapTransform):  # type: ignore[misc]
        function: Callable[[Any], list[Any]]
        max_fan_out: int = 256

        def flat_map(self, element: Any) -> list[Any]:
            return self.function(element)

    def source(name: str) -> Any:
        options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        paths = grain.MapDataset.source(files(name)).repeat().to_iter_dataset(options)
        return grain.experimental.FlatMapIterDataset(paths, Expand(records))

    def tokenize_batch(batch: list[dict[str, str]]) -> list[dict[str, Any]]:
        encodings = tokenizer().encode_batch_fast([record["text"] for record in batch])
        return [{"input_ids": np.array([*e.ids, END_OF_TEXT], np.int32)} for e in encodings]

    mixed = grain.IterDataset.mix(list(map(source, WEIGHTS)), list(WEIGHTS.values()))
    batches = mixed.batch(256, batch_fn=list)
    documents = grain.experimental.FlatMapIterDataset(batches, Expand(tokenize_batch))
    rows = grain.experimental.ConcatThenSplitIterDataset(
        documents, length_struct={"input_ids": LENGTH}
    )
    shuffled = grain.experimental.WindowShuffleIterDataset(rows, window_size=SHUFFLE_SIZE, seed=0)
    return rate(batch["input_ids"] for batch in shuffled.batch(BATCH_SIZE))


ONE_RANK = Contender(HEADRACE, "one of 64 ranks", one_of_64)


@dataclass(frozen=True)
class OwnShare:
    """A rank tokenises at most `most` times its share."""

    most: float

    def judge(self, medians: Medians) -> Verdict:
        share = medians[ONE_RANK][FAIR_SHARES]
        figure, target = FAIR_SHARES.format(share), f"<= {self.most:g}x"
        return Verdict("one of 64 ranks", figure, "", f"{share:.2f}x", target, share <= self.most)


EARLY = Contender(HEADRACE, "restore at step 12", partial(restoring, 12))
LATE = Contender(HEADRACE, "restore at step 120", partial(restoring, 120))

WORKLOAD = Workload(
    description="3 mixed .jsonl.zst sources; GPT-2's tokenizer; pack 1,024; shuffle 64; batch 64",
    contenders=[
        Contender(HEADRACE, "8 partitions in worker processes", in_workers),
        Contender(HEADRACE, "mix, map, pack", partial(headrace_rate, 1)),
        Contender(HEADRACE, "8 partitions on one rank", partial(headrace_rate, 8)),
        EARLY,
        LATE,
        ONE_RANK,
        Contender("tokenizers", "encode_batch_fast", bare, BARE),
        Contender("Hugging Face", "streaming, batched map", hugging_face, LOADERS),
        Contender(GRAIN, "mix, batched map, concat then split", grain_rate, LOADERS),
    ],
    targets=[
        Speedup(0.9, BARE, TOKENS_PER_SECOND),
        Speedup(1, LOADERS, TOKENS_PER_SECOND),
        OwnShare(1.25),
        Growth("restoring", SECONDS, EARLY, LATE, 1.25),
    ],
)
