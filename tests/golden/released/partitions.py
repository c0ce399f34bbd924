"""Pipelines under `shard_batches(partitions=)`. Add new ones freely; never change or remove one.

A row is a number: its id, plus `SOURCE` in a mixture's second source, plus `COUNT` times what
`enumerate` gave it.
"""

import contextlib
import gzip
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from golden.released import records
from golden.released.records import DATA
from support import block_rows, saved, with_optimizer

import headrace as hr
from headrace import Dataset

ROWS, PARTITIONS, EACH, RANKS = 96, 4, 2, 2
SOURCE, COUNT, PADDING = 100, 1000, -1
STEPS = 60  # Of an endless pipeline. A pass over `ROWS` takes 12.

# The epoch, the step and the block size. Only tiny blocks put a bookmark inside these files.
ENDLESS_MOMENTS = {"first": (0, 5, 2), "near-an-end": (0, 23, None), "later": (0, 29, 2)}
FINITE_MOMENTS = {"first": (0, 5, 2), "near-an-end": (0, 10, None), "later": (1, 7, 2)}


def lines(pattern):
    return hr.TextLineDataset(DATA / pattern).map(int)


def plain():
    return lines("plain-*")


def compressed():
    return lines("whole-*")


def parquet():
    return hr.ParquetDataset(DATA / "rows-*.parquet").map(lambda row: row["id"])


def arrays():
    return Dataset.from_tensor_slices(np.arange(ROWS))


def shuffled_files():
    return hr.TextLineDataset(Dataset.list_files(DATA / "whole-*", seed=1)).map(int)


def interleaved():
    return Dataset.list_files(DATA / "whole-*", seed=2).interleave(hr.TextLineDataset, 2).map(int)


def second_source():
    return Dataset.range(SOURCE, SOURCE + 52).shuffle(52, seed=3)


def kept(rows):
    return rows.filter(lambda n: n % 7 > 0)


def documents(rows):
    return kept(rows).map(lambda n: np.full(n % 3 + 1, n))


class Case(NamedTuple):
    rows: Callable
    passes: Callable | None = None  # One pass over each source; None if `rows` is finite.
    in_order: bool = True
    after: Callable = lambda batches: batches


def repeated(source, then=lambda rows: rows, **options):
    return Case(lambda: then(source().repeat()), lambda: [source()], **options)


def mixture(mix):
    def sources():
        return [plain(), second_source()]

    return Case(lambda: mix([source.repeat() for source in sources()]), sources)


def shuffle(rows):
    return rows.shuffle(4, seed=4)


CASES = {
    "plain-files": repeated(plain),
    "plain-files-cut-finely": repeated(lambda: lines("uneven-*")),
    "plain-files-global_shuffle": repeated(lambda: plain().global_shuffle(5)),
    "compressed-files": repeated(compressed),
    "compressed-files-shuffled": repeated(shuffled_files),
    "fewer-files-than-partitions": repeated(lambda: lines("few-*")),
    "parquet": repeated(parquet),
    "arrays": repeated(arrays),
    "arrays-shuffle": repeated(lambda: arrays().shuffle(ROWS, seed=6)),
    "arrays-global_shuffle": repeated(lambda: arrays().global_shuffle(7)),
    "arrays-block_shuffle": repeated(lambda: arrays().block_shuffle(4, 2, seed=8)),
    "interleave": repeated(interleaved),
    "shuffle-before-repeat": repeated(lambda: shuffle(compressed())),
    "cache": repeated(lambda: compressed().cache()),
    "cache-shuffle": repeated(lambda: shuffle(plain().cache())),
    "mix": mixture(
        lambda rows: Dataset.mix({"a": rows[0], "b": rows[1]}, {"a": 2, "b": 1}, seed=9)
    ),
    "sample": mixture(lambda rows: Dataset.sample_from_datasets(rows, [0.6, 0.4], seed=10)),
    "filter": Case(lambda: kept(plain().repeat()), lambda: [kept(plain())]),
    "pack": Case(
        lambda: documents(plain().repeat()).pack(3).map(lambda row: row["input_ids"]),
        lambda: [documents(plain()).unbatch()],
    ),
    "shuffle-after-repeat-streamed": repeated(compressed, shuffle, in_order=False),
    "shuffle-after-repeat-by-position": repeated(arrays, shuffle, in_order=False),
    "enumerate": repeated(plain, lambda rows: rows.enumerate().map(lambda n, x: COUNT * n + x)),
    "prefetch-after": repeated(compressed, after=lambda batches: batches.prefetch(3)),
    "shuffle-after": repeated(compressed, after=shuffle, in_order=False),
    "finite-files": Case(lambda: shuffle(kept(plain()))),
    "finite-arrays": Case(lambda: Dataset.range(ROWS - 3).shuffle(ROWS, seed=11)),
    "finite-repeat": Case(lambda: kept(compressed()).filter(lambda n: n % 2 > 0).repeat(3)),
    "finite-drop_remainder": Case(lambda: shuffle(plain()).batch(5, drop_remainder=True).unbatch()),
}


