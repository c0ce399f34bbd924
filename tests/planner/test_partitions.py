"""shard_batches(partitions=): ranks that divide any stream, and resume on any number of ranks."""

import gzip
import io
import json
import re
import tarfile
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    RowError,
    block_rows,
    fail_on,
    no_leaked_threads,
    restored,
    saved,
    stream,
    values,
    with_optimizer,
    worker_threads,
)

import headrace as hr
from headrace import Dataset


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings(action="error"):
        yield


def write_numbers(folder, counts, suffix=".txt"):
    """Files of the given numbers of lines, which count on from one to the next."""
    paths, start = [], 0
    for number, count in enumerate(counts):
        text = "".join(f"{n:06}\n" for n in range(start, start + count)).encode()
        paths.append(folder / f"part{number:02}{suffix}")
        paths[-1].write_bytes(gzip.compress(text, 0) if suffix.endswith("gz") else text)
        start += count
    return list(map(str, paths))


def numbers(paths):
    return hr.TextLineDataset(paths).map(int)


def joined(per_rank):
    return [[row for part in step for row in part] for step in zip(*per_rank, strict=True)]


def shares(rows, partitions):
    """Each partition's rows in a finite pass."""
    steps = values(rows.batch(partitions).shard_batches(1, 0, "pad", partitions=partitions))
    return [[batch[k] for batch, mask in steps if mask[k]] for k in range(partitions)]


def corpus(paths):
    files = Dataset.list_files(paths, seed=1)
    documents = hr.TextLineDataset(files).map(int).filter(lambda n: n % 7 > 0).repeat()
    other = Dataset.range(10_000, 10_100).global_shuffle(2).repeat().map(int)
    mixed = Dataset.mix({"files": documents, "range": other}, {"files": 3, "range": 1})
    tokens = mixed.random_map(lambda n, rng: np.full(rng.integers(9), n), seed=4)
    return tokens.pack(6).shuffle(5, seed=3).map(lambda row: row["input_ids"])


@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.map(abs, 2).prefetch(3).take(999)])
def test_global_batches_survive_every_change_of_the_number_of_ranks(tmp_path, after):
    paths = write_numbers(tmp_path, [150, 90, 200])

    def rank(count, index):
        return after(corpus(paths).batch(16).shard_batches(count, index, partitions=8))

    want, got, states = values(rank(1, 0), 30), [], None
    for leg, count in enumerate([2, 8, 1, 4, 4, 2]):
        with no_leaked_threads(), block_rows([None, 3][leg % 2]):
            datasets = [with_optimizer(rank(count, n), leg % 3 > 0) for n in range(count)]
            iterators = [restored(d, states) if states else iter(d) for d in datasets]
            got += joined(values(iterator, 5) for iterator in iterators)
            states = list(map(saved, iterators))
            for iterator in iterators:
                iterator.close()
    assert got == want


def test_a_rank_reads_and_maps_only_its_share_also_in_a_restore(tmp_path, monkeypatch):
    paths, mapped, parsed = write_numbers(tmp_path, [5000, 3000]), [], []
    find_lines = hr._core.data._native.find_lines

    def counting(*arguments):
        parsed.append(len((found := find_lines(*arguments))[0]))
        return found

    def rank(count, index):
        rows = hr.TextLineDataset(paths).map(lambda line: mapped.append(line) or int(line))
        return (
            rows.filter(bool).batch(8).shard_batches(count, index, "pad", partitions=8, agree=bool)
        )

    monkeypatch.setattr(hr._core.data._native, "find_lines", counting)
    assert len(values(rank(8, 5), 1000)) == len(mapped) == sum(parsed) == 1000
    iterators = [iter(rank(2, index)) for index in range(2)]
    states = [values(iterator, 900) and saved(iterator) for iterator in iterators]
    mapped.clear()
    assert len(values(restored(rank(8, 5), states), 100)) == 100
    assert min(map(int, mapped)) > 5400 and max(map(int, mapped)) < 6000  # Its latest block.
    assert len(json.dumps(states[0])) < 2000


