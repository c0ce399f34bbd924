"""to_torch: tensors, exact resume in a plain loop, and DataLoader workers."""

import copy
import itertools
import json
import os

import numpy as np
import pytest
import torch
from support import finish, no_leaked_threads, run_python, start_python
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import headrace as hr
from headrace import Dataset
from headrace._core.plan.shares import Turns
from headrace._core.planner.shares import exact_share

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")

ROWS = 23


def numbers():
    return Dataset.range(ROWS)


def streamed():
    return Dataset.from_generator(lambda: iter(np.arange(ROWS)))


def values(elements):
    return [element.tolist() for element in elements]


def in_workers(dataset, **options):
    defaults = {"num_workers": 2, "batch_size": None, "multiprocessing_context": "fork"}
    return DataLoader(dataset, timeout=90, **defaults | options)


def jitter(x, rng):
    return x + rng.random()


def fail_on_five(x):
    if x == 5:
        raise KeyError("five")
    return x


def drain(elements):
    rows, errors = [], []
    while True:
        try:
            rows += next(elements).tolist()
        except StopIteration:
            return rows, errors
        except KeyError as error:
            errors.append(error)


def assert_refused(loader, message):
    elements = iter(loader)
    with pytest.raises(RuntimeError, match=message):
        next(elements)
    elements._shutdown_workers()  # Left to the garbage collector, this takes 5 s a worker.


def test_tensors_share_memory_and_text_stays():
    addresses = []

    def note(batch):
        addresses.append(batch["x"].ctypes.data)
        return batch

    rows = {"x": np.ones((4, 3)), "name": list("abcd"), "r": hr.Ragged.from_rows([[1], []] * 2)}
    dataset = Dataset.from_tensor_slices(rows).batch(4).map(note).to_torch()
    (batch,) = dataset
    assert isinstance(dataset, IterableDataset)
    assert [batch["x"].data_ptr()] == addresses
    for got in (batch, *in_workers(dataset)):
        assert got["name"].tolist() == list("abcd")
        assert torch.equal(got["r"].values, torch.tensor([1, 1]))


def test_reversed_arrays_become_tensors():
    assert values(Dataset.range(3).batch(3).map(lambda x: x[::-1]).to_torch()) == [[2, 1, 0]]


def test_has_a_length_exactly_when_the_dataset_has_one():
    assert len(numbers().batch(4).to_torch()) == 6
    for dataset in (streamed(), numbers().repeat(), numbers().repeat(2**62)):
        assert not hasattr(dataset.to_torch(), "__len__")


@pytest.mark.parametrize("source", [numbers, streamed])
def test_a_plain_loop_resumes_everywhere(source):
    def build():
        return source().shuffle(9).random_map(jitter).batch(8).prefetch(2).to_torch()

    loader, seen, saves = build(), [], []

    def save(epoch):
        saves.append((epoch, len(seen), json.dumps(loader.state_dict())))

    save(0)
    for epoch in range(3):
        batches = iter(loader)
        save(epoch)
        for batch in batches:
            seen.append((epoch, batch.tolist()))
            save(epoch)
        save(epoch + 1)

    for first_epoch, count, state in saves:
        fresh = build()
        fresh.load_state_dict(json.loads(state))
        assert fresh.state_dict() == json.loads(state)
        iter(fresh)  # A pass that is never advanced changes nothing.
        for resumed in (copy.deepcopy(fresh), fresh):
            rest = [(epoch, batch) for epoch in range(first_epoch, 3) for batch in values(resumed)]
            assert rest == seen[count:]


def test_an_abandoned_pass_keeps_its_place_but_no_threads():
    loader = numbers().prefetch(2).to_torch()
    with no_leaked_threads():
        for _ in loader:
            break
    loader.load_state_dict(loader.state_dict())
    assert values(loader) == list(range(1, ROWS))


PLANS = {
    "rows": lambda rows, f: rows.random_map(f, seed=1),
    "batches": lambda rows, f: rows.random_map(f, seed=1).batch(4).prefetch(2),
    "threads": lambda rows, f: rows.random_map(f, seed=1, num_parallel_calls=2).batch(4),
    "twice": lambda rows, f: rows.random_map(f, seed=1).batch(2, True).ragged_batch(2, True),
    "after": lambda rows, f: rows.batch(4).random_map(f, seed=1),
    "repeat": lambda rows, f: rows.random_map(f, seed=1).batch(5).repeat(3).prefetch(1),
    "endless": lambda rows, f: rows.random_map(f, seed=1).batch(5).repeat().take(7),
}


