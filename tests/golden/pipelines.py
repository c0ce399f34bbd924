"""The pipelines behind the stored files. Add new ones freely; never change or remove one."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from support import fail_on, stream

import headrace as hr
from headrace import Dataset

SAVED_AFTER = 5  # Outcomes of the second epoch.
TABLES = Path(__file__).with_name("table-*.csv")
RECORDS = Path(__file__).with_name("nine.tfrecord")
PARQUET = Path(__file__).with_name("rows-*.parquet")
CORPUS = Path(__file__).with_name("corpus")
WEIGHTS = {"plain": 0.7, "packed": 0.3}


def raw_draw(x, rng):
    # NumPy keeps the raw stream of a bit generator fixed, but not that of its distributions.
    return x, np.int64(rng.bit_generator.random_raw() % 1000)


def uneven(count):
    return stream(count).map(lambda x: np.full(x % 4, x))


def arrow_table():
    return pa.concat_tables(map(pq.read_table, sorted(PARQUET.parent.glob(PARQUET.name))))


def line_lengths():
    return hr.TextLineDataset(TABLES).repeat(4).enumerate().map(lambda n, line: 100 * n + len(line))


def corpora():
    return [hr.TextLineDataset(TABLES).global_shuffle(30).repeat(), hr.TextLineDataset(TABLES)]


class Counting:
    def __init__(self):
        self.done = 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.done == 9:
            raise StopIteration
        self.done += 1
        return self.done

    def state_dict(self):
        return {"done": self.done, "note": ["ž", 0.5, None]}

    def load_state_dict(self, state):
        self.done = state["done"]


def json_lines(kind):
    return hr.JsonLinesDataset(CORPUS / f"{kind}-*")


def ids(kind):
    return json_lines(kind).map(lambda record: record["id"])


def tar_keys():
    return hr.WebDataset(CORPUS / "samples.tar").map(lambda sample: sample["__key__"])


def windows():
    return hr.TokenDataset(CORPUS / "raw.bin", 4, dtype="uint16", stride=3)


def megatron_documents():
    return hr.TokenDataset(CORPUS / "megatron.bin", None)


def documents(count):
    return stream(count).map(lambda x: {"ids": np.full(x * 5 % 11, x)})


def staged(rows):
    sources = {"a": rows(200), "b": Dataset.range(300, 307).repeat(), "c": Dataset.range(400, 500)}
    return Dataset.mix(
        sources, [(0, {"a": 2, "b": 1}), (9, {"a": 0.2, "b": 0.5, "c": 0.3})], seed=38
    )


def partitioned(rows, partitions=4):
    return rows.repeat().batch(partitions).shard_batches(1, 0, partitions=partitions).take(14)


def pretraining(ranks, rank, weights=WEIGHTS, **more_sources):
    sources = {kind: ids(kind).repeat() for kind in WEIGHTS} | more_sources
    rows = Dataset.mix(sources, weights, seed=39).filter(lambda n: n % 5 > 0)
    rows = rows.map(lambda n: np.full(n % 4, n)).pack(3).shuffle(3, seed=40)
    return rows.batch(4).shard_batches(ranks, rank, partitions=4).map(lambda row: row["input_ids"])


def folder(loader, subset, **options):
    options |= {"batch_size": None, "seed": 41, "validation_split": 0.5, "verbose": False}
    return loader(CORPUS / "classes", subset=subset, **options)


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
    "interleave": lambda: stream(8).interleave(stream, 3, 2),
    "parallel-interleave": lambda: Dataset.range(20).interleave(
        lambda n: Dataset.range(n, n + 2).shuffle(2, seed=11), num_parallel_calls=2
    ),
    "choose": lambda: Dataset.choose_from_datasets(
        [stream(2), Dataset.range(10, 19)], Dataset.range(2).repeat(6), False
    ),
    "window": lambda: stream(20).window(3, 2, 2).flat_map(lambda rows: rows.batch(3)),
    "window-with-gaps": lambda: stream(40).window(2, 5).flat_map(lambda rows: rows.batch(2)),
    "group_by_window": lambda: stream(30).group_by_window(
        lambda x: x * x % 5, lambda _, rows: rows.batch(3), 3
    ),
    "bucket": lambda: uneven(20).bucket_by_sequence_length(len, [2], [3, 2]),
    "padded_batch": lambda: uneven(15).padded_batch(2, padding_values=-1),
    "ragged_batch": lambda: uneven(15).ragged_batch(2),
    "rebatch": lambda: stream(20).batch(4).rebatch(3),
    "rebatch-in-turn": lambda: stream(20).batch(4).rebatch([1, 2, 4]),
    "scan": lambda: stream(9).scan(0, lambda total, x: (total + x, total)),
    "unique": lambda: stream(20).map(lambda x: x * x % 17).unique(),
    "take_while": lambda: stream(20).take_while(lambda x: x < 9),
    "global_shuffle": lambda: Dataset.range(12).global_shuffle(12),
    "large-global_shuffle": lambda: Dataset.range(10**12).global_shuffle(13).take(12),
    "ragged": lambda: Dataset.from_tensor_slices(
        hr.Ragged(np.arange(9), [0, 0, 2, 3, 3, 6, 7, 9])
    ).shuffle(3, seed=14),
    "sparse": lambda: Dataset.from_tensor_slices(
        hr.Sparse([[0, 1], [5, 0], [5, 2]], [1, 2, 3], [7, 3])
    ).shuffle(3, seed=15),
    "tfrecord": lambda: hr.TFRecordDataset([RECORDS] * 2, num_parallel_reads=2).shuffle(3, seed=16),
    "tfrecord-global_shuffle": lambda: hr.TFRecordDataset(RECORDS).global_shuffle(17),
    "lines": lambda: hr.TextLineDataset(TABLES).shuffle(3, seed=18),
    "lines-global_shuffle": lambda: hr.TextLineDataset(TABLES).global_shuffle(19),
    "fixed-length": lambda: hr.FixedLengthRecordDataset(RECORDS, 17, 12, 5),
    "parquet": lambda: hr.ParquetDataset(PARQUET),
    "parquet-parallel": lambda: hr.ParquetDataset(
        Dataset.list_files(PARQUET, seed=20), ["id", "tokens"], num_parallel_reads=2
    ).shuffle(3, seed=21),
    "arrow": lambda: Dataset.from_arrow(arrow_table()).shuffle(5, seed=22).batch(2),
    "arrow-stream": lambda: Dataset.from_arrow(lambda: arrow_table().to_reader(4), columns=["id"]),
    "shard_batches": lambda: Dataset.range(50).shuffle(50, seed=23).batch(6).shard_batches(3, 1),
    "shard_batches-pad": lambda: (
        Dataset.range(32).random_map(raw_draw, seed=24).batch(5).prefetch(1)
    ).shard_batches(2, 1, "pad"),
    "shard_batches-stream": lambda: stream(42).shuffle(5, seed=25).batch(4).shard_batches(2, 0),
    "shard_batches-files": lambda: line_lengths().shuffle(4, seed=26).batch(4).shard_batches(2, 1),
    "shard_batches-files-errors": lambda: (
        line_lengths().map(lambda x: x // 100).map(fail_on(2, 30)).batch(4).shard_batches(2, 1)
    ).ignore_errors(),
    "shard_batches-nested": lambda: (
        Dataset.range(8).flat_map(lambda n: Dataset.range(n, n + 4).shuffle(4)).batch(4)
    ).shard_batches(2, 1),
    "fixed-length-global_shuffle": lambda: hr.FixedLengthRecordDataset(
        RECORDS, 17, 12, 5
    ).global_shuffle(27),
    "shuffled-files-global_shuffle": lambda: (
        hr.TextLineDataset(Dataset.list_files(TABLES, seed=28), num_parallel_reads=2)
        .random_map(raw_draw, seed=29)
        .global_shuffle(29)
    ),
    "files-global_shuffle-shard_batches": lambda: (
        hr.TextLineDataset(TABLES).global_shuffle(31).repeat(3).batch(4).shard_batches(2, 0)
    ),
    "mixture": lambda: Dataset.sample_from_datasets(corpora(), [0.7, 0.3], seed=32).take(25),
    "mixture-shard_batches": lambda: (
        Dataset.sample_from_datasets(corpora(), seed=33, rerandomize_each_iteration=True)
        .take(40)
        .batch(4)
        .shard_batches(2, 1)
    ),
    "cache-shuffle": lambda: stream(12).cache().shuffle(4, seed=34).repeat(2).batch(2),
    "block_shuffle": lambda: Dataset.range(23).block_shuffle(3, 2, seed=35),
    "split-by-key": lambda: stream(30).split([0.5, 0.5], 36, key=lambda x: (x, f"n{x}"))[0],
    "rejection_resample": lambda: stream(40).rejection_resample(
        lambda x: x % 4 // 3, [1, 1], seed=37
    ),
    "unseeded": lambda: Dataset.range(12).shuffle(12),
    "pack": lambda: documents(14).pack(7, padding_values=-1),
    "pack-best_fit": lambda: documents(24).pack(8, method="best_fit", buffer_size=6),
    "batch_by_tokens": lambda: documents(20).batch_by_tokens(
        20, buffer_size=7, padding_side="left", pad_to_multiple_of=2, padding_values={"ids": -1}
    ),
    "mix": lambda: staged(Dataset.range).take(130),
    "mix-stream": lambda: staged(stream).take(30),
    "from_stateful": lambda: Dataset.from_stateful(Counting),
    "json-lines-inside": lambda: json_lines("plain"),
    "json-lines-compressed-inside": lambda: json_lines("packed"),
    "json-lines-global_shuffle": lambda: ids("plain").global_shuffle(42),
    "tar-inside": tar_keys,
    "tar-global_shuffle": lambda: tar_keys().global_shuffle(43),
    "tokens": windows,
    "tokens-shuffle": lambda: windows().shuffle(13, seed=44),
    "tokens-megatron": megatron_documents,
    "tfrecord-inside": lambda: hr.TFRecordDataset(RECORDS),
    "partitions-positions": lambda: partitioned(
        Dataset.range(22).shuffle(22, seed=45).random_map(raw_draw, seed=46)
    ),
    "partitions-bytes-inside": lambda: partitioned(ids("plain")),
    "partitions-whole-files": lambda: partitioned(ids("packed"), 2),
    "partitions-turns": lambda: partitioned(ids("packed"), 8),
    "partitions-shuffled-files": lambda: partitioned(
        hr.JsonLinesDataset(Dataset.list_files(CORPUS / "packed-*", seed=47), ["id"]), 2
    ),
    "partitions-names": lambda: partitioned(
        Dataset.list_files(CORPUS / "packed-*", seed=48).interleave(hr.JsonLinesDataset, 2), 2
    ),
    "partitions-global_shuffle": lambda: partitioned(ids("plain").global_shuffle(49)),
    "partitions-tfrecord": lambda: partitioned(hr.TFRecordDataset(RECORDS), 3),
    "partitions-tar": lambda: partitioned(tar_keys(), 3),
    "partitions-tokens": lambda: partitioned(windows(), 2),
    "partitions-parquet": lambda: partitioned(hr.ParquetDataset(PARQUET, ["id"]), 2),
    "partitions-undivided": lambda: partitioned(ids("plain").skip(1), 2),
    "partitions-mix": lambda: partitioned(staged(Dataset.range)),
    "partitions-pad": lambda: (
        ids("plain").filter(lambda n: n < 20).batch(3).shard_batches(1, 0, "pad", partitions=3)
    ),
    "partitions-pretraining": lambda: pretraining(2, 1).take(12),
    "text-folder": lambda: folder(hr.text_dataset_from_directory, "training"),
    "text-folder-validation": lambda: folder(hr.text_dataset_from_directory, "both")[1],
    "image-folder": lambda: folder(hr.image_dataset_from_directory, "training", image_size=(1, 1)),
    "audio-folder": lambda: folder(hr.audio_dataset_from_directory, "validation"),
    "timeseries": lambda: hr.timeseries_dataset_from_array(
        np.arange(12), np.arange(12), 3, batch_size=None, shuffle=True, seed=50
    ),
}
# The same pipelines under fair partitions. Their earlier records remain, for their states.
PIPELINES |= {
    f"fair-{name}": PIPELINES[name]
    for name in PIPELINES
    if name.startswith("partitions-") and "pad" not in name
}


def failing():
    return stream(12).map(fail_on(2, 6, 9))


def cached_element(i):
    return {"id": i, "text": "ž" * i, "bytes": b"\0" * i}, np.ones((i, 2), np.float32)


def cached(path, function=cached_element, **options):
    return hr.Dataset.range(4).map(function).cache(path, **options)


def saved_element(i):
    ragged = hr.Ragged.from_rows([[i], [], [1, 2]], np.int16)
    return (
        {"tokens": np.arange(i), "text": "ž" * i, "none": None},
        np.ones((i, 2), np.float16),
        ragged,
    )
