"""What recorded cases cannot show: functions' variables, randomness, resuming and clean-up."""

import functools
import gc
import itertools
import pickle
import random
import signal
import sys
import weakref

import numpy as np
import pytest
from support import finish, no_leaked_threads, plain, restored, run_python, saved, start_python

import headrace as hr
import headrace.tensorflow as tf

D = tf.data.Dataset


def rows(dataset):
    return list(map(plain, dataset.as_numpy_iterator()))


def noise(*_):
    return tf.random.uniform([], 0, 10**9, tf.int64)


# Functions


def test_maps_added_in_a_loop_keep_their_own_variables():
    def shift(x):
        return x + step

    direct = through_helper = through_partial = D.range(2)
    for step in (1, 10):
        direct = direct.map(lambda x: x + step)  # noqa: B023
        through_helper = through_helper.map(lambda x: shift(x))
        through_partial = through_partial.map(functools.partial(shift))
    assert rows(direct) == rows(through_helper) == rows(through_partial) == [11, 12]


def test_a_script_may_reuse_its_globals():
    program = """
        import headrace.tensorflow as tf

        def load():
            global table
            table = tf.constant([5, 6])

        def look_up(x):
            load()
            return table[x]

        def scale(x):
            return x * factor

        def scale_later(x):
            return x * factor

        ds = tf.data.Dataset.range(2).map(look_up)
        for factor in (2, 10):
            ds = ds.map(lambda x: scale(x))
        ds = ds.map(lambda x: tf.py_function(scale_later, [x], tf.int32))
        factor = -1
        print([int(x) for x in ds])
    """
    assert run_python(program) == [-100, -120]


def test_a_function_may_assign_to_an_outer_variable():
    calls = 0

    def count(x):
        nonlocal calls
        calls += 1
        return x

    rows(D.range(3).map(lambda x: tf.numpy_function(count, [x], tf.int64)))
    assert calls == 3


def test_a_delivered_array_is_not_the_programs_constant():
    constant = tf.zeros([2])
    dataset = D.range(3).map(lambda _: constant)
    for array in dataset.as_numpy_iterator():
        array += 1
    assert rows(dataset) == [[0, 0]] * 3


def test_an_edited_function_does_not_get_a_cache_of_the_old_one(tmp_path):
    def cached(factor):
        return rows(D.range(3).map(lambda x: x * factor).cache(str(tmp_path / "cache")))

    assert [cached(tf.constant(n, tf.int64)) for n in (2, 2, 3)] == [[0, 2, 4]] * 2 + [[0, 3, 6]]


def test_a_subclass_keeps_its_own_methods():
    class Doubled(D):
        def __init__(self, source):
            super().__init__(source.map(lambda x: x * 2)._variant_tensor)

        def total(self):
            return self.reduce(np.int64(0), tf.add)

    doubled = Doubled(D.range(4))
    assert doubled.total() == 12
    assert rows(D.zip(doubled, doubled.skip(3)).map(tf.add)) == [6]


def test_datasets_have_headraces_methods():
    documents = D.range(1, 7).map(lambda n: tf.fill([n], tf.cast(n, tf.int32)))
    first, second = documents.split([0.5, 0.5], seed=0)
    assert sorted(rows(first) + rows(second)) == rows(documents)
    assert sorted(rows(documents.global_shuffle(0))) == rows(documents)
    assert isinstance(next(iter(documents.pack(8)))["input_ids"], tf.Tensor)
    assert rows(D.mix({"a": first}, {"a": 1}).take(1))[0] in rows(first)
    assert rows(D.range(4).batch(4).shard_batches(2, tf.constant(1))) == [[2, 3]]
    assert D.range(1).random_map(lambda x, rng: x + int(rng.integers(1))).at(0) == 0
    assert "map" in documents.explain()


def test_frameworks_get_plain_arrays():
    torch = pytest.importorskip("torch")
    batches = D.range(4).map(lambda n: (tf.one_hot(n, 4), n)).batch(4)
    assert type(next(batches.as_numpy_iterator())[0]) is np.ndarray
    assert torch.equal(next(iter(batches.to_torch()))[0], torch.eye(4))


def test_a_leak_is_refused():
    shuffled = D.range(10).shuffle(10).map(lambda x: x)
    with pytest.raises(ValueError, match="split"):
        rows(shuffled.take(8)), rows(shuffled.skip(8))


def test_ragged_rows_are_sliced_like_lists():
    lists = [list(range(length)) for length in range(6)]
    ragged, ends = tf.ragged.constant(lists), [None, -9, -2, -1, 0, 1, 3, 9]
    for parts in itertools.product(ends, ends, [None, 2, -1, -3]):
        assert ragged[:, slice(*parts)].to_list() == [row[slice(*parts)] for row in lists]


