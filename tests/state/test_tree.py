"""Which operator a refusal names, and how large the tree of digests gets."""

import functools
import json

import pytest
from support import fail_on, restored, saved, values

import headrace as hr
from headrace import Dataset


def deep(dataset, maps=30):
    return functools.reduce(lambda d, _: d.map(abs), range(maps), dataset)


def mixed(**inputs):
    return Dataset.mix(inputs, dict.fromkeys(inputs, 1), seed=0)


def state_after(dataset, count):
    with iter(dataset) as iterator:
        values(iterator, count)
        return saved(iterator)


@pytest.mark.parametrize(
    "around",
    [
        deep,
        lambda d: Dataset.zip((deep(Dataset.range(50)), d)),
        lambda d: mixed(a=deep(Dataset.range(50)), b=mixed(c=d, d=Dataset.range(50))).batch(2),
    ],
)
def test_the_operator_that_differs_is_named_however_deep(around):
    def build(count):
        return around(deep(Dataset.range(50)).skip(count).map(abs))

    with pytest.raises(hr.CheckpointError, match=r"has skip\(3\) where .* has skip\(4\)"):
        restored(build(4), state_after(build(3), 5))


def test_a_dataset_used_twice_does_not_fit_two_datasets():
    def shuffled():
        return Dataset.range(9).shuffle(9)

    once = shuffled()
    shared, apart = once.concatenate(once), shuffled().concatenate(shuffled())
    for first, second in (shared, apart), (apart, shared):
        with pytest.raises(hr.CheckpointError, match="random operators"):
            restored(second, state_after(first, 2))


def test_a_vast_plan_has_a_bounded_state_and_is_still_compared():
    def build(first):
        dataset = Dataset.range(first, 9).shuffle(4)
        for _ in range(13):
            dataset = dataset.skip(0).concatenate(dataset)
        return dataset

    iterator = iter(build(0))
    values(iterator, 3)
    state = saved(iterator)
    assert len(json.dumps(state)) < 150_000
    assert values(restored(build(0), state), 20) == values(iterator, 20)
    with pytest.raises(hr.CheckpointError, match="another pipeline"):
        restored(build(1), state)


def test_states_are_small():
    assert len(json.dumps(state_after(Dataset.range(99).shuffle(9).batch(2), 3))) < 500
    sources = {f"source {n}": Dataset.range(n + 9).shuffle(9, seed=n).repeat() for n in range(1000)}
    assert len(json.dumps(state_after(mixed(**sources), 3))) < 150_000


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
def test_any_number_of_ignore_errors_may_be_added():
    def build(add):
        inputs = [add(Dataset.range(4).map(fail_on(2))) for _ in range(30)]
        return functools.reduce(Dataset.concatenate, inputs)

    iterator = iter(build(Dataset.ignore_errors))
    iterator.load_state_dict(state_after(build(lambda d: d), 1), strict=False)
    assert values(iterator) == ([0, 1, 3] * 30)[1:]