@pytest.mark.parametrize("workers", [2, 3, 7])
@pytest.mark.parametrize("source", [numbers, streamed])
@pytest.mark.parametrize("plan", PLANS)
def test_shares_interleave_to_the_whole_and_repeat_no_call(plan, source, workers):
    calls = []
    dataset = PLANS[plan](source().shuffle(9, seed=0), lambda *a: calls.append(1) or jitter(*a))

    def plain(dataset):
        elements = dataset.iterator(epoch=1)
        return values(e.to_dense() if isinstance(e, hr.Ragged) else e for e in elements)

    whole, needed = plain(dataset), len(calls)
    calls.clear()
    for worker in range(workers):
        assert (
            plain(Dataset(exact_share(dataset._plan, Turns(workers, worker))))
            == whole[worker::workers]
        )
    assert len(calls) <= needed


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("seed", [None, 3])
def test_workers_follow_the_epochs_of_a_plain_loop(seed, persistent):
    def build():
        return streamed().shuffle(9, seed=seed).random_map(jitter, seed=seed).batch(4).to_torch()

    dataset, twin = build(), build()
    twin.load_state_dict(dataset.state_dict())
    want = [values(twin) for _ in range(5)]
    assert len({str(epoch) for epoch in want}) == 5

    loader = in_workers(dataset, persistent_workers=persistent)
    for epoch, count in enumerate([None, 1, None]):
        torch.manual_seed(0)
        assert values(itertools.islice(loader, count)) == want[epoch][:count]
    assert values(dataset) == want[3]
    assert values(loader) == want[4]


