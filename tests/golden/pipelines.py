"""The pipelines behind the stored files. Add new ones freely; never change or remove one."""

from pathlib import Path

import numpy as np
from support import fail_on, stream

import headrace as hr
from headrace import Dataset

SAVED_AFTER = 5  # Outcomes of the second epoch.
TABLES = Path(__file__).with_name("table-*.csv")


def raw_draw(x, rng):
    # NumPy keeps the raw stream of a bit generator fixed, but not that of its distributions.
    return x, np.int64(rng.bit_generator.random_raw() % 1000)


PIPELINES = {
    "full-shuffle": lambda: Dataset.range(12).shuffle(12, seed=0),
    "large-full-shuffle": lambda: Dataset.range(70_000).shuffle(70_000, seed=1).take(12),
    "sliding-shuffle": lambda: Dataset.range(30).shuffle(5, seed=2).batch(3),
    "streaming-shuffle": lambda: stream(200).shuffle(5, seed=3).batch(20).prefetch(2),
    "repeat": lambda: Dataset.from_tensor_slices(list("abcd")).shuffle(4, seed=4).repeat(3),
    "slicing": lambda: stream(40).skip(3).shard(3, 1).take(9).enumerate(7),
    "random_map": lambda: Dataset.range(8).random_map(raw_draw, seed=5, num_parallel_calls=2),
    "errors": lambda: Dataset.range(20).map(fail_on(4, 7)).batch(3),
    "filter": lambda: stream(30).map(fail_on(4)).ignore_errors().filter(lambda x: x % 3 > 0),
    "unbatch": lambda: Dataset.counter().batch(4).unbatch().take(10),
    "flat_map": lambda: Dataset.range(5).flat_map(lambda n: stream(n).shuffle(3, seed=6)),
    "split": lambda: Dataset.range(20).split([0.6, 0.4], seed=7)[0],
    "streaming-split": lambda: stream(20).split([0.6, 0.4], seed=7)[0],
    "zip": lambda: Dataset.zip(stream(3).concatenate(stream(6)), Dataset.from_tensors(1).repeat()),
    "sample": lambda: Dataset.sample_from_datasets([stream(3), Dataset.range(10, 19)], seed=8),
    "cache": lambda: Dataset.from_indexable(range(9)).shuffle(9, seed=9).cache().repeat(2),
    "csv": lambda: hr.make_csv_dataset(
        TABLES, 2, label_name="id", num_epochs=2, shuffle_buffer_size=3, shuffle_seed=10
    ),
    "csv-rows": lambda: hr.CsvDataset(TABLES, [0, 0.0, ""], header=True),
    "unseeded": lambda: Dataset.range(12).shuffle(12),
}


def cached_element(i):
    return {"id": i, "text": "ž" * i, "bytes": b"\0" * i}, np.ones((i, 2), np.float32)


def cached(path, function=cached_element):
    return hr.Dataset.range(4).map(function).cache(path)
