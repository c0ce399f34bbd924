"""The steps of model.py for interleaving, windows, groups and operators with a state."""

import itertools
from dataclasses import dataclass

import numpy as np

from headrace import Dataset
from support.model import Bad, FlatMap, Map, Source, Step, derive, fold, fold_element, permutation


@dataclass
class Interleave(FlatMap):
    cycle: int
    block: int
    threads: int | None

    def inner(self, x):
        return Map(Source(self.kind, int(x), int(x) % 5), fail_every=11, threads=None)

    def attach(self, dataset):
        return dataset.interleave(
            lambda x: self.inner(x).build(), self.cycle, self.block, self.threads
        )

    def transform(self, rows, run):
        waiting = (iter([x]) if isinstance(x, Bad) else self.inner(x).rows(run) for x in rows)
        slots, has_ended = [None] * self.cycle, False
        while any(slots) or not has_ended:
            for turn in range(self.cycle):
                slots[turn] = slots[turn] or next(waiting, None)
                has_ended |= slots[turn] is None
                taken = list(itertools.islice(slots[turn] or (), self.block))
                yield from taken
                if len(taken) < self.block:
                    slots[turn] = None


@dataclass
class Choose(Step):
    other: object
    choices: list
    stop_on_empty: bool

    def attach(self, dataset):
        choices = Dataset.from_tensor_slices(self.choices).repeat(8)
        inputs = [dataset, self.other.build()]
        return Dataset.choose_from_datasets(inputs, choices, self.stop_on_empty)

    def transform(self, rows, run):
        inputs = [rows, self.other.rows(run)]
        for choice in self.choices * 8:
            row = next(inputs[choice], None)
            if row is not None:
                yield row
            elif self.stop_on_empty:
                return


@dataclass
class Window(Step):
    size: int
    shift: int
    stride: int
    drop_remainder: bool

    def attach(self, dataset):
        windows = dataset.window(self.size, self.shift, self.stride, self.drop_remainder)
        return windows.flat_map(lambda window: window.batch(self.size)).map(fold_element)

    def transform(self, rows, run):
        good, start, span = [], 0, (self.size - 1) * self.stride + 1
        for row in rows:
            if isinstance(row, Bad):
                yield row
                continue
            good.append(row)
            if len(good) == start + span:
                yield fold(good[start :: self.stride])
                start += self.shift
        if not self.drop_remainder:
            for first in range(start, len(good), self.shift):
                yield fold(good[first :: self.stride])


def groups_of(rows, key_of, size_of, collate, drop_remainder=False):
    groups = {}
    for row in rows:
        if isinstance(row, Bad):
            yield row
            continue
        key = key_of(row)
        groups.setdefault(key, []).append(row)
        if len(groups[key]) == size_of(key):
            yield collate(groups.pop(key))
    if not drop_remainder:
        yield from (collate(groups[key]) for key in sorted(groups))


@dataclass
class GroupByWindow(Step):
    keys: int
    size: int | None

    def key(self, x):
        return x % self.keys - 1

    def size_of(self, key):
        return self.size or key % 3 + 1

    def attach(self, dataset):
        return dataset.group_by_window(
            self.key,
            lambda _, rows: rows.batch(99).map(fold_element),
            self.size,
            None if self.size else self.size_of,
        )

    def transform(self, rows, run):
        return groups_of(rows, self.key, self.size_of, fold)


def tokens(x):
    return np.full(x % 4, x, np.int64)


def fold_padded(numbers):
    width = max(x % 4 for x in numbers)
    return fold(x if place < x % 4 else 7 for x in numbers for place in range(width))


@dataclass
class Bucket(Step):
    short_size: int
    long_size: int
    drop_remainder: bool

    def attach(self, dataset):
        sizes = [self.short_size, self.long_size]
        batches = dataset.map(tokens).bucket_by_sequence_length(
            len, [2], sizes, padding_values=7, drop_remainder=self.drop_remainder
        )
        return batches.map(fold_element)

    def transform(self, rows, run):
        size_of = (self.short_size, self.long_size).__getitem__
        return groups_of(rows, lambda x: x % 4 // 2, size_of, fold_padded, self.drop_remainder)


@dataclass
class UnevenBatch(Step):
    size: int
    drop_remainder: bool
    ragged: bool

    def attach(self, dataset):
        rows = dataset.map(tokens)
        if self.ragged:
            batches = rows.ragged_batch(self.size, self.drop_remainder)
            return batches.map(lambda batch: fold_element(batch.to_dense(7)))
        return rows.padded_batch(self.size, None, 7, self.drop_remainder).map(fold_element)

    def transform(self, rows, run):
        return groups_of(rows, lambda _: 0, lambda _: self.size, fold_padded, self.drop_remainder)


@dataclass
class BatchByTokens(Step):
    max_tokens: int
    buffer_size: int

    def attach(self, dataset):
        rows = dataset.map(lambda x: np.full(self.length(x), x))
        batches = rows.batch_by_tokens(
            self.max_tokens, buffer_size=self.buffer_size, padding_values=7
        )
        return batches.map(fold_element)

    def length(self, x):
        return x % 3 + 2

    def transform(self, rows, run):
        while buffer := list(itertools.islice(rows, self.buffer_size)):
            yield from (row for row in buffer if isinstance(row, Bad))
            good = [(at, x) for at, x in enumerate(buffer) if not isinstance(x, Bad)]
            waiting, batches = sorted(good, key=lambda row: -self.length(row[1])), []
            while waiting:
                width = self.length(waiting[0][1])
                count = self.max_tokens // width
                batches.append((sorted(waiting[:count]), width))
                del waiting[:count]
            for batch, width in sorted(batches):
                yield fold(x if n < self.length(x) else 7 for _, x in batch for n in range(width))


@dataclass
class Rebatch(Step):
    sizes: list
    drop_remainder: bool

    def attach(self, dataset):
        return dataset.batch(1).rebatch(self.sizes, self.drop_remainder).map(fold_element)

    def transform(self, rows, run):
        sizes = itertools.cycle(self.sizes)
        held, size = [], next(sizes)
        for row in rows:
            if isinstance(row, Bad):
                yield row
                continue
            held.append(row)
            if len(held) == size:
                yield fold(held)
                held, size = [], next(sizes)
        if held and not self.drop_remainder:
            yield fold(held)


@dataclass
class Scan(Step):
    def attach(self, dataset):
        return dataset.scan(0, lambda state, x: (fold_element(state, x),) * 2)

    def transform(self, rows, run):
        state = 0
        for row in rows:
            yield row if isinstance(row, Bad) else (state := fold([state, row]))


@dataclass
class Unique(Step):
    def attach(self, dataset):
        return dataset.unique()

    def transform(self, rows, run):
        seen = set()
        for row in rows:
            if isinstance(row, Bad) or row not in seen:
                seen.add(row)
                yield row


@dataclass
class TakeWhile(Step):
    stop_every: int

    def attach(self, dataset):
        return dataset.take_while(lambda x: x % self.stop_every != 0)

    def transform(self, rows, run):
        return itertools.takewhile(lambda x: isinstance(x, Bad) or x % self.stop_every, rows)


@dataclass
class GlobalShuffle(Step):
    seed: int
    reshuffle: bool

    def attach(self, dataset):
        return dataset.global_shuffle(self.seed, self.reshuffle)

    def transform(self, rows, run):
        rows, key = list(rows), derive(run.key(self.seed, self.reshuffle), *b"global")
        return (rows[position] for position in permutation(key, len(rows)))