def test_workers_count_the_epochs_of_a_dataset_without_seeds():
    sources = {"a": hr.Dataset.range(3), "b": hr.Dataset.range(100, 200)}
    mixture = hr.Dataset.mix(sources, {"a": 1, "b": 1})
    epochs = [list(mixture.iterator(epoch=epoch)) for epoch in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    assert [mixture.at(n, epoch=2) for n in range(len(epochs[2]))] == epochs[2]
    rows = mixture.to_torch()
    for workers, want in zip([2, 0, 1], epochs, strict=True):
        assert list(map(int, DataLoader(rows, None, num_workers=workers))) == want


@pytest.mark.parametrize("persistent", [False, True])
def test_direct_iterators_and_workers_take_turns_at_the_epochs(persistent):
    dataset, twin = (numbers().shuffle(ROWS, seed=0) for _ in range(2))
    start, want = iter(dataset).state_dict(), [values(twin) for _ in range(4)]
    loader = in_workers(dataset.to_torch(), persistent_workers=persistent)
    assert [values(reader) for reader in (loader, dataset, loader, loader)] == want
    iter(dataset).load_state_dict(start)
    assert [values(reader) for reader in (dataset, loader)] == want[:2]


def test_only_workers_need_posix():
    program = """
        import copy, multiprocessing.context, optree, torch.utils.data
        sys.platform, sys.modules["fcntl"] = "win32", None
        del os.register_at_fork
        hr.torch
        loader = hr.Dataset.range(3).shuffle(3).to_torch()
        rows = sorted(map(int, copy.deepcopy(loader)))
        multiprocessing.context.set_spawning_popen(object())
        try:
            copy.deepcopy(loader)
        except RuntimeError as error:
            print(json.dumps([rows, str(error)]))
    """
    rows, refusal = run_python(program)
    assert rows == [0, 1, 2] and "num_workers=0" in refusal


def test_a_new_loader_for_each_epoch_gets_a_new_order():
    dataset, twin = (numbers().shuffle(ROWS, seed=0) for _ in range(2))
    for workers in (2, 1, 3):
        assert values(in_workers(dataset.to_torch(), num_workers=workers)) == values(twin)


def test_spawned_workers_run_closures():
    offset = 100
    dataset = numbers().shuffle(ROWS).map(lambda x: (x + offset, os.getpid())).to_torch()
    twin = copy.deepcopy(dataset)
    loader = in_workers(dataset, multiprocessing_context="spawn", persistent_workers=True)
    for _ in range(2):
        rows, pids = zip(*loader, strict=True)
        assert values(rows) == values(row for row, _ in twin)
        assert len({int(pid) for pid in pids} - {os.getpid()}) == 2
    assert values(row for row, _ in dataset) == values(row for row, _ in twin)


def test_the_dataloader_may_do_the_batching():
    loader = in_workers(numbers().shuffle(ROWS).to_torch(), batch_size=4)
    first, second = (torch.cat(list(loader)).tolist() for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(ROWS))


def test_a_failed_row_surfaces_and_costs_no_other_row():
    dataset = numbers().map(fail_on_five).batch(4).to_torch()
    for loader in (dataset, in_workers(dataset)):
        rows, errors = drain(iter(loader))
        assert sorted(rows) == [row for row in range(ROWS) if row != 5]
        assert len(errors) == 1


def test_behind_repeat_an_error_names_the_rows_that_it_costs():
    rows, errors = drain(
        iter(in_workers(numbers().map(fail_on_five).batch(4).repeat(1).to_torch()))
    )
    assert rows == [*range(4), *range(8, ROWS)]
    assert ["rows 4 to 7 is dropped" in str(error) for error in errors] == [True]


def test_states_are_refused_where_workers_would_make_them_wrong():
    dataset = numbers().shuffle(ROWS).to_torch()
    between_epochs, loader = dataset.state_dict(), in_workers(dataset, persistent_workers=True)
    first = values(loader)
    with pytest.raises(hr.CheckpointError, match="iterate over to_torch"):
        dataset.state_dict()

    dataset.load_state_dict(between_epochs)
    assert values(loader) == first

    next(_elements := iter(dataset))
    dataset.load_state_dict(dataset.state_dict())
    assert_refused(in_workers(dataset), "mid-epoch")
    assert_refused(loader, "mid-epoch")
    next(iter(dataset))
    assert_refused(in_workers(dataset), "mid-epoch")


def test_a_dataset_made_inside_a_worker_is_refused():
    class Wrapper(IterableDataset):
        def __iter__(self):
            return iter(numbers().shuffle(ROWS).to_torch())

    assert_refused(in_workers(Wrapper()), "in the main process")


def test_set_epoch_chooses_the_order_of_a_loop_and_of_workers():
    dataset = numbers().shuffle(ROWS).batch(4)
    want, loader = [values(dataset.iterator(epoch=e)) for e in range(7)], dataset.to_torch()
    for reader in (loader, in_workers(loader, persistent_workers=True)):
        for epoch in (5, 0, 0):
            loader.set_epoch(epoch)
            assert loader.epoch == epoch
            assert [values(reader), values(reader)] == want[epoch : epoch + 2]


@pytest.mark.parametrize("shape", [lambda rows: rows.shuffle(ROWS, seed=0), lambda rows: rows])
def test_set_epoch_keeps_a_loaded_place_only_in_its_own_epoch(shape):
    loader, whole = shape(numbers()).to_torch(), shape(numbers())
    loader.set_epoch(2)
    next(_elements := iter(loader))
    state = loader.state_dict()

    def resumed_in(epoch):
        fresh = shape(numbers()).to_torch()
        fresh.load_state_dict(state)
        assert fresh.epoch == 2
        fresh.set_epoch(epoch)
        return values(fresh)

    assert resumed_in(2) == values(whole.iterator(epoch=2))[1:]
    assert resumed_in(3) == values(whole.iterator(epoch=3))
    with pytest.raises(ValueError, match="would drop the place that was loaded in epoch 2"):
        resumed_in(0)


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": None},
        {"batch_size": None, "num_workers": 2},
        {"batch_size": 2, "num_workers": 2, "persistent_workers": True},
    ],
    ids=str,
)
def test_a_stateful_dataloader_resumes_everywhere(options):
    def build():  # Without a seed, so that later epochs too depend on the state.
        dataset = streamed().shuffle(9).random_map(jitter).batch(5, True).to_torch()
        return StatefulDataLoader(dataset, **options)

    loader, seen, saves = build(), [], []
    saves.append((0, 0, loader.state_dict()))
    for epoch in range(3):
        for batch in loader:
            seen.append(batch.tolist())
            saves.append((epoch, len(seen), copy.deepcopy(loader.state_dict())))
        saves.append((epoch + 1, len(seen), loader.state_dict()))
    assert len({str(batch) for batch in seen}) == len(seen)

    for first_epoch, count, state in saves:
        if count == 0 or first_epoch in (1, 2):
            resumed = build()
            resumed.load_state_dict(state)
            assert [b for _ in range(first_epoch, 3) for b in values(resumed)] == seen[count:]


def test_a_script_that_ends_inside_a_pass_is_silent():
    program = """
        import ctypes
        batches = iter(hr.Dataset.range(99).map(lambda x: x).batch(2).prefetch(2).to_torch())
        next(batches)
        for module in list(sys.modules.values()):  # Python empties modules that outlive its end.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))
    """
    done = finish(start_python(program))
    assert (done.returncode, done.stderr) == (0, "")
