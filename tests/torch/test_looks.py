"""A look at one batch, anywhere in a training script, costs a resumed run no row and no epoch."""

import copy
import json

import pytest
import torch

import headrace as hr

ROWS, EPOCHS, STEPS = 10, 3, 5


def shuffled():
    return hr.Dataset.range(ROWS).shuffle(ROWS, seed=0)


def accelerated(batches):
    return hr.accelerate.prepare(batches, pytest.importorskip("accelerate").Accelerator(cpu=True))


def with_generator():
    return hr.torch.DataLoader(range(ROWS), 2, True, generator=torch.Generator().manual_seed(0))


LOADERS = {
    "DataLoader": lambda: hr.torch.DataLoader(range(ROWS), 2, shuffle=True),
    "DataLoader with a generator": with_generator,
    "to_torch": lambda: shuffled().batch(2).to_torch(),
    "no seed": lambda: hr.Dataset.range(ROWS).batch(2).to_torch(),
    "no length": lambda: shuffled().filter(lambda _: True).batch(2).to_torch(),
    "divided": lambda: shuffled().batch(2).shard_batches(1, 0).to_torch(),
    "Accelerate": lambda: accelerated(shuffled().batch(2)),
    "Accelerate reads ahead": lambda: accelerated(shuffled().filter(lambda _: True).batch(2)),
}


def train(make, looks, state=None, stop=None):
    """Each step's epoch and rows, and the state after step `stop`."""
    torch.manual_seed(0)
    loader, steps, kept = make(), [], []

    def look(moment):
        if moment in looks and "kept" in looks:
            kept.append(iter(loader))
            next(kept[-1])
        elif moment in looks and "in a loop" in looks:
            for _ in loader:
                break
        elif moment in looks:
            next(iter(loader))

    look("before the load")
    look("once more")
    if state:
        loader.load_state_dict(json.loads(state))
    look("after the load")
    for epoch in range(loader.epoch, EPOCHS):
        for number, batch in enumerate(loader):
            steps.append((epoch, batch.tolist()))
            if number == 2:
                look("in the epoch")
            assert loader.epoch == epoch
            if len(steps) == stop:
                return steps, json.dumps(loader.state_dict())
        look("between epochs")
    return steps, None


@pytest.mark.parametrize(
    "looks",
    [
        ["before the load"],
        ["before the load", "once more", "kept"],
        ["after the load"],
        ["before the load", "in a loop"],
        ["in the epoch"],
        ["between epochs", "kept"],
        ["between epochs"],
    ],
    ids=", ".join,
)
@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_every_epoch_has_every_row_once(make, looks):
    whole, _ = train(make, looks)
    for stop in range(1, EPOCHS * STEPS):
        if "after the load" in looks and not stop % STEPS:
            continue  # The rest of that epoch has no batch to look at.
        before, state = train(make, looks, stop=stop)
        after, _ = train(make, looks, state)
        found = sorted((epoch, row) for epoch, rows in before + after for row in rows)
        assert found == [(epoch, row) for epoch in range(EPOCHS) for row in range(ROWS)], stop
        if "in the epoch" not in looks:
            assert before + after == whole, stop


@pytest.mark.parametrize("name", ["DataLoader", "to_torch"])
def test_a_loop_of_looks_gets_new_batches_also_after_a_load(name):
    torch.manual_seed(0)
    loader = LOADERS[name]()
    for _ in range(2):
        assert len({tuple(next(iter(loader)).tolist()) for _ in range(20)}) > 10
        loader.load_state_dict(loader.state_dict())


@pytest.mark.parametrize("name", ["DataLoader", "to_torch"])
def test_the_state_returns_to_a_pass_that_goes_on_after_another(name):
    batches = iter(loader := LOADERS[name]())
    next(batches), next(batches), list(loader), next(batches)
    (resumed := LOADERS[name]()).load_state_dict(loader.state_dict())
    assert torch.cat(list(resumed)).equal(torch.cat(list(batches)))


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
@pytest.mark.parametrize("ending", ["break", "zip", "next"])
def test_a_resumed_pass_of_one_step_is_no_look(make, ending):
    batches = iter(loader := make())
    next(batches), next(batches)
    (resumed := make()).load_state_dict(loader.state_dict())
    if ending == "next":
        rest = iter(resumed)
        next(rest)
    for _ in zip([0], resumed, strict=False) if ending == "zip" else ():
        pass
    for _ in resumed if ending == "break" else ():
        break
    assert [resumed.epoch for _ in resumed] == [1] * STEPS


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_a_state_or_a_copy_from_after_a_glance_has_the_whole_epoch(make):
    list(loader := make())
    next(iter(loader))
    (resumed := make()).load_state_dict(loader.state_dict())
    assert resumed.epoch == 1 and len(list(resumed)) == STEPS
    if getattr(loader, "_accelerator", None) is None:
        assert copy.deepcopy(loader).epoch == 1


def test_set_epoch_keeps_a_loaded_place_after_a_look():
    batches = iter(loader := LOADERS["to_torch"]())
    next(batches), next(batches)
    (resumed := LOADERS["to_torch"]()).load_state_dict(loader.state_dict())
    next(iter(resumed))
    resumed.set_epoch(0)
    assert torch.cat(list(resumed)).equal(torch.cat(list(batches)))
