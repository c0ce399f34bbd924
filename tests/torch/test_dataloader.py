"""hr.torch.DataLoader, beside torch's own."""

import copy
import functools
import gc
import io
import json
import operator
import os
import pickle
import random
import signal
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from support import indexed_datasets as sets
from support.indexed_datasets import ROWS, Augmented, Records, Scripted
from torch.utils import data

import headrace as hr
from headrace._core.data.errors import HeadraceWarning
from headrace._core.workers.crew import Crew
from headrace.torch import DataLoader


@pytest.fixture(scope="module")
def crew():
    return Crew()


@pytest.fixture
def make(crew):
    """Loaders that take turns with the same workers, since each worker's imports take seconds."""

    def loader(*arguments, seed=0, **options):
        torch.manual_seed(seed)
        made = DataLoader(*arguments, **options)
        made._run.crew = crew
        return made

    return loader


def seeded(seed=3):
    return torch.Generator().manual_seed(seed)


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), list(map(plain, value))
    return type(value), value


def epochs(loader, stop=3):
    for epoch in range(loader.epoch, stop):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        yield from (batch.tolist() for batch in loader)


def children():
    tasks = Path("/proc/self/task").glob("*/children")
    return {int(pid) for task in tasks for pid in task.read_text().split()}


AS_IN_TORCH = {
    "defaults": dict,
    "short last batch": lambda: {"batch_size": 4},
    "drop_last": lambda: {"batch_size": 4, "drop_last": True},
    "no batches": lambda: {"batch_size": None},
    "shuffle": lambda: {"batch_size": 5, "shuffle": True, "generator": seeded()},
    "weights": lambda: {
        "batch_size": 3,
        "sampler": data.WeightedRandomSampler(range(ROWS), 10, generator=seeded()),
    },
    "a rank": lambda: {"batch_size": 3, "sampler": data.DistributedSampler(Records(), 3, 1)},
    "batch_sampler": lambda: {"batch_sampler": [[3, 1], [7], [0, 0, 2]]},
    "collate_fn": lambda: {"batch_size": 4, "collate_fn": lambda rows: [r["name"] for r in rows]},
    "__getitems__": lambda: {"batch_size": 4, "dataset": sets.ManyAtOnce()},
    "Subset": lambda: {"batch_size": 2, "dataset": data.Subset(sets.ManyAtOnce(), [5, 2, 9])},
    "a batch for an index": lambda: {
        "dataset": data.TensorDataset(torch.arange(9.0), torch.arange(9)),
        "sampler": data.BatchSampler(range(9), 4, False),
        "batch_size": None,
    },
    "keys": lambda: {"dataset": {"a": 1, "b": 2}, "sampler": ["b", "a"]},
    "empty": lambda: {"dataset": []},
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("case", AS_IN_TORCH)
def test_batches_are_those_of_torch(make, case, workers):
    theirs = data.DataLoader(**{"dataset": Records()} | AS_IN_TORCH[case]())
    ours = make(**{"dataset": Records()} | AS_IN_TORCH[case](), num_workers=workers)
    assert isinstance(ours, data.DataLoader) and len(ours) == len(iter(ours)) == len(theirs)
    for _ in range(2):
        assert plain(list(ours)) == plain(list(theirs))


ORDERS = {
    "shuffle": lambda: {"batch_size": 4, "shuffle": True},
    "generator": lambda: {"batch_size": 4, "shuffle": True, "generator": seeded()},
    "weights": lambda: {"batch_size": 4, "sampler": data.WeightedRandomSampler([1] * ROWS, 14)},
    "a rank": lambda: {"batch_size": 4, "sampler": data.DistributedSampler(Augmented(), 2, 1)},
    "buckets": lambda: {"batch_sampler": sets.Buckets()},
    "own epochs": lambda: {"batch_size": 4, "sampler": sets.CountsItsEpochs()},
}


@pytest.mark.parametrize("order", ORDERS)
def test_every_step_resumes_exactly_with_any_workers(make, order):
    def loader(workers, seed=0):
        return make(Augmented(), num_workers=workers, seed=seed, **ORDERS[order]())

    first, batches, states = loader(2), [], []
    states.append(first.state_dict())
    for batch in epochs(first):
        batches.append(batch)
        states.append(json.loads(json.dumps(first.state_dict())))
    assert list(epochs(loader(0))) == list(epochs(loader(1))) == batches
    draws = [value for batch in batches for row in batch for value in row[1:]]
    assert len(set(draws)) == len(draws)
    for step, state in enumerate(states):
        resumed = loader(int(step % 5 == 1), seed=99)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert list(epochs(resumed)) == batches[step:]
    first.load_state_dict(states[2])
    assert list(epochs(first)) == batches[2:]


@pytest.mark.parametrize("order", ORDERS)
def test_a_state_between_epochs_gives_the_next(make, order):
    first, second = (make(Augmented(), seed=seed, **ORDERS[order]()) for seed in (0, 1))
    list(epochs(first, 2))
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert second.epoch == 2
    assert list(epochs(second, 4)) == list(epochs(first, 4))


def test_resuming_reads_no_earlier_row(make):
    read = []
    first, second = (make(Scripted(lambda _, i: read.append(i) or i), 4) for _ in range(2))
    list(islice(first, 3))
    second.load_state_dict(first.state_dict())
    list(second)
    assert read == list(range(ROWS))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("order", ["shuffle", "buckets"])
def test_the_trainers_generators_are_left_alone(make, order, workers):
    def draws(steps):
        random.seed(1), np.random.seed(1), torch.manual_seed(0)
        return [(random.gauss(), np.random.normal(), torch.randn(()).item()) for _ in steps]

    beside = draws(make(Augmented(), num_workers=workers, **ORDERS[order]()))
    assert beside == draws(beside)


def test_loaders_follow_torchs_seed_and_differ_from_each_other():
    def two(seed, *, late):
        torch.manual_seed(random.getrandbits(60) if late else seed)
        loaders = [DataLoader(Augmented(), 30, True) for _ in range(2)]
        if late:
            torch.manual_seed(seed)
        return [next(iter(loader))[:, 0].tolist() for loader in loaders]

    first, second = two(1, late=False)
    assert first != second and first not in two(2, late=False)
    assert two(1, late=False) == two(1, late=True) == [first, second]


def test_ranks_draw_alike_only_for_the_same_rows(make):
    def draws(rank):
        sampler = data.DistributedSampler(Augmented(), 2, rank)
        return next(iter(make(Augmented(), sampler=sampler)))[0, 1:].tolist()

    assert draws(0) == draws(0) != draws(1)


def test_workers_are_told_who_they_are_and_see_changes(make):
    def initialise(number):
        info = data.get_worker_info()
        assert torch.initial_seed() == info.seed
        info.dataset.opened.append(number)

    def read(self, _):
        info = data.get_worker_info()
        return str((info.id, info.num_workers, self.opened, self.size)), os.getpid()

    dataset = Scripted(read)
    dataset.opened, pids = [], set()
    loader = make(dataset, None, num_workers=2, worker_init_fn=initialise)
    for dataset.size in 64, 64, 128:
        told, made_in = zip(*loader, strict=True)
        assert told == tuple(str((i % 2, 2, [i % 2], dataset.size)) for i in range(ROWS))
        pids.update(made_in)
    assert len(pids) == 2 and os.getpid() not in pids and data.get_worker_info() is None


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", [KeyError, StopIteration])
def test_a_failed_batch_raises_in_its_turn_and_the_pass_goes_on(make, workers, kind):
    def read(_, index):
        if index == 5:
            raise kind("five")
        return index

    batches = iter(make(Scripted(read), 4, num_workers=workers))
    assert next(batches).tolist() == [0, 1, 2, 3]
    with pytest.raises(KeyError if kind is KeyError else RuntimeError):
        next(batches)
    assert torch.cat(list(batches)).tolist() == list(range(8, ROWS))


def test_a_dead_worker_is_replaced(make, tmp_path):
    loader = make(Scripted(sets.dies_once(tmp_path / "died")), 2, num_workers=2)
    assert torch.cat(list(loader)).tolist() == list(range(ROWS))
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("timeout", [0, 0.5])
def test_no_batch_is_lost_to_ctrl_c_or_a_timeout(make, tmp_path, timeout):
    loader = make(Scripted(sets.hangs_once(tmp_path / "hung")), 2, num_workers=1, timeout=timeout)
    batches = iter(loader)
    got = [next(batches), next(batches)]
    while not (tmp_path / "hung").exists():
        time.sleep(0.01)
    state, workers = loader.state_dict(), children()
    if not timeout:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(RuntimeError if timeout else KeyboardInterrupt):
        next(batches)
    assert loader.state_dict() == state and len(workers - children()) == 1
    assert torch.cat([*got, *batches]).tolist() == list(range(ROWS))


def test_nothing_leaks_and_kept_batches_stay_intact():
    def resources():
        buffers = Path("/proc/self/maps").read_text().count("memfd:headrace")
        return len(os.listdir("/proc/self/fd")), threading.active_count(), children(), buffers

    gc.collect()
    before = resources()
    gc.disable()
    try:
        loader = DataLoader(Records(), 4, num_workers=1)
        kept = list(loader)
        for steps in range(20):
            list(islice(loader, steps % 7))
        assert len(children() - before[2]) == 1 and resources()[3] < before[3] + 20
        del loader
        assert all(map(operator.le, resources()[:3], before))  # Other tests' may end meanwhile.
        assert torch.cat([batch["picture"][:, 2, 9, 9] for batch in kept]).tolist() == [
            *range(ROWS)
        ]
        del kept
        assert all(map(operator.le, resources(), before))
    finally:
        gc.enable()


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_pinned_on_another_thread(make, monkeypatch, workers):
    class Batch(list):
        def pin_memory(self):
            return list(self), threading.current_thread().name

    options = {"collate_fn": Batch, "pin_memory": True, "num_workers": workers}
    if not torch.accelerator.is_available():
        with pytest.warns(HeadraceWarning, match="no accelerator"):
            assert next(iter(make(range(9), 2, **options))) == [0, 1]
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
        monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
        monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    rows, threads = zip(*make(range(9), 2, **options), strict=True)
    assert [row for batch in rows for row in batch] == list(range(9))
    assert set(threads) == {"headrace-pin_0"}


def test_a_copy_goes_on_with_the_next_epoch(make):
    loader = make(Augmented(), 4, True, num_workers=2)
    list(loader)
    copies = copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))
    expected = list(epochs(loader))
    for other in copies:
        other.num_workers = 0
        assert list(epochs(other)) == expected


