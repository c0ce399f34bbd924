"""Memory and file caches hold whole passes, and nothing else is taken for one."""

import collections
import os
import pickle
import signal
import threading

import numpy as np
import pytest
from support import (
    RowError,
    assert_same,
    fail_on,
    finish,
    outcomes,
    restored,
    run_python,
    saved,
    start_python,
    stream,
    values,
)

import headrace as hr
from headrace import Dataset

Point = collections.namedtuple("Point", "x y")
HUNDRED = list(range(100))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache"


@pytest.fixture(params=["memory", "file"])
def where(request, path):
    return "" if request.param == "memory" else path


def counted(where, count=100):
    """A cached dataset, and the list of rows that had to be computed."""
    calls = []
    return Dataset.range(count).map(lambda x: calls.append(x) or x).cache(where), calls


def test_the_input_runs_once(where):
    dataset, calls = counted(where)
    assert values(dataset.repeat(2)) == HUNDRED * 2
    assert sorted(values(dataset.shuffle(100))) == HUNDRED
    assert calls == HUNDRED


def test_a_pass_that_is_read_to_its_last_batch_is_cached(where):
    dataset, calls = counted(where)
    for _ in range(2):
        assert len(list(dataset.batch(10))) == 10
    assert calls == HUNDRED


def test_a_partial_pass_is_discarded(where, tmp_path):
    dataset, _ = counted(where)
    assert values(dataset.take(10)) == HUNDRED[:10]
    with iter(dataset) as iterator:
        outcomes(iterator, 99)
    assert list(tmp_path.iterdir()) == []
    assert values(dataset) == values(dataset) == HUNDRED


def test_a_pass_with_errors_is_not_cached(where):
    bad = [1]
    dataset = Dataset.range(3).map(lambda x: fail_on(*bad)(x)).cache(where)
    with pytest.warns(UserWarning, match="cache"):
        assert values(dataset) == [0, RowError, 2]
    bad.clear()
    assert values(dataset) == [0, 1, 2]


def test_an_empty_input_is_cached(where):
    dataset = stream(0).cache(where)
    assert values(dataset) == values(dataset.repeat()) == []


def test_upstream_runs_as_the_first_epoch(where):
    shuffled = Dataset.range(30).shuffle(30, seed=1)
    first, second = values(shuffled), values(shuffled)
    dataset = shuffled.cache(where)
    assert values(dataset.take(5).repeat(2)) == first[:5] * 2
    assert values(dataset.repeat(2)) == first * 2 != second * 2


def test_a_restored_pass_does_not_cache_only_its_tail(where):
    with iter(counted(where)[0]) as iterator:
        outcomes(iterator, 40)
        state = saved(iterator)
    dataset, _ = counted(where)
    assert values(restored(dataset, state)) == HUNDRED[40:]
    assert values(dataset) == values(dataset) == HUNDRED


def test_a_state_saved_on_a_full_cache_restores_without_it(where, path):
    dataset, _ = counted(where)
    list(dataset)
    iterator = iter(dataset.shuffle(10))
    outcomes(iterator, 40)
    state, want = saved(iterator), values(iterator)
    path.unlink(missing_ok=True)
    assert values(restored(counted(where)[0].shuffle(10), state)) == want


def test_restoring_another_drawn_seed_does_not_serve_the_old_rows():
    def build():
        return Dataset.range(30).shuffle(30).cache()

    iterator, filled = iter(build()), build()
    next(iterator)
    list(filled)
    assert values(restored(filled, saved(iterator))) == values(iterator)


def test_a_state_outlasts_the_file_of_a_shuffle_without_a_seed(path):
    def build():
        return Dataset.range(30).shuffle(30).cache(path)

    whole = values(build())
    iterator = iter(build())
    first = values(iterator, 7)
    state = saved(iterator)
    path.unlink()
    assert first + values(restored(build(), state)) == whole == values(build())


@pytest.mark.parametrize("store", [Dataset.cache, Dataset.snapshot])
def test_a_stored_part_of_an_order_without_a_seed_fits_the_rest_in_a_later_run(tmp_path, store):
    def parts(name):
        rows = Dataset.range(30).shuffle(30, reshuffle_each_iteration=False)
        return values(store(rows.take(20), tmp_path / name)) + values(rows.skip(20))

    first = parts("one")
    assert sorted(first) == list(range(30))
    assert parts("one") == first != parts("other")


def test_two_readers_may_take_turns(where):
    dataset, calls = counted(where)
    assert values(Dataset.zip(dataset, dataset.skip(1))) == [(i, i + 1) for i in range(99)]
    first, second = iter(dataset), iter(dataset)
    assert values(first, 10) == HUNDRED[:10]
    assert values(second) == HUNDRED
    assert values(first) == HUNDRED[10:]
    calls.clear()
    assert values(dataset) == HUNDRED
    assert calls == []


