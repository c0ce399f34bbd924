"""Under partitions each row is seen as often as without them, and a rank does only its share."""

import json
import os
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import traced, values, with_budget

import headrace as hr
from headrace import Dataset
from headrace._core.formats import hands
from headrace._core.storage.local import LocalFile

pytestmark = pytest.mark.filterwarnings("error")


def write_ids(folder, counts, suffix="", padding=lambda n: 0):
    """JSON Lines files with the given numbers of rows, whose ids count on."""
    starts = np.cumsum([0, *counts]).tolist()
    for number, count in enumerate(counts):
        ids = range(starts[number], starts[number] + count)
        lines = (json.dumps({"id": n, "text": os.urandom(padding(n)).hex()}) for n in ids)
        with pa.output_stream(str(folder / f"{number:03}.jsonl{suffix}")) as file:
            file.write("".join(line + "\n" for line in lines).encode())
    return folder / f"*.jsonl{suffix}"


def ids_of(records):
    return records.map(lambda record: record["id"])


def frequencies(rows, partitions, total, batch=None):
    batch = batch or partitions
    steps = values(rows.batch(batch).shard_batches(1, 0, partitions=partitions), total // batch)
    return Counter(n for step in steps for n in step)


def test_files_of_long_rows_get_their_share_of_the_batches(tmp_path):
    pattern = write_ids(tmp_path, [20, 20] + [200] * 6, padding=lambda n: 240 if n < 40 else 14)
    seen = frequencies(ids_of(hr.JsonLinesDataset(pattern)).repeat(), 8, 1240 * 16)
    assert sum(seen[n] for n in range(40)) / seen.total() == pytest.approx(40 / 1240, rel=0.1)


@pytest.mark.parametrize(
    "shuffle",
    [lambda d: d.global_shuffle(0), lambda d: d.block_shuffle(10, 4, seed=0), lambda d: d],
)
def test_long_and_short_documents_get_equally_many_epochs(shuffle):
    lengths = np.repeat([40, 10], 1000)
    documents = hr.Ragged.from_rows([np.full(size, n) for n, size in enumerate(lengths)])
    rows = shuffle(Dataset.from_tensor_slices(documents)).repeat().pack(50)
    steps = rows.batch(2).shard_batches(1, 0, partitions=2).take(4 * lengths.sum() // 100)
    epochs = np.bincount(np.concatenate([step["input_ids"].ravel() for step in steps])) / lengths
    assert [epochs[:1000].mean(), epochs[1000:].mean()] == pytest.approx([4, 4], rel=0.02)


def test_an_epoch_of_uneven_compressed_files_misses_few_rows(tmp_path):
    counts = [4000, 2000, 1000, 500, 500, 250, 250, 100]
    rows = ids_of(hr.JsonLinesDataset(write_ids(tmp_path, counts, ".zst", lambda _: 10)))
    assert len(frequencies(rows.repeat(), 6, sum(counts), 60)) > 0.95 * sum(counts)


@pytest.mark.parametrize("source", ["arrays", "shuffled", "file", "names"])
def test_fewer_rows_than_partitions_run(tmp_path, source):
    rows = {
        "arrays": lambda: Dataset.range(60),
        "shuffled": lambda: Dataset.range(60).global_shuffle(0),
        "file": lambda: ids_of(hr.JsonLinesDataset(write_ids(tmp_path, [60]))),
        "names": lambda: ids_of(
            Dataset.list_files(write_ids(tmp_path, [2] * 30), seed=0).flat_map(hr.JsonLinesDataset)
        ),
    }[source]()
    seen = frequencies(rows.repeat(), 96, 96 * 30)
    assert sorted(seen) == list(range(60))
    assert all(count == pytest.approx(48, rel=0.1) for count in seen.values())


@pytest.mark.parametrize(
    "build",
    [
        lambda rows, keep: rows.filter(keep).repeat(),
        lambda rows, keep: rows.repeat().filter(keep),
        lambda rows, keep: rows.repeat().skip(8).filter(keep),
    ],
)
def test_a_filter_may_empty_a_share(build):
    seen = frequencies(build(Dataset.range(8), lambda n: n == 3 or n == 4), 8, 1200)
    assert seen == pytest.approx({3: 600, 4: 600}, rel=0.1)


def test_a_small_input_beside_a_large_one_keeps_its_weight():
    rows = Dataset.range(3).concatenate(Dataset.range(3, 200)).repeat()
    assert set(frequencies(rows, 16, 200 * 16).values()) == {16}


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_the_ranks_together_read_little_more_than_the_files(tmp_path, monkeypatch, suffix):
    counts = np.random.default_rng(0).integers(100, 900, 32 if suffix else 3).tolist()
    pattern = write_ids(tmp_path, counts, suffix, lambda _: 200 if suffix else 2000)
    read, sizes = LocalFile.read, []
    monkeypatch.setattr(LocalFile, "read", lambda *a: sizes.append(len(data := read(*a))) or data)
    for _ in range(4):  # Each rank deals the files, and reads only its own hand.
        dealt = hands.deal(*listing(pattern), 4, scattered=True)
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert min(len(hand.units) for hand in dealt) >= 6
    assert sum(sizes) + sum(unit.size for hand in dealt for unit in hand.units) <= 1.25 * stored


def listing(pattern):
    reader = hr.JsonLinesDataset(pattern)._plan
    return reader.format, reader.source.paths


def skewed_source(rng, folder):
    counts = np.maximum(1, rng.lognormal(2.5, 1.3, rng.integers(1, 7))).astype(int).clip(1, 60)
    total, kind = int(counts.sum()), rng.integers(6)
    if kind == 0:
        return Dataset.range(total), total
    if kind == 1:
        return Dataset.range(total).shuffle(total, seed=1), total
    if kind == 2:
        pq.write_table(pa.table({"id": range(total)}), folder / "a.parquet", row_group_size=17)
        return ids_of(hr.ParquetDataset(folder / "a.parquet")), total
    pattern = write_ids(folder, counts.tolist(), ".gz" * int(kind == 3), lambda n: 90 * (n < 9))
    records = hr.JsonLinesDataset(pattern)
    return ids_of(records.global_shuffle(2) if kind == 5 else records), total


@pytest.mark.parametrize("seed", range(12))
def test_skewed_pipelines_agree_with_a_plain_model(tmp_path, seed):
    rng = np.random.default_rng(seed)
    source, total = skewed_source(rng, tmp_path)
    partitions, ranks = int(rng.choice([2, 3, 4, 6])), int(rng.choice([1, 2, 3, 4]))
    is_kept = rng.random(total) < np.linspace(1, rng.choice([0, 0.2, 1]), total)
    lengths = np.sort(rng.choice([1, 2, 12], total))
    repeats_first, threads = rng.random() < 0.5, rng.choice([None, 2])
    calls = Counter()

    def rank(index):
        def tokens(n):
            calls[index] += 1
            return np.full(lengths[n], n)

        rows = source.repeat() if repeats_first else source
        rows = rows.filter(lambda n: bool(is_kept[n])).map(tokens, threads)
        packed = (rows if repeats_first else rows.repeat()).pack(4).map(lambda r: r["input_ids"])
        batches = packed.batch(12).shard_batches(ranks, index, partitions=partitions)
        return with_budget(batches, 8 << 20)

    epochs = 60
    steps = max(20, epochs * int(lengths[is_kept].sum()) // 48)
    epochs = steps * 48 / lengths[is_kept].sum()
    taken = [list(rank(index).take(steps).iterator(0)) for index in range(ranks)]
    assert {np.shape(batches) for batches in taken} == {(steps, 12 // ranks, 4)}
    seen = np.bincount(np.ravel(taken), minlength=total) / lengths
    assert not seen[~is_kept].any()
    assert seen[is_kept] == pytest.approx(epochs, rel=0.1)

    # A rank runs the partitions that its rows touch, and each of those a little ahead.
    touched = -(-partitions // ranks) + (partitions % ranks > 0)
    share = epochs * is_kept.sum() * min(touched, partitions) / partitions
    assert max(calls.values()) <= 2.2 * share + 2000 * bool(threads)
    assert traced(lambda: len(list(rank(0).take(10))))[1] < 2 * (8 << 20)


def test_many_partitions_stay_within_twice_the_budget():
    rows = Dataset.range(10**6).map(lambda n: np.zeros(20_000, np.uint8), 2).prefetch(50).repeat()
    batches = with_budget(rows.batch(64).shard_batches(1, 0, partitions=64).take(20), 16 << 20)
    assert traced(lambda: sum(1 for _ in batches))[1] < 2 * (16 << 20)
