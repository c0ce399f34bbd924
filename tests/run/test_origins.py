"""`origins` must name exactly the rows delivered. Each row's value states its own place."""

import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import RowError, block_rows, restored, saved, with_optimizer

import headrace as hr
from headrace import Dataset

LENGTHS = [23, 1, 7, 40, 16]
STEP = 1000  # A row's value is its number, plus this for each source before its own.


@pytest.fixture
def sources(tmp_path):
    """The number of each source by its name, and what reads them."""
    numbers = {"memory": 1}
    for number, length in enumerate(LENGTHS, 2):
        path = tmp_path / f"{number}.jsonl"
        path.write_text("".join(json.dumps(number * STEP + n) + "\n" for n in range(length)))
        numbers[str(path)] = number
    table = str(tmp_path / "table.parquet")
    pq.write_table(pa.table({"n": 9 * STEP + np.arange(30)}), table, row_group_size=7)
    files, numbers[table] = list(numbers)[1:], 9
    return numbers, {
        "memory": Dataset.from_tensor_slices(STEP + np.arange(50), name="memory"),
        "files": hr.JsonLinesDataset(files).map(int),
        "parallel": hr.JsonLinesDataset(files, num_parallel_reads=3).map(int),
        "anywhere": hr.JsonLinesDataset(files).global_shuffle(0).map(int),
        "interleave": Dataset.list_files(files, seed=0).interleave(hr.JsonLinesDataset, 2).map(int),
        "table": hr.ParquetDataset(table).map(lambda row: int(row["n"])),
        "filtered": hr.ParquetDataset(table, filters=[("n", ">", 9010)]).map(lambda r: int(r["n"])),
    }


def stated(element):
    """The values in an element, with one for each document of a packed row."""
    if isinstance(element, dict):
        is_first = (element["position_ids"] == 0) & (element["segment_ids"] > 0)
        return element["input_ids"][is_first].tolist()
    return np.ravel(element[0] if isinstance(element, tuple) else element).tolist()


def assert_named(iterator, numbers, count=25):
    for _ in range(count):
        try:
            element = next(iterator)
        except StopIteration:
            break
        except RowError:
            continue
        assert [numbers[o.source] * STEP + o.row for o in iterator.origins()] == stated(element)
    assert iterator.position


def spoil(n):
    if n % 11 == 3:
        raise RowError
    return n


def document(n):
    return np.full(1 + n % 5, n)


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
@pytest.mark.parametrize("seed", range(60))
def test_random_pipelines(sources, seed):
    numbers, readers = sources
    draw = random.Random(seed)

    def source():
        return draw.choice(list(readers.values()))

    by_row = [
        lambda d: d.shuffle(draw.randint(1, 40), seed=1),
        lambda d: d.filter(lambda n: n % 3 != 1),
        lambda d: d.map(spoil, draw.choice([None, 2])).ignore_errors(),
        lambda d: d.map(spoil),
        lambda d: d.map(lambda n: n + 0),
        lambda d: d.repeat(2),
        lambda d: d.skip(2).shard(2, 1),
        lambda d: d.prefetch(4),
        lambda d: d.concatenate(source()),
        lambda d: d.batch(3).map(lambda batch: batch).unbatch(),
        lambda d: d.enumerate().map(lambda _, n: n),
        lambda d: d.flat_map(lambda n: Dataset.from_tensors(n).repeat(2)),
        lambda d: d.window(3, 2).flat_map(lambda rows: rows),
        lambda d: Dataset.mix({"a": d.repeat(), "b": source().repeat()}, {"a": 2, "b": 1}).take(99),
        lambda d: Dataset.sample_from_datasets([d, source()], seed=0),
    ]
    endings = [
        lambda d: d,
        lambda d: d.batch(4).shuffle(3, seed=0),
        lambda d: d.batch(2, drop_remainder=True).batch(3).prefetch(2),
        lambda d: d.batch(6).shard_batches(2, 1),
        lambda d: d.batch(5).shard_batches(2, 1, "pad"),
        lambda d: d.batch(4).map(lambda batch: batch).shard_batches(2, 0),
        lambda d: d.bucket_by_sequence_length(lambda n: n % 7, [3], [2, 3]),
        lambda d: d.group_by_window(lambda n: n % 2, lambda _, rows: rows.batch(3), 3),
        lambda d: d.map(lambda n: np.array([n])).batch_by_tokens(3, buffer_size=7),
        lambda d: d.map(document).pack(4).shuffle(3, seed=0).batch(2),
        lambda d: d.map(document).pack(6, method="best_fit", buffer_size=9),
    ]
    dataset = source()
    for step in [*draw.sample(by_row, 3), endings[seed % len(endings)]]:
        dataset = step(dataset)
    dataset = with_optimizer(dataset, draw.random() < 0.8)
    with block_rows(draw.choice([1, 5, None, None])), iter(dataset) as iterator:
        assert_named(iterator, numbers, draw.randint(1, 9))
        with restored(dataset, saved(iterator)) as later:
            assert later.origins() == []
            assert_named(later, numbers)


@pytest.mark.parametrize("source", ["memory", "files", "anywhere", "table"])
@pytest.mark.parametrize("executor", ["thread", "process"])
def test_partitions_and_workers(sources, source, executor):
    numbers, readers = sources
    rows = readers[source].repeat().map(document).pack(4).shuffle(3, seed=0)
    steps = rows.batch(8).shard_batches(2, 1, partitions=4)
    with iter(steps.prefetch(2, workers=1 + (source == "files"), executor=executor)) as iterator:
        assert_named(iterator, numbers)


def test_a_cache_keeps_them_in_memory_and_names_its_file(sources, tmp_path):
    numbers, readers = sources
    kept, stored = readers["files"].cache().shuffle(9), readers["files"].cache(tmp_path / "cache")
    for dataset in kept, kept, stored:
        assert_named(iter(dataset), numbers, 99)
    iterator = iter(stored.skip(5))
    next(iterator)
    assert iterator.origins() == [(str(tmp_path / "cache"), 5)]


def test_sources_in_memory_go_by_their_names():
    pairs = Dataset.zip(Dataset.range(9).skip(2), Dataset.range(9), Dataset.range(9, name="third"))
    with iter(pairs) as iterator:
        next(iterator)
    assert iterator.origins() == [("range", 2), ("range 2", 0), hr.Origin(source="third", row=0)]
    iterator = iter(Dataset.mix({"only": Dataset.range(9)}, {"only": 1}).batch(2))
    next(iterator)
    assert iterator.origins() == [("only", 0), ("only", 1)]