def test_a_large_product_is_whole():
    a, b = np.random.default_rng(0).random((2, 100, 100))
    assert np.allclose(tf.matmul(a, b), a @ b)


# Randomness

RANDOM = {
    "map": lambda d: d.map(noise),
    "threads": lambda d: d.map(noise, 3).prefetch(2),
    "op seed": lambda d: d.map(lambda _: tf.random.normal([], seed=1)),
    "filter": lambda d: d.repeat(3).filter(lambda _: noise() % 2 == 0),
    "scan": lambda d: d.scan(np.int64(0), lambda total, _: (total + noise(), total)),
    "flat_map": lambda d: d.flat_map(lambda _: D.from_tensors(noise()).repeat(2).map(noise)),
    "interleave": lambda d: d.interleave(lambda _: D.range(3).shuffle(3).map(noise), 2, 1, 2),
    "inner dataset": lambda d: d.map(lambda _: D.range(2).map(noise, 2).batch(2).at(0)),
    "random seeds": lambda d: D.zip(d, D.random().batch(2)),
    "generator": lambda d: d.map(functools.partial(from_generator, seeded())),
    "repeat": lambda d: d.take(2).map(noise).repeat(4),
}
seeded = functools.partial(tf.random.Generator.from_seed, 1)


def from_generator(generator, _):
    return generator.make_seeds(1)[0]


@pytest.mark.parametrize("name", RANDOM)
def test_random_pipelines_resume_exactly(name):
    iterator = RANDOM[name](D.range(8)).as_numpy_iterator()
    next(iterator), next(iterator)
    state, rest = saved(iterator), list(map(plain, iterator))
    again = RANDOM[name](D.range(8)).as_numpy_iterator()
    again.load_state_dict(state)
    assert list(map(plain, again)) == rest
    assert len(set(map(str, rest))) > 2


@pytest.fixture
def set_seed():
    yield tf.random.set_seed
    tf.random.set_seed(None)


def test_draws_do_not_depend_on_what_runs_them(set_seed):
    def batches(calls=None, executor="thread"):
        set_seed(3)
        drawn = D.range(24).map(lambda _: tf.random.normal([2]), calls, executor=executor)
        return drawn.batch(4)

    expected = rows(batches())
    assert rows(batches(3)) == rows(batches(2, "process")) == expected
    assert rows(batches().prefetch(2, workers=2, executor="process")) == expected
    halves = [rows(batches().shard_batches(2, rank)) for rank in (0, 1)]
    assert [a + b for a, b in zip(*halves, strict=True)] == expected


def test_epochs_maps_shards_and_partitions_draw_their_own_numbers(set_seed):
    def drawn(make):
        set_seed(3)
        return np.ravel(rows(make())).tolist()

    dataset = D.range(4).map(noise).map(lambda first: (first, noise()))
    assert len(set(np.ravel(rows(dataset) + rows(dataset)))) == 16
    assert len(set(np.ravel(rows(D.zip(dataset, dataset))))) == 16
    shards = [drawn(lambda k=k: D.range(8).shard(2, k).map(noise)) for k in (0, 1)]
    assert len({*shards[0], *shards[1]}) == 8
    kept = D.range(16).filter(lambda _: True).map(noise).repeat().batch(4)
    assert len(set(drawn(lambda: kept.shard_batches(1, 0, partitions=4).take(4)))) == 16


def test_ranks_agree_without_a_seed_and_keep_maps_apart():
    def whole(rank):
        one, other = (D.range(16).map(noise) for _ in range(2))
        twice = one.flat_map(lambda x: D.from_tensors((x, noise())))
        thrice = twice.flat_map(lambda *xs: D.from_tensors((*xs, noise())))
        kept = D.zip(thrice, other).filter(lambda *_: noise() % 2 == 0)
        return rows(kept.batch(2, True).shard_batches(2, rank))

    first, second = whole(0), whole(1)
    assert whole(0) == first
    numbers = np.ravel(tf.nest.flatten([first, second]))
    assert len(set(numbers)) == len(numbers) == 8 * len(first) > 0


