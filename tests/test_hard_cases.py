"""Rare combinations in which rows, memory or threads could be lost unnoticed."""

import functools
import gc
import os
import pickle
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest
from support import (
    RowError,
    fail_on,
    no_leaked_threads,
    restored,
    run_python,
    saved,
    stream,
    values,
    with_optimizer,
    worker_threads,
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


def test_zip_warns_if_another_error_hides_one_that_ends_an_input():
    pairs = Dataset.zip(Dataset.range(9).map(lambda x: 1 // int(x - 2)), breaks_after(2))
    with pytest.warns(UserWarning, match="ended early.*the disk went away"):
        assert values(pairs)[2:] == [ZeroDivisionError]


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


def test_finished_passes_give_back_their_copy_of_a_cache():
    megabyte = Dataset.from_tensor_slices(np.zeros((100, 10_000), np.uint8)).cache()
    batches = megabyte.global_shuffle(1).repeat(20).batch(10)
    assert len(list(batches.with_options(hr.Options(memory_budget=4 << 20)))) == 200


def test_finished_passes_end_their_threads():
    before = worker_threads()
    with iter(Dataset.range(64).map(abs, 2).global_shuffle(1).repeat().batch(16)) as iterator:
        values(iterator, 100)
        assert len(worker_threads() - before) <= 4


@pytest.mark.parametrize(
    "between", [lambda d: d.prefetch(2), lambda d: d.with_options(hr.Options()).prefetch(0)]
)
def test_prefetch_and_options_before_shard_batches_change_no_answer(between):
    batches = Dataset.range(16).map(fail_on(1)).batch(4)
    plain, other = batches.shard_batches(2, 0), between(batches).shard_batches(2, 0, name="own")
    assert values(other) == values(plain) == [RowError, [4, 5], [8, 9], [12, 13]]
    assert len(other) == 4
    assert "name='own'" in other.explain().splitlines()[4]


@pytest.mark.parametrize(
    "use",
    [
        lambda d: next(iter(d)),
        Dataset.explain,
        lambda d: d.element_spec,
        lambda d: d.prefetch(1),
        hr.profile,
    ],
)
@pytest.mark.parametrize("join", [Dataset.concatenate, Dataset.zip])
def test_a_plan_that_doubles_many_times_is_refused(join, use):
    dataset = functools.reduce(lambda d, _: join(d, d), range(40), Dataset.range(1))
    assert repr(dataset)
    with pytest.raises(ValueError, match="at most 1,000,000 operators"):
        use(dataset)


def test_a_long_run_of_concatenate_is_one_operator():
    whole = functools.reduce(Dataset.concatenate, (Dataset.range(n, n + 1) for n in range(3000)))
    assert values(whole) == list(range(3000))


def test_the_deepest_plan_can_be_reduced():
    dataset = functools.reduce(Dataset.skip, [0] * 149, Dataset.range(7, 8))
    assert dataset.get_single_element() == dataset.reduce(0, max) == 7


def test_reduce_refuses_an_endless_input_of_unknown_length():
    with pytest.raises(ValueError, match="never end"):
        Dataset.counter().filter(bool).reduce(0, max)


def test_flat_map_learns_its_spec_from_the_first_dataset_that_has_one():
    dataset = Dataset.range(3).flat_map(lambda n: Dataset.range(n).map(abs))
    assert dataset.element_spec == hr.TensorSpec((), np.int64)


def test_unpadded_buckets_do_not_promise_the_length_of_their_first_row():
    rows = Dataset.range(1, 4).map(np.arange)
    buckets = rows.bucket_by_sequence_length(len, [2, 3], [2, 2, 2], no_padding=True)
    assert buckets.element_spec.shape == (None, None)


@pytest.mark.parametrize("owner", [lambda dataset: dataset, iter])
def test_a_spec_is_its_receivers_to_change(owner):
    dataset = Dataset.from_tensor_slices({"x": [1], "y": [2]}).map(dict)
    owner(dataset).element_spec.pop("y")
    assert set(dataset.element_spec) == {"x", "y"}


def test_a_dataset_pickles_if_its_functions_do():
    dataset = Dataset.range(3).flat_map(Dataset.range).interleave(Dataset.from_tensors)
    assert values(pickle.loads(pickle.dumps(dataset))) == [0, 0, 1]


def test_unique_compares_foreign_arrays_by_value():
    class Tensor:
        def __init__(self, value):
            self.value = value

        def __array__(self, dtype=None, copy=None):
            return np.array([self.value % 2])

    assert [row.value for row in Dataset.range(5).map(Tensor).unique()] == [0, 1]


def test_a_cache_file_keeps_the_dtype_of_offsets(tmp_path):
    batches = Dataset.range(4).map(np.arange).ragged_batch(2, row_splits_dtype=np.int32)
    cached = batches.cache(tmp_path / "cache").repeat(2)
    assert [batch.offsets.dtype for batch in cached] == [np.int32] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_spoil_a_cache_being_written(tmp_path):
    code = """
        dataset = hr.Dataset.range(3).map(abs).cache(sys.argv[1])
        iterator = iter(dataset)
        next(iterator)
        if not os.fork():
            sys.exit()
        os.wait()
        list(iterator)
        print(list(map(int, dataset)))
    """
    assert run_python(code, args=[tmp_path / "cache"]) == [0, 1, 2]


def test_public_classes_pickle_under_their_public_names():
    classes = [getattr(hr, name) for name in hr.__all__ if name.endswith("Spec")]
    assert {cls.__module__ for cls in classes} == {"headrace"}
    spec = hr.DatasetSpec({"x": hr.RaggedSpec([None, None, None], np.int64, 2)})
    assert pickle.loads(pickle.dumps(spec)) == spec
    assert "ragged_rank=2" in repr(spec)


def test_shard_batches_warns_if_it_drops_more_than_short_last_batches():
    batches = Dataset.range(41).batch(4)
    with warnings.catch_warnings(action="error"):
        assert len(values(batches.repeat(3).shard_batches(2, 0))) == 30
    with pytest.warns(UserWarning, match="dropped 2 of 2 batches.*'pad'"):
        assert values(batches.map(lambda batch: batch[:3]).shard_batches(2, 0)) == []


def test_shard_batches_claims_no_length_if_buckets_may_be_short():
    buckets = Dataset.range(3).bucket_by_sequence_length(int, [], [2]).repeat().take(2)
    ranks = buckets.shard_batches(2, 0)
    assert (values(ranks), ranks.cardinality()) == ([[0]], hr.UNKNOWN_CARDINALITY)


def test_shard_batches_follows_rebatch():
    batches = Dataset.range(6).batch(3).rebatch([2, 4])
    assert values(batches.shard_batches(2, 1)) == [[1], [4, 5]]


@pytest.mark.parametrize("source, runs", [(Dataset.range, "by position"), (stream, "streamed")])
def test_explain_shows_whether_a_rank_maps_only_its_own_rows(source, runs):
    assert source(8).map(abs).batch(4).shard_batches(2, 0).explain().splitlines()[2].endswith(runs)


def test_a_later_change_to_padded_shapes_does_not_reach_the_dataset():
    shape = [3]
    batches = Dataset.range(2).map(np.arange).padded_batch(2, shape)
    shape[0] = 5
    assert batches.get_single_element().shape == (2, 3)


def test_saving_over_a_folder_names_it_and_leaves_no_draft(tmp_path):
    (tmp_path / "state").mkdir()
    with pytest.raises(OSError, match="state") as raised:
        iter(Dataset.range(1)).save(tmp_path / "state")
    assert "partial" not in str(raised.value)
    assert os.listdir(tmp_path) == ["state"]