def test_what_cannot_work_is_refused_with_the_remedy(make):
    with pytest.raises(TypeError, match="from_generator"):
        DataLoader(data.ChainDataset([]))
    with pytest.raises(TypeError, match="needs no DataLoader"):
        DataLoader(hr.Dataset.range(3).to_torch())
    locked = Records()
    locked.lock = threading.Lock()
    with pytest.raises(TypeError, match=r"lock.*worker_init_fn"):
        list(make(locked, num_workers=2))
    assert len(list(make(locked))) == ROWS
    with pytest.raises(hr.CheckpointError, match="a state of its own"):
        make(type("Stateful", (Records,), {"load_state_dict": print})()).state_dict()


def test_a_state_that_does_not_fit_is_refused(make):
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = make(Augmented(), 4, sampler=sets.ShufflesInPlace())
    list(loader), next(_batches := iter(loader))
    state = loader.state_dict()

    def edited(**fields):
        return state | {"rank 0": state["rank 0"] | fields}

    for other, given, words in [
        (make(Augmented(), 5), state, "batch_size=4"),
        (make(range(9), 4), state, "rows=22"),
        (loader, edited(position="1"), "position is damaged"),
        (loader, edited(generators="{"), "does not fit"),
        (loader, StatefulDataLoader(range(9)).state_dict(), "not from hr.torch.DataLoader"),
        (make(Augmented(), 4, sampler=sets.ShufflesInPlace()), state, "in place"),
        (make(Augmented(), 4, True, seed=1), edited(rank=1), "RankStates"),
    ]:
        with pytest.raises(hr.CheckpointError, match=words):
            other.load_state_dict(given)
            next(iter(other))


