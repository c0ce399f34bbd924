"""Exact resume: across processes and epochs, and states that do not fit."""

import copy
import itertools
import json
import os

import numpy as np
import pytest
from support import (
    RowError,
    fail_on,
    outcomes,
    restored,
    run_python,
    saved,
    stream,
    values,
)

import headrace as hr
from headrace import Dataset


def csv_pipeline(folder):
    return hr.make_csv_dataset(f"{folder}/rows.csv", 1, num_epochs=1, shuffle_buffer_size=300).map(
        lambda row: row["id"][0]
    )


def noisy(x, rng):
    return x * 1000 + rng.integers(1000)


# No seeds: the state must carry those that were drawn. Each is (rows taken, builder).
NEW_PROCESS = {
    "generator": (4, lambda _: stream(10)),
    "larger-buffer": (3, lambda _: Dataset.range(12).shuffle(100)),
    "larger-buffer-stream": (3, lambda _: stream(12).shuffle(100)),
    "before-first": (0, lambda _: Dataset.range(12).shuffle(5)),
    "after-last": (12, lambda _: Dataset.range(12).shuffle(5)),
    "after-error": (3, lambda _: stream(9).map(fail_on(2)).shuffle(1).prefetch(2)),
    "threads": (
        5,
        lambda _: (
            stream(40).shuffle(7).random_map(noisy, num_parallel_calls=4).batch(3).prefetch(8)
        ),
    ),
    "cache": (17, lambda _: stream(12).shuffle(12).cache().shuffle(4).repeat(3)),
    "sample": (6, lambda _: Dataset.sample_from_datasets([stream(9), Dataset.range(50, 59)])),
    "shuffle-in-flat-map": (
        7,
        lambda _: Dataset.range(4).flat_map(lambda _: Dataset.range(6).shuffle(6)),
    ),
    "csv": (1000, csv_pipeline),
}

RESTORE_ALL = """
    from support import values
    from contract.test_resume import NEW_PROCESS
    folder, answers = sys.argv[1], {}
    for name in sys.argv[2:]:
        dataset = NEW_PROCESS[name][1](folder)
        iterator = iter(dataset)
        iterator.restore(f"{folder}/{name}.json")
        answers[name] = repr(values(iterator))
    print(json.dumps(answers))
"""


def rest_in_a_new_process(folder, names):
    """Check that a new process gives the rest of each unbroken run, and return those."""
    want = {}
    for name in names:
        taken, build = NEW_PROCESS[name]
        iterator = iter(build(folder))
        assert len(outcomes(iterator, taken)) == taken
        iterator.save(folder / f"{name}.json")
        want[name] = values(iterator)
    got = run_python(RESTORE_ALL, args=[folder, *want])
    assert got == {name: repr(rest) for name, rest in want.items()}
    return want


def test_a_new_process_goes_on_like_the_unbroken_run(tmp_path):
    rest = rest_in_a_new_process(tmp_path, [name for name in NEW_PROCESS if name != "csv"])
    assert rest["generator"] == [4, 5, 6, 7, 8, 9]
    assert len(rest["larger-buffer"]) == 9


def test_a_new_process_reads_the_rest_of_a_csv_file(tmp_path):
    (tmp_path / "rows.csv").write_text("id\n" + "".join(f"{i}\n" for i in range(5000)))
    assert len(set(rest_in_a_new_process(tmp_path, ["csv"])["csv"])) == 4000


def test_the_fourth_epoch_after_a_restart_is_that_of_an_unbroken_run(tmp_path):
    dataset = Dataset.range(30).shuffle(30)
    for _ in range(3):
        iterator = iter(dataset)
        list(iterator)
    iterator.save(tmp_path / "state")
    code = """
        dataset = hr.Dataset.range(30).shuffle(30)
        iter(dataset).restore(sys.argv[1])
        print(json.dumps([[int(x) for x in dataset] for _ in range(2)]))
    """
    assert run_python(code, args=[tmp_path / "state"]) == [values(dataset), values(dataset)]


def pipeline(count=20, size=5, seed=1, batch=2):
    return Dataset.range(count).shuffle(size, seed=seed).batch(batch)