def test_operations_with_one_seed_draw_alike():
    pairs = rows(D.range(9).map(lambda _: [tf.random.uniform([], seed=7) for _ in range(2)]))
    assert all(a == b for a, b in pairs)
    assert len(set(pairs)) == 9


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda s: tf.random.uniform(s, -1, 3), 1, 4 / 12**0.5),
        (lambda s: tf.random.uniform(s, 0, 2, tf.int32), 0.5, 0.5),
        (lambda s: tf.stack([tf.random.uniform([]) for _ in range(s[0])]), 0.5, 1 / 12**0.5),
        (lambda s: tf.random.normal(s, 2, 3), 2, 3),
        (lambda s: tf.random.truncated_normal(s), 0, 0.8796),
        (lambda s: tf.random.gamma(s, 4, 2), 2, 1),
        (lambda s: tf.random.poisson(s, 4.0), 4, 2),
        (lambda s: tf.random.categorical(tf.math.log([[0.8, 0.0, 0.2]]), s[0]), 0.4, 0.8),
    ],
)
@pytest.mark.parametrize("size", [3, 300])
def test_distributions(draw, mean, deviation, size, set_seed):
    set_seed(0)
    values = np.array(rows(D.range(3000 // size).map(lambda _: draw([size]))))
    assert np.allclose([values.mean(), values.std()], [mean, deviation], atol=0.07 * deviation)


# Checkpoints and clean-up

TRAINER = """
    import time
    import headrace.tensorflow as tf

    tf.random.set_seed(5)
    ds = tf.data.Dataset.range(40).shuffle(40).repeat()
    ds = ds.map(lambda x: tf.cast(x, tf.float32) + tf.random.normal([]), 2).batch(4)
    batches, step = iter(ds.prefetch(2, executor=sys.argv[2])), tf.Variable(0)
    checkpoint = tf.train.Checkpoint(batches=batches, step=step)
    manager = tf.train.CheckpointManager(checkpoint, sys.argv[1], max_to_keep=2)
    checkpoint.restore(manager.latest_checkpoint)
    seen = []
    while step < 24:
        seen.append(next(batches).numpy().tolist())
        if step.assign_add(1) % 4 == 0:
            manager.save()
        if step == int(sys.argv[3]):
            print("ready")
            time.sleep(60)
    print(json.dumps(seen))
"""


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_killed_run_goes_on(executor, tmp_path):
    whole = run_python(TRAINER, args=[tmp_path / "whole", "thread", 0])
    process = start_python(TRAINER, args=[tmp_path / "cut", executor, 14])
    assert process.stdout.readline() == "ready\n"
    process.kill()
    finish(process)
    assert run_python(TRAINER, args=[tmp_path / "cut", executor, 0]) == whole[12:]
    kept = sorted(path.name for path in (tmp_path / "cut").iterdir())
    assert kept == ["checkpoint.json", "ckpt-5.json", "ckpt-6.json"]


def test_checkpoints_refuse_what_they_cannot_restore(tmp_path):
    path = tf.train.Checkpoint(rows=iter(D.range(3))).save(tmp_path / "a")
    assert tf.train.latest_checkpoint(tmp_path) == path
    with pytest.raises(hr.CheckpointError):
        tf.train.Checkpoint(rows=iter(D.range(3).batch(2))).restore(path)
    with pytest.raises(AssertionError, match="other"):
        tf.train.Checkpoint(other=iter(D.range(3))).restore(path).assert_existing_objects_matched()
    with pytest.raises(tf.errors.NotFoundError):
        tf.train.Checkpoint().restore(tmp_path / "missing")
    with pytest.raises(ValueError, match="model is a object"):
        tf.train.Checkpoint(model=object())
    (tmp_path / "a-1.json").write_text("{")
    with pytest.raises(hr.CheckpointError, match="damaged"):
        tf.train.Checkpoint().restore(path)


def test_a_manager_prunes_a_remote_folder():
    memory = pytest.importorskip("fsspec").filesystem("memory")
    iterator = iter(D.range(9))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(it=iterator), "memory://run", 1)
    for _ in range(2):
        next(iterator), manager.save()
    tf.train.Checkpoint(it=(fresh := iter(D.range(9)))).restore(manager.latest_checkpoint)
    assert next(fresh) == 2
    assert len(memory.ls("/run")) == 2
    memory.rm("/run", recursive=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs signals")
@pytest.mark.parametrize("tail", ["", ".prefetch(1)", ".prefetch(1, executor='process')"])
def test_ctrl_c_ends_an_endless_function_of_datasets(tail):
    process = start_python(f"""
        import signal
        import headrace.tensorflow as tf

        def stuck(_):
            return tf.data.Dataset.counter().filter(lambda n: n < 0).take(1).get_single_element()

        batches = iter(tf.data.Dataset.range(9).map(lambda n: stuck(n) if n else n){tail})
        next(batches)
        print("ready")
        list(batches)
    """)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in finish(process, 15).stderr


def test_nothing_outlives_a_dropped_pipeline():
    table = np.arange(4)
    watched = weakref.ref(table)

    def inner(n, table=table):
        return D.range(4).map(lambda k: k + n + table[0], 2).batch(4).get_single_element()

    with no_leaked_threads():
        iterator = iter(D.counter().map(inner, 2).prefetch(2))
        next(iterator)
        del iterator, inner, table
    gc.collect()
    assert watched() is None


def test_tensors_and_pipelines_can_be_pickled():
    values = [tf.constant(["a"]), tf.ragged.constant([[1], []]), tf.TensorSpec([2], tf.string)]
    assert repr(pickle.loads(pickle.dumps(values))) == repr(values)
    dataset = D.range(4).map(noise)
    state = saved(iterator := iter(dataset))
    assert list(restored(pickle.loads(pickle.dumps(dataset)), state)) == list(iterator)


@pytest.mark.parametrize(
    "fault", [lambda x: tf.no_such_name(x), lambda x: {}["key"], lambda x: x + tf.constant(0.5)]
)
def test_ignore_errors_drops_no_fault_of_the_program(fault):
    with pytest.raises((AttributeError, KeyError, TypeError)):
        list(D.range(3).map(fault, 2).batch(2).ignore_errors())


def test_ignore_errors_drops_what_py_function_raises():
    rows = D.range(3).map(lambda x: tf.py_function(lambda n: {1: 5}[int(n)], [x], tf.int64))
    with pytest.warns(UserWarning, match="dropped 2 of 3"):
        assert list(rows.ignore_errors().as_numpy_iterator()) == [5]


def test_a_pipeline_cannot_change_a_table():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    with pytest.raises(ValueError, match="cannot change a table"):
        list(D.range(3).map(lambda x: table.insert(x, x)))


@pytest.mark.parametrize(("shift", "size", "drop"), [(1, 5, True), (2, 5, False), (3, 2, False)])
def test_batched_windows_resume_anywhere(shift, size, drop):
    series = np.arange(90)
    windows = D.from_tensor_slices(series).window(5, shift)
    rows = windows.flat_map(lambda window: window.batch(size, drop))
    assert rows.element_spec.shape == [size if drop else None]
    runs = [series[start : start + 5].tolist() for start in range(0, 90, shift)]
    cut = [run[at : at + size] for run in runs for at in range(0, len(run), size)]
    want = [part for part in cut if len(part) == size or not drop]
    assert [row.numpy().tolist() for row in rows] == want
    sums = rows.map(tf.reduce_sum).batch(7)
    whole = [batch.numpy().tolist() for batch in sums]
    assert list(itertools.chain(*whole)) == list(map(sum, want))
    for stop in (1, 3, len(whole) - 1, len(whole)):
        list(itertools.islice(iterator := iter(sums), stop))
        assert [b.numpy().tolist() for b in restored(sums, saved(iterator))] == whole[stop:]


@pytest.mark.parametrize(
    "source", [D.from_tensors, D.from_tensor_slices, lambda x: tf.data.experimental.from_list([x])]
)
def test_a_source_keeps_the_values_that_it_was_given(source):
    frame, numbers = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0]}), np.arange(4)
    datasets = source(dict(frame)), source((numbers[:2], {"n": numbers[2:]}))
    before = list(map(rows, datasets))
    frame.loc[0, "a"], numbers[:] = 7, 9
    assert list(map(rows, datasets)) == before


def test_a_memmap_is_not_copied(tmp_path):
    stored = np.memmap(tmp_path / "numbers", np.int32, "w+", shape=2)
    dataset = D.from_tensor_slices(stored)
    stored[:] = 5
    assert rows(dataset) == [5, 5]


def test_split_dataset_splits_alike_after_a_restart_or_refuses_the_state():
    def train(**options):
        return tf.keras.utils.split_dataset(D.range(10), 0.8, shuffle=True, **options)[0]

    random.Random(3).shuffle(as_in_keras := list(range(10)))
    assert rows(train(seed=3)) == rows(train(seed=3)) == as_in_keras[:8]
    next(iterator := iter(train()))
    with pytest.raises(hr.CheckpointError, match="other rows"):
        restored(train(), saved(iterator))
    program = """
        import headrace.tensorflow as tf
        _, valid = tf.keras.utils.split_dataset(tf.data.Dataset.range(99), 0.9, shuffle=True)
        print(list(map(int, valid)))
    """
    assert run_python(program) == run_python(program)


def test_a_batch_of_windows_names_flat_map():
    with pytest.raises(TypeError, match="flat_map"):
        next(iter(D.range(9).window(3).batch(2)))