@pytest.mark.parametrize("workers", [0, 2])
def test_stats_origins_and_profile(make, workers):
    def loader(workers):
        slow = Scripted(lambda _, index: time.sleep(0.002) or index)
        return make(slow, 4, True, generator=seeded(), num_workers=workers)

    profiled = loader(workers)
    profile = hr.profile(profiled, 3)
    assert profile.steps == 3 and profiled.origins() == [] and profiled.stats().steps == 0
    for batch, expected in zip(profiled, loader(0), strict=True):
        assert batch.tolist() == expected.tolist()
        assert profiled.origins() == [hr.Origin("Scripted", row) for row in batch.tolist()]
    stats = profiled.stats()
    assert (stats.steps, stats.sources["Scripted"].passes) == (6, 1.0)
    assert stats.bottleneck.name == "Scripted" and stats.bottleneck.seconds >= 0.002 * ROWS
    assert 0 < stats.waited <= stats.seconds and "num_workers" in repr(stats)


class Jitter:
    __slots__ = ("rng",)

    def __init__(self, rng):
        self.rng = rng

    def apply(self, rows):
        return self.rng.random()


HOLDING_A_GENERATOR = {
    "method": lambda rng: Jitter(rng).apply,
    "closure": lambda rng: lambda rows: rng.random(),
    "default": lambda rng: lambda rows, own=rng: own.random(),
    "partial": lambda rng: functools.partial(lambda rows, rng: rng.random(), rng=rng),
}


@pytest.mark.parametrize("holding", HOLDING_A_GENERATOR.values(), ids=HOLDING_A_GENERATOR)
def test_a_generator_that_a_function_holds_resumes_too(holding):
    def build():
        return hr.torch.DataLoader(range(6), collate_fn=holding(np.random.default_rng(0)))

    loader, resumed = build(), build()
    batches = iter(loader)
    first = next(batches)
    resumed.load_state_dict(loader.state_dict())
    rest = list(batches)
    assert list(resumed) == rest and len({first, *rest}) == 6


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: data.ConcatDataset([rows])])
def test_a_state_refuses_another_random_split(wrap, steps):
    def loader(seed):
        train, _ = data.random_split(range(50), [40, 10], torch.Generator().manual_seed(seed))
        return DataLoader(wrap(train), 4, shuffle=True)

    list(islice(saving := loader(0), steps))
    loader(0).load_state_dict(saving.state_dict())
    with pytest.raises(hr.CheckpointError, match="Subset of other rows"):
        loader(1).load_state_dict(saving.state_dict())


def test_a_subset_that_the_program_changes_is_its_own_to_restore():
    loader = DataLoader(rows := data.Subset(range(50), range(8)), 4)
    DataLoader(data.Subset(range(50), [*range(8)][::-1]), 4).load_state_dict(loader.state_dict())
    rows.indices = [*range(10, 18)]
    (resumed := DataLoader(copy.copy(rows), 4)).load_state_dict(loader.state_dict())
    assert torch.cat(list(resumed)).tolist() == rows.indices