def state_after(dataset, count):
    with iter(dataset) as iterator:
        outcomes(iterator, count)
        return saved(iterator)


def test_saving_before_the_first_element_pins_the_epoch_without_using_it_up():
    dataset, first_epoch = pipeline(), values(pipeline())
    iterator = iter(dataset)
    state = saved(iterator)
    assert values(dataset) == first_epoch
    assert values(iterator) == first_epoch
    assert values(restored(pipeline(), state)) == first_epoch


@pytest.mark.parametrize("read_on", [0, 3, 100])
def test_an_iterator_in_use_can_be_wound_back(read_on):
    iterator = iter(stream(30).shuffle(5).prefetch(2))
    outcomes(iterator, 4)
    state = saved(iterator)
    want = values(restored(stream(30).shuffle(5), state))
    outcomes(iterator, read_on)
    iterator.load_state_dict(state)
    assert len(want) == 26
    assert values(iterator) == want


def test_a_state_is_not_shared_with_the_iterator():
    iterator = iter(pipeline())
    next(iterator)
    state = iterator.state_dict()
    before = copy.deepcopy(state)
    want = values(iterator)
    assert values(restored(pipeline(), state)) == want
    assert state == before


def test_an_error_is_consumed_and_partial_rows_are_kept():
    def build():
        return Dataset.range(7).map(fail_on(4)).batch(3)

    iterator = iter(build())
    assert values(iterator, 2) == [[0, 1, 2], RowError]
    assert values(restored(build(), saved(iterator))) == [[3, 5, 6]]


@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_state_stays_small_with_a_large_buffer(source):
    def build():
        return source(30_000).shuffle(10_000, seed=1).batch(100).prefetch(4)

    iterator = iter(build())
    outcomes(iterator, 150)
    state = saved(iterator)
    assert len(json.dumps(state)) < 4096
    assert values(restored(build(), state)) == values(iterator)


def test_state_holds_no_data():
    dataset = Dataset.from_tensor_slices([f"secret-{i}" for i in range(50)])
    state = state_after(dataset.map(lambda text: text).shuffle(20).batch(3).prefetch(2), 2)
    assert "secret" not in json.dumps(state)


def test_state_survives_readers_that_hold_numbers_as_doubles():
    def build():
        return Dataset.range(2**62).skip(2**61 + 1).shuffle(4).random_map(lambda x, _: x)

    iterator = iter(build())
    next(iterator)
    state = json.loads(json.dumps(iterator.state_dict()), parse_int=lambda n: int(float(n)))
    assert values(restored(build(), state), 9) == values(iterator, 9)


def test_restore_rereads_only_the_recent_past_of_a_shuffle():
    calls = []

    def build():
        return Dataset.range(20_000).map(lambda x: calls.append(x) or x).shuffle(20, seed=1)

    iterator = iter(build().batch(1000))
    outcomes(iterator, 19)
    state, want = saved(iterator), values(iterator)
    calls.clear()
    assert values(restored(build().batch(1000), state)) == want
    assert min(calls) > 10_000


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.map(abs, 4),
        lambda d: d.map(abs, hr.AUTOTUNE),
        lambda d: d.map(abs, name="renamed"),
        lambda d: d.prefetch(3).map(abs).prefetch(1),
        lambda d: d.map(abs).with_options(hr.Options(optimize=False, max_threads=1)),
    ],
)
def test_a_state_outlives_tuning(change):
    state = state_after(pipeline().map(abs), 3)
    assert values(restored(change(pipeline()), state)) == values(pipeline())[3:]


@pytest.mark.parametrize(
    "other, named",
    [
        (lambda: pipeline(count=21), "range"),
        (lambda: pipeline(size=6), "shuffle"),
        (lambda: pipeline(batch=3), "batch"),
        (lambda: pipeline().repeat(2), "repeat"),
        (lambda: Dataset.range(20).batch(2), "shuffle"),
        (lambda: Dataset.range(20).batch(2).shuffle(5, seed=1), "shuffle|batch"),
    ],
)
def test_another_pipelines_state_is_refused(other, named):
    iterator = iter(other())
    with pytest.raises(hr.CheckpointError, match=named):
        iterator.load_state_dict(state_after(pipeline(), 3))
    assert values(iterator) == values(other())


