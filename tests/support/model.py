"""Pipelines, a row at a time, in plain Python: the oracle for test_model.py.

A step has `build()`, which gives the real dataset, and `rows(run)`, which yields what that must
deliver: an int for an element and a `Bad` for an error. Steps whose elements would be arrays or
tuples fold them back into one int, so that any step can follow any other.
"""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

import headrace as hr
from headrace import Dataset
from support import RowError

UINT64 = 2**64 - 1


def hash64(key, step):
    """SplitMix64."""
    z = (key + (step + 1) * 0x9E3779B97F4A7C15) & UINT64
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & UINT64
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & UINT64
    return z ^ z >> 31


def draw(key, step, bound):
    return hash64(key, step) * bound >> 64


def derive(*words):
    key = 0
    for word in words:
        key = hash64(key, word & UINT64)
    return key


def permutation(key, size):
    if size > 2**16:
        return [feistel(key, size, position) for position in range(size)]
    order = list(range(size))
    for i in range(1, size):
        j = draw(key, i, i + 1)
        order[i], order[j] = order[j], order[i]
    return order


def feistel(key, size, value):
    bits = (size - 1).bit_length()
    low_size, high_size = 2 ** (bits // 2), 2 ** (bits - bits // 2)
    while True:
        high, low = divmod(value, low_size)
        for turn in (0, 2, 4):
            high ^= hash64(hash64(key, turn), low) % high_size
            low ^= hash64(hash64(key, turn + 1), high) % low_size
        value = high * low_size + low
        if value < size:
            return value


class Run(NamedTuple):
    epoch: int = 0
    repeats: tuple = ()

    def key(self, seed, varies):
        return derive(seed, self.epoch, *self.repeats) if varies else derive(seed, 0)


@dataclass(frozen=True)
class Bad:
    message: str


def fold(numbers):
    """One small number that depends on all of `numbers` and on their order."""
    total = 0
    for number in numbers:
        total = (total * 31 + int(number) + 1) % 10_007
    return total


def fold_element(*parts):
    return np.int64(fold(np.ravel(parts)))


@dataclass
class Source:
    kind: str
    start: int
    count: int

    def build(self):
        numbers = np.arange(self.start, self.start + self.count)
        if self.kind == "range":
            return Dataset.range(self.start, self.start + self.count)
        if self.kind == "generator":
            signature = hr.TensorSpec((), np.int64)
            return Dataset.from_generator(lambda: iter(numbers), output_signature=signature)
        if self.kind == "indexable":
            return Dataset.from_indexable(numbers)
        return Dataset.from_tensor_slices(numbers)

    def rows(self, run):
        yield from range(self.start, self.start + self.count)


@dataclass
class Step:
    source: object

    def build(self):
        return self.attach(self.source.build())

    def rows(self, run):
        return self.transform(self.source.rows(run), run)

    def transform(self, rows, run):
        return rows


@dataclass
class Map(Step):
    fail_every: int | None
    threads: int | None

    def call(self, x):
        if self.fail_every and x % self.fail_every == 0:
            raise RowError(f"bad row {x}")
        return x + 1

    def attach(self, dataset):
        return dataset.map(self.call, self.threads)

    def transform(self, rows, run):
        for row in rows:
            try:
                yield row if isinstance(row, Bad) else self.call(row)
            except RowError as error:
                yield Bad(str(error))


@dataclass
class Filter(Step):
    drop_every: int

    def attach(self, dataset):
        return dataset.filter(lambda x: x % self.drop_every != 0)

    def transform(self, rows, run):
        return (row for row in rows if isinstance(row, Bad) or row % self.drop_every)


@dataclass
class FlatMap(Step):
    kind: str

    def inner(self, x):
        return Map(Source(self.kind, int(x), int(x) % 3), fail_every=11, threads=None)

    def attach(self, dataset):
        return dataset.flat_map(lambda x: self.inner(x).build())

    def transform(self, rows, run):
        for row in rows:
            yield from [row] if isinstance(row, Bad) else self.inner(row).rows(run)


@dataclass
class IgnoreErrors(Step):
    def attach(self, dataset):
        return dataset.ignore_errors()

    def transform(self, rows, run):
        return (row for row in rows if not isinstance(row, Bad))


@dataclass
class Batch(Step):
    size: int
    drop_remainder: bool
    unbatch: bool

    def attach(self, dataset):
        batches = dataset.batch(self.size, self.drop_remainder)
        return batches.unbatch() if self.unbatch else batches.map(fold_element)

    def transform(self, rows, run):
        held = []
        for row in rows:
            if isinstance(row, Bad):
                yield row
                continue
            held.append(row)
            if len(held) == self.size:
                yield from held if self.unbatch else [fold(held)]
                held = []
        if held and not self.drop_remainder:
            yield from held if self.unbatch else [fold(held)]


@dataclass
class Shuffle(Step):
    size: int
    seed: int
    reshuffle: bool

    def attach(self, dataset):
        return dataset.shuffle(self.size, self.seed, self.reshuffle)

    def transform(self, rows, run):
        key = run.key(self.seed, self.reshuffle)
        buffer = list(itertools.islice(rows, self.size))
        for step, row in enumerate(rows):
            slot = draw(key, step, self.size)
            yield buffer[slot]
            buffer[slot] = row
        for slot in permutation(derive(key, *b"drain"), len(buffer)):
            yield buffer[slot]


@dataclass
class Repeat(Step):
    count: int | None

    def attach(self, dataset):
        return dataset.repeat(self.count)

    def rows(self, run):
        empty_passes = 0
        for number in itertools.islice(itertools.count(), self.count):
            rows = list(self.source.rows(Run(run.epoch, (*run.repeats, number))))
            empty_passes = 0 if rows else empty_passes + 1
            if empty_passes == 100:  # A new order may fill a pass after an empty one.
                return
            yield from rows


@dataclass
class Take(Step):
    count: int

    def attach(self, dataset):
        return dataset.take(self.count)

    def transform(self, rows, run):
        return itertools.islice(rows, self.count)


@dataclass
class Skip(Step):
    count: int

    def attach(self, dataset):
        return dataset.skip(self.count)

    def transform(self, rows, run):
        return itertools.islice(rows, self.count, None)


@dataclass
class Shard(Step):
    shards: int
    index: int

    def attach(self, dataset):
        return dataset.shard(self.shards, self.index % self.shards)

    def transform(self, rows, run):
        return itertools.islice(rows, self.index % self.shards, None, self.shards)


def fold_pairs(pairs):
    for pair in pairs:
        errors = [row for row in pair if isinstance(row, Bad)]
        yield errors[0] if errors else fold(pair)


@dataclass
class Enumerate(Step):
    start: int

    def attach(self, dataset):
        return dataset.enumerate(self.start).map(fold_element)

    def transform(self, rows, run):
        return fold_pairs(enumerate(rows, self.start))


@dataclass
class Zip(Step):
    other: object

    def attach(self, dataset):
        return Dataset.zip(dataset, self.other.build()).map(fold_element)

    def transform(self, rows, run):
        return fold_pairs(zip(rows, self.other.rows(run), strict=False))


@dataclass
class Concatenate(Step):
    other: object

    def attach(self, dataset):
        return dataset.concatenate(self.other.build())

    def transform(self, rows, run):
        return itertools.chain(rows, self.other.rows(run))


@dataclass
class Sample(Step):
    other: object
    seed: int
    stop_on_empty: bool
    rerandomize: bool

    def attach(self, dataset):
        return Dataset.sample_from_datasets(
            [dataset, self.other.build()],
            [0.75, 0.25],
            self.seed,
            self.stop_on_empty,
            self.rerandomize,
        )

    def transform(self, rows, run):
        key = derive(run.key(self.seed, self.rerandomize), *b"sample")
        inputs = [rows, self.other.rows(run)]
        for step in itertools.count():
            choice = int(draw(key, step, 4) == 3)
            row = next(inputs[choice], None)
            if row is None:
                break
            yield row
        if not self.stop_on_empty:
            yield from inputs[1 - choice]


@dataclass
class Mix(Step):
    other: object
    seed: int
    stages: list  # The first row of each, and how many rows in 7 come from `source`.

    def attach(self, dataset):
        stages = [(row, {"a": sevenths, "b": 7 - sevenths}) for row, sevenths in self.stages]
        return Dataset.mix({"b": self.other.build(), "a": dataset}, stages, seed=self.seed)

    def choices(self, number, sevenths):
        key, share = derive(derive(self.seed, *b"mix", 0), number), Fraction(sevenths, 7)
        phase = Fraction(draw(derive(key, 0), 0, 2**62) % share.denominator, share.denominator)
        for start in itertools.count(0, 100):
            ours = math.floor((start + 100) * share + phase) - math.floor(start * share + phase)
            shuffle = sorted(range(100), key=lambda row: hash64(key, start + row))
            yield from (int(row >= ours) for row in shuffle)

    def transform(self, rows, run):
        inputs = [rows, self.other.rows(run)]
        for number, (first, sevenths) in enumerate(self.stages):
            count = next((row - first for row, _ in self.stages[number + 1 :]), None)
            for choice in itertools.islice(self.choices(number, sevenths), count):
                if (row := next(inputs[choice], None)) is None:
                    return
                yield row


@dataclass
class Pack(Step):
    length: int

    def attach(self, dataset):
        packed = dataset.map(lambda x: np.full(x % 5, x)).pack(self.length)
        keys = "input_ids", "segment_ids", "position_ids"
        return packed.map(lambda row: fold_element(*(row[key] for key in keys)))

    def transform(self, rows, run):
        segments = []
        for row in rows:
            if isinstance(row, Bad):
                yield row
                continue
            segments.append([])
            for _ in range(row % 5):
                segments[-1].append(row)
                if sum(map(len, segments)) == self.length:
                    yield self.folded(segments)
                    segments = [[]]
        if any(segments):
            yield self.folded(segments)

    def folded(self, segments):
        numbered = enumerate(filter(None, segments), 1)
        tokens = [(x, n, at) for n, segment in numbered for at, x in enumerate(segment)]
        tokens += [(0, 0, 0)] * (self.length - len(tokens))
        return fold(itertools.chain(*zip(*tokens, strict=True)))


@dataclass
class Cache(Step):
    def attach(self, dataset):
        return dataset.cache()

    def rows(self, run):
        return self.source.rows(Run())


@dataclass
class Prefetch(Step):
    size: int

    def attach(self, dataset):
        return dataset.prefetch(self.size)