def test_a_partition_without_a_bookmark_is_replayed_with_a_warning(tmp_path):
    def rank(count, index):
        rows = numbers(write_numbers(tmp_path, [99])).repeat()
        return rows.batch(4).shard_batches(count, index, partitions=4)

    iterator = iter(rank(2, 0))
    values(iterator, 30)
    assert values(restored(rank(4, 1), saved(iterator)), 3) == values(rank(4, 1), 33)[30:]
    with pytest.warns(UserWarning, match="no bookmark for 2 .* number 2 on.*list of all"):
        assert values(restored(rank(1, 0), saved(iterator)), 3) == values(rank(1, 0), 33)[30:]


def test_states_that_do_not_belong_together_are_refused():
    def state(index, steps, epoch=0, partitions=2):
        rows = Dataset.range(40).shuffle(9, seed=0).repeat().batch(4)
        iterator = rows.shard_batches(2, index, partitions=partitions).iterator(epoch)
        values(iterator, steps)
        return iterator, saved(iterator)

    iterator, ours = state(0, 3)
    edited = ours | {"partitions": {"0": state(1, 3)[1]["partitions"]["1"]}}
    for states, message in [
        ([ours, state(1, 4)[1]], "after 3 elements and state 1 after 4"),
        ([ours, state(1, 3, epoch=1)[1]], "differ in their pipelines, seeds or epochs"),
        (state(0, 3, partitions=4)[1], "another pipeline.*partitions=4"),
        (edited, "damaged"),
        (ours | {"snapshot": ours["snapshot"].replace("[3,3", "[4,4")}, "damaged"),
        ([ours, None], "must be what state_dict"),
    ]:
        with pytest.raises(hr.CheckpointError, match=message):
            iterator.load_state_dict(states)


@pytest.mark.parametrize("seed", range(8))
def test_shares_of_files_are_even_and_hold_every_row_once(tmp_path, seed):
    rng = np.random.default_rng(seed)
    counts = [0, *rng.integers(300, 3000, rng.integers(1, 12)).tolist()]
    found = shares(numbers(write_numbers(tmp_path, counts)), int(rng.choice([2, 3, 8, 16])))
    assert sorted(n for share in found for n in share) == list(range(sum(counts)))
    assert max(map(len, found)) <= 1.1 * min(map(len, found))


def test_the_shares_of_a_source_never_change(tmp_path):
    assert shares(Dataset.range(7), 3) == [[0, 1], [2, 3], [4, 5, 6]]
    found = shares(numbers(write_numbers(tmp_path, [6, 2, 4])), 2)
    assert found == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]
    pq.write_table(pa.table({"n": range(12)}), tmp_path / "t.parquet", row_group_size=3)
    rows = hr.ParquetDataset(tmp_path / "t.parquet").map(lambda row: row["n"])
    assert shares(rows, 4) == np.arange(12).reshape(4, 3).tolist()


def test_files_read_only_from_their_start_are_dealt_whole_or_shared_by_rows(tmp_path):
    def compressed(counts):
        return numbers(write_numbers(tmp_path, counts, ".gz"))

    assert shares(compressed([20, 40, 20]), 2) == [[*range(20), *range(60, 80)], [*range(20, 60)]]
    assert shares(compressed([3, 3]), 4) == [[0, 2], [1], [3, 5], [4]]


@pytest.mark.parametrize("shuffle", [lambda d: d.global_shuffle(0), lambda d: d.shuffle(99, 0)])
def test_a_partition_shuffles_its_own_range_in_its_own_way(tmp_path, shuffle):
    first, second = shares(shuffle(hr.TextLineDataset(write_numbers(tmp_path, [40]))).map(int), 2)
    assert (sorted(first), sorted(second)) == (list(range(20)), list(range(20, 40)))
    assert first != [n - 20 for n in second]


def test_every_kind_of_randomness_differs_between_partitions():
    zeros, ones = (Dataset.from_tensor_slices(np.full(200, n)) for n in (0, 1))
    for rows in (
        zeros.random_map(lambda _, rng: rng.random(), seed=0),
        Dataset.sample_from_datasets([zeros, ones], seed=0),
        Dataset.mix({"0": zeros, "1": ones}, {"0": 1, "1": 1}),
        zeros.flat_map(lambda _: Dataset.range(3).shuffle(3, seed=0)),
    ):
        first, second = shares(rows, 2)
        assert first[:50] != second[:50]