def test_arrays_of_another_length_are_refused():
    state = state_after(Dataset.from_tensor_slices(np.zeros(123)), 3)
    with pytest.raises(hr.CheckpointError, match=r"(?s)123.*124|124.*123"):
        restored(Dataset.from_tensor_slices(np.zeros(124)), state)


def test_a_generator_that_now_ends_early_is_refused():
    state = state_after(stream(10), 6)
    with pytest.raises(hr.CheckpointError):
        next(restored(stream(3), state))


def test_files_may_move_but_not_change(tmp_path):
    def build(folder):
        return hr.make_csv_dataset(folder / "rows.csv", 1, num_epochs=1, shuffle=False)

    for name, text in [("a", "1\n2\n3\n"), ("moved", "1\n2\n3\n"), ("grown", "1\n2\n3\n4\n")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "rows.csv").write_text("id\n" + text)
    state = state_after(build(tmp_path / "a"), 2)
    assert values(restored(build(tmp_path / "moved"), state)) == [{"id": [3]}]
    with pytest.raises(hr.CheckpointError, match=r"rows\.csv"):
        restored(build(tmp_path / "grown"), state)


@pytest.mark.parametrize("state", [{}, [], None, "state", 3, {"version": 1}])
def test_something_that_is_no_state_is_refused(state):
    with pytest.raises(hr.CheckpointError):
        restored(pipeline(), state)


def test_a_state_from_a_later_format_is_refused():
    with pytest.raises(hr.CheckpointError, match="999"):
        restored(pipeline(), state_after(pipeline(), 3) | {"version": 999})


def test_a_state_file_cut_anywhere_is_refused(tmp_path):
    path, iterator = tmp_path / "state", iter(pipeline())
    next(iterator)
    iterator.save(path)
    content = path.read_bytes().rstrip()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(hr.CheckpointError):
            iter(pipeline()).restore(path)


def test_a_state_file_edited_anywhere_is_refused(tmp_path):
    path, iterator = tmp_path / "state", iter(pipeline())
    next(iterator)
    iterator.save(path)
    content = path.read_bytes()
    for index, byte in itertools.product(range(len(content)), b"7\xff"):
        if content[index] != byte:
            path.write_bytes(content[:index] + bytes([byte]) + content[index + 1 :])
            with pytest.raises(hr.CheckpointError):
                iter(pipeline()).restore(path)


def test_a_deeply_nested_state_file_is_refused(tmp_path):
    (tmp_path / "state").write_text("[" * 100_000)
    with pytest.raises(hr.CheckpointError):
        iter(pipeline()).restore(tmp_path / "state")


def test_a_missing_state_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        iter(pipeline()).restore(tmp_path / "absent")


def test_save_replaces_the_file_in_one_step(tmp_path):
    path, iterator = tmp_path / "state", iter(pipeline())
    iterator.save(path)
    before = path.read_bytes()
    with path.open("rb") as reader:
        next(iterator)
        iterator.save(str(path))
        assert reader.read() == before != path.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_a_save_that_runs_out_of_room_keeps_the_old_file(tmp_path):
    code = """
        import resource
        iterator = iter(hr.Dataset.range(9))
        next(iterator)
        iterator.save(sys.argv[1])
        next(iterator)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        try:
            iterator.save(sys.argv[1])
        except OSError:
            print("true")
    """
    assert run_python(code, args=[tmp_path / "state"])
    iterator = iter(Dataset.range(9))
    iterator.restore(tmp_path / "state")
    assert next(iterator) == 1
    assert list(tmp_path.iterdir()) == [tmp_path / "state"]


def test_saving_over_a_folder_names_it_and_leaves_no_draft(tmp_path):
    (tmp_path / "state").mkdir()
    with pytest.raises(OSError, match="state") as raised:
        iter(Dataset.range(1)).save(tmp_path / "state")
    assert "partial" not in str(raised.value)
    assert os.listdir(tmp_path) == ["state"]
