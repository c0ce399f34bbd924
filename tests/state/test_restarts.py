"""Restarts with another batch size, another length of `pack`, and added files."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import RowError, fail_on, restored, saved, stream, values
from support.file_server import serving

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("ignore:ignore_errors dropped")


def loaded(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(state, strict=False)
    return iterator


def flat(steps):
    return [row for step in steps if step is not RowError for row in step]


class Job:
    """Ranks that are killed and started again. Each start is also tried from a strict state."""

    def __init__(self):
        self.states, self.steps = None, []

    def run(self, build, ranks, steps):
        """`build` takes the number of ranks and a rank. Returns the new global batches."""
        iterators = [iter(build(ranks, rank)) for rank in range(ranks)]
        for iterator in iterators if self.states else ():
            iterator.load_state_dict(self.states, strict=False)
        begun = [saved(iterator) for iterator in iterators]
        taken = [values(iterator, steps) for iterator in iterators]
        assert len(set(map(len, taken))) == 1
        self.states = [saved(iterator) for iterator in iterators]
        for iterator in iterators:
            assert iterator.position == len(self.steps) + len(taken[0])
            iterator.close()
        assert values(restored(build(ranks, 0), begun), steps) == taken[0]
        self.steps += (new := list(zip(*taken, strict=True)))
        return new


def write_files(folder, sizes):
    paths, first = [], 0
    for number, size in enumerate(sizes):
        paths.append(str(folder / f"part-{number:02}.jsonl"))
        with open(paths[-1], "w") as file:
            file.writelines(json.dumps({"n": n}) + "\n" for n in range(first, first + size))
        first += size
    return paths


def numbers(files):
    return hr.JsonLinesDataset(files).map(lambda record: record["n"])


ROWS = {
    "range": lambda: Dataset.range(200),
    "shuffled": lambda: Dataset.range(200).shuffle(30, seed=0),
    "mapped": lambda: Dataset.range(200).map(lambda n: int(n), num_parallel_calls=2),
    "stream": lambda: stream(200).shuffle(9, seed=0),
    "failing": lambda: Dataset.range(200).map(fail_on(*range(3, 200, 7))),
}
AFTER_BATCH = {
    "nothing": lambda d: d,
    "prefetch": lambda d: d.map(lambda batch: batch).prefetch(4),
    "repeat": lambda d: d.repeat(2),
}


@pytest.mark.parametrize("after", AFTER_BATCH)
@pytest.mark.parametrize("rows", ROWS)
def test_another_batch_size_goes_on_with_the_next_row(rows, after):
    draw, job = random.Random(f"{rows} {after}"), Job()

    def build(size):
        return lambda *_: AFTER_BATCH[after](ROWS[rows]().batch(size))

    for steps in [draw.randrange(9) for _ in range(7)] + [None]:
        size = draw.randrange(1, 14)
        sizes = [len(step) for (step,) in job.run(build(size), 1, steps) if step is not RowError]
        if rows != "failing":  # There a batch that an error has interrupted keeps its size.
            assert sum(found != size for found in sizes) <= 1 + (after == "repeat")
    assert flat(step for (step,) in job.steps) == flat(values(build(5)()))


def test_batches_that_a_shuffle_holds_keep_their_size():
    job = Job()
    for size, steps in (3, 5), (7, 2), (2, 9), (5, None):
        job.run(lambda *_, size=size: Dataset.range(99).batch(size).shuffle(4, seed=0), 1, steps)
    assert sorted(flat(step for (step,) in job.steps)) == list(range(99))


@pytest.mark.parametrize("rows", [name for name in ROWS if name != "failing"])
def test_the_batch_size_and_the_ranks_change_together(rows):
    job = Job()
    for size, ranks, steps in (4, 2, 5), (9, 3, 3), (8, 4, 0), (2, 1, 7), (12, 4, None):

        def build(ranks, rank, size=size):
            return ROWS[rows]().batch(size).shard_batches(ranks, rank).prefetch(2)

        assert all(len(flat(step)) == size for step in job.run(build, ranks, steps)[:-1])
    assert flat(map(flat, job.steps)) == values(ROWS[rows]())


def test_partitions_go_on_with_another_batch_size(tmp_path):
    files = write_files(tmp_path, [30] * 8)

    def build(size):
        rows = numbers(files).shuffle(5, seed=0).repeat()
        return lambda ranks, rank: rows.batch(size).shard_batches(ranks, rank, partitions=4)

    job = Job()
    for size, ranks, steps in (4, 2, 5), (12, 3, 5), (8, 1, 10), (16, 4, 20):
        job.run(build(size), ranks, steps)
    assert Counter(flat(map(flat, job.steps))) == dict.fromkeys(range(240), 2)


def documents(count=150):
    lengths = np.random.default_rng(0).integers(1, 14, count)
    ends = np.cumsum(lengths)
    return Dataset.range(count).map(lambda n: np.arange(ends[n] - lengths[n], ends[n]) + 1)


def tokens_of(steps):
    batches = [batch for step in steps for batch in step if batch is not RowError]
    return [token for batch in batches for token in np.ravel(batch["input_ids"]) if token]


def all_tokens(source):
    return flat(values(source))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_another_length_loses_and_repeats_no_token(method, seed):
    draw, job, shuffles, fails = random.Random(seed), Job(), seed % 2, seed % 3 == 0
    source = documents().map(lambda d: fail_on(0)(len(d) % 5) * 0 + d) if fails else documents()
    lengths = [draw.randrange(3, 20) for _ in range(6)]
    for number, length in enumerate(sorted(lengths) if shuffles else lengths, 1):
        ranks = draw.choice([1, 2])

        def build(ranks, rank, length=length, size=2 * draw.randrange(1, 3)):  # noqa: B008
            rows = source.pack(length, method=method, buffer_size=12)
            rows = rows.shuffle(5, seed=0) if shuffles else rows
            return rows.batch(size).shard_batches(ranks, rank).prefetch(3)

        steps = job.run(build, ranks, draw.randrange(6) if number < len(lengths) else None)
        widths = {len(b["input_ids"][0]) for step in steps for b in step if b is not RowError}
        assert widths <= {length}
    found = tokens_of(job.steps)
    assert (sorted(found) if shuffles or method == "best_fit" else found) == all_tokens(source)


@pytest.mark.parametrize("method", ["concat", "best_fit"])
def test_a_truncated_document_stays_one_prefix(method):
    job = Job()
    for length, steps in (4, 7), (9, 3), (9, 2), (6, 5), (11, None):
        rows = documents().pack(length, method=method, buffer_size=9, too_long="truncate")
        job.run(lambda *_, rows=rows: rows, 1, steps)
    found = tokens_of(job.steps)
    assert len(found) == len(set(found))
    for document in values(documents()):
        kept = [token for token in document if token in found]
        assert kept == document[: len(kept)] and len(kept) >= min(4, len(document))


def test_partitions_go_on_with_another_length():
    job = Job()
    for length, size, ranks, steps in (4, 4, 2, 9), (7, 8, 4, 3), (12, 4, 1, 4), (13, 4, 2, 40):

        def build(ranks, rank, length=length, size=size):
            rows = documents().repeat().pack(length).shuffle(3, seed=0)
            return rows.batch(size).shard_batches(ranks, rank, partitions=4)

        job.run(build, ranks, steps)
    counts = Counter(tokens_of(job.steps))
    assert set(counts) == set(all_tokens(documents()))
    assert max(counts.values()) - min(counts.values()) <= 2

    with pytest.raises(hr.CheckpointError, match="list of all ranks' states"):
        restored(build(1, 0), job.states[0])


def test_ignore_errors_can_be_added_before_partitions():
    def build(add):
        rows = add(Dataset.range(96).map(fail_on(*range(20, 96, 9)))).repeat()
        return lambda ranks, rank: rows.batch(4).shard_batches(ranks, rank, partitions=4)

    job = Job()
    job.run(build(lambda d: d), 2, 2)
    later = job.run(build(Dataset.ignore_errors), 4, 30)
    assert all(RowError not in step for step in later)
    assert set(flat(map(flat, job.steps))) == set(range(96)) - set(range(20, 96, 9))


FROM_FILES = {
    "plain": numbers,
    "shuffle": lambda files: numbers(files).shuffle(25, seed=0),
    "global_shuffle": lambda files: numbers(files).global_shuffle(seed=0),
    "list_files": lambda files: numbers(Dataset.list_files(files, seed=0)),
    "interleave": lambda files: Dataset.list_files(files, seed=0).interleave(numbers, 2),
    "flat_map": lambda files: Dataset.list_files(files, seed=0).flat_map(numbers),
    "grouped": lambda files: numbers(files).group_by_window(lambda n: n % 3, lambda _, w: w, 4),
    "parallel": lambda files: hr.JsonLinesDataset(files, num_parallel_reads=2).map(
        lambda r: r["n"]
    ),
}


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("source", FROM_FILES)
def test_added_files_come_in_the_same_pass(tmp_path, source, ranks):
    files, job = write_files(tmp_path, [14, 9, 11, 20, 6, 12]), Job()
    for count, steps in (1, 2), (2, 3), (3, 0), (4, 99), (6, None):

        def build(ranks, rank, count=count):
            return FROM_FILES[source](files[:count]).batch(4).shard_batches(ranks, rank)

        job.run(build, ranks, steps)
    found = flat(map(flat, job.steps))
    assert (found if source == "plain" else sorted(found)) == list(range(72))


@pytest.mark.parametrize("partitions", [None, 2])
@pytest.mark.parametrize("source", ["plain", "shuffle", "global_shuffle", "list_files"])
def test_added_files_come_once_in_every_later_pass(tmp_path, source, partitions):
    files, job = write_files(tmp_path, [12] * 6), Job()
    for count, ranks, steps in (4, 2, 15), (6, 1, 8), (6, 2, 25):

        def build(ranks, rank, count=count):
            rows = FROM_FILES[source](files[:count]).repeat()
            return rows.batch(4).shard_batches(ranks, rank, partitions=partitions)

        job.run(build, ranks, steps)
    assert Counter(flat(map(flat, job.steps))) == {n: 3 if n < 48 else 2 for n in range(72)}


@pytest.mark.parametrize("buffer", [None, 9])
@pytest.mark.parametrize("sizes", [[90, 30], [30, 1, 90], [90]])
def test_added_files_leave_the_order_of_a_partitions_parts(tmp_path, sizes, buffer):
    files, job = write_files(tmp_path, [*sizes, 30, 40, 20]), Job()

    def build(count, buffer=buffer):
        names = Dataset.list_files(files[:count], shuffle=False).shuffle(buffer or count, seed=1)
        steps = numbers(names).batch(6).shard_batches(1, 0, "pad", partitions=3)
        return lambda *_: steps.map(lambda rows, mask: rows[mask])

    job.run(build(len(sizes)), 1, 3)
    with pytest.raises(hr.CheckpointError, match="under partitions, files can be added only if"):
        loaded(build(len(files), 20)(), job.states)
    job.run(build(len(sizes) + 2), 1, 2)
    job.run(build(len(files)), 1, None)
    assert sorted(flat(map(flat, job.steps))) == list(range(sum(sizes) + 90))


@pytest.mark.parametrize("partitions", [None, 2])
def test_workers_go_on_with_more_files_and_other_sizes(tmp_path, partitions):
    files = write_files(tmp_path, [12] * 6)

    def job_with(**workers):
        state, steps = None, []
        for count, length, size in (4, 3, 2), (6, 4, 4):
            tokens = numbers(files[:count]).map(lambda n: np.arange(n % 4 + 1) + 4 * n + 1)
            rows = tokens.repeat().pack(length).shuffle(3, seed=0).batch(size)
            dataset = rows.shard_batches(1, 0, partitions=partitions).prefetch(2, **workers)
            with loaded(dataset, state) if state else iter(dataset) as iterator:
                steps += values(iterator, 15)
                state = saved(iterator)
        return steps + values(restored(dataset, state), 5)

    assert job_with(workers=2, executor="process") == job_with()


def test_workers_that_divide_by_position_go_on_with_another_batch_size():
    def build(size):
        batches = Dataset.range(40).map(fail_on(30)).batch(size)
        return batches.prefetch(2, workers=2, executor="process")

    first = iter(build(4))
    steps = values(first, 3) + values(loaded(build(7), saved(first)))
    assert flat(steps) == [n for n in range(40) if n != 30]
    assert steps[3] == list(range(12, 19)) and steps.count(RowError) == 1


@pytest.mark.parametrize(("source", "partitions"), [("shuffle", None), ("global_shuffle", 2)])
def test_remote_files_can_be_added(tmp_path, source, partitions):
    contents = {Path(path).name: Path(path).read_bytes() for path in write_files(tmp_path, [8] * 6)}
    with serving(contents) as server:
        urls, job = [f"{server.url}/{name}" for name in contents], Job()
        for count, size, ranks, steps in (4, 4, 2, 3), (6, 6, 1, 14):

            def build(ranks, rank, count=count, size=size):
                rows = FROM_FILES[source](urls[:count]).repeat()
                return rows.batch(size).shard_batches(ranks, rank, partitions=partitions)

            job.run(build, ranks, steps)
    assert Counter(flat(map(flat, job.steps))) == dict.fromkeys(range(48), 2)


def test_the_next_epoch_has_only_the_present_sizes(tmp_path):
    files = write_files(tmp_path, [5, 5, 5])
    first = iter(numbers(files[:2]).batch(3))
    next(first)
    dataset = numbers(files).batch(5)
    assert values(loaded(dataset, saved(first))) == [[3, 4, 5, 6, 7], [8, 9, 10, 11, 12], [13, 14]]
    assert values(dataset) == np.arange(15).reshape(3, 5).tolist()


def test_sizes_are_found_deep_in_a_large_plan(tmp_path):
    files = write_files(tmp_path, [5] * 5)

    def build(count, size):
        padding = {f"unused {n}": Dataset.range(3).repeat() for n in range(12)}
        weights = dict.fromkeys(padding, 0) | {"z": 1}
        return Dataset.mix(padding | {"z": numbers(files[:count]).repeat()}, weights).batch(size)

    first = iter(build(3, 2))
    next(first)
    assert flat(values(loaded(build(5, 23), saved(first)), 1)) == list(range(2, 25))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda n: Dataset.range(99).batch(n).cache(), "cache after it keeps"),
        (lambda n: Dataset.range(99).batch(n).global_shuffle(0), "depends on its length"),
        (lambda n: Dataset.range(99).batch(n).shard(2, 0), "each rank at another place"),
        (lambda n: documents().pack(n).shard(2, 1), "each rank at another place"),
        (lambda n: documents().pack(n).shuffle(3, 0), "holds longer rows"),
        (lambda n: documents().pack(n).unbatch(), "holds rows of the old length"),
    ],
)
def test_a_change_that_would_lose_rows_is_refused(build, reason):
    first = iter(build(8))
    next(first)
    with pytest.raises(hr.CheckpointError, match=reason):
        loaded(build(4), saved(first))
    with pytest.raises(hr.CheckpointError, match="strict=False goes on"):
        restored(build(4), saved(first))


def test_changes_that_ranks_of_shard_would_begin_apart_are_refused(tmp_path):
    rows = Dataset.range(9)
    first = iter(rows.shard(2, 0))
    next(first)
    with pytest.raises(hr.CheckpointError, match="put it after shard"):
        loaded(rows.ignore_errors().shard(2, 0), saved(first))
    assert list(loaded(rows.shard(2, 0).ignore_errors(), saved(first))) == [2, 4, 6, 8]

    files = [tmp_path / name for name in "ab"]
    for file in files:
        file.write_text("1\n2\n3\n")
    old, new = (hr.TextLineDataset(files[:count]).repeat().shard(2, 0) for count in (1, 2))
    next(first := iter(old))
    with pytest.raises(hr.CheckpointError, match="each rank at another place"):
        loaded(new, saved(first))


def test_files_that_are_not_added_at_the_end_are_refused(tmp_path):
    files = write_files(tmp_path, [5] * 5)
    first = iter(numbers(files[1:4]))
    next(first)
    for other in files, files[1:3]:
        with pytest.raises(hr.CheckpointError, match="another pipeline"):
            loaded(numbers(other), saved(first))


def test_files_cannot_follow_rows_that_a_buffer_has_seen_end(tmp_path):
    files = write_files(tmp_path, [5] * 2)
    first = iter(numbers(files[:1]).repeat(2).shuffle(50, seed=0))
    next(first)
    with pytest.raises(hr.CheckpointError, match="has seen the end of the old files"):
        loaded(numbers(files).repeat(2).shuffle(50, seed=0), saved(first))