def test_readers_may_race(where):
    dataset, results = counted(where, 3000)[0], []
    readers = [threading.Thread(target=lambda: results.append(values(dataset))) for _ in range(3)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert [*results, values(dataset)] == [list(range(3000))] * 4


ELEMENTS = {
    **{
        dtype: lambda i, dtype=dtype: (np.dtype(dtype).type(i), np.full((2, 3), i, dtype))
        for dtype in ("bool", "uint8", "int16", "uint64", "float16", "float64", "complex64")
    },
    "big-endian": lambda i: np.full(2, i, ">i4"),
    "dates": lambda i: (np.datetime64(i, "D"), np.full(2, i, "m8[ms]")),
    "structured": lambda i: np.full(2, i, [("a", "i4"), ("b", "f8")]),
    "not-finite": lambda i: np.array([np.nan, np.inf, -0.0, i]),
    "python": lambda i: (i, i / 2, i > 1, 2**40 * i),
    "text": lambda i: "žluť\0" * i,
    "surrogates": lambda i: "\udcff" * i,
    "bytes": lambda i: b"\xff\0" * i,
    "text-array": lambda i: np.array([["a" * i, ""], ["b", "ž"]], dtype=object),
    "bytes-array": lambda i: np.array([b"\0" * i, b"x"], dtype=object),
    "unicode-array": lambda i: np.array(["a" * i, "bc"]),
    "ragged": lambda i: np.ones((i, 2), np.float32),
    "strided": lambda i: (np.arange(12).reshape(3, 4) + i).T[::2],
    "zero-dimensions": lambda i: np.array(i),
    "nested": lambda i: {"z": (i, {"b": "x", "a": ()}), "a": {}},
    "integer-keys": lambda i: {2: i, 1: -i},
    "named-tuple": lambda i: Point(i, {"y": i}),
    "none": lambda i: (i, None),
    "changing": lambda i: [1, "two", {"three": 3.0}, (np.ones(4),)][i],
}


@pytest.mark.parametrize("kind", ELEMENTS)
def test_elements_come_back_unchanged(where, kind):
    calls = []

    def build():
        return Dataset.range(4).map(lambda i: calls.append(i) or ELEMENTS[kind](int(i)))

    want, dataset = list(build()), build().cache(where)
    calls.clear()
    assert_same(list(dataset), want)
    calls.clear()
    assert_same(list(build().cache(where) if where else dataset), want)
    assert calls == []


def test_memory_holds_any_object():
    token = object()
    assert list(Dataset.range(1).map(lambda _: token).cache().repeat(2)) == [token, token]


def test_a_file_refuses_objects_that_would_need_pickle(path):
    with pytest.raises((TypeError, ValueError), match="range"):
        list(Dataset.range(2).map(range).cache(path))
    assert not path.exists()


def test_a_pickle_in_place_of_the_file_is_not_run(path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    content = pickle.dumps(MakesFolder())
    path.write_bytes(content)
    with pytest.raises(ValueError, match="cache"):
        list(counted(path)[0])
    assert not (tmp_path / "ran").exists()
    assert path.read_bytes() == content


def test_a_new_process_reads_the_file_without_its_input_or_pickle(path):
    want = values(Dataset.range(3).map(lambda i: {"i": i, "text": "x" * i}).cache(path, version=1))
    code = """
        from support import values
        def refuse(event, _):
            assert event != "pickle.find_class"
        sys.addaudithook(refuse)
        rows = hr.Dataset.range(3).map(lambda _: 1 / 0).cache(sys.argv[1], version=1)
        print(json.dumps(values(rows)))
    """
    assert run_python(code, args=[path]) == want


def test_a_file_written_by_another_pipeline_is_made_anew(path):
    list(counted(path, 5)[0])
    assert values(counted(path, 6)[0]) == list(range(6))


def test_a_file_shuffled_by_another_seed_is_made_anew(path):
    list(Dataset.range(9).shuffle(9, seed=1).cache(path))
    other = Dataset.range(9).shuffle(9, seed=2)
    assert values(other.cache(path)) == values(other.iterator(0))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_damage_anywhere_is_never_read_as_data(path, damage):
    def build():
        return Dataset.range(3).map(lambda i: (i, "x" * i)).cache(path)

    want, content = values(build()), path.read_bytes()
    for index in range(len(content)):
        flipped = bytes([content[index] ^ 0x41]) + content[index + 1 :]
        path.write_bytes(content[:index] + (flipped if damage == "flip" else b""))
        got = []
        try:
            got.extend(build())
        except ValueError as error:
            assert str(path) in str(error), index
            assert got == want[: len(got)], index
        else:
            assert got == want, index


def test_a_run_killed_while_writing_is_rebuilt(path, tmp_path):
    code = """
        import signal
        from headrace._core.run import context
        context.BLOCK_ROWS = 2
        for row in hr.Dataset.range(100).map(lambda x: x).cache(sys.argv[1]):
            if row == 9:
                os.kill(os.getpid(), signal.SIGKILL)
    """
    assert finish(start_python(code, args=[path])).returncode == -signal.SIGKILL
    dataset, calls = counted(path)
    assert values(dataset) == values(counted(path)[0]) == HUNDRED
    assert calls == HUNDRED


def test_another_process_may_finish_the_file_first(path, tmp_path):
    iterator = iter(counted(path)[0])
    assert values(iterator, 10) == HUNDRED[:10]
    code = "print(len(list(hr.Dataset.range(100).map(abs).cache(sys.argv[1]))))"
    assert run_python(code, args=[path]) == 100
    assert values(iterator) == HUNDRED[10:]
    dataset, calls = counted(path)
    assert (values(dataset), calls) == (HUNDRED, [])
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_does_not_count_against_the_memory_budget(path):
    dataset = Dataset.range(200).map(lambda _: np.zeros(1 << 15)).cache(path).repeat(2)
    assert sum(1 for _ in dataset.with_options(hr.Options(memory_budget=16 << 20))) == 400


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


@pytest.mark.parametrize("rows", [1, 3, 37])
def test_large_batches_which_several_threads_copy_hold_the_right_rows(rows):
    pixels = np.random.default_rng(0).integers(0, 256, (rows, 30_000_000 // rows), np.uint8)
    arrays = Dataset.from_tensor_slices((pixels, np.arange(rows)))
    for source in arrays, *[arrays.map(lambda *row: row).cache()] * 2:
        ((batch, numbers),) = source.shuffle(rows, seed=1).batch(rows)
        assert sorted(numbers) == list(range(rows))
        assert np.array_equal(batch, pixels[numbers])