WHOLE = {
    "take": lambda d: d.shuffle(9, seed=0).take(17),
    "skip": lambda d: d.skip(1),
    "split": lambda d: d.split([0.7, 0.3])[0],
    "zip": lambda d: Dataset.zip(d, d.skip(3)).map(lambda a, b: 100 * a + b),
    "enumerate": lambda d: d.enumerate().map(lambda a, b: 100 * a + b),
    "unique": lambda d: d.map(lambda n: n % 7).unique(),
    "window": lambda d: d.window(3, 1).flat_map(lambda w: w.batch(3)).map(sum),
}


@pytest.mark.parametrize("step", WHOLE.values(), ids=WHOLE)
def test_operators_that_count_rows_keep_their_meaning(tmp_path, step):
    paths = write_numbers(tmp_path, [20, 11])
    with pytest.warns(UserWarning, match="needs all of its input"):
        streamed = shares(step(numbers(paths)), 4)
    with warnings.catch_warnings(action="ignore"):
        indexed = shares(step(Dataset.range(31)), 4)
    for found, rows in (streamed, numbers(paths)), (indexed, Dataset.range(31)):
        assert Counter(n for share in found for n in share) == Counter(values(step(rows)))


def test_each_share_is_cached_whichever_partition_reads_it():
    calls = []
    rows = Dataset.range(6).map(lambda n: calls.append(n) or n).cache().repeat()
    batches = values(rows.batch(2).shard_batches(1, 0, partitions=2), 12)
    assert Counter(n for batch in batches for n in batch) == dict.fromkeys(range(6), 4)
    assert len(calls) <= 12  # Both may be filling one at first.


class AnyThread:
    """`agree` for ranks that are threads."""

    def __init__(self, ranks):
        self.votes, self.callers, self.answer = [], Counter(), None
        self.barrier = threading.Barrier(ranks, self.count, timeout=20)

    def count(self):
        self.answer, self.votes = any(self.votes), []

    def __call__(self, has_rows):
        self.callers[threading.current_thread().name] += 1
        self.votes.append(has_rows)
        self.barrier.wait()
        return self.answer


def test_a_finite_pass_has_every_row_once_and_equal_steps_through_restarts(tmp_path):
    paths = write_numbers(tmp_path, [80])

    def run(count, states, steps):
        agree = AnyThread(count)

        def rank(index):
            rows = numbers(paths).filter(lambda n: n < 20 or (n % 10 == 0 and n < 60))
            batches = rows.batch(8).shard_batches(count, index, "pad", partitions=4, agree=agree)
            dataset = batches.map(lambda *step: np.stack(step, 1), 2).prefetch(4)
            with restored(dataset, states) if states else iter(dataset) as iterator:
                return values(iterator, steps), saved(iterator)

        with ThreadPoolExecutor(count, "rank") as threads:
            results, states = zip(*threads.map(rank, range(count)), strict=True)
        assert all(name.startswith("rank") for name in agree.callers)
        assert agree.callers.total() == count * (steps or len(results[0]) + 1)
        return joined(results), list(states)

    want, _ = run(1, None, None)
    real = [row for step in want for row, is_real in step if is_real]
    assert (sorted(real), len(want)) == ([*range(20), 20, 30, 40, 50], 10)
    first, states = run(4, None, 3)
    second, states = run(2, states, 4)
    third, states = run(4, states, None)
    assert first + second + third == want
    assert run(2, states, None)[0] == []


def test_each_rank_pads_its_own_rows():
    rows = Dataset.range(1, 5).map(lambda n: np.full(n, n)).repeat()
    (whole,) = values(rows.ragged_batch(4).shard_batches(1, 0, partitions=2), 1)
    for rank, own in enumerate([whole[:2], whole[2:]]):
        (padded,) = values(rows.padded_batch(4).shard_batches(2, rank, partitions=2), 1)
        assert padded == [row + [0] * (max(map(len, own)) - len(row)) for row in own]


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_failed_row_takes_its_ranks_step_and_no_other(ranks):
    def steps(rank, *bad):
        rows = Dataset.range(8).map(fail_on(*bad)).filter(lambda _: True).repeat().batch(4)
        return values(rows.shard_batches(ranks, rank, partitions=2), 8)

    for rank in range(ranks):
        assert steps(rank, 1) == [RowError if 1 in step else step for step in steps(rank)]