def moments(name):
    return ENDLESS_MOMENTS if CASES[name].passes else FINITE_MOMENTS


def _divided(rows, ranks, rank, finite):
    batches = rows.batch(PARTITIONS * EACH)
    if not finite:
        return batches.shard_batches(ranks, rank, partitions=PARTITIONS)
    # The ranks run one after another here, so only a single one can find the end.
    agree = (lambda _: True) if ranks > 1 else None
    return batches.shard_batches(ranks, rank, "pad", partitions=PARTITIONS, agree=agree)


@contextlib.contextmanager
def job(name, ranks, epoch=0, states=None, optimize=True):
    """The iterators of all ranks."""
    case, iterators = CASES[name], []
    with contextlib.ExitStack() as stack:
        for rank in range(ranks):
            dataset = case.after(_divided(case.rows(), ranks, rank, not case.passes))
            dataset = dataset if optimize else with_optimizer(dataset, False)
            iterators.append(stack.enter_context(dataset.iterator(epoch=epoch)))
            if states:
                iterators[-1].load_state_dict(states)
        yield iterators


def steps(iterators, count=STEPS):
    """For each of the next steps, the numbers from each partition."""

    def numbers(batch):
        return np.where(batch[1], batch[0], PADDING) if isinstance(batch, tuple) else batch

    return [
        np.concatenate(list(map(numbers, batches))).reshape(PARTITIONS, -1).tolist()
        for _, *batches in zip(range(count), *iterators, strict=False)
    ]


def of_partition(steps, partition):
    return [number for step in steps for number in step[partition]]


def _pass_lengths(rows):
    with iter(_divided(rows, 1, 0, finite=True)) as iterator:
        whole = steps([iterator], 1000)
    return [sum(n != PADDING for n in of_partition(whole, k)) for k in range(PARTITIONS)]


def _record(name):
    """`epochs` has what was delivered on both sides of each state."""
    epochs, states, passes = {}, {}, CASES[name].passes
    for moment, (epoch, step, blocks) in moments(name).items():
        with job(name, 1, epoch) as iterators:
            epochs[epoch] = whole = steps(iterators)
        with block_rows(blocks), job(name, RANKS, epoch) as iterators:
            assert steps(iterators, step) == whole[:step]
            states[moment] = list(map(saved, iterators))
        with job(name, RANKS, states=states[moment]) as iterators:
            assert steps(iterators, len(whole) - step) == whole[step:]
    lengths = [_pass_lengths(rows) for rows in passes()] if passes else None
    return {"epochs": epochs, "pass_lengths": lengths, "states": states}


def _store_data():
    def text(start, stop):
        return "".join(f"{n:02}\n" for n in range(start, stop)).encode()

    def table(start, stop):
        sink = pa.BufferOutputStream()
        rows = pa.table({"id": np.arange(start, stop)})
        pq.write_table(rows, sink, row_group_size=12, write_statistics=False, store_schema=False)
        return sink.getvalue().to_pybytes()

    files = {"plain-0.txt": text(0, 24), "plain-1.txt": text(24, ROWS)}
    files |= {"uneven-0.txt": text(0, 41), "uneven-1.txt": text(41, ROWS)}
    for n in range(8):
        files[f"whole-{n}.txt.gz"] = gzip.compress(text(12 * n, 12 * n + 12), mtime=0)
    for n in range(2):
        files[f"few-{n}.txt.gz"] = gzip.compress(text(48 * n, 48 * n + 48), mtime=0)
        files[f"rows-{n}.parquet"] = table(48 * n, 48 * n + 48)
    DATA.mkdir(exist_ok=True)
    for name, content in files.items():
        if not (DATA / name).exists():
            (DATA / name).write_bytes(content)


def store_missing():
    _store_data()
    records.add_missing("partitions", CASES, _record)
