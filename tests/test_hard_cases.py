"""Rare combinations in which rows, memory or threads could be lost unnoticed."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from support import (
    RowError,
    fail_on,
    no_leaked_threads,
    restored,
    saved,
    stream,
    values,
    with_optimizer,
)

import headrace as hr
from headrace import Dataset


def breaks_after(count):
    def rows():
        yield from range(count)
        raise RowError("the disk went away")

    return Dataset.from_generator(rows)


@pytest.mark.parametrize(
    "cut", [lambda d: d.shard(2, 0), lambda d: d.skip(10), lambda d: d.map(abs).skip(10)]
)
def test_skipping_an_error_that_ends_the_input_warns(cut):
    with pytest.warns(UserWarning, match="ended early.*the disk went away"):
        assert RowError not in values(cut(breaks_after(5)))


def test_a_replay_that_fails_gives_its_cause():
    with iter(breaks_after(9)) as iterator:
        values(iterator, 8)
        state = saved(iterator)
    with pytest.raises(hr.CheckpointError) as raised:
        restored(breaks_after(2), state)
    assert isinstance(raised.value.__cause__, RowError)


def test_an_iterator_in_a_reference_cycle_is_collected():
    class Trainer:
        def __init__(self):
            self.batches = iter(Dataset.range(100).map(self.prepare))
            next(self.batches)

        def prepare(self, row):
            return row

    trainer = weakref.ref(Trainer())
    gc.collect()
    assert trainer() is None


@pytest.mark.parametrize("threaded", [lambda d: d.prefetch(-1), lambda d: d.map(abs, 2)])
def test_a_loop_left_by_an_error_stops_its_threads(threaded):
    def train():
        iterator = iter(threaded(Dataset.range(10**6).map(fail_on(500))))
        with pytest.raises(RowError):
            list(iterator)

    with no_leaked_threads():
        train()
        gc.collect()


def test_an_input_that_fails_to_close_leaves_no_other_open():
    def rows():
        try:
            yield from range(9)
        finally:
            raise RowError

    with no_leaked_threads():
        iterator = iter(Dataset.zip(Dataset.from_generator(rows), stream(99).prefetch(2)))
        next(iterator)
        with pytest.raises(RowError):
            iterator.close()


@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_a_map_that_shrinks_rows_reads_few_at_a_time(source):
    dataset = source(2000).map(lambda _: np.zeros(1 << 14)).map(lambda x: x[0]).shuffle(5000)
    tracemalloc.start()
    try:
        assert len(next(iter(dataset.batch(2000)))) == 2000
        assert tracemalloc.get_traced_memory()[1] < 64 << 20  # All rows would take 256 MiB.
    finally:
        tracemalloc.stop()


def test_buffers_inside_lists_are_copied():
    def rows():
        short, long, raw = np.zeros(1), np.zeros(2), bytearray(1)
        for value in range(3):
            short[0] = raw[0] = value
            yield {"list": [short, long], "raw": raw}

    found = [(row["list"][0][0], row["raw"][0]) for row in list(Dataset.from_generator(rows))]
    assert found == [(0, 0), (1, 1), (2, 2)]


def test_masked_values_are_refused_under_a_signature():
    masked = np.ma.array([1.0, 2.0], mask=[0, 1])
    rows = Dataset.from_generator(lambda: [masked], output_signature=hr.TensorSpec([2], "f8"))
    with pytest.raises(hr.DataError, match="masked"):
        list(rows)


def test_two_shuffles_of_a_long_input_agree_with_and_without_the_optimizer():
    def first(optimize):
        dataset = Dataset.range(1_200_000).shuffle(1000, 1).shuffle(10**7, 2).batch(5000).take(4)
        return values(with_optimizer(dataset, optimize))

    assert first(True) == first(False)


@pytest.mark.parametrize("optimize", [True, False])
def test_each_dict_keeps_its_key_order(optimize):
    first, second = ({key: [1] for key in keys} for keys in ("ab", "ba"))
    both = Dataset.from_tensor_slices(first).concatenate(Dataset.from_tensor_slices(second))
    for dataset in both, both.map(dict).cache():
        for _ in range(2):
            assert ["".join(row) for row in with_optimizer(dataset, optimize)] == ["ab", "ba"]


def test_a_pass_that_is_empty_by_chance_does_not_end_repeat():
    lucky = Dataset.range(10).shuffle(10, 1).take(2).filter(lambda x: x > 2)
    assert len(values(lucky.repeat().take(1000))) == 1000


def test_a_whole_number_among_python_floats_stays_float32():
    assert Dataset.from_generator(lambda: [0, 1.5]).batch(2).get_single_element().dtype == "f4"