def test_ignore_errors_refuses_to_drop_one_ranks_step():
    rows = Dataset.range(8).map(fail_on(*range(8))).repeat().batch(4)
    with pytest.raises(hr.DataError, match="cannot drop a step that failed on this rank alone"):
        next(iter(rows.shard_batches(2, 0, partitions=2).ignore_errors()))


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 6, 12])
def test_any_number_of_ranks_that_divides_the_batch_works(tmp_path, ranks):
    paths = write_numbers(tmp_path, [150, 90, 200])

    def rank(count, index):
        return corpus(paths).batch(12).shard_batches(count, index, partitions=4)

    iterators = [iter(rank(ranks, index)) for index in range(ranks)]
    got = joined(values(iterator, 9) for iterator in iterators)
    states = list(map(saved, iterators))
    got += joined(values(restored(rank(3, index), states), 9) for index in range(3))
    assert got == values(rank(1, 0), 18)


def test_batches_by_tokens_are_dealt_whole_on_any_ranks():
    def rank(count, index):
        rows = Dataset.range(200).map(lambda n: np.full(1 + n % 7, n)).repeat()
        return rows.batch_by_tokens(16, buffer_size=9).shard_batches(count, index, partitions=4)

    got, states = [], None
    for count, steps in (1, 3), (4, 2), (2, 5), (1, 1), (2, 4):
        datasets = [rank(count, index) for index in range(count)]
        iterators = [restored(d, states) if states else iter(d) for d in datasets]
        got += [batch for iterator in iterators for batch in values(iterator, steps)]
        states = list(map(saved, iterators))
    assert sorted(got) == sorted(values(rank(1, 0), 30))


def test_partitions_share_their_threads_and_their_memory_budget():
    def slow(n):
        time.sleep(0.0005)
        return n

    rows = Dataset.range(640).map(slow, 3).interleave(lambda n: Dataset.from_tensors(n), 2, 1, 2)
    before = worker_threads()
    with (
        no_leaked_threads(),
        iter(rows.repeat().batch(32).shard_batches(1, 0, partitions=32)) as it,
    ):
        assert sorted(n for batch in values(it, 3) for n in batch) == list(range(96))
        assert len(worker_threads() - before) <= 3 + 2
    large = Dataset.range(800).map(lambda _: np.zeros(10_000, np.uint8)).shuffle(100, 0).repeat()
    batches = large.filter(lambda _: True).batch(8)
    options = hr.Options(memory_budget=4 << 20, optimize=False)
    next(iter(batches.shard_batches(8, 0, partitions=8).with_options(options)))
    with pytest.raises(hr.MemoryBudgetError):
        next(iter(batches.shard_batches(1, 0, partitions=8).with_options(options)))


@pytest.mark.parametrize("rows", [Dataset.range(8), Dataset.range(8).shuffle(4, seed=0)])
def test_an_input_without_any_row_is_an_error_not_a_silent_end(rows):
    batches = rows.filter(lambda n: n < 0).repeat().batch(2).shard_batches(1, 0, partitions=2)
    with warnings.catch_warnings(action="ignore"), pytest.raises(hr.DataError, match="run out"):
        next(iter(batches))


@pytest.mark.parametrize("suffix", [".txt", ".gz"])
def test_a_file_that_is_rewritten_after_it_was_cut_is_an_error(tmp_path, suffix):
    rows = hr.TextLineDataset(write_numbers(tmp_path, [400], suffix)).repeat()
    batches = rows.batch(4).shard_batches(4, 2, partitions=4)
    text = b"longer lines\n" * 400
    (tmp_path / f"part00{suffix}").write_bytes(gzip.compress(text) if suffix == ".gz" else text)
    with pytest.raises(hr.DataError, match="part00"):
        next(iter(batches))


def test_explain_shows_the_plan_that_runs(tmp_path):
    rows = numbers(write_numbers(tmp_path, [99])).map(abs, 4).prefetch(2).repeat()
    text = rows.batch(16).shard_batches(2, 0, partitions=16).explain()
    assert "prefetch" not in text and "num_parallel_calls" not in text
    assert "another share in each pass" in text
    assert "runs 8 of 16 partitions like the above, on 4 threads" in text


def agreeing(rows, agree=bool):
    return rows.batch(4).shard_batches(2, 0, "pad", partitions=2, agree=agree)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda d: d.repeat().batch(8).shard_batches(3, 0, partitions=4),
            "divide the batch size 8",
        ),
        (lambda d: d.repeat().batch(6).shard_batches(2, 0, partitions=4), "batch size 6"),
        (lambda d: d.batch(4).shard_batches(1, 0, partitions=2), "finite.*remainder='pad'"),
        (lambda d: d.batch(4).shard_batches(2, 0, "pad", partitions=2), "agree=hr.torch"),
        (lambda d: d.batch(4).shard_batches(2, 0, agree=bool), "agree needs partitions"),
        (lambda d: d.batch(4).repeat().shard_batches(2, 0, partitions=2), "follows repeat"),
        (lambda d: d.map(np.ones).batch_by_tokens(9).shard_batches(2, 0, partitions=2), "repeats"),
        (lambda d: agreeing(stream(9).take(5)), "from_generator cannot be divided"),
        (lambda d: agreeing(d).prefetch(1).repeat(), "repeat cannot follow"),
        (lambda d: next(iter(agreeing(d, lambda _: None))), "agree must return whether"),
    ],
)
def test_what_would_put_ranks_out_of_step_is_refused(build, message):
    with pytest.raises(ValueError, match=message), warnings.catch_warnings(action="ignore"):
        build(Dataset.range(9))


def written(path, write):
    write(path)
    return path


def tfrecords(path):
    with hr.io.TFRecordWriter(path) as writer:
        for n in range(48):
            writer.write(b"%02d" % n)


def tar(path):
    with tarfile.open(path, "w") as archive:
        for n in range(48):
            member = tarfile.TarInfo(f"{n}.txt")
            member.size = 8000
            archive.addfile(member, io.BytesIO(bytes(member.size)))


def lines(line):
    return lambda path: path.write_text("".join(line % n + "\n" for n in range(48)))


SOURCES = {
    "csv": lambda p: hr.CsvDataset(written(p, lines("%d")), [0]).map(int),
    "jsonl": lambda p: hr.JsonLinesDataset(written(p, lines('{"n": %2d}'))).map(lambda r: r["n"]),
    "tfrecord": lambda p: hr.TFRecordDataset(written(p, tfrecords)).map(int),
    "tar": lambda p: hr.WebDataset(written(p, tar)).map(lambda r: int(r["__key__"])),
    "tokens": lambda p: hr.TokenDataset(
        written(p, np.arange(48, dtype=np.uint16).tofile), 1, dtype=np.uint16
    ).map(sum),
    "saved": lambda p: Dataset.load(written(p, Dataset.range(48).save)),
    "arrow": lambda _: Dataset.from_arrow(pa.table({"n": range(48)})).map(lambda r: r["n"]),
    "blocks": lambda _: Dataset.range(48).block_shuffle(4, 2, seed=0),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_kind_of_source_is_divided_and_resumes(tmp_path, source):
    rows = source(tmp_path / "data")
    found = shares(rows, 4)
    assert sorted(n for share in found for n in share) == list(range(48))
    assert all(9 <= len(share) <= 15 for share in found)
    rank = rows.repeat().batch(8).shard_batches(2, 1, partitions=4)
    iterator = iter(rank)
    values(iterator, 9)
    assert values(restored(rank, saved(iterator)), 9) == values(iterator, 9)


def test_a_profile_counts_the_rows_of_a_ranks_own_partitions():
    rows = Dataset.mix({"a": Dataset.counter(), "b": Dataset.counter()}, {"a": 1, "b": 1})
    rank = rows.filter(lambda _: True).batch(8).shard_batches(2, 0, partitions=4)
    report = str(hr.profile(rank.take(25)))
    rows = int(re.search(r"^filter.*% +(\d+)", report, re.MULTILINE)[1])
    assert 100 <= rows <= 200, report
